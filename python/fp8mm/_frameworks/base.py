"""What fp8mm needs from a framework."""

import abc
import dataclasses
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from fp8mm import _bindings
from fp8mm._bindings import OUT, Array, Arrays, Operation, Options
from fp8mm._errors import InvalidArgument
from fp8mm._options import BYTES, FLOATS

# DLPack's names for "no ordering needed" and for CUDA's legacy default stream.
NO_STREAM = -1
DEFAULT_STREAM = 1


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """The array functions that the frameworks don't share as methods."""

    uint8: Any
    concatenate: Callable[[list[Array], int], Array]
    broadcast_to: Callable[[Array, tuple[int, ...]], Array]
    maximum: Callable[[Array, Array], Array]
    contiguous: Callable[[Array], Array]
    float32: Callable[[Array], Array]

    @classmethod
    def like_numpy(cls, module: Any, contiguous: Callable[[Array], Array]) -> "Arithmetic":
        functions = (module.concatenate, module.broadcast_to, module.maximum, contiguous)
        return cls(module.uint8, *functions, lambda array: array.astype("float32"))


class Framework(abc.ABC):
    """cpp/bindings/python_caller.cpp uses the members from `exchange` to `current_stream`."""

    name: str
    # The arrays' __dlpack_c_exchange_api__. It stands in for `export` and `current_stream`.
    exchange: object = None
    # The result's type where no argument decides it.
    default_type: int = FLOATS["bfloat16"]

    @abc.abstractmethod
    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        """A DLPack capsule, and the dtype's name if the capsule holds integers in its place.

        `stream`, if it isn't the framework's current one, has to wait until the array is ready.
        """

    @abc.abstractmethod
    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        """A contiguous array on the device of `like` and the current stream, and its address."""

    def workspace(self, like: Array, size: int) -> tuple[object, int] | None:
        """Memory that lasts for the call, and its address. None if the framework has none to give."""
        return self.allocate(like, (size,), BYTES)

    @abc.abstractmethod
    def current_stream(self, device_index: int) -> int:
        """The handle of a GPU's current stream."""

    @abc.abstractmethod
    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager["Framework"]:
        """Makes `stream` current on the device of `like`."""

    @abc.abstractmethod
    def scalar(self, like: Array, value: float) -> Array:
        """A float32 array without dimensions, on the device of `like`."""

    def as_float32(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.astype("float32", copy=False).reshape(shape)

    def arithmetic(self, like: Array) -> AbstractContextManager[Arithmetic]:
        """Inside it, the framework computes on the device of `like`."""
        raise self._foreign()

    def as_matrix(self, array: Array) -> Array:
        """An array whose rows one stride spans: a view if there is one, else a copy."""
        if len(getattr(array, "shape", ())) < 3 or not hasattr(array, "reshape"):
            return array
        return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])

    def number(self, array: Array) -> Any:
        """The value of an array without dimensions."""
        return float(array)

    def place(self, array: Array) -> str:
        """Equal for arrays that can be computed with together."""
        return self.name

    def beside(self, array: Array, like: Array) -> Array:
        """One of this framework's arrays, on the device of `like`."""
        raise self._foreign()

    def to_numpy(self, array: Array) -> Array:
        raise self._foreign()

    def from_numpy(self, array: Array, like: Array) -> Array:
        raise self._foreign()

    def _foreign(self) -> InvalidArgument:
        return InvalidArgument(
            f"fp8mm can't make a {self.name} or compute with one; view it through a framework's from_dlpack"
        )

    def check_class(self, cls: type, name: str) -> None:  # noqa: B027
        """Refuses a subclass whose values aren't just its memory."""

    def check_arrays(self, operation: Operation, arrays: Arrays) -> None:  # noqa: B027
        """Refuses arrays that would lose something in the operation."""

    def mark_written(self, out: Array) -> None:  # noqa: B027
        """Tells the framework that `out` changed."""

    def call(self, operation: Operation, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        self.check_arrays(operation, arrays)
        results = _bindings.call(self, operation.code, operation.slots, arrays, options)
        if arrays[OUT] is not None and operation.computes:
            self.mark_written(arrays[OUT])
        return results


def stream_handle(stream: Any) -> int:
    """The cudaStream_t of any framework's stream."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise InvalidArgument(f"stream is {stream!r}; pass a framework's stream, or its handle as an integer")
    return handle


def stream_on_cpu(stream: Any) -> InvalidArgument:
    return InvalidArgument(
        f"stream is {stream!r}, but the arrays are on the CPU, which has none; leave it out"
    )


def stream_elsewhere(stream_index: int, array_index: int) -> InvalidArgument:
    return InvalidArgument(
        f"stream belongs to cuda:{stream_index}, but the arrays are on cuda:{array_index}; "
        "pass a stream of theirs"
    )
