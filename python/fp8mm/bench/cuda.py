"""Just enough of the CUDA driver API to call the C ABI on a GPU without a framework.

Everything lives in the device's primary context, which the CUDA runtime and every framework share, so their
kernels can use these addresses and streams. An object frees what it holds when it is collected.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_STREAM_NON_BLOCKING = 1
_CAPTURE_GLOBAL, CAPTURE_RELAXED = 0, 2
_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class DriverError(RuntimeError):
    """The driver is missing, or one of its calls failed."""


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DriverError(f"the CUDA driver can't be loaded: {error}") from None


def call(function: str, *arguments: Any) -> None:
    """Calls the driver. A bare int is passed as a C int, so wrap pointers and sizes in their ctypes type."""
    status = getattr(_driver(), function)(*arguments)
    if status:
        name = c_char_p()
        _driver().cuGetErrorName(status, byref(name))
        raise DriverError(f"{function} failed with {name.value.decode() if name.value else status}")


def _free_with(owner: object, function: str, handle: Any) -> None:
    # The status is ignored: after a fault every call fails, and the call that met the fault has reported it.
    weakref.finalize(owner, getattr(_driver(), function), handle).atexit = False


def use_device(index: int = 0) -> None:
    """Makes the device's primary context current on this thread. Everything below needs that."""
    device, context = c_int(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), index)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)


def synchronize() -> None:
    """Waits for every stream of the current device."""
    call("cuCtxSynchronize")


class Memory:
    """`size` bytes of device memory at `address`, aligned to 256 bytes or more."""

    def __init__(self, size: int) -> None:
        address = c_uint64()
        call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        _free_with(self, "cuMemFree_v2", address)
        self.address, self.size = address.value, size


def upload(address: int, array: NDArray[Any]) -> None:
    """Copies the array's elements, in row-major order, to the device. Ordered with every stream."""
    array = np.ascontiguousarray(array)
    synchronize()
    if array.nbytes:
        call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        synchronize()  # From pageable memory, the call may return before the bytes have arrived.


def download(address: int, shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """Copies contiguous elements from the device, after every stream has finished."""
    array = np.empty(shape, dtype)
    synchronize()
    if array.nbytes:
        call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes))
    return array


class Stream:
    """A stream that doesn't wait for the default one. `handle` is its cudaStream_t. Methods only enqueue."""

    def __init__(self) -> None:
        self._stream = c_void_p()
        call("cuStreamCreate", byref(self._stream), _STREAM_NON_BLOCKING)
        _free_with(self, "cuStreamDestroy_v2", self._stream)
        self.handle = self._stream.value or 0

    def copy(self, target: int, source: int, size: int) -> None:
        call("cuMemcpyDtoDAsync_v2", c_uint64(target), c_uint64(source), c_size_t(size), self._stream)

    def fill(self, target: int, byte: int, size: int) -> None:
        call("cuMemsetD8Async", c_uint64(target), c_ubyte(byte), c_size_t(size), self._stream)

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self._stream)

    @contextmanager
    def _capturing(self, graph: c_void_p, mode: int) -> Iterator[None]:
        call("cuStreamBeginCapture_v2", self._stream, mode)
        collecting = gc.isenabled()
        gc.disable()  # Freeing some forgotten Memory now would invalidate the capture.
        try:
            yield
        except BaseException:
            # The stream is unusable until its capture ends, and the first error is the one to report.
            if _driver().cuStreamEndCapture(self._stream, byref(graph)) == 0:
                _driver().cuGraphDestroy(graph)
            raise
        else:
            call("cuStreamEndCapture", self._stream, byref(graph))
        finally:
            if collecting:
                gc.enable()

    def capture(self, enqueue: Callable[[], object], mode: int = _CAPTURE_GLOBAL) -> Graph:
        """Records what `enqueue` puts on this stream, without running it.

        By default an allocation or a synchronisation inside `enqueue` is an error, as it is in frameworks.
        """
        graph, executable = c_void_p(), c_void_p()
        with self._capturing(graph, mode):
            enqueue()
        try:
            call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        finally:
            _driver().cuGraphDestroy(graph)
        return Graph(executable)


class Graph:
    """Captured work, from `Stream.capture`."""

    def __init__(self, executable: c_void_p) -> None:
        self._executable = executable
        _free_with(self, "cuGraphExecDestroy", executable)

    def replay(self, stream: Stream) -> None:
        call("cuGraphLaunch", self._executable, c_void_p(stream.handle))


class Event:
    """The time at which a stream reaches this point."""

    def __init__(self, stream: Stream) -> None:
        self._event = c_void_p()
        call("cuEventCreate", byref(self._event), 0)
        _free_with(self, "cuEventDestroy_v2", self._event)
        call("cuEventRecord", self._event, c_void_p(stream.handle))

    def microseconds_since(self, start: Event) -> float:
        """Waits for this event."""
        milliseconds = c_float()
        call("cuEventSynchronize", self._event)
        call("cuEventElapsedTime", byref(milliseconds), start._event, self._event)
        return milliseconds.value * 1e3


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("value", c_uint64 * 8))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_int * 3),
        ("block", c_int * 3),
        ("shared_bytes", c_int),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_int),
    )


class Module:
    """The `extern "C"` kernels of a fatbin or cubin file."""

    def __init__(self, path: Path) -> None:
        self._module = c_void_p()
        call("cuModuleLoadData", byref(self._module), path.read_bytes())
        _free_with(self, "cuModuleUnload", self._module)

    def launch(
        self, kernel: str, blocks: int, threads: int, stream: Stream, *arguments: Any, dependent: bool = False
    ) -> None:
        """`arguments` are ctypes values of the kernel's parameter types. `dependent` needs sm90 or later."""
        function = c_void_p()
        call("cuModuleGetFunction", byref(function), self._module, kernel.encode())
        attribute = _LaunchAttribute(_PROGRAMMATIC_STREAM_SERIALIZATION, (1,))
        config = _LaunchConfig(
            (blocks, 1, 1), (threads, 1, 1), 0, stream.handle, ctypes.addressof(attribute), int(dependent)
        )
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        call("cuLaunchKernelEx", byref(config), function, pointers, None)
