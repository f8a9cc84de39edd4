"""Feed-forward blocks and mixtures of them, with hidden values that are never rounded."""

from typing import Any

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized
from fp8mm.reference._activations import activate
from fp8mm.reference._operands import (
    Weight,
    bias_for,
    decoded,
    input_scaling,
    is_weight_only,
    operand,
    plus_residual,
    prepared,
    product,
    result_type,
)
from fp8mm.reference._rows import dequantize, quantize
from fp8mm.reference._types import Array, on_host, read_floats, round_once


@np.errstate(all="ignore")
def feed_forward(
    x: Any,
    up: Weight,
    down: Weight,
    *,
    activation: str | None,
    up_bias: Any = None,
    down_bias: Any = None,
    norm: Any = None,
    residual: Any = None,
    sparse: bool = False,
    out_dtype: Any = None,
) -> Array:
    """`activation(norm(x) @ up.T + up_bias) @ down.T + down_bias + residual`, for a float `x`.

    `x` is quantised as for `linear`. The hidden values saturate where `down` fixes or limits its input's
    scale, but they are not rounded, and `sparse` drops none of them.
    """
    first, second = decoded(up, "up"), decoded(down, "down")
    hidden = _saturated(activate(product(prepared(x, up, norm), first, up_bias), activation), down)
    d = product(operand(hidden), second, down_bias)
    return round_once(plus_residual(d, residual), result_type(x, out_dtype))


@np.errstate(all="ignore")
def moe(
    x: Any,
    up: Quantized,
    down: Quantized,
    expert_ids: Any,
    expert_weights: Any,
    *,
    activation: str | None = "swiglu",
    up_bias: Any = None,
    down_bias: Any = None,
    norm: Any = None,
    residual: Any = None,
    out_dtype: Any = None,
) -> Array:
    """For each row of `x`, the weighted sum of its experts' `feed_forward`, plus `residual`.

    `up` and `down` are stacks of G experts, and the ids and weights are [..., top]. An id outside [0, G) adds
    nothing, whatever its weight.
    """
    first, second = decoded(up, "up"), decoded(down, "down")
    a, ids, weights = prepared(x, up, norm), on_host(expert_ids), read_floats(expert_weights)
    if not len(up.shape) == len(down.shape) == 3 or up.shape[0] != down.shape[0]:
        raise InvalidArgument(
            f"up is {list(up.shape)} and down is {list(down.shape)}; pass two stacks of as many experts"
        )
    if not ids.ndim or ids.shape[:-1] != a.values.shape[:-1] or weights.shape != ids.shape:
        raise InvalidArgument(
            f"x is {list(a.values.shape)}, expert_ids is {list(ids.shape)} and expert_weights is "
            f"{list(weights.shape)}; pass [..., K], [..., top] and [..., top]"
        )
    up_bias, down_bias = bias_for(first, up_bias, "up_bias"), bias_for(second, down_bias, "down_bias")
    d = np.zeros((*ids.shape[:-1], down.shape[1]))
    for expert in np.unique(ids[(ids >= 0) & (ids < up.shape[0])]):
        chosen = ids == expert
        rows = chosen.any(axis=-1)
        hidden = activate(product(a.part(rows), first.part(expert), up_bias[expert]), activation)
        results = product(operand(_saturated(hidden, down)), second.part(expert), down_bias[expert])
        d[rows] += np.where(chosen, weights, 0)[rows].sum(axis=-1, keepdims=True) * results
    return round_once(plus_residual(d, residual), result_type(x, out_dtype))


def _saturated(hidden: Array, down: Weight) -> Array:
    """Clips the hidden values to the range of `down`'s input, found by quantising the largest float32."""
    if is_weight_only(down):
        return hidden
    largest = quantize(np.full((1, 1), np.finfo(np.float32).max), **input_scaling(down))
    limit = dequantize(largest, "float64").item()
    return np.where(np.isfinite(hidden), hidden.clip(-limit, limit), hidden)
