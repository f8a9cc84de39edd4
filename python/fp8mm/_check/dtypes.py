"""Element types by name."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fp8mm.reference import _types

Array = NDArray[Any]

# The types that every device supports.
FORMATS, FLOATS = tuple(_types.FORMATS), ("bfloat16", "float16", "float32")

DTYPES: dict[str, np.dtype[Any]] = {
    **_types.FORMATS,
    **_types.FLOATS,
    **{name: np.dtype(name) for name in ("uint8", "int32", "int64")},
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
NAN_CODES = {"e4m3": 0x7F, "e5m2": 0x7F, "e4m3fnuz": 0x80, "e5m2fnuz": 0x80, "e8m0": 0xFF}


@np.errstate(all="ignore")
def cast(values: ArrayLike, name: str) -> Array:
    return np.asarray(values, np.float32).astype(DTYPES[name])


def limits(dtype: np.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]


LARGEST = {name: float(limits(DTYPES[name]).max) for name in FORMATS}


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def every_value(name: str) -> Array:
    """Each bit pattern of a type of one or two bytes, in order."""
    size = DTYPES[name].itemsize
    return np.arange(256**size).astype(f"u{size}").view(DTYPES[name])


def finite_values(name: str) -> Array:
    values = every_value(name)
    return values[np.isfinite(values.astype(np.float32))]
