"""A device as the benchmark sees it: its memory, and the way that all contenders are timed on it."""

from __future__ import annotations

import time
from collections.abc import Sequence

from fp8mm import _library
from fp8mm._encodings import device_format
from fp8mm._runtime import Call, open_runtime
from fp8mm._runtime.cuda import CudaRuntime
from fp8mm.bench.cuda_kernels import CudaKernels

_SPIN_SECONDS = 0.03
# These GPUs have a cache behind the L2 that their runtime doesn't report.
_HIDDEN_CACHE_BYTES = dict.fromkeys(("gfx942", "gfx950"), 256 << 20)


class Rig:
    modes: tuple[str, ...] = ("fast", "accurate")  # Its ways to accumulate.
    rounds = 11
    run_microseconds = 1500.0  # How long one timed run of back-to-back calls should take.

    def __init__(self, device: str) -> None:
        self.device, self.vendor = device, device.partition(":")[0]
        self.backend, self.index = _library.parse_device(device)
        self.info = _library.device_info(device)
        self.runtime = open_runtime(device)
        self.is_gpu = self.runtime.is_gpu
        self.format = device_format(device)
        if self.runtime.has_graphs:
            _library.check(_library.lib.fp8mm_preload((self.backend, self.index)))

    @property
    def cache_bytes(self) -> int:
        return max(self.info.cache_bytes, _HIDDEN_CACHE_BYTES.get(self.info.architecture, 0))

    def record(self, call: Call, count: int) -> Call:
        """Returns a run: something that makes `count` calls back to back each time that it is called."""
        return self.runtime.record(lambda: _repeat(call, count))

    def time(self, runs: Sequence[Call]) -> list[float]:
        """The microseconds that each run takes, one after the other."""
        return self.runtime.time(runs)


class CpuRig(Rig):
    """The CPU, or a SYCL device that is a CPU."""

    modes, rounds, run_microseconds = ("accurate",), 5, 30e3

    def time(self, runs: Sequence[Call]) -> list[float]:
        times = []
        for run in runs:
            # A library's idle threads spin for a while, and would take cores from the next contender.
            time.sleep(_SPIN_SECONDS)
            times += self.runtime.time([run])
        return times


class HostTimedRig(Rig):
    """A GPU without graphs. The host times each run, so runs are long enough to dwarf its waiting."""

    run_microseconds = 10e3


class CudaRig(Rig):
    runtime: CudaRuntime

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self.kernels = CudaKernels(self.runtime, self.info)


def open_rig(device: str) -> Rig:
    runtime = open_runtime(device)
    if not runtime.is_gpu:
        return CpuRig(device)
    if isinstance(runtime, CudaRuntime):
        return CudaRig(device)
    return Rig(device) if runtime.has_graphs else HostTimedRig(device)


def _repeat(call: Call, count: int) -> None:
    for _ in range(count):
        call()
