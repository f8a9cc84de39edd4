"""A trainable SwiGLU block whose activation and the activation's gradient run inside the quantisers.

For the backward pass it saves the first product's result, and in FP8 the transposes of its input and its
hidden values. The gates and the ups come from one weight, or from two of the same shape.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import fp8mm
from fp8mm import Quantized, _encodings
from fp8mm._quantize import quantize_both
from fp8mm._quantized import assemble
from fp8mm._training.layers import Layer, Options, as_rows
from fp8mm._training.recipes import BLOCK, RECIPES
from fp8mm._training.routing import Routing
from fp8mm.torch import _backward, _operators, _rows, _sharded, _weights
from fp8mm.torch._sum_by_groups import ALIGNMENT


def takes(x: Tensor, ups: Sequence[Layer], down: Layer, sizes: Tensor | None, recipe: str) -> bool:
    """Whether `block` can run these layers.

    It takes no `up` bias: the gradient of the first product's result exists only in FP8, which is too coarse
    to sum into a bias's gradient.
    """
    if isinstance(down.w, Quantized) or any(isinstance(w, Quantized) or bias is not None for w, bias in ups):
        return False
    weights: list[Any] = [up.w for up in ups]
    # No block of the gradient's scales may span two weights.
    if len(ups) > 1 and recipe != "row" and len(weights[0]) % BLOCK:
        return False
    if (
        (sizes is not None and down.bias is not None)
        or x.is_meta
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or _sharded.has_dtensor(x, *weights, down.w, down.bias)
    ):
        return False
    return torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active()


def block(x: Tensor, ups: Sequence[Layer], down: Layer, sizes: Tensor | None, options: Options) -> Tensor:
    rows = as_rows(_operators.arrived(x))
    weights: Any = ups[0].w, ups[1].w if len(ups) > 1 else None, down.w, down.bias
    if _operators.needs_rules(x, *weights):
        y = _Block.apply(rows, *weights, sizes, None, None, *options)  # type: ignore[no-untyped-call]
    else:
        y = multiply(
            _gates_and_ups(rows, weights[0], weights[1], sizes, options),
            down.w,
            down.bias,
            sizes,
            options,
            activation="swiglu",
        )
    return _operators.shaped_like(y, x)


def spreading_block(
    x: Tensor, up: Layer, down: Layer, routing: Routing, top: int, options: Options
) -> Tensor:
    """As `block` on `x`'s rows in their slots, but it spreads them itself. It takes only row scales."""
    sizes, slots, items = routing
    arguments = x, up.w, None, down.w, None, sizes, items, slots.view(x.shape[0], top)
    y: Tensor = _Block.apply(*arguments, *options)  # type: ignore[no-untyped-call]
    return y


def multiply(
    x: Tensor | Quantized,
    weight: Any,
    bias: Tensor | None,
    sizes: Tensor | None,
    options: Options,
    **others: Any,
) -> Any:
    """The forward product with a float weight, outside autograd."""
    weight, bias = _operators.arrived(weight), _operators.arrived(bias)
    w = _weights.for_forward(weight, RECIPES[options.recipe].weights)
    product: Any = fp8mm.linear if sizes is None else fp8mm.grouped_linear
    third = bias if sizes is None else sizes
    return product(x, w, third, out_dtype=options.dtype, fast_accum=options.fast_accum, **others)


def _gates_and_ups(
    x: Any, first: Tensor, second: Tensor | None, sizes: Tensor | None, options: Options
) -> Any:
    if second is None:
        return multiply(x, first, None, sizes, options)
    if _operators.is_watched():
        # Selective checkpointing skips an operator whose result it kept, so a write would be lost.
        return torch.cat([multiply(x, weight, None, None, options) for weight in (first, second)], 1)
    result = first.new_empty((x.shape[0], 2, len(first)), dtype=options.dtype)
    for weight, half in zip((first, second), result.unbind(1), strict=True):
        multiply(x, weight, None, None, options, out=half)
    return result.flatten(1)


def _halves(q: Quantized, axis: int) -> list[Quantized]:
    """The part of a gradient that belongs to the gates, and that of the ups."""
    scales = [q.scale] * 2 if axis == 1 and q.block == "row" else q.scale.tensor_split(2, axis)
    return [
        assemble(*pair, q.block, q.format) for pair in zip(q.data.tensor_split(2, axis), scales, strict=True)
    ]


