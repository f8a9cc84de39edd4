"""A device as the benchmark sees it: raw memory, and a timer that all contenders share."""

from __future__ import annotations

import ctypes
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from ctypes import c_int, c_uint64
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fp8mm import _library
from fp8mm.bench import cuda

Call = Callable[[], object]

ALIGNMENT = 256
_FATBIN = _library.FOLDER / "fp8mm_bench.fatbin"
_UNRELATED_BLOCKS, _UNRELATED_THREADS = 16, 256
_READ_THREADS = 1024
_SPIN_SECONDS = 0.03


class Block(NamedTuple):
    address: int
    owner: object  # The memory lives as long as this does.


class Rig(ABC):
    is_gpu: bool
    modes: tuple[str, ...]  # Its ways to accumulate.
    rounds: int
    run_microseconds: float  # How long one timed run of back-to-back calls should take.
    stream_handle = 0

    def __init__(self, device: str) -> None:
        self.device = device
        self.backend, self.index = _library.parse_device(device)
        self.info = _library.device_info(device)
        _library.check(_library.lib.fp8mm_preload((self.backend, self.index)))

    @abstractmethod
    def allocate(self, size: int) -> Block: ...

    @abstractmethod
    def write(self, address: int, array: NDArray[Any]) -> None: ...

    @abstractmethod
    def read(self, address: int, size: int) -> NDArray[np.uint8]: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def fill(self, target: int, byte: int, size: int) -> None: ...

    @abstractmethod
    def record(self, call: Call, count: int) -> Call:
        """Returns a run: something that makes `count` calls back to back each time that it is called."""

    @abstractmethod
    def time(self, runs: Sequence[Call]) -> list[float]:
        """The microseconds that each run takes, one after the other."""


class CpuRig(Rig):
    is_gpu, rounds, run_microseconds = False, 5, 30e3
    modes = ("accurate",)

    def allocate(self, size: int) -> Block:
        array = np.empty(size + ALIGNMENT, np.uint8)
        return Block(array.ctypes.data + -array.ctypes.data % ALIGNMENT, array)

    def write(self, address: int, array: NDArray[Any]) -> None:
        array = np.ascontiguousarray(array)
        self.copy(address, array.ctypes.data, array.nbytes)

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(ctypes.string_at(address, size), np.uint8)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def fill(self, target: int, byte: int, size: int) -> None:
        ctypes.memset(target, byte, size)

    def record(self, call: Call, count: int) -> Call:
        return lambda: _repeat(call, count)

    def time(self, runs: Sequence[Call]) -> list[float]:
        times = []
        for run in runs:
            # A library's idle threads spin for a while, and would take cores from the next contender.
            time.sleep(_SPIN_SECONDS)
            start = time.perf_counter()
            run()
            times.append((time.perf_counter() - start) * 1e6)
        return times


class CudaRig(Rig):
    is_gpu, rounds, run_microseconds = True, 11, 1500.0
    modes = ("fast", "accurate")

    def __init__(self, device: str) -> None:
        super().__init__(device)
        cuda.use_device(self.index)
        self._stream = cuda.Stream()
        self.stream_handle = self._stream.handle
        self._kernels = cuda.Module(_FATBIN)
        self._counters = cuda.Memory(4 * _UNRELATED_BLOCKS * _UNRELATED_THREADS)
        self._dependent_launch = int("0" + "".join(filter(str.isdigit, self.info.architecture))) >= 90

    def allocate(self, size: int) -> Block:
        memory = cuda.Memory(size)
        return Block(memory.address, memory)

    def write(self, address: int, array: NDArray[Any]) -> None:
        cuda.upload(address, array)

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        return cuda.download(address, size)

    def copy(self, target: int, source: int, size: int) -> None:
        self._stream.copy(target, source, size)

    def fill(self, target: int, byte: int, size: int) -> None:
        self._stream.fill(target, byte, size)

    def record(self, call: Call, count: int) -> Call:
        # Relaxed, because peers allocate their outputs.
        graph = self._stream.capture(lambda: _repeat(call, count), cuda.CAPTURE_RELAXED)
        return lambda: graph.replay(self._stream)

    def time(self, runs: Sequence[Call]) -> list[float]:
        # Nothing waits until all is enqueued, so the host stays ahead and its delays aren't timed.
        events = [cuda.Event(self._stream)]
        for run in runs:
            run()
            events.append(cuda.Event(self._stream))
        return [end.microseconds_since(start) for start, end in itertools.pairwise(events)]

    def unrelated_kernel(self) -> None:
        counters = c_uint64(self._counters.address)
        self._kernels.launch("unrelated", _UNRELATED_BLOCKS, _UNRELATED_THREADS, self._stream, counters)

    def read_kernel(self, address: int, vectors: int, early: bool, report: bool, checksum: int) -> None:
        """Reads `vectors` times 16 bytes; with `report`, adds their 32-bit words to the one at `checksum`."""
        arguments = c_uint64(address), c_uint64(vectors), c_int(early), c_int(report), c_uint64(checksum)
        grid = self.info.units, _READ_THREADS
        self._kernels.launch(
            "read_weights", *grid, self._stream, *arguments, dependent=self._dependent_launch
        )


def open_rig(device: str) -> Rig:
    return CpuRig(device) if device == "cpu" else CudaRig(device)


def _repeat(call: Call, count: int) -> None:
    for _ in range(count):
        call()
