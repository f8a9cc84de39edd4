"""The two products of a backward pass through a float weight, on operands that are already quantised."""

from typing import NamedTuple

import torch
from torch import Tensor

import fp8mm
from fp8mm import Quantized, Unsupported
from fp8mm._training.recipes import Recipe
from fp8mm.torch import _weights
from fp8mm.torch._operators import arrived, is_watched
from fp8mm.torch._sum_by_groups import sum_by_groups


def input_gradient(
    dy: Quantized,
    weight: Tensor,
    sizes: Tensor | None,
    recipe: Recipe,
    dtype: torch.dtype,
    residual: Tensor | None = None,
) -> Tensor:
    w = _weights.for_backward(arrived(weight.detach()), recipe.weights, dy.format)
    dx: Tensor = (
        fp8mm.linear(dy, w, residual=residual, out_dtype=dtype)
        if sizes is None
        else fp8mm.grouped_linear(dy, w, sizes, out_dtype=dtype)
    )
    return dx


class EarlyCopy(NamedTuple):
    """The experts' sizes on their way to the host."""

    source: Tensor
    copy: Tensor
    arrival: torch.cuda.Event


def copy_early(sizes: Tensor | None) -> EarlyCopy | None:
    """Starts the copy for `on_host` in the forward pass, so that the backward pass needn't drain the GPU."""
    if sizes is None or is_watched() or not sizes.is_cuda or torch.cuda.is_current_stream_capturing():
        return None
    copy = sizes.to("cpu", non_blocking=True)
    return EarlyCopy(sizes, copy, torch.cuda.current_stream(sizes.device).record_event())


def on_host(sizes: Tensor | None, early: EarlyCopy | None = None) -> Tensor | None:
    """The sizes for `weight_gradient`, which needs them on the host.

    A backward pass fetches them before it enqueues anything, and ends with the weights' gradients. Those are
    then enqueued while the device works on the rest.
    """
    # Checkpointing computes the sizes again, and they may differ from those that were copied.
    if early is not None and early.source is sizes:
        early.arrival.synchronize()
        return early.copy
    return None if sizes is None else sizes.cpu()


def weight_gradient(
    dy: Quantized, x: Quantized, sizes: Tensor | None, dtype: torch.dtype, owners: Tensor | None = None
) -> Tensor:
    """`dy.T @ x`, from operands that are given transposed.

    With `sizes`, their columns are the rows of a `Routing`, and the result has a matrix for each expert.
    `owners` is as for `sum_by_groups`.
    """
    dweight: Tensor = (
        fp8mm.linear(dy, x, out_dtype=dtype)
        if sizes is None
        else sum_by_groups(dy.data, dy.scale, x.data, x.scale, sizes, x.block != "row", dtype, owners)
    )
    return dweight


def is_mapped(dy: Tensor) -> bool:
    """Whether the backward pass runs under torch.func, or on a batch of gradients."""
    return torch._C._are_functorch_transforms_active() or torch._C._functorch.is_legacy_batchedtensor(dy)


def expect_plain(what: str, dy: Tensor) -> None:
    """Refuses to map or differentiate a backward pass that calls the library directly."""
    if torch.compiler.is_compiling():
        return
    if is_mapped(dy):
        raise Unsupported(
            f"the gradients of {what} can't be batched, or taken by torch.func; "
            "call backward() or torch.autograd.grad for each gradient"
        )
    if torch.is_grad_enabled():
        raise Unsupported(f"{what} has no second derivatives; leave create_graph out")
