"""Runs a test that takes `device` on each device, and one that also takes `kernel` on each of its kernels."""

import pytest

import fp8mm
from fp8mm._library import kernel_table


def chosen_devices(config):
    present = fp8mm.devices()
    chosen = []
    for wanted in config.getoption("device") or present:
        matches = [name for name in present if wanted in (name, name.partition(":")[0])]
        if not matches:
            raise pytest.UsageError(f"--device is {wanted}, but the devices are {present}; see `fp8mm info`")
        chosen += matches
    return list(dict.fromkeys(chosen))


def pytest_generate_tests(metafunc):
    if "kernel" in metafunc.fixturenames:
        pairs = [(name, kernel) for name in chosen_devices(metafunc.config) for kernel in kernel_table(name)]
        metafunc.parametrize(("device", "kernel"), pairs, ids=[f"{name}-{k.name}" for name, k in pairs])
    elif "device" in metafunc.fixturenames:
        metafunc.parametrize("device", chosen_devices(metafunc.config))
