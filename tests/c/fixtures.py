"""Fixtures for the tests that need a library with fresh state."""

import pytest

from c.library_copy import LibraryCopy
from c.toolchain import compile_stand_in


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return compile_stand_in(tmp_path_factory.mktemp("stand_in"))


@pytest.fixture
def library(tmp_path, stand_in, monkeypatch):
    """A library that nothing has called yet, with the stand-in as its CUDA plug-in."""
    monkeypatch.delenv("FP8MM_TUNING", raising=False)
    return LibraryCopy(tmp_path, stand_in)
