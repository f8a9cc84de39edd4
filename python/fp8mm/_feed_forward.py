"""The calls with two weights: a feed-forward block, and a mixture of experts."""

from typing import Any

from fp8mm import _frameworks, _layers, _options
from fp8mm._bindings import Array
from fp8mm._layers import Weight
from fp8mm._norm import RMSNorm
from fp8mm._quantized import Quantized


def feed_forward(
    x: Array,
    up: Weight,
    down: Weight,
    *,
    activation: str | None,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    norm: RMSNorm | None = None,
    residual: Array | None = None,
    sparse: bool = False,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """`activation(norm(x) @ up.T + up_bias) @ down.T + down_bias + residual`, in one call.

    The library chooses the form of the hidden values, which is never coarser than e4m3 by rows. It respects
    the `input_` attributes and `weight_only` of both weights.

    x: floats [..., K].
    up: a `Quantized` or `Sparse24` [H, K]. Under a gated activation it is [2H, K] with the gates first, as
        `concatenate([gate, up])` gives.
    down: a `Quantized` or `Sparse24` [N, H].
    activation: one of the activations of `linear`, applied between the products, or None.
    up_bias, down_bias: floats, one for each row of that weight.
    norm: an `RMSNorm` to apply to `x` first.
    residual: floats of the result's shape.
    sparse: allows keeping only two of every four hidden values, or, where `down` is column-major, skipping
        the weights of those that are zero.
    kernel: one name for both products, or two with a comma between them.

    The other options mean what they do for `linear`. Returns [..., N], by default in the type of `x`.
    """
    options = _options.product(
        out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel, sparse
    )
    arrays = _layers.two_products("feed_forward", options, x, up, down, up_bias, down_bias, norm, activation)
    arrays["residual"], arrays["out"] = residual, out
    return _frameworks.run("feed_forward", arrays, options, stream)[0]


def moe(
    x: Array,
    up: Quantized,
    down: Quantized,
    expert_ids: Array,
    expert_weights: Array,
    *,
    activation: str | None = "swiglu",
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    norm: RMSNorm | None = None,
    residual: Array | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """A mixture of experts: for each row of `x`, the weighted sum of its experts' `feed_forward`.

    x: floats [..., K].
    up, down: the weights of `feed_forward` for G experts, as `stack` joins them. `up` is [G, H, K], or
        [G, 2H, K] under a gated activation, and `down` is [G, N, H].
    expert_ids: int32 or int64 [..., top], the experts of each row. They are added in the order given, and an
        id outside [0, G) adds nothing.
    expert_weights: floats [..., top], which multiply those experts' results.
    up_bias, down_bias: floats [G, rows of that weight].

    The ids and their weights are read on the device, so a captured graph replays with new ones. The other
    arguments are those of `feed_forward`. Returns [..., N], by default in the type of `x`.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = _layers.two_products("moe", options, x, up, down, up_bias, down_bias, norm, activation)
    arrays["expert_ids"], arrays["expert_weights"] = expert_ids, expert_weights
    arrays["residual"], arrays["out"] = residual, out
    return _frameworks.run("moe", arrays, options, stream)[0]
