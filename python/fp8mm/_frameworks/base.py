"""What fp8mm needs from a framework."""

import abc
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from fp8mm import _bindings
from fp8mm._bindings import INSPECTIONS, Array, Arrays, Options
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.streams import HOST_MEMORY, ROCM
from fp8mm._options import BYTES, FLOATS


class Arithmetic:
    """A framework's array functions: those that differ, and through `module` those that all share."""

    def __init__(
        self,
        module: Any,
        concatenate: Callable[..., Array],  # Takes the arrays, and `axis` by name.
        contiguous: Callable[[Array], Array],
        float32: Callable[[Array], Array],
    ) -> None:
        self.module, self.concatenate, self.contiguous, self.float32 = (
            module,
            concatenate,
            contiguous,
            float32,
        )

    @classmethod
    def like_numpy(cls, module: Any, contiguous: Callable[[Array], Array]) -> "Arithmetic":
        return cls(module, module.concatenate, contiguous, lambda array: array.astype("float32", copy=False))

    @staticmethod
    def view(array: Array, dtype: Any) -> Array:
        # A needless view is skipped, because in a framework without FP8 types it may lose a slice's offset.
        return array if array.dtype == dtype else array.view(dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


class Framework(abc.ABC):
    """The adapter between the bindings and one framework's arrays.

    cpp/bindings/python_caller.cpp uses the members from `exchange` to `current_stream`. A subclass must
    provide those unless it has a `call` of its own.
    """

    name: str
    # The arrays' __dlpack_c_exchange_api__. It stands in for `export`, and for `current_stream`
    # except on oneAPI devices.
    exchange: object = None
    # The result's type where no argument decides it.
    default_type: int = FLOATS["bfloat16"]

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        """A DLPack capsule, and the dtype's name if the capsule holds integers in its place.

        `stream`, if it isn't the framework's current one, has to wait until the array is ready.
        """
        raise NotImplementedError

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        """A contiguous array on the device of `like` and the current stream, and its address."""
        raise NotImplementedError

    def workspace(self, like: Array, size: int) -> tuple[object, int] | None:
        """Memory that lasts for the call, and its address. None if the framework has none to give."""
        return self.allocate(like, (size,), BYTES)

    def current_stream(self, like: Array) -> int:
        """The handle of the current stream on the GPU of `like`."""
        raise NotImplementedError

    @abc.abstractmethod
    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager["Framework"]:
        """Makes `stream` current on the device of `like`."""

    @abc.abstractmethod
    def scalar(self, like: Array, value: float) -> Array:
        """A float32 array without dimensions, on the device of `like`."""

    def arithmetic(self, like: Array) -> AbstractContextManager[Arithmetic]:
        """A context in which the framework computes on the device of `like`."""
        raise self._foreign()

    def as_matrix(self, array: Array) -> Array:
        """An array whose rows one stride spans: a view if there is one, else a copy."""
        if array.ndim < 3:
            return array
        with self.arithmetic(array) as xp:
            return xp.reshape(array, (math.prod(array.shape[:-1]), array.shape[-1]))

    def number(self, array: Array) -> Any:
        """The value of an array without dimensions."""
        return float(array)

    def has_values(self, array: Array) -> bool:
        """Whether `to_numpy` can read the array."""
        return True

    def on_host(self, array: Array) -> bool:
        return array.__dlpack_device__()[0] in HOST_MEMORY

    def rocm_index(self, array: Array) -> int | None:
        """The index of the AMD GPU that holds the array, or None."""
        device_type, index = array.__dlpack_device__()
        return int(index) if device_type == ROCM else None

    def place(self, array: Array) -> str:
        """A description of where the array lives. It is equal for arrays that can be used together."""
        return self.name

    def beside(self, array: Array, like: Array) -> Array:
        """Moves an array of this framework to the device of `like`."""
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

    def check_arrays(self, operation: str, arrays: Arrays) -> None:  # noqa: B027
        """Refuses arrays that would lose something in the operation."""

    def mark_written(self, out: Array) -> None:  # noqa: B027
        """Tells the framework that `out` changed."""

    def call(self, operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        self.check_arrays(operation, arrays)
        results = _bindings.call(self, operation, arrays, options)
        if (out := arrays.get("out")) is not None and operation not in INSPECTIONS:
            self.mark_written(out)
        return results


def in_plain_types(array: Array) -> Array:
    """A weight's numpy array for a framework without ml_dtypes' types. float32 holds any scale exactly."""
    is_code = array.itemsize == 1 and array.dtype.name != "float8_e8m0fnu"
    return array.view("uint8") if is_code else array.astype("float32")
