"""Any other DLPack producer: its arrays can be read and written, but not made."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fp8mm._bindings import Array
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.base import DEFAULT_STREAM, Framework, stream_handle, stream_on_cpu

# kDLCPU, and the pinned memory of kDLCUDAHost and kDLROCMHost.
_HOST_MEMORY = (1, 3, 11)
# kDLCUDA and kDLCUDAManaged.
_CUDA_MEMORY = (2, 13)


class Producer(Framework):
    def __init__(self, cls: type, stream: int | None = None) -> None:
        self.name = cls.__name__
        self._class = cls
        self._stream = stream or 0
        # The C interface has no handshake, so it serves only on the producer's own stream.
        self.exchange = getattr(cls, "__dlpack_c_exchange_api__", None) if stream is None else None

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        if stream is None:
            stream = consumer_stream(self, array)
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 3), copy=False), None
        except TypeError:
            return array.__dlpack__(stream=stream), None

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        raise InvalidArgument(
            f"fp8mm can't make a {self.name} for the result; pass out= to a product, "
            "or view the inputs through a framework's from_dlpack"
        )

    def workspace(self, like: Array, size: int) -> tuple[object, int] | None:
        if not on_host(like):
            return None
        memory = np.empty(size, np.uint8)
        return memory, memory.ctypes.data

    def current_stream(self, device_index: int) -> int:
        return self._stream

    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager[Framework]:
        if on_host(like):
            raise stream_on_cpu(stream)
        return nullcontext(Producer(self._class, stream_handle(stream)))

    def scalar(self, like: Array, value: float) -> Array:
        raise InvalidArgument(
            f"a scale is the number {value}, but fp8mm can't make a {self.name}; pass an array"
        )


def on_host(array: Array) -> bool:
    return array.__dlpack_device__()[0] in _HOST_MEMORY


def consumer_stream(consumer: Framework, array: Array) -> int | None:
    """The consumer's current stream on the array's device, as __dlpack__ takes it."""
    device_type, index = array.__dlpack_device__()
    return consumer.current_stream(index) or DEFAULT_STREAM if device_type in _CUDA_MEMORY else None