def _quantize_and_spread(
    x: Tensor, owners: Tensor, slots: Tensor, format: str
) -> tuple[Quantized, Quantized]:
    """The rows in their slots, and the columns of the rows as they were."""
    # A row without an expert must not count for the columns' scales. Empty slots read the padding.
    has_expert = (slots != len(owners) - 1).any(1, keepdim=True)
    padded = functional.pad(torch.where(has_expert, x, 0), (0, 0, 0, ALIGNMENT - len(x) % ALIGNMENT))
    rows, columns = quantize_both(padded, format, "row")
    data = rows.data.view(torch.uint8).index_select(0, owners).view(rows.data.dtype)
    return assemble(data, rows.scale.flatten()[owners, None], "row", format), columns


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        first: Tensor,
        second: Tensor | None,
        down: Tensor,
        bias: Tensor | None,
        sizes: Tensor | None,
        items: Tensor | None,
        slots: Tensor | None,
        dtype: torch.dtype,
        recipe: str,
        fast_accum: bool,
    ) -> Any:
        x, options = _operators.arrived(x), Options(dtype, recipe, fast_accum)
        form = _encodings.native_format(x), RECIPES[recipe].activations
        ctx.early = _backward.copy_early(sizes)
        if items is None or slots is None:
            owners, (rows, columns) = None, quantize_both(x, *form)
        else:
            owners = _rows.owners_of(items, *slots.shape)
            rows, columns = _quantize_and_spread(x, owners, slots, form[0])
        gates_and_ups = _gates_and_ups(rows, first, second, sizes, options)
        rows, hidden = quantize_both(gates_and_ups, *form, swiglu=True)
        kept = gates_and_ups, columns.data, columns.scale, hidden.data, hidden.scale
        ctx.save_for_backward(*kept, first, second, down, sizes, owners, slots)
        ctx.recipe, ctx.x_dtype, ctx.bias_dtype = recipe, x.dtype, None if bias is None else bias.dtype
        return multiply(rows, down, bias, sizes, options)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        _backward.expect_plain("a SwiGLU block", dy)
        gates_and_ups, x, x_scale, hidden, hidden_scale, *arguments = ctx.saved_tensors
        first, second, down, sizes, owners, slots = arguments
        x_needs, first_needs, second_needs, down_needs, bias_needs = ctx.needs_input_grad[:5]
        recipe, format = RECIPES[ctx.recipe], _operators.FORMATS[x.dtype]
        block = recipe.activations
        x, hidden = assemble(x, x_scale, block, format), assemble(hidden, hidden_scale, block, format)
        counts = _backward.on_host(sizes, ctx.early) if first_needs or down_needs else None
        dx = dfirst = dsecond = None
        rows, dy_columns = quantize_both(_operators.arrived(dy), format, block)
        if x_needs or first_needs or second_needs:
            dhidden = _backward.input_gradient(rows, down, sizes, recipe, gates_and_ups.dtype)
            rows, columns = quantize_both(gates_and_ups, format, block, swiglu=True, gradient=dhidden)
            del dhidden
            all_rows, all_columns = (
                ([rows], [columns]) if second is None else (_halves(rows, 1), _halves(columns, 0))
            )
        if x_needs:
            dx = _backward.input_gradient(all_rows[0], first, sizes, recipe, ctx.x_dtype)
            dx = dx if slots is None else _rows.sum_of_slots(dx, slots)
        if x_needs and second is not None:
            dx = _backward.input_gradient(all_rows[1], second, None, recipe, ctx.x_dtype, dx)
        if first_needs:
            dfirst = _backward.weight_gradient(all_columns[0], x, counts, first.dtype, owners)
        if second_needs:
            dsecond = _backward.weight_gradient(all_columns[1], x, None, second.dtype)
        ddown = _backward.weight_gradient(dy_columns, hidden, counts, down.dtype) if down_needs else None
        dbias = dy.sum(0, dtype=torch.float32).to(ctx.bias_dtype) if bias_needs else None
        return dx, dfirst, dsecond, ddown, dbias, None, None, None, None, None, None
