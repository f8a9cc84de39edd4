"""These tests need what .ci/hip builds: the plug-in, and the stand-in that FP8MM_HIP_STAND_IN names.

A test that takes `gpu` runs on both of the stand-in's devices, one that takes `any_ck` on each CK kernel, and
one that takes `ck` on those for row scales.
"""

import os

import pytest

from hip.harness import GPUS, StandIn, ck_kernels

PRESENT = "FP8MM_HIP_STAND_IN" in os.environ


@pytest.fixture(scope="session", autouse=True)
def stand_in():
    """With the variable set nothing is skipped, so a missing piece is a failure."""
    if not PRESENT:
        pytest.skip("needs the HIP toolchain; .ci/hip sets it up and runs this")
    return StandIn(os.environ["FP8MM_HIP_STAND_IN"])


@pytest.fixture(params=GPUS.values(), ids=list(GPUS))
def gpu(request):
    return request.param


def pytest_generate_tests(metafunc):
    for name, family in (("ck", "ck_dense"), ("any_ck", "ck_")):
        if name in metafunc.fixturenames:
            kernels = {kernel.name: kernel for kernel in ck_kernels(family)} if PRESENT else {"none": None}
            metafunc.parametrize(name, kernels.values(), ids=list(kernels))
