"""The products, each the true value rounded once."""

from typing import Any, NamedTuple

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24
from fp8mm.reference._rows import quantize, values_and_scale
from fp8mm.reference._scales import spread
from fp8mm.reference._types import Array, decode, round_once


class _Operand(NamedTuple):
    """Float64 values [..., rows, K], and the scales [..., rows, 1] that apply after the sum."""

    values: Array
    scale: Array

    def part(self, index: int | slice) -> "_Operand":
        return _Operand(self.values[index], self.scale[index])


@np.errstate(all="ignore")
def gemm(a: Any, b: Any, a_scale: Any, b_scale: Any, *, bias: Any = None, out_dtype: Any = None) -> Array:
    """`(a * a_scale) @ (b * b_scale).T + bias`, for FP8 `a` [..., K] and `b` [N, K], or a batch of each."""
    a, b = decode(np.asarray(a), "a"), decode(np.asarray(b), "b")
    left = _operand(a, spread(a_scale, "row", a.shape, "a_scale"))
    right = _operand(b, spread(b_scale, "row", b.shape, "b_scale"))
    return round_once(_product(left, right, bias), out_dtype)


@np.errstate(all="ignore")
def linear(
    x: Any, w: Quantized | Sparse24, bias: Any = None, *, activation: str | None = None, out_dtype: Any = None
) -> Array:
    """`x @ w.T + bias`. A float `x` goes through `activation` and is quantised as `w` asks.

    A `w` [G, N, K] is a batch, with `x` [G, M, K] and bias [G, N].
    """
    if isinstance(x, Sparse24) and isinstance(w, Sparse24):
        raise InvalidArgument("x and w are both 2:4; pass one of them dense")
    d = _product(_input(x, w, activation), _operand(*values_and_scale(w, "w")), bias)
    return round_once(d, _result_type(x, out_dtype))


@np.errstate(all="ignore")
def grouped_linear(
    x: Any,
    w: Quantized,
    group_sizes: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    out_dtype: Any = None,
) -> Array:
    """Group g of the rows of `x` [M, K] times `w[g].T`, plus `bias[g]`. Rows past the last group are zero.

    A negative size counts as 0, and groups end at row M.
    """
    a, b = _input(x, w, activation), _operand(*values_and_scale(w, "w"))
    sizes = np.maximum(np.asarray(group_sizes).astype(np.int64), 0)
    if a.values.ndim != 2 or b.values.ndim != 3 or sizes.shape != b.values.shape[:1]:
        raise InvalidArgument(
            f"x is {list(a.values.shape)}, w is {list(w.shape)} and group_sizes is {list(sizes.shape)}; "
            "pass [M, K], [G, N, K] and [G]"
        )
    biases = _bias_for(b, bias)
    d = np.zeros((len(a.values), w.shape[1]))
    for group, end in enumerate(np.cumsum(sizes)):
        rows = slice(end - sizes[group], end)
        d[rows] = _product(a.part(rows), b.part(group), biases[group])
    return round_once(d, _result_type(x, out_dtype))


@np.errstate(all="ignore")
def selective_linear(x: Any, w: Quantized, bias: Any = None, *, out_dtype: Any = None) -> Array:
    """`x @ w.T + bias` over the columns where some row of `x` is not zero. A float `x` is not quantised."""
    if isinstance(x, Quantized):
        a = _operand(*values_and_scale(x, "x"))
    else:
        a = _operand(np.asarray(x).astype(np.float64), np.ones(()))
    b = _operand(*values_and_scale(w, "w"))
    _check_shapes(a, b)
    needed = (a.values != 0).any(axis=tuple(range(a.values.ndim - 1)))
    a, b = (_Operand(values[..., needed], scale) for values, scale in (a, b))
    return round_once(_product(a, b, bias), _result_type(x, out_dtype))


def _operand(values: Array, scale: Array) -> _Operand:
    if scale.ndim and scale.shape[-1] != 1:
        values, scale = values * scale, np.ones(())
    return _Operand(values, np.broadcast_to(scale, (*values.shape[:-1], 1)))


def _input(x: Any, w: Quantized | Sparse24, activation: str | None) -> _Operand:
    if not isinstance(x, Quantized | Sparse24):
        format = "e4m3fnuz" if w.format.endswith("fnuz") else "e4m3"
        x = quantize(x, format=format, activation=activation, **_scaling_for(w))
    elif activation is not None:
        raise InvalidArgument(f"activation is {activation!r}, but x is already quantised; pass a float x")
    return _operand(*values_and_scale(x, "x"))


def _scaling_for(w: Quantized | Sparse24) -> dict[str, Any]:
    if w.input_scale is not None:
        return {"scale": w.input_scale}
    if isinstance(w, Sparse24):
        return {}
    block = "row" if isinstance(w.block, str) else (1, w.block[1])
    return {"block": block, "amax_limit": w.input_amax_limit, "power_of_two": w.input_power_of_two}


def _result_type(x: Any, out_dtype: Any) -> Any:
    is_float = not isinstance(x, Quantized | Sparse24)
    return np.asarray(x).dtype if out_dtype is None and is_float else out_dtype


def _product(a: _Operand, b: _Operand, bias: Any) -> Array:
    _check_shapes(a, b)
    biases, b_scale = _bias_for(b, bias), b.scale[..., 0]
    if b.values.ndim == 3:
        biases, b_scale = biases[:, None], b_scale[:, None]
    return np.asarray((a.values @ b.values.swapaxes(-1, -2)) * a.scale * b_scale + biases)


def _check_shapes(a: _Operand, b: _Operand) -> None:
    left, right = a.values.shape, b.values.shape
    paired = len(right) == 2 or (len(left) == len(right) == 3 and left[0] == right[0])
    if not paired or left[-1:] != right[-1:]:
        raise InvalidArgument(
            f"a is {list(left)} and b is {list(right)}; pass [M, K] and [N, K], or [G, M, K] and [G, N, K]"
        )


def _bias_for(b: _Operand, bias: Any) -> Array:
    shape = b.values.shape[:-1]
    if bias is None:
        return np.zeros(shape)
    values = np.asarray(bias).astype(np.float64)
    if values.size != b.scale.size:
        raise InvalidArgument(
            f"bias has {values.size} elements, but b has {b.scale.size} rows; pass one for each"
        )
    return values.reshape(shape)
