"""The product of every trainable layer: the operator `fp8mm::linear`, and its gradients.

Gradients treat rounding as the identity. A scale can't vary along a sum, so each of the three products
quantises its operands anew.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import fp8mm
from fp8mm import Unsupported, _encodings
from fp8mm._quantize import quantize_both, quantize_transposed
from fp8mm._quantized import assemble
from fp8mm._training.frozen import backward_operands
from fp8mm._training.layers import as_rows
from fp8mm._training.recipes import RECIPES, Recipe
from fp8mm.torch import _backward
from fp8mm.torch._operators import FORMATS, arrived, as_weight, block_sizes, differentiable, weight_data


def linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor | None,
    bias: Tensor | None,
    out_dtype: torch.dtype,
    fast_accum: bool = False,
    block: Sequence[int] | None = None,
    input_scale: Tensor | None = None,
    input_amax_limit: float | None = None,
    input_power_of_two: bool = False,
    weight_only: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel_name: str | None = None,
    group_sizes: Tensor | None = None,
) -> Tensor:
    """`x @ weight.T + bias` for a float `x`. With `group_sizes`, its rows are those of a `Routing`."""
    w = as_weight(weight, weight_scale, block, input_scale, input_amax_limit, input_power_of_two)
    multiply: Any = fp8mm.linear if group_sizes is None else fp8mm.grouped_linear
    y: Tensor = multiply(
        x,
        w,
        bias if group_sizes is None else group_sizes,
        weight_only=weight_only,
        out_dtype=out_dtype,
        fast_accum=fast_accum,
        batch_invariant=batch_invariant,
        constant_weights=constant_weights and weight_scale is not None,
        max_sms=max_sms,
        kernel=kernel_name,
    )
    return y


def _result(
    x: Tensor, weight: Tensor, weight_scale: Any, bias: Any, out_dtype: torch.dtype, *options: Any
) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[-2]), dtype=out_dtype)


_linear_operator = torch.library.custom_op("fp8mm::linear", linear, mutates_args=())
_linear_operator.register_fake(_result)


class _Link(torch.autograd.Function):
    """Zeros that take no memory, and pass their gradient on to `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.new_zeros(()).expand(x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor, transformed: bool = False) -> None:
    """Saves what the backward pass needs. x is kept transposed and in FP8, except under torch.func."""
    x, weight, weight_scale, bias, _, _, block, input_scale, *_, sizes = inputs
    if weight_scale is not None:
        for name, tensor in ("weight", weight), ("weight_scale", weight_scale), ("input_scale", input_scale):
            if tensor is not None and tensor.requires_grad:
                raise Unsupported(f"{name} requires grad, but an FP8 weight and its scales have no gradient")
    kept = kept_scale = link = None
    if weight.requires_grad and (x.is_meta or transformed):
        kept = x
    elif weight.requires_grad:
        rows = as_rows(arrived(x.detach()))
        q = quantize_transposed(rows, _encodings.native_format(rows), _recipe(block).activations)
        kept, kept_scale = q.data, q.scale
        # The link lets second derivatives reach x. A compiled graph has none, and so gets no link.
        if x.requires_grad and type(x) in (Tensor, torch.nn.Parameter) and sizes is None:
            with torch.enable_grad():
                link = _Link.apply(x)  # type: ignore[no-untyped-call]
    ctx.save_for_backward(kept, kept_scale, weight, weight_scale, sizes)
    ctx.x_dtype, ctx.bias_dtype = x.dtype, None if bias is None else bias.dtype
    ctx.block, ctx.link = block, link


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, x_scale, weight, weight_scale, sizes = ctx.saved_tensors
    x_needs, weight_needs, _, bias_needs, *others = ctx.needs_input_grad
    if sizes is not None and (weight_needs or x_scale is not None):
        _backward.expect_plain("a stack of experts", dy)
    dx = dweight = dbias = None
    # Unless the gradients are to be differentiated or mapped, one call quantises dy for both products.
    is_plain = not torch.is_grad_enabled() and not _backward.is_mapped(dy)
    if x_scale is not None and (sizes is not None or is_plain):
        recipe, counts = _recipe(ctx.block), _backward.on_host(sizes)
        x_transposed = assemble(x, x_scale, recipe.activations, FORMATS[x.dtype])
        both = quantize_both(as_rows(arrived(dy)), x_transposed.format, recipe.activations)
        if x_needs:
            dx = _backward.input_gradient(both[0], weight, sizes, recipe, ctx.x_dtype)
            dx = dx.view(*dy.shape[:-1], weight.shape[-1])
        dweight = (
            _backward.weight_gradient(both[1], x_transposed, counts, weight.dtype) if weight_needs else None
        )
    else:
        dx = _input_gradient(ctx, dy, weight, weight_scale, sizes) if x_needs else None
        dweight = _weight_gradient(ctx, dy, x, x_scale, weight) if weight_needs else None
    if bias_needs:
        dbias = as_rows(dy).sum(0, dtype=torch.float32).to(ctx.bias_dtype)
    return dx, dweight, None, dbias, *(None for _ in others)


def _input_gradient(
    ctx: Any, dy: Tensor, weight: Tensor, scale: Tensor | None, sizes: Tensor | None
) -> Tensor:
    """Like `_weight_gradient`, this calls the operator, so its result can be differentiated and mapped."""
    if scale is None:
        return product(dy, weight.mT, None, None, ctx.x_dtype, False, ctx.block, group_sizes=sizes)
    w = as_weight(weight, scale, ctx.block, None, None, False)
    if ctx.block is None and scale.numel() != w.data.shape[:-1].numel():
        w.block = "tensor"
    dy, w = backward_operands(torch, dy, w, sizes)
    return product(
        dy, weight_data(w), w.scale, None, ctx.x_dtype, False, block_sizes(w.block), group_sizes=sizes
    )


def _weight_gradient(ctx: Any, dy: Tensor, x: Tensor, x_scale: Tensor | None, weight: Tensor) -> Tensor:
    if dy.is_meta:
        return torch.empty_like(weight)
    block = _recipe(ctx.block).activations
    if x_scale is None:
        x = as_rows(x).t()
    elif ctx.link is not None:
        floats = fp8mm.dequantize(assemble(x, x_scale, block, FORMATS[x.dtype]))
        x, x_scale = floats + as_rows(ctx.link).t(), None
    return product(as_rows(dy).t(), x, x_scale, None, weight.dtype, False, block_sizes(block))


def _recipe(block: Sequence[int] | None) -> Recipe:
    return RECIPES["row" if block is None else "block"]


product = differentiable(linear, _linear_operator, _save, _gradients)
