"""CUDA and HIP devices: one stream, timed by events around graphs."""

import ctypes
import gc
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_ubyte, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from fp8mm._errors import Unsupported
from fp8mm._runtime.base import Call, Memory, Runtime, round_up
from fp8mm._runtime.driver import Driver

_STREAM_NON_BLOCKING = 1
_CAPTURE_RELAXED = 2  # Other libraries allocate their outputs while they are recorded.
_PINNED, _ON_DEVICE, _READ_WRITE = 1, 1, 3


class _Allocation(ctypes.Structure):
    """CUmemAllocationProp. HIP's hipMemAllocationProp has the same leading fields."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


class _Handle(c_void_p):
    """A handle that `Driver.free_with` can take as the owner of what it points to."""


class GpuRuntime(Runtime):
    has_graphs = True

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self._index, self._stream = driver, index, c_void_p()
        self._call("StreamCreate", byref(self._stream), _STREAM_NON_BLOCKING)
        driver.free_with(self, "StreamDestroy", self._stream)
        self.stream = self._stream.value or 0

    def _call(self, name: str, *arguments: object) -> None:
        self.driver.make_current()
        self.driver.call(name, *arguments)

    def driver_version(self) -> str:
        version = c_int()
        self._call("DriverGetVersion", byref(version))
        return str(version.value)

    def allocate(self, size: int) -> Memory:
        address = c_uint64()
        self._call("MemAlloc", byref(address), c_size_t(max(size, 1)))
        memory = Memory(address.value, size)
        self.driver.free_with(memory, "MemFree", address)
        return memory

    def allocate_guarded(self, size: int) -> Memory:
        allocation = _Allocation(_PINNED, 0, _ON_DEVICE, self._index)
        page, base, handle, zero = c_size_t(), c_uint64(), c_uint64(), c_uint64(0)
        try:
            self._call("MemGetAllocationGranularity", byref(page), byref(allocation), 0)
            size = round_up(max(size, 1), page.value)
            mapped, reserved = c_size_t(size), c_size_t(size + 2 * page.value)
            self._call("MemAddressReserve", byref(base), reserved, page, zero, zero)
        except Unsupported:
            return super().allocate_guarded(size)
        memory, driver = Memory(base.value + page.value, size, guarded=True), self.driver
        address = c_uint64(memory.address)
        driver.free_with(memory, "MemAddressFree", base, reserved)
        driver.call("MemCreate", byref(handle), mapped, byref(allocation), zero)
        driver.free_with(memory, "MemRelease", handle)
        driver.call("MemMap", address, mapped, zero, handle, zero)
        driver.free_with(memory, "MemUnmap", address, mapped)
        driver.free_with(memory, "CtxSynchronize")
        driver.call(
            "MemSetAccess", address, mapped, (c_int * 3)(_ON_DEVICE, self._index, _READ_WRITE), c_size_t(1)
        )
        return memory

    def _write(self, address: int, image: NDArray[np.uint8]) -> None:
        # The driver has read unpinned memory by the time this returns, so `image` needn't be kept alive.
        source = c_void_p(image.ctypes.data)
        self._call("MemcpyHtoDAsync", c_uint64(address), source, c_size_t(image.size), self._stream)

    def _read(self, image: NDArray[np.uint8], address: int) -> None:
        self.synchronize()
        self._call("MemcpyDtoH", c_void_p(image.ctypes.data), c_uint64(address), c_size_t(image.size))

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("MemcpyDtoDAsync", c_uint64(target), c_uint64(source), c_size_t(size), self._stream)

    def fill(self, target: int, byte: int, size: int) -> None:
        self._call("MemsetD8Async", c_uint64(target), c_ubyte(byte), c_size_t(size), self._stream)

    def synchronize(self) -> None:
        self._call("CtxSynchronize")

    def record(self, enqueue: Call) -> Call:
        graph, executable = c_void_p(), _Handle()
        with self._capturing(graph):
            enqueue()
        try:
            self._call("GraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        finally:
            self.driver.function("GraphDestroy")(graph)
        self.driver.free_with(executable, "GraphExecDestroy", c_void_p(executable.value))
        return lambda: self.driver.call("GraphLaunch", executable, self._stream)

    @contextmanager
    def _capturing(self, graph: c_void_p) -> Iterator[None]:
        self._call("StreamBeginCapture", self._stream, _CAPTURE_RELAXED)
        collecting = gc.isenabled()
        gc.disable()  # Freeing some forgotten Memory now would invalidate the capture.
        try:
            yield
        except BaseException:
            # The stream is unusable until its capture ends, and the first error is the one to report.
            if self.driver.function("StreamEndCapture")(self._stream, byref(graph)) == 0:
                self.driver.function("GraphDestroy")(graph)
            raise
        else:
            self._call("StreamEndCapture", self._stream, byref(graph))
        finally:
            if collecting:
                gc.enable()

    def time(self, runs: Sequence[Call]) -> list[float]:
        self.driver.make_current()
        # Nothing waits until all is enqueued, so the host stays ahead and its delays aren't timed.
        events = [self._event()]
        for run in runs:
            run()
            events.append(self._event())
        return [self._microseconds(*pair) for pair in itertools.pairwise(events)]

    def _event(self) -> _Handle:
        event = _Handle()
        self.driver.call("EventCreate", byref(event), 0)
        self.driver.free_with(event, "EventDestroy", c_void_p(event.value))
        self.driver.call("EventRecord", event, self._stream)
        return event

    def _microseconds(self, start: _Handle, end: _Handle) -> float:
        milliseconds = c_float()
        self.driver.call("EventSynchronize", end)
        self.driver.call("EventElapsedTime", byref(milliseconds), start, end)
        return milliseconds.value * 1e3
