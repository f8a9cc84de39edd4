"""What only Hopper's kernels fuse. Each test makes sure that no pass did the work in their place."""

import itertools
import re

import numpy as np
import pytest

from fp8mm import Unsupported
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.layers import make_feed_forward, make_layer, random_ids
from fp8mm._check.problems import make_problem
from fp8mm._library import kernel_table
from support.fast_paths import has_hopper_kernels


@pytest.fixture
def variants(device):
    if not has_hopper_kernels(device):
        pytest.skip("the device has no Hopper kernels")
    kernels = [each for each in kernel_table(device) if each.name.startswith(("sm90_dense", "sm90_block"))]
    return [name for kernel in kernels for name in kernel.variants]


@pytest.mark.edge
@pytest.mark.parametrize("activation", ["swiglu", "relu2"])
@pytest.mark.parametrize("scaling", ["rows", "blocks"])
@pytest.mark.parametrize("experts", [0, 3])
def test_a_first_product_that_writes_fp8(device, variants, activation, scaling, experts):
    """Beside row-scaled weights, a kernel for block scales takes the hidden values in no other form."""
    second = next(name for name in variants if name.startswith("sm90_block"))
    # Under a gate, the ups have to start on half a block of the weights' scales.
    for m, hidden in ((5, 144 if scaling == "rows" else 192), (270, 640)):
        options = {"expert_ids": random_ids(m, 2, experts), "experts": experts} if experts else {}
        layer = make_feed_forward(m, 72, 400, hidden, activation, (scaling, "rows"), **options)
        layer.a[1, -1] = np.nan
        gemm = CheckedGemm(device, layer)
        calls = [{"kernel": f"{name},{second}", "fast_accum": True, "max_sms": 4} for name in variants]
        taken = [options for options in calls if not gemm.refusal(**options)]
        assert taken
        for options in taken:
            gemm.check(**options)


@pytest.mark.edge
@pytest.mark.parametrize(("m", "hidden"), [(70, 208), (140, 272), (270, 1416)])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_first_product_that_writes_2_of_4(device, variants, m, hidden, activation):
    """Each call has too little scratch for the hidden values as floats."""
    layer = make_feed_forward(m, 264, 80, hidden, activation, sparse_hidden=True, residual_dtype="bfloat16")
    layer.a[1, -1] = np.nan
    # The second block of hidden values is zero, and the fourth is far smaller than those beside it.
    layer.bias[256:512], layer.bias[768:1024] = -1000, 0
    layer.b_scale[768:1024] *= 2.0**-100
    gemm = CheckedGemm(device, layer)
    # Ping-pong has no registers for the scales of such values.
    sparse = [each for each in kernel_table(device) if re.match("sm90_sparse_a(?!.*pingpong)", each.name)]

    def runs(first, second):
        try:
            gemm.check(kernel=f"{first},{second}", fast_accum=True, max_sms=8, scratch=2 * m * hidden)
        except Unsupported:
            return False
        return True

    firsts = [name for name in variants if runs(name, sparse[0].name)]
    assert firsts
    for kernel in sparse:
        assert sum(runs(firsts[0], name) for name in kernel.variants), kernel.name


@pytest.mark.edge
@pytest.mark.parametrize("activation", ["swiglu", "relu2"])
@pytest.mark.parametrize(("scaling", "k"), [("rows", 2064), ("blocks", 2064), ("blocks", 2560)])
def test_a_loader_that_gathers_the_rows_of_experts(device, variants, activation, scaling, k):
    """With a multiple of four blocks along k, their scales are gathered four at a time."""
    tokens, top, hidden = 260, 8, 144 if scaling == "rows" else 192
    routing = {"expert_ids": random_ids(tokens, top, 7), "experts": 7}
    layer = make_feed_forward(tokens, 16, k, hidden, activation, (scaling, "rows"), **routing)
    gemm, gathered = CheckedGemm(device, layer), 0
    for name, second in itertools.product(variants, ("sm90_dense", "sm90_block")):
        kernel = f"{name},{next(each for each in variants if each.startswith(second))}"
        options = {"kernel": kernel, "fast_accum": True}
        # A pass would need room for a copy of a token for each of its experts.
        if not gemm.refusal(**options) and gemm.scratch_bytes(**options) < tokens * top * k:
            gemm.check(**options)
            gemm.check(**options, max_sms=4)
            gathered += 1
    assert gathered


@pytest.mark.edge
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("norm", [None, "bfloat16", "float32"])
def test_a_single_row_in_one_launch(device, variants, dtype, norm):
    launched = 0
    for k, activation, first in ((272, None, 0), (2576, None, 0), (4112, "swiglu", 0), (1040, None, np.nan)):
        problem = make_problem(1, 656, k, out_dtype=dtype)
        layer = make_layer(
            problem, dtype, norm_dtype=norm, residual_dtype=dtype, output_activation=activation
        )
        layer.a[0, 0] = first
        gemm = CheckedGemm(device, layer)
        for name, extra in itertools.product(variants, ({}, {"max_sms": 4, "constant_weights": True})):
            options = {"kernel": name, **extra}
            if not gemm.refusal(**options) and gemm.scratch_bytes(**options) == 0:
                gemm.check(**options)
                launched += 1
    assert launched
