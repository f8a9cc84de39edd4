"""These tests need the plug-in with stand-ins for XMX. One that takes `xmx` runs on each dense kernel."""

import ctypes
import os

import pytest

import fp8mm
from sycl.harness import DEVICE

PRESENT = "FP8MM_XMX_STAND_IN" in os.environ


def pytest_generate_tests(metafunc):
    if "xmx" in metafunc.fixturenames:
        metafunc.parametrize("xmx", xmx_kernels() if PRESENT else [None])


def xmx_kernels():
    names = [name for name in fp8mm.kernels(DEVICE) if name.startswith("xmx_dense")]
    assert names
    return names


@pytest.fixture
def every_xmx():
    return xmx_kernels()


@pytest.fixture(autouse=True)
def rules_are_kept(capfd):
    """A prefetch that breaks one changes no result."""
    if not PRESENT:
        pytest.skip("needs the plug-in with stand-ins; .ci/sycl builds it and runs this")
    yield
    ctypes.CDLL(None).fflush(None)
    assert "XMX rule" not in capfd.readouterr().out
