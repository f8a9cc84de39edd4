"""The private library that turns arrays into calls of fp8mm.h: see cpp/bindings/operations.hpp."""

import ctypes
import dataclasses
from collections.abc import Callable
from typing import Any

from fp8mm import _library

# An array of any framework.
Array = Any

# The six slots of every operation; None where a slot is unused.
Arrays = tuple[Array, Array, Array, Array, Array, Array]
X, X_SCALE, W, W_SCALE, BIAS, OUT = range(6)

# x_format, w_format, activation, amax_limit, out_type, flags, max_sms, kernel. Zero is always the default.
# A plain tuple, because a named one is slow to build.
Options = tuple[int, int, int, float, int, int, int, str]


def options(
    x_format: int = 0, *, activation: int = 0, amax_limit: float = 0.0, out_type: int = 0, flags: int = 0
) -> Options:
    """The Options of an operation on one matrix."""
    return (x_format, 0, activation, amax_limit, out_type, flags, 0, "")


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    code: int
    function: str
    slots: tuple[str, ...]  # What the user calls each slot.
    computes: bool = True  # False if it only looks at types and layouts.


_FLOAT_X = ("x", "w.input_scale", "w", "w.scale", "bias", "out")
_QUANTIZED_X = ("x", "x.scale", "w", "w.scale", "bias", "out")

GEMM = Operation(0, "gemm", ("a", "a_scale", "b", "b_scale", "bias", "out"))
LINEAR = Operation(1, "linear", _FLOAT_X)
LINEAR_QUANTIZED = Operation(2, "linear", _QUANTIZED_X)
QUANTIZE_ROWS = Operation(3, "quantize", ("x", "scale"))
QUANTIZE_TENSOR = Operation(4, "quantize", ("x", "scale"))
DEQUANTIZE = Operation(5, "dequantize", ("q", "q.scale"))
EXPLAIN = Operation(6, "explain", _FLOAT_X, computes=False)
EXPLAIN_QUANTIZED = Operation(7, "explain", _QUANTIZED_X, computes=False)
DESCRIBE = Operation(8, "Quantized", ("data", "scale", "", "input_scale"), computes=False)
SHAPE = Operation(9, "Quantized", ("the array",), computes=False)

# PyDLL keeps the GIL, which the one function called through ctypes needs.
library = ctypes.PyDLL(str(_library.FOLDER / "libfp8mm_bindings.so"))
_open = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("fp8mm_bindings_open", library))

# call(framework, operation.code, operation.slots, arrays, options) gives the operation's results.
call: Callable[[object, int, tuple[str, ...], Arrays, Options], tuple[Any, ...]] = _open(_library.EXCEPTIONS)
