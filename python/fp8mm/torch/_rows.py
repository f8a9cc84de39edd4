"""Moves rows to their experts' slots and back.

Every gradient here is a gather, because autograd's scatter would add in no fixed order on a GPU.

torch 2.11's compiler gives zero gradients to a Function whose last step returns the tensor that it was given.
So none here ends with a step in place, or with a cast that may do nothing.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fp8mm.torch._backward import expect_plain


def spread(x: Tensor, items: Tensor, slots: Tensor) -> Tensor:
    """As `Layers.spread`."""
    y: Tensor = _Spread.apply(x, items, slots)  # type: ignore[no-untyped-call]
    return y


def combine(y: Tensor, items: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
    """As `Layers.combine`."""
    if weights is None:
        result: Tensor = _Collect.apply(y, items, slots)  # type: ignore[no-untyped-call]
    elif torch.compiler.is_compiling():
        result = _CompiledCombine.apply(y, weights, items, slots)  # type: ignore[no-untyped-call]
    else:
        # The chosen rows are constants to autograd. `_Combine` passes their gradient straight to `y`, which
        # saves a pass over them.
        result = _Combine.apply(y, _chosen(y.detach(), slots), weights, items)  # type: ignore[no-untyped-call]
    return result


def sum_of_slots(y: Tensor, slots: Tensor) -> Tensor:
    """For each row, the sum of its slots of `y`."""
    if torch.compiler.is_compiling():
        return _unrolled_sum(y, slots, None)
    chosen = _chosen(y, slots)
    return chosen.squeeze(1) if chosen.shape[1] == 1 else chosen.sum(1)


def _unrolled_sum(y: Tensor, slots: Tensor, weights: Tensor | None) -> Tensor:
    """The compiler makes one quick pass of separate gathers, but a slow one of a reduction over them."""
    total = y.new_zeros((len(slots), y.shape[1]), dtype=torch.float32)
    for rank in range(slots.shape[1]):
        chosen = y[slots[:, rank]].float()
        total = total + (chosen if weights is None else chosen * weights[:, rank, None])
    return total if y.dtype == total.dtype else total.to(y.dtype)


def _chosen(y: Tensor, slots: Tensor) -> Tensor:
    """The rows of `y` that each row's items have, as [M, top, N]."""
    return y.index_select(0, slots.flatten()).view(*slots.shape, y.shape[1])


def owners_of(items: Tensor, rows: int, top: int) -> Tensor:
    """The row of each slot, or `rows` for an empty one."""
    return items // top if top else items + rows


def _with_zeros(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])


class _Spread(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, items: Tensor, slots: Tensor) -> Tensor:
        return _with_zeros(x).index_select(0, owners_of(items, *slots.shape))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return sum_of_slots(dy, *ctx.saved_tensors), None, None


class _Collect(torch.autograd.Function):
    """Gathers each row from its slot, where a row has only one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor, items: Tensor, slots: Tensor) -> Tensor:
        return y.index_select(0, slots.flatten())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        return _with_zeros(dy).index_select(0, *ctx.saved_tensors), None, None


class _Combine(torch.autograd.Function):
    """Sums each row's chosen slots, with weights.

    It uses batched products, because only they sum in float32 without making a temporary array.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor, chosen: Tensor, weights: Tensor, items: Tensor) -> Tensor:
        return torch.einsum("mt,mtn->mn", weights.to(y.dtype), chosen)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, Tensor, None]:
        expect_plain("a mixture of experts", dy)
        chosen, weights, items = ctx.saved_tensors
        owners, factors = owners_of(items, *weights.shape), _with_zeros(weights.flatten())[items, None]
        dslots = _with_zeros(dy).index_select(0, owners) * factors.to(dy.dtype)
        return dslots, None, _dots(chosen, dy).to(weights.dtype), None


def _dots(chosen: Tensor, dy: Tensor) -> Tensor:
    """`einsum("mtn,mn->mt")`.

    A product with one column reads memory slowly, so several rows share a product, whose diagonal is kept.
    """
    rows, top, cols = chosen.shape
    together = math.gcd(rows, 16)
    count = rows // together
    pairs = torch.bmm(chosen.view(count, together * top, cols), dy.reshape(count, together, cols).mT)
    return pairs.view(count, together, top, together).diagonal(0, 1, 3).mT.reshape(rows, top)


class _CompiledCombine(torch.autograd.Function):
    """`_Combine` for the compiler, which fuses the gathers into the arithmetic."""

    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor, weights: Tensor, items: Tensor, slots: Tensor) -> Tensor:
        return _unrolled_sum(y, slots, weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None]:
        y, weights, items, slots = ctx.saved_tensors
        spread = _with_zeros(dy)[owners_of(items, *slots.shape)].float()
        dslots = spread * _with_zeros(weights.flatten())[items, None]
        return dslots.to(dy.dtype), (spread * y).sum(1)[slots].to(weights.dtype), None, None
