"""Says how a layer would run."""

from typing import Any

from fp8mm import _frameworks, _layers, _options
from fp8mm._bindings import Array
from fp8mm._errors import InvalidArgument
from fp8mm._layers import Weight
from fp8mm._norm import RMSNorm

_BLOCK = ("down", "activation", "up_bias", "down_bias", "norm", "residual")
# The arguments of `explain` that each function has, besides the options of all products.
_ARGUMENTS = {
    "linear": ("norm", "activation", "output_activation", "residual", "weight_only"),
    "grouped_linear": ("group_sizes", "activation", "output_activation", "weight_only"),
    "selective_linear": ("selective",),
    "feed_forward": (*_BLOCK, "sparse"),
    "moe": (*_BLOCK, "expert_ids", "expert_weights"),
}
# The first of these arguments that is given decides the function.
_FUNCTIONS = {
    "expert_ids": "moe",
    "down": "feed_forward",
    "selective": "selective_linear",
    "group_sizes": "grouped_linear",
}


def explain(
    x: Array | Weight,
    w: Weight,
    bias: Array | None = None,
    *,
    norm: RMSNorm | None = None,
    activation: str | None = None,
    output_activation: str | None = None,
    residual: Array | None = None,
    weight_only: bool | None = None,
    group_sizes: Array | None = None,
    selective: bool = False,
    down: Weight | None = None,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    sparse: bool = False,
    expert_ids: Array | None = None,
    expert_weights: Array | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> str:
    """Says which kernels `linear` would launch for these arguments, and why. It computes nothing.

    These arguments make it explain another function, whose other arguments it then takes too:

    group_sizes: explains `grouped_linear`.
    selective: explains `selective_linear`.
    down: explains `feed_forward`, with `w` as its `up`.
    expert_ids: together with `down` and `expert_weights`, explains `moe`.

    Returns text. Its first line is a value for `kernel=`, and the rest is for people to read.
    """
    function = _explained(
        norm=norm,
        activation=activation,
        output_activation=output_activation,
        residual=residual,
        weight_only=weight_only,
        group_sizes=group_sizes,
        selective=selective or None,
        down=down,
        up_bias=up_bias,
        down_bias=down_bias,
        sparse=sparse or None,
        expert_ids=expert_ids,
        expert_weights=expert_weights,
    )
    options = _options.product(
        out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel, sparse
    )
    if down is not None:
        if bias is not None and up_bias is not None:
            raise InvalidArgument("bias and up_bias are both given, but mean the same here; pass one")
        up_bias = bias if up_bias is None else up_bias
        activation = "swiglu" if activation is None and function == "moe" else activation
        arrays = _layers.two_products(function, options, x, w, down, up_bias, down_bias, norm, activation)
    elif function == "moe":
        raise InvalidArgument("expert_ids is given, but down is None; pass both weights of moe")
    else:
        arrays = _layers.one_product(
            function, options, x, w, bias, norm, activation, output_activation, weight_only
        )
    arrays.update(
        out=out,
        residual=residual,
        group_sizes=group_sizes,
        expert_ids=expert_ids,
        expert_weights=expert_weights,
    )
    return str(_frameworks.run("explain", arrays, {**options, "explained": function}, stream)[0])


def _explained(**arguments: Any) -> str:
    given = [name for name, value in arguments.items() if value is not None]
    decisive = next((name for name in _FUNCTIONS if name in given), "")
    function = _FUNCTIONS.get(decisive, "linear")
    for name in given:
        if name in _ARGUMENTS[function]:
            continue
        if decisive:
            raise InvalidArgument(f"{name} and {decisive} belong to different functions; pass one")
        raise InvalidArgument(f"{name} is given, but linear doesn't take it; pass down= too, or drop it")
    return function
