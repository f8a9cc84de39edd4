"""CuPy, on CUDA or ROCm. uint8 stands for every FP8 format. CuPy has bfloat16 from version 14."""

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy

from fp8mm._bindings import Array
from fp8mm._frameworks.base import Arithmetic, Framework, in_plain_types
from fp8mm._frameworks.numpy import DTYPES, STAND_INS
from fp8mm._frameworks.streams import NO_STREAM, stream_elsewhere, stream_handle
from fp8mm._options import BYTES, FLOATS, FORMAT_NAMES

_BACKEND = "hip" if cupy.cuda.runtime.is_hip else "cuda"


class Cupy(Framework):
    name = "CuPy"
    default_type = FLOATS["bfloat16" if int(cupy.__version__.split(".")[0]) >= 14 else "float32"]

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        name = None
        if array.dtype in STAND_INS:
            integers, name = STAND_INS[array.dtype]
            array = array.view(integers)
        # DLPack's stream handshake uses the current stream of the current device.
        with cupy.cuda.Device(array.device.id):
            return array.__dlpack__(stream=NO_STREAM if stream is None else stream), name

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        with cupy.cuda.Device(like.device.id):
            array = cupy.empty(shape, DTYPES[BYTES if type_code in FORMAT_NAMES else type_code])
        return array, array.data.ptr

    def current_stream(self, like: Array) -> int:
        return int(cupy.cuda.get_current_stream(like.device.id).ptr)

    @contextlib.contextmanager
    def on_stream(self, stream: Any, like: Array) -> Iterator[Framework]:
        with cupy.cuda.Device(like.device.id):
            if not isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream):
                stream = _adopt(stream_handle(stream))
            # A stream of no known device, such as the default one, has the device_id -1.
            if stream.device_id not in (-1, like.device.id):
                raise stream_elsewhere(f"{_BACKEND}:{stream.device_id}", f"{_BACKEND}:{like.device.id}")
            with stream:
                yield self

    def scalar(self, like: Array, value: float) -> Array:
        with cupy.cuda.Device(like.device.id):
            return cupy.full((), value, "float32")

    @contextlib.contextmanager
    def arithmetic(self, like: Array) -> Iterator[Arithmetic]:
        with cupy.cuda.Device(like.device.id):
            yield Arithmetic.like_numpy(cupy, cupy.ascontiguousarray)

    def place(self, array: Array) -> str:
        return f"CuPy on {_BACKEND}:{array.device.id}"

    def beside(self, array: Array, like: Array) -> Array:
        with cupy.cuda.Device(like.device.id):
            return cupy.asarray(array)

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def from_numpy(self, array: Array, like: Array) -> Array:
        with cupy.cuda.Device(like.device.id):
            return cupy.array(in_plain_types(array), order="C", blocking=True)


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
