"""Trainable SwiGLU experts with row scales, where passes over the rows take as long as the products.

It computes what `_swiglu` does on rows that were spread to their slots, but quantises each row once, before
it is copied for its experts. The backward pass keeps only the rows as they were before that copy. Each
expert is padded to a multiple of `ALIGNMENT` rows instead of `BLOCK`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fp8mm import _encodings
from fp8mm._quantize import quantize_both
from fp8mm._quantized import assemble
from fp8mm._training.layers import Layer, Options
from fp8mm._training.recipes import RECIPES
from fp8mm._training.routing import Routing, route
from fp8mm.torch import _backward, _operators, _rows, _swiglu, _weights
from fp8mm.torch._sum_by_groups import ALIGNMENT


def takes(x: Tensor, ids: Tensor, up: Layer, down: Layer, recipe: str) -> bool:
    """Whether `run` can take these layers, and would be quicker.

    It takes only row scales. A block of scales covers several of an expert's rows, which only routing finds.
    """
    if recipe != "row" or not _swiglu.takes(x, [up], down, ids, recipe):
        return False
    weights: list[Any] = [up.w, down.w]
    return _weights.has_small_experts(weights[0]) and _operators.needs_rules(x, *weights)


def run(x: Tensor, ids: Tensor, up: Layer, down: Layer, options: Options) -> tuple[Tensor, Routing]:
    """As `Layers.through_experts`."""
    routing = route(torch, ids.flatten(), up.w.shape[0], ALIGNMENT)
    sizes, slots, items = routing
    arguments = _operators.arrived(x), up.w, down.w, sizes, items, slots.view(ids.shape)
    return _Experts.apply(*arguments, options.dtype, options.fast_accum), routing  # type: ignore[no-untyped-call]


class _Experts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        up: Tensor,
        down: Tensor,
        sizes: Tensor,
        items: Tensor,
        slots: Tensor,
        dtype: torch.dtype,
        fast_accum: bool,
    ) -> Any:
        ctx.x_dtype, ctx.early = x.dtype, _backward.copy_early(sizes)
        format, options = _encodings.native_format(x), Options(dtype, "row", fast_accum)
        # A row without an expert must not count for the columns' scales. Empty slots read the padding.
        has_expert = (slots != len(items) - 1).any(1, keepdim=True)
        padded = functional.pad(torch.where(has_expert, x, 0), (0, 0, 0, ALIGNMENT - len(x) % ALIGNMENT))
        rows, columns = quantize_both(padded, format, "row")
        owners = _rows.owners_of(items, *slots.shape)
        data = rows.data.view(torch.uint8).index_select(0, owners).view(rows.data.dtype)
        rows = assemble(data, rows.scale.flatten()[owners, None], "row", format)
        gates_and_ups = _swiglu.multiply(rows, up, None, sizes, options)
        rows, hidden = quantize_both(gates_and_ups, format, "row", swiglu=True)
        kept = gates_and_ups, columns.data, columns.scale, hidden.data, hidden.scale
        ctx.save_for_backward(*kept, up, down, sizes, owners, slots)
        return _swiglu.multiply(rows, down, None, sizes, options)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        _backward.expect_plain("a mixture of experts", dy)
        gates_and_ups, x, x_scale, hidden, hidden_scale, up, down, sizes, owners, slots = ctx.saved_tensors
        x_needs, up_needs, down_needs = ctx.needs_input_grad[:3]
        recipe, format = RECIPES["row"], _operators.FORMATS[x.dtype]
        x, hidden = assemble(x, x_scale, "row", format), assemble(hidden, hidden_scale, "row", format)
        counts = _backward.on_host(sizes, ctx.early) if up_needs or down_needs else None
        rows, dy_columns = quantize_both(dy, format, "row")
        dx = dup = None
        if x_needs or up_needs:
            dhidden = _backward.input_gradient(rows, down, sizes, recipe, gates_and_ups.dtype)
            rows, columns = quantize_both(gates_and_ups, format, "row", swiglu=True, gradient=dhidden)
            del dhidden
        if x_needs:
            dx = _rows.sum_of_slots(_backward.input_gradient(rows, up, sizes, recipe, ctx.x_dtype), slots)
        if up_needs:
            dup = _backward.weight_gradient(columns, x, counts, up.dtype, owners)
        ddown = _backward.weight_gradient(dy_columns, hidden, counts, down.dtype) if down_needs else None
        return dx, dup, ddown, None, None, None, None, None
