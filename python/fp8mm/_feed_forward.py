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
    """`activation(norm(x) @ up.T + up_bias) @ down.T + down_bias + residual`, for a float `x` [..., K].

    `down` is [N, H]. `up` is [H, K], or [2H, K] under a gated activation, as `concatenate([gate, up])` gives.
    The library chooses the form of the hidden values, which is never coarser than e4m3 by rows; `down`'s
    `input_` attributes and `weight_only` hold.

    sparse: allows keeping only two of every four hidden values, or, where `down` is column-major, skipping
        the weights of those that are zero.
    kernel: one name for both products, or two with a comma between them.

    The rest is as for `linear`.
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

    `up`, `down` and their biases are stacks of G experts. `expert_ids`, int32 or int64, and the float
    `expert_weights` are [..., top]. Both are read on the device, so a captured graph replays with new ones.
    Experts are added in the order given, and an id outside [0, G) adds nothing.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = _layers.two_products("moe", options, x, up, down, up_bias, down_bias, norm, activation)
    arrays["expert_ids"], arrays["expert_weights"] = expert_ids, expert_weights
    arrays["residual"], arrays["out"] = residual, out
    return _frameworks.run("moe", arrays, options, stream)[0]
