"""Checks the arguments that aren't arrays, and gives them the values that fp8mm.h uses."""

import functools
import math
import numbers
from typing import Any

import numpy as np

from fp8mm._bindings import ACTIVATIONS, TYPES, Options
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib

FORMATS = {name: code for code, (name, _, is_fp8) in enumerate(TYPES) if is_fp8}
FORMAT_NAMES = {code: name for name, code in FORMATS.items()}
# The types that a result can be asked for in.
FLOATS: dict[str, int] = {
    "bfloat16": lib.FP8MM_BFLOAT16,
    "float16": lib.FP8MM_FLOAT16,
    "float32": lib.FP8MM_FLOAT32,
}
BYTES: int = lib.FP8MM_UINT8
# The name of each type's dtype, on which numpy, JAX and torch agree.
DTYPE_NAMES = {code: dtype for code, (_, dtype, _) in enumerate(TYPES) if code}
_ACTIVATIONS = {name: code for code, (name, _) in enumerate(ACTIVATIONS) if code}
_FAST_ACCUM: int = lib.FP8MM_FAST_ACCUM
_BATCH_INVARIANT: int = lib.FP8MM_BATCH_INVARIANT
_CONSTANT_WEIGHTS: int = lib.FP8MM_CONSTANT_WEIGHTS
_SPARSE_HIDDEN: int = lib.FP8MM_SPARSE_HIDDEN
_SMALLEST_FLOAT32 = 2.0**-149
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # From here on, a number rounds to infinity.
_LARGEST_INT32 = 2**31 - 1


def product(
    out_dtype: Any,
    fast_accum: bool,
    batch_invariant: bool,
    constant_weights: bool,
    sms: int | None,
    kernel_name: str | None,
    sparse: bool = False,
) -> Options:
    """The options that every product takes."""
    options: Options = {}
    if fast_accum or batch_invariant or constant_weights or sparse:
        options["flags"] = (
            (_FAST_ACCUM if fast_accum else 0)
            | (_BATCH_INVARIANT if batch_invariant else 0)
            | (_CONSTANT_WEIGHTS if constant_weights else 0)
            | (_SPARSE_HIDDEN if sparse else 0)
        )
    if out_dtype is not None:
        options["out_type"] = float_code(out_dtype, "out_dtype")
    if sms is not None:
        options["max_sms"] = max_sms(sms)
    if kernel_name is not None:
        options["kernel"] = kernel(kernel_name)
    return options


def format_code(value: Any) -> int:
    return _type_code(value, "format", FORMATS)


def float_code(value: Any, argument: str) -> int:
    return _type_code(value, argument, FLOATS)


def activation_code(value: Any, argument: str) -> int:
    if not isinstance(value, str) or value not in _ACTIVATIONS:
        raise InvalidArgument(f"{argument} is {value!r}; pass {', '.join(map(repr, _ACTIVATIONS))} or None")
    return _ACTIVATIONS[value]


def activated_cols(cols: int, options: Options) -> int:
    """The width of a row of `cols` values after the call's activation. A gated one halves it."""
    _, is_gated = ACTIVATIONS[options.get("activation", 0)]
    return cols // 2 if is_gated else cols


def switch(value: Any, argument: str) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise InvalidArgument(f"{argument} is {value!r}; pass True or False")
    return bool(value)


def amax_limit(value: Any, argument: str) -> float:
    if not isinstance(value, numbers.Real) or not _as_float(value, argument) >= _SMALLEST_FLOAT32:
        raise InvalidArgument(f"{argument} is {value!r}; pass a positive number, or None for no limit")
    return float(value)


def eps(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= _as_float(value, "eps") <= _LARGEST_FLOAT32:
        raise InvalidArgument(f"eps is {value!r}; pass a finite number that is not negative, such as 1e-6")
    return float(value)


def scale(value: Any, argument: str) -> float:
    """Checks a scale that is given as a number, and so stands for an array of one float32."""
    number = _as_float(value, argument)
    if _FLOAT32_OVERFLOW <= abs(number) < math.inf:
        raise InvalidArgument(f"{argument} is {value!r}, which is too large for float32; pass a smaller one")
    return number


def check_divisor(value: Any, argument: str) -> None:
    """Refuses a fixed scale that would wipe out every value."""
    if not isinstance(value, numbers.Real):
        return
    if not _SMALLEST_FLOAT32 <= abs(_as_float(value, argument)) <= _LARGEST_FLOAT32:
        raise InvalidArgument(
            f"{argument} is {value!r}; pass a number that is finite and not zero in float32"
        )


def max_sms(value: Any) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise InvalidArgument(f"max_sms is {value!r}; pass a positive integer, or None to use them all")
    return min(int(value), _LARGEST_INT32)


def kernel(value: Any) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise InvalidArgument(f"kernel is {value!r}; pass a name from fp8mm.kernels(device), or None")
    return value


def shape(value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, tuple | list) else ()
    if not sizes or not all(
        isinstance(size, int | np.integer) and 0 <= size <= _LARGEST_INT32 for size in sizes
    ):
        raise InvalidArgument(f"shape is {value!r}; pass the dense array's sizes, such as (N, K)")
    return tuple(map(int, sizes))


def _as_float(value: Any, argument: str) -> float:
    try:
        return float(value)
    except OverflowError:
        # Python refuses to print an integer of thousands of digits.
        raise InvalidArgument(
            f"{argument} is above 1e308 in magnitude, which no float holds; pass a smaller number"
        ) from None


def _type_code(value: Any, argument: str, choices: dict[str, int]) -> int:
    try:
        name = _type_name(value)
    except (TypeError, ValueError):
        name = None
    for choice, code in choices.items():
        if name == choice or name == DTYPE_NAMES[code]:
            return code
    raise InvalidArgument(
        f"{argument} is {value!r}; pass one of {', '.join(map(repr, choices))}, or a framework's dtype for it"
    )


def _type_name(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value).__module__ == "torch":
        return str(value).removeprefix("torch.")
    return _numpy_name(value)


@functools.lru_cache(maxsize=256, typed=True)
def _numpy_name(value: Any) -> str:
    return str(np.dtype(value).name)
