"""The specification: fp8mm's operations in plain numpy, summing in float64.

It shares no arithmetic with the library. Quantising and dequantising define the bytes that every back end
writes, except after swiglu, whose exponential is exact here. A product is the true value, rounded once.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._quantized import Quantized

__all__ = ["dequantize", "gemm", "linear", "quantize"]

_Array = NDArray[Any]

_FORMATS: dict[str, np.dtype[Any]] = {
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
}
_FLOATS: dict[str, np.dtype[Any]] = {
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}
_LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "e4m3fnuz": 240.0, "e5m2fnuz": 57344.0}
_SMALLEST_SCALE = np.float32(2.0**-126)
_BFLOAT16_MANTISSA_BITS, _BFLOAT16_LOWEST_EXPONENT = 7, -126


@np.errstate(all="ignore")
def quantize(
    x: Any,
    *,
    block: str = "row",
    format: Any = "e4m3",
    scale: Any = None,
    amax_limit: float | None = None,
    power_of_two: bool = False,
    activation: str | None = None,
) -> Quantized:
    """Quantises `activation(x)`, of shape [..., cols], in float32."""
    if block not in ("row", "tensor"):
        raise Unsupported(f"block is {block!r}; pass 'row' or 'tensor'")
    if scale is not None and (power_of_two or amax_limit is not None):
        raise InvalidArgument("scale is fixed, so leave out amax_limit and power_of_two")
    format = _name_of(format, _FORMATS, "format")
    largest = np.float32(_LARGEST[format])
    y = _activate(np.asarray(x).astype(np.float32), activation)
    if scale is None:
        scale = _choose_scale(y, block, largest, amax_limit, power_of_two)
    else:
        scale = _scale_for_rows(scale, y.shape, "scale")
        block = "row" if scale.ndim else "tensor"
    # ml_dtypes turns a value that is too large into NaN or infinity, and keeps the sign of a NaN.
    ratio = np.clip(y / scale, -largest, largest)
    codes = ratio.astype(_FORMATS[format]).view(np.uint8)
    codes[~np.isfinite(y) | np.isnan(ratio)] = 0x80 if format.endswith("fnuz") else 0x7F
    return Quantized(codes.view(_FORMATS[format]), scale, block=block, format=format)


@np.errstate(all="ignore")
def dequantize(q: Quantized, dtype: Any = "float32") -> _Array:
    """`data * scale` in float32, rounded to `dtype`; exact for "float64"."""
    data = _codes_of(q)
    exact = _decode(data, "q.data") * _scale_for_rows(q.scale, data.shape, "q.scale")
    name = _name_of(dtype, _FLOATS, "dtype")
    return exact if name == "float64" else exact.astype(np.float32).astype(_FLOATS[name])


@np.errstate(all="ignore")
def gemm(a: Any, b: Any, a_scale: Any, b_scale: Any, *, bias: Any = None, out_dtype: Any = None) -> _Array:
    """`(a * a_scale) @ (b * b_scale).T + bias`, for FP8 `a` [..., K] and `b` [N, K]."""
    a, b = _decode(np.asarray(a), "a"), _decode(np.asarray(b), "b")
    if a.ndim < 1 or b.ndim != 2 or a.shape[-1] != b.shape[1]:
        raise InvalidArgument(f"a is {list(a.shape)} and b is {list(b.shape)}; pass [M, K] and [N, K]")
    d = (a @ b.T) * _scale_for_rows(a_scale, a.shape, "a_scale")
    d *= _scale_for_rows(b_scale, b.shape, "b_scale").reshape(-1)
    if bias is not None:
        bias = np.asarray(bias).astype(np.float64)
        if bias.size != len(b):
            raise InvalidArgument(
                f"bias has {bias.size} elements, but b has {len(b)} rows; pass one for each"
            )
        d += bias.reshape(-1)
    return _round_once(d, _name_of("bfloat16" if out_dtype is None else out_dtype, _FLOATS, "out_dtype"))


def linear(
    x: Any, w: Quantized, bias: Any = None, *, activation: str | None = None, out_dtype: Any = None
) -> _Array:
    """`x @ w.T + bias`. A float `x` goes through `activation` and is quantised as `w` asks."""
    if not isinstance(x, Quantized):
        out_dtype = np.asarray(x).dtype if out_dtype is None else out_dtype
        x = quantize(
            x,
            format="e4m3fnuz" if w.format.endswith("fnuz") else "e4m3",
            scale=w.input_scale,
            amax_limit=w.input_amax_limit,
            activation=activation,
        )
    elif activation is not None:
        raise InvalidArgument(f"activation is {activation!r}, but x is already quantised; pass a float x")
    return gemm(_codes_of(x), _codes_of(w), x.scale, w.scale, bias=bias, out_dtype=out_dtype)


def _activate(x: _Array, activation: str | None) -> _Array:
    if activation is None:
        return x
    if activation in ("relu", "relu2"):
        positive = np.where(x <= 0, np.float32(0), x)
        return positive * positive if activation == "relu2" else positive
    if activation != "swiglu":
        raise InvalidArgument(f"activation is {activation!r}; pass 'relu', 'relu2', 'swiglu' or None")
    if x.shape[-1] % 2:
        raise InvalidArgument(f"x has {x.shape[-1]} columns; swiglu needs the gates and then as many ups")
    gate, up = np.split(x, 2, axis=-1)
    silu = gate / (1 + np.exp(-gate.astype(np.float64)))
    return np.asarray(silu.astype(np.float32) * up)


def _choose_scale(y: _Array, block: str, largest: np.float32, limit: float | None, round_up: bool) -> _Array:
    by_row = block == "row"
    amax = np.abs(y).max(axis=-1 if by_row else None, keepdims=by_row, where=np.isfinite(y), initial=0)
    if limit is not None:
        amax = np.minimum(amax, np.float32(limit))
    scale = np.maximum(amax / largest, _SMALLEST_SCALE)
    if round_up:
        fraction, exponent = np.frexp(scale)
        scale = np.where(fraction == 0.5, scale, np.ldexp(np.float32(1), exponent))
    return np.asarray(scale, np.float32)


def _scale_for_rows(scale: Any, shape: tuple[int, ...], argument: str) -> _Array:
    """A float32 scale, of shape () or [..., rows, 1], that broadcasts against an array of this shape."""
    values = np.asarray(scale).astype(np.float32)
    rows = math.prod(shape[:-1])
    if values.size == rows and values.ndim:
        return values.reshape(*shape[:-1], 1)
    if values.size == 1:
        return values.reshape(())
    raise InvalidArgument(f"{argument} has {values.size} elements; pass 1, or one for each of {rows} rows")


def _codes_of(q: Quantized) -> _Array:
    return np.asarray(q.data).view(_FORMATS[q.format])


def _decode(data: _Array, argument: str) -> _Array:
    dtype = _FORMATS[_name_of(data.dtype, _FORMATS, f"{argument}'s type")]
    # A table is several times faster than ml_dtypes' cast, which matters for a model's weights.
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)
    return np.asarray(values[data.view(np.uint8)])


def _round_once(exact: _Array, name: str) -> _Array:
    if name != "bfloat16":
        return exact.astype(_FLOATS[name], copy=False)
    # ml_dtypes goes through float32, and so rounds twice. Rounding here first leaves it nothing to round.
    last_place = np.maximum(np.frexp(exact)[1] - 1, _BFLOAT16_LOWEST_EXPONENT) - _BFLOAT16_MANTISSA_BITS
    return np.asarray(np.ldexp(np.rint(np.ldexp(exact, -last_place)), last_place).astype(_FLOATS[name]))


def _name_of(dtype: Any, choices: dict[str, np.dtype[Any]], argument: str) -> str:
    given = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    for name, choice in choices.items():
        if given in (name, choice.name):
            return name
    raise InvalidArgument(f"{argument} is {given!r}; pass one of {', '.join(choices)}")
