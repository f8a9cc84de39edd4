"""The products, each the true value rounded once."""

from typing import Any

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24
from fp8mm.reference._activations import activate
from fp8mm.reference._operands import (
    Operand,
    bias_for,
    check_shapes,
    decoded,
    operand,
    plus_residual,
    prepared,
    product,
    result_type,
)
from fp8mm.reference._scales import spread
from fp8mm.reference._types import Array, decode, on_host, read_floats, round_once


@np.errstate(all="ignore")
def gemm(a: Any, b: Any, a_scale: Any, b_scale: Any, *, bias: Any = None, out_dtype: Any = None) -> Array:
    """`(a * a_scale) @ (b * b_scale).T + bias`, for FP8 `a` [..., K] and `b` [N, K], or a batch of each."""
    a, b = decode(on_host(a), "a"), decode(on_host(b), "b")
    left = operand(a, spread(a_scale, "row", a.shape, "a_scale"))
    right = operand(b, spread(b_scale, "row", b.shape, "b_scale"))
    return round_once(product(left, right, bias), out_dtype)


@np.errstate(all="ignore")
def linear(
    x: Any,
    w: Quantized | Sparse24,
    bias: Any = None,
    *,
    norm: Any = None,
    activation: str | None = None,
    output_activation: str | None = None,
    residual: Any = None,
    weight_only: bool | None = None,
    out_dtype: Any = None,
) -> Array:
    """`output_activation(x @ w.T + bias) + residual`.

    A float `x` first goes through `norm` or `activation`, and is quantised as `w` asks or, if the product is
    weight-only, rounded to its own type. A `w` [G, N, K] is a batch, with `x` [G, M, K] and bias [G, N].
    """
    if isinstance(x, Sparse24) and isinstance(w, Sparse24):
        raise InvalidArgument("x and w are both 2:4; pass one of them dense")
    b = decoded(w, "w")
    d = product(prepared(x, w, norm, activation, weight_only), b, bias)
    d = plus_residual(activate(d, output_activation, "output_activation"), residual)
    return round_once(d, result_type(x, out_dtype))


@np.errstate(all="ignore")
def grouped_linear(
    x: Any,
    w: Quantized,
    group_sizes: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    output_activation: str | None = None,
    weight_only: bool | None = None,
    out_dtype: Any = None,
) -> Array:
    """`linear` of group g of the rows of `x`, with `w[g]` and `bias[g]`. Rows in no group are zero.

    The groups of an `x` [M, K] are consecutive. Of an `x` [G, M, K], group g is the first rows of `x[g]`. A
    negative size counts as 0, and groups end at row M.
    """
    b = decoded(w, "w")
    a, sizes = prepared(x, w, None, activation, weight_only), on_host(group_sizes).astype(np.int64)
    masked = a.values.shape[:-2]
    if (
        a.values.ndim < 2
        or b.values.ndim != 3
        or sizes.shape != w.shape[:1]
        or masked not in ((), sizes.shape)
    ):
        raise InvalidArgument(
            f"x is {list(a.values.shape)}, w is {list(w.shape)} and group_sizes is {list(sizes.shape)}; "
            "pass [M, K] or [G, M, K], [G, N, K] and [G]"
        )
    m = a.values.shape[-2]
    biases, sizes, d = bias_for(b, bias), sizes.clip(0, m), np.zeros((*masked, m, w.shape[1]))
    for group, (size, end) in enumerate(zip(sizes, np.cumsum(sizes), strict=True)):
        rows = (group, slice(size)) if masked else slice(end - size, end)
        d[rows] = product(a.part(rows), b.part(group), biases[group])
    return round_once(activate(d, output_activation, "output_activation"), result_type(x, out_dtype))


@np.errstate(all="ignore")
def selective_linear(x: Any, w: Quantized, bias: Any = None, *, out_dtype: Any = None) -> Array:
    """`x @ w.T + bias` over the columns where some row of `x` is not zero. A float `x` is not quantised."""
    a, b = decoded(x, "x") if isinstance(x, Quantized) else operand(read_floats(x)), decoded(w, "w")
    check_shapes(a, b)
    needed = (a.values != 0).any(axis=tuple(range(a.values.ndim - 1)))
    a, b = (Operand(values[..., needed], scale) for values, scale in (a, b))
    return round_once(product(a, b, bias), result_type(x, out_dtype))
