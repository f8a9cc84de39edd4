"""Element types: their names, decoding and rounding."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fp8mm._errors import InvalidArgument
from fp8mm._frameworks import framework_of

Array = NDArray[Any]

FORMATS: dict[str, np.dtype[Any]] = {
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
}
FLOATS: dict[str, np.dtype[Any]] = {
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}
LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "e4m3fnuz": 240.0, "e5m2fnuz": 57344.0}
_BFLOAT16_MANTISSA_BITS, _BFLOAT16_LOWEST_EXPONENT = 7, -126


def on_host(array: Any) -> Array:
    """The array in numpy, which by itself reads neither a GPU's arrays nor torch's bfloat16 and FP8."""
    is_foreign = hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)
    return np.asarray(framework_of(array).to_numpy(array) if is_foreign else array)


def decode(data: Array, argument: str) -> Array:
    dtype = FORMATS[name_of(data.dtype, FORMATS, f"{argument}'s type")]
    # A table is several times faster than ml_dtypes' cast, which matters for a model's weights.
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)
    return np.asarray(values[data.view(np.uint8)])


def read_floats(x: Any) -> Array:
    """`x` in float64. It is rounded to float32 first, as the library reads float64 inputs that way."""
    return on_host(x).astype(np.float32).astype(np.float64)


def round_once(exact: Array, out_dtype: Any) -> Array:
    name = name_of("bfloat16" if out_dtype is None else out_dtype, FLOATS, "out_dtype")
    if name != "bfloat16":
        return exact.astype(FLOATS[name], copy=False)
    # ml_dtypes goes through float32, and so rounds twice. Rounding here first leaves it nothing to round.
    last_place = np.maximum(np.frexp(exact)[1] - 1, _BFLOAT16_LOWEST_EXPONENT) - _BFLOAT16_MANTISSA_BITS
    return np.asarray(np.ldexp(np.rint(np.ldexp(exact, -last_place)), last_place).astype(FLOATS[name]))


def name_of(dtype: Any, choices: dict[str, np.dtype[Any]], argument: str) -> str:
    is_named = isinstance(dtype, str) or type(dtype).__module__ == "torch"
    given = str(dtype).removeprefix("torch.") if is_named else np.dtype(dtype).name
    for name, choice in choices.items():
        if given in (name, choice.name):
            return name
    raise InvalidArgument(f"{argument} is {given!r}; pass one of {', '.join(choices)}")
