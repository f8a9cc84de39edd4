"""Moves rows to their experts' slots and back.

Every gradient here is a gather, because autograd's scatter would add in no fixed order on a GPU.

torch 2.11's compiler gives zero gradients to a Function whose last step returns the tensor that it was given.
So none here ends with a step in place, or with a cast that may do nothing.
"""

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
    else:
        # The chosen rows are constants to autograd. `_Combine` passes their gradient straight to `y`, which
        # saves a pass over them.
        result = _Combine.apply(y, _chosen(y.detach(), slots), weights, items)  # type: ignore[no-untyped-call]
    return result


def _chosen(y: Tensor, slots: Tensor) -> Tensor:
    """The rows of `y` that each row's items have, as [M, top, N]."""
    return y.index_select(0, slots.flatten()).view(*slots.shape, y.shape[1])


def _owners(items: Tensor, rows: int, top: int) -> Tensor:
    """The row of each slot, or `rows` for an empty one."""
    return items // top if top else items + rows


def _with_zeros(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])


class _Spread(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, items: Tensor, slots: Tensor) -> Tensor:
        return _with_zeros(x).index_select(0, _owners(items, *slots.shape))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        chosen = _chosen(dy, *ctx.saved_tensors)
        return chosen.squeeze(1) if chosen.shape[1] == 1 else chosen.sum(1), None, None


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

    Eager mode uses batched products, because only they sum in float32 without making a temporary array.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(y: Tensor, chosen: Tensor, weights: Tensor, items: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            total = (chosen.float() * weights[..., None]).sum(1)
            return total if y.dtype == total.dtype else total.to(y.dtype)
        return torch.einsum("mt,mtn->mn", weights.to(y.dtype), chosen)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, Tensor, None]:
        expect_plain("a mixture of experts", dy)
        chosen, weights, items = ctx.saved_tensors
        owners, factors = _owners(items, *weights.shape), _with_zeros(weights.flatten())[items, None]
        if torch.compiler.is_compiling():
            dslots = (_with_zeros(dy)[owners].float() * factors).to(dy.dtype)
            return dslots, None, (chosen.float() * dy[:, None]).sum(2).to(weights.dtype), None
        dslots = _with_zeros(dy).index_select(0, owners) * factors.to(dy.dtype)
        return dslots, None, torch.bmm(chosen, dy[..., None]).squeeze(2).to(weights.dtype), None
