"""The product of every trainable layer: the operator `fp8mm::linear`, and its gradients.

Gradients take rounding for the identity. A scale can't vary along a sum, so each of the three products
quantises its operands anew.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import fp8mm
from fp8mm import Unsupported, _encodings
from fp8mm._quantized import assemble
from fp8mm._training.recipes import BLOCK
from fp8mm._training.routing import experts_of_blocks
from fp8mm.torch._operators import FORMATS, as_weight, differentiable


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


def _sum_by_groups(
    dy: Tensor, x_data: Tensor, x_scale: Tensor, sizes: Tensor, in_blocks: bool, dtype: torch.dtype
) -> Tensor:
    """The gradient of a stack, from `dy` [M, N] and the quantised transpose of x. It waits for `sizes`."""
    block: Any = (1, BLOCK) if in_blocks else "row"
    ends = [0, *itertools.accumulate(sizes.tolist())]
    q = fp8mm.quantize(dy.t(), block=block, format=x_data.dtype)
    stack = _stack_of(dy, x_data, x_scale, sizes, in_blocks, dtype)
    for out, (first, end) in zip(stack.unbind(), itertools.pairwise(ends), strict=True):
        scales = slice(first // BLOCK, end // BLOCK) if in_blocks else slice(None)
        a = assemble(q.data[:, first:end], q.scale[:, scales], block, q.format)
        fp8mm.linear(a, assemble(x_data[:, first:end], x_scale[:, scales], block, q.format), out=out)
    return stack


def _stack_of(
    dy: Tensor, x_data: Tensor, x_scale: Tensor, sizes: Tensor, in_blocks: bool, dtype: torch.dtype
) -> Tensor:
    return dy.new_empty((sizes.shape[0], dy.shape[1], x_data.shape[0]), dtype=dtype)


def _result(
    x: Tensor, weight: Tensor, weight_scale: Any, bias: Any, out_dtype: torch.dtype, *options: Any
) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[-2]), dtype=out_dtype)


_linear_operator = torch.library.custom_op("fp8mm::linear", linear, mutates_args=())
_linear_operator.register_fake(_result)
_sum_operator = torch.library.custom_op(
    "fp8mm::sum_by_groups", _sum_by_groups, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
_sum_operator.register_fake(_stack_of)


class _Link(torch.autograd.Function):
    """Zeros that take no memory, and pass their gradient on to `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.new_zeros(()).expand(x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor, transformed: bool = False) -> None:
    """The gradient of the weight needs x. That is kept transposed and in FP8, except under torch.func."""
    x, weight, weight_scale, bias, _, _, block, input_scale, *_, sizes = inputs
    if weight_scale is not None:
        for name, tensor in ("weight", weight), ("weight_scale", weight_scale), ("input_scale", input_scale):
            if tensor is not None and tensor.requires_grad:
                raise Unsupported(f"{name} requires grad, but an FP8 weight and its scales have no gradient")
    kept = kept_scale = link = None
    if weight.requires_grad and (x.is_meta or (transformed and sizes is None)):
        kept = x
    elif weight.requires_grad:
        rows = _rows(x.detach()).t()
        q = fp8mm.quantize(rows, block=(1, block[0]) if block else "row", format=_encodings.native_format(x))
        kept, kept_scale = q.data, q.scale
        # For second derivatives, which a compiled graph doesn't have.
        if x.requires_grad and type(x) in (Tensor, torch.nn.Parameter) and sizes is None:
            with torch.enable_grad():  # type: ignore[no-untyped-call]
                link = _Link.apply(x)  # type: ignore[no-untyped-call]
    ctx.save_for_backward(kept, kept_scale, weight, weight_scale, sizes)
    ctx.x_dtype, ctx.bias_dtype = x.dtype, None if bias is None else bias.dtype
    ctx.block, ctx.link = block, link


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, x_scale, weight, weight_scale, sizes = ctx.saved_tensors
    x_needs, weight_needs, _, bias_needs, *others = ctx.needs_input_grad
    dx = dweight = dbias = None
    if x_needs:
        dx = _input_gradient(dy, weight, weight_scale, ctx.block, sizes, ctx.x_dtype)
    if weight_needs and sizes is not None:
        dweight = _sum_operator(dy, x, x_scale, sizes, ctx.block is not None, weight.dtype)
    elif weight_needs:
        block = ctx.block and (1, ctx.block[0])
        if x_scale is None:
            x = _rows(x).t()
        elif ctx.link is not None and torch.is_grad_enabled():
            floats = fp8mm.dequantize(assemble(x, x_scale, block or "row", FORMATS[x.dtype]))
            x, x_scale = floats + _rows(ctx.link).t(), None
        dweight = product(_rows(dy).t(), x, x_scale, None, weight.dtype, False, block)
    if bias_needs:
        dbias = _rows(dy).sum(0, dtype=torch.float32).to(ctx.bias_dtype)
    return dx, dweight, None, dbias, *(None for _ in others)


def _input_gradient(
    dy: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    block: Sequence[int] | None,
    sizes: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    if scale is not None and block is not None and block[0] == 1:
        # With a scale for each row and block of columns, the transpose would need one for each element of dy.
        weight = fp8mm.dequantize(assemble(weight, scale, (1, block[1]), FORMATS[weight.dtype]))
        scale = block = None
    elif scale is not None and block is not None:
        scale = scale.mT
    elif scale is not None and scale.numel() != 1:
        # Row scales move into dy, so that the weight isn't rounded a second time.
        rows = scale.float().reshape(*weight.shape[:-2], -1)
        if sizes is None:
            dy = dy * rows
        else:
            owners = experts_of_blocks(
                torch, lambda count: torch.arange(count, device=dy.device), sizes, dy.shape[0]
            )
            dy = (dy.unflatten(0, (-1, BLOCK)) * rows[owners][:, None]).flatten(0, 1)
        scale = rows.new_ones(())
    elif scale is not None:
        scale = scale.reshape(())
    return product(dy, weight.mT, scale, None, dtype, False, block and block[::-1], group_sizes=sizes)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(0).flatten(0, -2)


product = differentiable(linear, _linear_operator, _save, _gradients)
