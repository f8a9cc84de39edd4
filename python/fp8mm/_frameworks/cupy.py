"""CuPy. It has no FP8 type, so uint8 stands for every format, and it has bfloat16 from version 14."""

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from fp8mm._bindings import Array
from fp8mm._frameworks.base import NO_STREAM, Arithmetic, Framework, stream_elsewhere, stream_handle
from fp8mm._frameworks.numpy import DTYPES, STAND_INS
from fp8mm._options import BYTES, FLOATS, FORMAT_NAMES


class Cupy(Framework):
    name = "CuPy"
    default_type = FLOATS["bfloat16" if int(cupy.__version__.split(".")[0]) >= 14 else "float32"]

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        name = None
        if array.dtype in STAND_INS:
            integers, name = STAND_INS[array.dtype]
            array = array.view(integers)
        # The handshake takes the current stream of the current device.
        with cupy.cuda.Device(array.device.id):
            return array.__dlpack__(stream=stream or NO_STREAM), name

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        with cupy.cuda.Device(like.device.id):
            array = cupy.empty(shape, DTYPES[BYTES if type_code in FORMAT_NAMES else type_code])
        return array, array.data.ptr

    def current_stream(self, device_index: int) -> int:
        return int(cupy.cuda.get_current_stream(device_index).ptr)

    @contextlib.contextmanager
    def on_stream(self, stream: Any, like: Array) -> Iterator[Framework]:
        with cupy.cuda.Device(like.device.id):
            if not isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
                stream = _adopt(stream_handle(stream))
            # A stream of no known device, such as the default one, says -1.
            if stream.device_id not in (-1, like.device.id):
                raise stream_elsewhere(stream.device_id, like.device.id)
            with stream:
                yield self

    def scalar(self, like: Array, value: float) -> Array:
        with cupy.cuda.Device(like.device.id):
            return cupy.full((), value, "float32")

    def as_float32(self, array: Array, shape: tuple[int, ...]) -> Array:
        with cupy.cuda.Device(array.device.id):
            return super().as_float32(array, shape)

    @contextlib.contextmanager
    def arithmetic(self, like: Array) -> Iterator[Arithmetic]:
        with cupy.cuda.Device(like.device.id):
            yield Arithmetic.like_numpy(cupy, cupy.ascontiguousarray)

    def as_matrix(self, array: Array) -> Array:
        with cupy.cuda.Device(array.device.id):
            return super().as_matrix(array)

    def place(self, array: Array) -> str:
        return f"CuPy on cuda:{array.device.id}"

    def beside(self, array: Array, like: Array) -> Array:
        with cupy.cuda.Device(like.device.id):
            return cupy.asarray(array)

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def from_numpy(self, array: Array, like: Array) -> Array:
        # CuPy computes with bfloat16 only in some versions, and float32 holds any scale exactly.
        array = array.view(np.uint8) if array.itemsize == 1 else array.astype(np.float32)
        with cupy.cuda.Device(like.device.id):
            return cupy.array(array, order="C", blocking=True)


class _Handle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def _adopt(handle: int) -> Any:
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(_Handle(handle))
    return cupy.cuda.ExternalStream(handle)


FRAMEWORK = Cupy()
