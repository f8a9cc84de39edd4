"""Runs a test that takes `device` on each device, and one that also takes `kernel` on each of its kernels.

With `kernel`, `any_kind` is each kind of problem that the kernel takes, and `dense` all but selective.
`kind`, for the longer tests, has a further kind only if the kernel is made for it or, on a GPU, is among a
sample of those that take it. Of those, `single` are without a batch or groups, and `several` the others.
"""

import functools

import pytest

import fp8mm
from fp8mm._check.intake import kinds_taken
from fp8mm._check.problems import KINDS, make_problem, single_kind
from fp8mm._encodings import device_format
from fp8mm._library import kernel_table
from fp8mm._runtime import RUNTIMES, open_runtime
from support.memory import DpnpRuntime

RUNTIMES["sycl"] = DpnpRuntime

KIND_SETS = ("any_kind", "dense", "kind", "single", "several")


def is_fast(device):
    return open_runtime(device).is_gpu


@pytest.fixture
def thorough(device):
    """Whether the device has time for the larger cases."""
    return is_fast(device)


@functools.cache
def sampled_kernels(device, kind):
    takers = [kernel for kernel in kernel_table(device) if kind in kinds_taken(device, kernel)]
    return takers[::4] + takers[-1:] if is_fast(device) else []


def kinds_for(name, device, kernel):
    taken = list(kinds_taken(device, kernel))
    if name in ("any_kind", "dense"):
        return [kind for kind in taken if name == "any_kind" or kind != "selective"]
    taken = [
        kind for kind in taken if kind in KINDS or kind == taken[0] or kernel in sampled_kernels(device, kind)
    ]
    return [kind for kind in taken if name == "kind" or (single_kind(kind) == kind) == (name == "single")]


@pytest.fixture
def native_problem(device):
    """make_problem, by default in the format that the device's fastest kernels take."""
    return functools.partial(make_problem, formats=(device_format(device),) * 2)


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
    wanted = metafunc.fixturenames
    if "kernel" not in wanted:
        if "device" in wanted:
            metafunc.parametrize("device", chosen_devices(metafunc.config))
        return
    names = [name for name in ("device", "kernel", *KIND_SETS) if name in wanted]
    cases = [(name, kernel) for name in chosen_devices(metafunc.config) for kernel in kernel_table(name)]
    if len(names) > 2:
        cases = [(*case, kind) for case in cases for kind in kinds_for(names[2], *case)]
    ids = ["-".join([device, kernel.name, *kind]) for device, kernel, *kind in cases]
    metafunc.parametrize(names, cases, ids=ids)
