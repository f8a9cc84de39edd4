"""From floats to FP8, and back."""

import math
from typing import Any

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24
from fp8mm.reference import _pairs
from fp8mm.reference._activations import prepare
from fp8mm.reference._scales import Block, block_maxima, spread
from fp8mm.reference._types import FLOATS, FORMATS, LARGEST, Array, decode, name_of, on_host

_SMALLEST_SCALE = np.float32(2.0**-126)


@np.errstate(all="ignore")
def quantize(
    x: Any,
    *,
    block: Block = "row",
    format: Any = "e4m3",
    scale: Any = None,
    amax_limit: float | None = None,
    power_of_two: bool = False,
    activation: str | None = None,
    norm: Any = None,
) -> Quantized:
    """Quantises `x` [..., K], after `norm` or `activation`, in float32. Returns a `Quantized`."""
    if block not in ("row", "tensor") and (isinstance(block, str) or len(block) != 2 or min(block) < 1):
        raise InvalidArgument(f"block is {block!r}; pass 'row', 'tensor' or two positive sizes")
    if scale is not None and (power_of_two or amax_limit is not None):
        raise InvalidArgument("scale is fixed, so leave out amax_limit and power_of_two")
    format = name_of(format, FORMATS, "format")
    largest = np.float32(LARGEST[format])
    y = prepare(x, norm, activation)
    if scale is None:
        scale = _choose_scale(y, block, largest, amax_limit, power_of_two)
    elif isinstance(block, str):
        scale = spread(scale, block, y.shape, "scale")
        block = "row" if scale.shape == (*y.shape[:-1], 1) else "tensor"
    # ml_dtypes turns a value that is too large into NaN or infinity, and keeps the sign of a NaN.
    ratio = np.clip(y / spread(scale, block, y.shape, "scale"), -largest, largest)
    codes = ratio.astype(FORMATS[format]).view(np.uint8)
    codes[~np.isfinite(y) | np.isnan(ratio)] = 0x80 if format.endswith("fnuz") else 0x7F
    return Quantized(
        codes.view(FORMATS[format]), on_host(scale).astype(np.float32), block=block, format=format
    )


@np.errstate(all="ignore")
def sparsify(x: Any, *, activation: str | None = None, format: Any = "e4m3", norm: Any = None) -> Sparse24:
    """Keeps the two largest magnitudes of every four of `norm(x)` or `activation(x)`, quantised by row.

    Ties go to the lower index, and values that are not finite tie above all others.
    """
    y = prepare(x, norm, activation)
    kept, meta = _pairs.prune(y.reshape(math.prod(y.shape[:-1]), y.shape[-1]))
    q = quantize(kept, format=format)
    return Sparse24(q.data, meta, q.scale, y.shape, format=q.format)


@np.errstate(all="ignore")
def dequantize(q: Quantized | Sparse24, dtype: Any = "float32") -> Array:
    """`data * scale` in float32, rounded to `dtype`; exact for "float64"."""
    values, scale = values_and_scale(q, "q")
    exact: Array = values * scale
    name = name_of(dtype, FLOATS, "dtype")
    return exact if name == "float64" else exact.astype(np.float32).astype(FLOATS[name])


def values_and_scale(q: Quantized | Sparse24, argument: str) -> tuple[Array, Array]:
    """Unscaled float64 values of shape `q.shape`, and a scale that broadcasts against them."""
    if not isinstance(q, Quantized | Sparse24):
        raise InvalidArgument(f"{argument} is a {type(q).__name__}; pass a Quantized or a Sparse24")
    q = q.to(np.empty(0))
    block: Block = "row"
    if isinstance(q, Sparse24):
        codes = _pairs.expand(np.asarray(q.values), np.asarray(q.meta), q.shape[-1]).reshape(q.shape)
    else:
        codes, block = np.asarray(q.data).swapaxes(-1, -2 if q.transposed else -1), q.block
    values = decode(codes.view(FORMATS[q.format]), argument)
    return values, spread(q.scale, block, values.shape, f"{argument}.scale")


def _choose_scale(y: Array, block: Block, largest: np.float32, limit: float | None, round_up: bool) -> Array:
    amax = block_maxima(np.where(np.isfinite(y), np.abs(y), 0), block)
    if limit is not None:
        amax = np.minimum(amax, np.float32(limit))
    scale = np.maximum(amax / largest, _SMALLEST_SCALE)
    if round_up:
        fraction, exponent = np.frexp(scale)
        scale = np.where(fraction == 0.5, scale, np.ldexp(np.float32(1), exponent))
    return np.asarray(scale, np.float32)
