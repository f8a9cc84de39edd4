"""Any other DLPack producer: its arrays can be read and written, but not made."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fp8mm._bindings import Array
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.base import Framework
from fp8mm._frameworks.streams import DEFAULT_STREAMS, ONE_API, stream_handle, stream_on_cpu


class Producer(Framework):
    def __init__(self, cls: type, stream: int | None = None) -> None:
        self.name = cls.__name__
        self._class = cls
        self._stream = stream or 0
        # DLPack's C interface has no stream handshake, so it is used only on the producer's own stream.
        self.exchange = getattr(cls, "__dlpack_c_exchange_api__", None) if stream is None else None

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        if stream is None:
            stream = consumer_stream(self, array, array)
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
        if not self.on_host(like):
            return None
        memory = np.empty(size, np.uint8)
        return memory, memory.ctypes.data

    def current_stream(self, like: Array) -> int:
        if not self._stream and like.__dlpack_device__()[0] == ONE_API:
            raise InvalidArgument(
                f"stream is not given, but a {self.name} on a oneAPI device doesn't say where its work is "
                "queued; pass that sycl::queue as stream="
            )
        return self._stream

    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager[Framework]:
        if self.on_host(like):
            raise stream_on_cpu(stream)
        return nullcontext(Producer(self._class, stream_handle(stream)))

    def scalar(self, like: Array, value: float) -> Array:
        raise InvalidArgument(
            f"a scale is the number {value}, but fp8mm can't make a {self.name}; pass an array"
        )

    def as_matrix(self, array: Array) -> Array:
        return array

    def has_values(self, array: Array) -> bool:
        return False


def consumer_stream(consumer: Framework, like: Array, array: Array) -> int | None:
    """The stream that `consumer` uses for `like`, as the __dlpack__ of `array` takes it."""
    default = DEFAULT_STREAMS.get(array.__dlpack_device__()[0])
    return None if default is None else consumer.current_stream(like) or default
