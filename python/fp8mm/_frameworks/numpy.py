"""numpy, with ml_dtypes for FP8 and bfloat16."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import ml_dtypes
import numpy as np

from fp8mm._bindings import INSPECTIONS, Array, Arrays, Options
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.base import Arithmetic, Framework
from fp8mm._frameworks.streams import CPU, stream_on_cpu
from fp8mm._options import DTYPE_NAMES

DTYPES: dict[int, np.dtype[Any]] = {
    code: np.dtype(getattr(ml_dtypes, name, name)) for code, name in DTYPE_NAMES.items()
}
# Not every numpy or CuPy exports these types, so integers of the same size stand in for them.
STAND_INS: dict[np.dtype[Any], tuple[np.dtype[Any], str]] = {
    dtype: (np.dtype(f"u{dtype.itemsize}"), dtype.name)
    for dtype in DTYPES.values()
    if hasattr(ml_dtypes, dtype.name)
}
# The arguments that take floats. numpy turns whole numbers into int64, so these accept int64 too.
_FLOAT_ARGUMENTS = frozenset(
    ("x", "bias", "up_bias", "down_bias", "residual", "norm.weight", "expert_weights")
)
_ARITHMETIC = Arithmetic(
    np, np.concatenate, np.ascontiguousarray, lambda array: np.asarray(array, np.float32)
)


class Numpy(Framework):
    name = "numpy"

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        view, name = np.asarray(array), None
        if view.dtype in STAND_INS:
            integers, name = STAND_INS[view.dtype]
            view = view.view(integers)
        if _has_odd_strides(view):
            view = view.copy()
        # A scalar or a copy is exported read-only, since a result written to it would be lost.
        if isinstance(array, np.generic) or _has_odd_strides(array):
            view.flags.writeable = False
        # A view of a GPU's managed memory would otherwise claim to be on that GPU, unlike the results.
        return view.__dlpack__(max_version=(1, 0), dl_device=(CPU, 0)), name

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        array = np.empty(shape, DTYPES[type_code])
        return array, array.ctypes.data

    def current_stream(self, like: Array) -> int:
        return 0

    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager[Framework]:
        raise stream_on_cpu(stream)

    def scalar(self, like: Array, value: float) -> Array:
        return np.array(value, np.float32)

    def arithmetic(self, like: Array) -> AbstractContextManager[Arithmetic]:
        return nullcontext(_ARITHMETIC)

    def on_host(self, array: Array) -> bool:
        return True

    def rocm_index(self, array: Array) -> int | None:
        return None

    def beside(self, array: Array, like: Array) -> Array:
        return array

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def from_numpy(self, array: Array, like: Array) -> Array:
        return array

    def check_class(self, cls: type, name: str) -> None:
        if hasattr(cls, "filled") and hasattr(cls, "mask"):
            raise InvalidArgument(
                f"{name} is a masked array, whose mask would be lost; pass {name}.filled(0)"
            )

    def call(self, operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        for name in _FLOAT_ARGUMENTS.intersection(arrays):
            if (array := arrays[name]) is not None and array.dtype == np.int64:
                arrays = {**arrays, name: array.astype(np.float32)}
        out = arrays.get("out")
        if out is None or not _has_odd_strides(out) or not out.flags.writeable:
            return super().call(operation, arrays, options)
        results = super().call(operation, {**arrays, "out": out.copy()}, options)
        if operation in INSPECTIONS:
            return results
        out[...] = results[0]
        return (out,)


def _has_odd_strides(array: Array) -> bool:
    """Whether a stride is no whole number of elements, as in packed records. DLPack can't express that."""
    return not array.flags.aligned and any(stride % array.itemsize for stride in array.strides)


FRAMEWORK = Numpy()
