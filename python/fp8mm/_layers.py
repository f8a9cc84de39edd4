"""Takes a layer's arguments apart into the arrays and options of the bindings."""

from typing import Any

from fp8mm import _options
from fp8mm._bindings import Array, Arrays, Options
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib
from fp8mm._norm import RMSNorm, add_preparation
from fp8mm._quantized import Quantized, dense_form
from fp8mm._sparse import Sparse24, sparse_form

Weight = Quantized | Sparse24

_WEIGHT_ONLY: int = lib.FP8MM_WEIGHT_ONLY
_POWER_OF_TWO: int = lib.FP8MM_POWER_OF_TWO


class _Names:
    """What the bindings call the parts of one weight."""

    def __init__(self, argument: str, bias: str, role: str) -> None:
        self.values, self.bias = argument, bias
        self.scale, self.meta, self.input_scale = (
            f"{argument}.{part}" for part in ("scale", "meta", "input_scale")
        )
        self.form, self.input_flags, self.input_amax_limit = (
            f"{role}_{part}" for part in ("form", "input_flags", "input_amax_limit")
        )


_W, _UP, _DOWN = _Names("w", "bias", "w"), _Names("up", "up_bias", "w"), _Names("down", "down_bias", "down")


def one_product(
    operation: str,
    options: Options,
    x: Array | Weight,
    w: Weight,
    bias: Array | None,
    norm: RMSNorm | None,
    activation: str | None,
    output_activation: str | None,
    weight_only: bool | None,
) -> Arrays:
    """The arrays of a call of linear, grouped_linear or selective_linear. Its options go into `options`."""
    if isinstance(x, Quantized | Sparse24):
        _expect_no_preparation(x, norm, activation, weight_only)
        arrays = _quantized_input(operation, options, x, w)
        _add_weight(operation, arrays, options, _W, w, bias)
    else:
        arrays = {"x": x}
        _add_weight(operation, arrays, options, _W, w, bias)
        if operation != "selective_linear":
            _add_input_rules(arrays, options, _W, w, weight_only)
        if norm is not None or activation is not None:
            add_preparation(arrays, options, norm, activation)
    if output_activation is not None:
        options["output_activation"] = _options.activation_code(output_activation, "output_activation")
    return arrays


def two_products(
    operation: str,
    options: Options,
    x: Array,
    up: Weight,
    down: Weight,
    up_bias: Array | None,
    down_bias: Array | None,
    norm: RMSNorm | None,
    activation: str | None,
) -> Arrays:
    """The arrays of a call of feed_forward or moe. Its options go into `options`."""
    if isinstance(x, Quantized | Sparse24):
        raise InvalidArgument(
            f"x is a {type(x).__name__}, but {operation} quantises its input itself; pass the floats"
        )
    arrays = {"x": x}
    for names, weight, bias in (_UP, up, up_bias), (_DOWN, down, down_bias):
        _add_weight(operation, arrays, options, names, weight, bias)
        _add_input_rules(arrays, options, names, weight, None)
    if norm is not None:
        add_preparation(arrays, options, norm, None)
    if activation is not None:
        options["activation"] = _options.activation_code(activation, "activation")
    return arrays


def _add_weight(
    operation: str, arrays: Arrays, options: Options, names: _Names, w: Weight, bias: Array | None
) -> None:
    if isinstance(w, Quantized):
        arrays[names.values], options[names.form] = w.data, dense_form(w, names.values)
    elif isinstance(w, Sparse24):
        _expect_sparse_taken(operation, names.values)
        arrays[names.values], arrays[names.meta] = w.values, w.meta
        options[names.form] = sparse_form(w, names.values)
    else:
        name = names.values
        raise InvalidArgument(
            f"{name} is a {type(w).__name__}; "
            f"pass fp8mm.quantize({name}) for floats, or Quantized({name}, scale) for FP8"
        )
    arrays[names.scale] = w.scale
    if bias is not None:
        arrays[names.bias] = bias


def _add_input_rules(
    arrays: Arrays, options: Options, names: _Names, w: Weight, weight_only: bool | None
) -> None:
    """Adds to the call how a float input is to be quantised for `w`."""
    if w.weight_only if weight_only is None else _options.switch(weight_only, "weight_only"):
        options[names.input_flags] = _WEIGHT_ONLY
    elif w.input_scale is not None:
        arrays[names.input_scale] = w.input_scale
    elif isinstance(w, Quantized):
        if w.input_amax_limit:
            options[names.input_amax_limit] = w.input_amax_limit
        if w.input_power_of_two:
            options[names.input_flags] = _POWER_OF_TWO


def _quantized_input(operation: str, options: Options, x: Weight, w: Weight) -> Arrays:
    if isinstance(x, Quantized):
        options["x_form"] = dense_form(x, "x")
        return {"x": x.data, "x.scale": x.scale}
    if isinstance(w, Sparse24):
        raise InvalidArgument(
            "x and w are both Sparse24, but only one operand can be 2:4; pass the other as a Quantized"
        )
    _expect_sparse_taken(operation, "x")
    options["x_form"] = sparse_form(x, "x")
    return {"x": x.values, "x.scale": x.scale, "x.meta": x.meta}


def _expect_no_preparation(x: Weight, norm: Any, activation: str | None, weight_only: bool | None) -> None:
    if weight_only:
        raise InvalidArgument(f"weight_only is {weight_only!r}, but x is already quantised; pass the floats")
    if norm is not None or activation is not None:
        name, value = ("norm", norm) if activation is None else ("activation", activation)
        raise InvalidArgument(
            f"{name} is {value!r}, but x is already quantised; "
            f"pass it to {'quantize' if isinstance(x, Quantized) else 'sparsify'} instead"
        )


def _expect_sparse_taken(operation: str, name: str) -> None:
    if operation not in ("linear", "feed_forward"):
        raise InvalidArgument(
            f"{name} is a Sparse24, which {operation} doesn't take; pass a Quantized, or call linear"
        )
