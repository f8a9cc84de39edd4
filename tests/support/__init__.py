"""The conformance suite's harness. It calls the C ABI, so it needs no framework on any device."""

import pytest

pytest.register_assert_rewrite("support.compare", "support.gemm", "support.placement", "support.variants")
