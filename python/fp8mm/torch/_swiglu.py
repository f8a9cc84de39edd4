"""A trainable SwiGLU block whose activation and the activation's gradient run inside the quantisers.

For the backward pass it saves the first product's result, and in FP8 the transposes of its input and its
hidden values.
"""

from typing import Any

import torch
from torch import Tensor

import fp8mm
from fp8mm import Quantized, _encodings
from fp8mm._quantize import quantize_both
from fp8mm._quantized import assemble
from fp8mm._training.layers import Layer, Options, as_rows
from fp8mm._training.recipes import RECIPES
from fp8mm.torch import _backward, _operators, _sharded


def takes(x: Tensor, up: Layer, down: Layer, sizes: Tensor | None) -> bool:
    """Whether `block` can run these layers.

    It takes no `up` bias: the gradient of the first product's result exists only in FP8, which is too coarse
    to sum into a bias's gradient.
    """
    if isinstance(up.w, Quantized) or isinstance(down.w, Quantized) or up.bias is not None:
        return False
    if (
        (sizes is not None and down.bias is not None)
        or x.is_meta
        or _sharded.has_dtensor(x, up.w, down.w, down.bias)
    ):
        return False
    return torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active()


def block(x: Tensor, up: Layer, down: Layer, sizes: Tensor | None, options: Options) -> Tensor:
    rows = as_rows(_operators.arrived(x))
    tensors: Any = x, up.w, down.w, down.bias
    if _operators.needs_rules(*tensors):
        y = _Block.apply(rows, up.w, down.w, down.bias, sizes, *options)  # type: ignore[no-untyped-call]
    else:
        y = _multiply(
            _multiply(rows, up.w, None, sizes, options), down.w, down.bias, sizes, options, "swiglu"
        )
    result: Tensor = y.view(*x.shape[:-1], y.shape[-1])
    return result


def _multiply(
    x: Tensor | Quantized,
    weight: Any,
    bias: Tensor | None,
    sizes: Tensor | None,
    options: Options,
    activation: str | None = None,
) -> Any:
    weight, bias = _operators.arrived(weight), _operators.arrived(bias)
    w = fp8mm.quantize(weight, block=RECIPES[options.recipe].weights, format=_encodings.native_format(weight))
    multiply: Any = fp8mm.linear if sizes is None else fp8mm.grouped_linear
    third = bias if sizes is None else sizes
    return multiply(
        x, w, third, activation=activation, out_dtype=options.dtype, fast_accum=options.fast_accum
    )


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        up: Tensor,
        down: Tensor,
        bias: Tensor | None,
        sizes: Tensor | None,
        dtype: torch.dtype,
        recipe: str,
        fast_accum: bool,
    ) -> Any:
        x, options = _operators.arrived(x), Options(dtype, recipe, fast_accum)
        form = _encodings.native_format(x), RECIPES[recipe].activations
        rows, columns = quantize_both(x, *form)
        gates_and_ups = _multiply(rows, up, None, sizes, options)
        rows, hidden = quantize_both(gates_and_ups, *form, swiglu=True)
        ctx.save_for_backward(
            gates_and_ups, columns.data, columns.scale, hidden.data, hidden.scale, up, down, sizes
        )
        ctx.recipe, ctx.x_dtype, ctx.bias_dtype = recipe, x.dtype, None if bias is None else bias.dtype
        return _multiply(rows, down, bias, sizes, options)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        _backward.refuse_second_derivatives("a SwiGLU block")
        gates_and_ups, x, x_scale, hidden, hidden_scale, up, down, sizes = ctx.saved_tensors
        x_needs, up_needs, down_needs, bias_needs = ctx.needs_input_grad[:4]
        recipe, format = RECIPES[ctx.recipe], _operators.FORMATS[x.dtype]
        block = recipe.activations
        dx = dup = ddown = None
        rows, columns = quantize_both(_operators.arrived(dy), format, block)
        if down_needs:
            ddown = _backward.weight_gradient(
                columns, assemble(hidden, hidden_scale, block, format), sizes, down.dtype
            )
        if x_needs or up_needs:
            dhidden = _backward.input_gradient(rows, down, sizes, recipe, gates_and_ups.dtype)
            rows, columns = quantize_both(gates_and_ups, format, block, swiglu=True, gradient=dhidden)
            del dhidden
        if x_needs:
            dx = _backward.input_gradient(rows, up, sizes, recipe, ctx.x_dtype)
        if up_needs:
            dup = _backward.weight_gradient(columns, assemble(x, x_scale, block, format), sizes, up.dtype)
        dbias = dy.sum(0, dtype=torch.float32).to(ctx.bias_dtype) if bias_needs else None
        return dx, dup, ddown, dbias, None, None, None, None
