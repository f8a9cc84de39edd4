"""The private library that turns arrays into calls of fp8mm.h.

cpp/bindings/schema.cpp lists the names of its operations, arrays and options.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from fp8mm import _library

# An array of any framework.
Array = Any

# A call's arrays, under the names that its errors use. The first is the input; None marks an absent array.
Arrays = dict[str, Array]
# Numbers, tuples of them and strings. An option that is left out has its default.
Options = dict[str, Any]
# How an operand is stored: format, block_rows, block_cols, transposed, and then, if it is 2:4, its shape.
Form = tuple[int, ...]

# The operations that only look at types and layouts. All others compute.
INSPECTIONS = frozenset(("explain", "describe", "shape", "float_shape"))

# PyDLL keeps the GIL, which the one function called through ctypes needs.
library = ctypes.PyDLL(f"{_library.FOLDER}/libfp8mm_bindings.so")
_open = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("fp8mm_bindings_open", library))

# call(framework, operation, arrays, options) gives the operation's results.
call: Callable[[object, str, Arrays, Options], tuple[Any, ...]]
# any_array(arrays, test) says whether the test holds for any of the arrays.
any_array: Callable[[Arrays, Callable[[Array], object]], bool]
# shared_entry(arrays, table) looks up each array's class in the table, and gives the entry if all share it.
shared_entry: Callable[[Arrays, dict[type, Any]], Any]
# TYPES holds (name, dtype, is FP8) and ACTIVATIONS (name, is gated), indexed by the values in fp8mm.h.
TYPES: tuple[tuple[str, str, int], ...]
ACTIVATIONS: tuple[tuple[str, int], ...]
(call, any_array, shared_entry), TYPES, ACTIVATIONS = _open(_library.EXCEPTIONS)


def input_of(arrays: Arrays) -> Array:
    return next(iter(arrays.values()))
