"""The two products of a backward pass through a float weight, on operands that are already quantised."""

import torch
from torch import Tensor

import fp8mm
from fp8mm import Quantized, Unsupported
from fp8mm._quantize import quantize_transposed
from fp8mm._quantized import assemble
from fp8mm._training.recipes import BLOCK, Recipe
from fp8mm.torch._operators import FORMATS, arrived


def input_gradient(
    dy: Quantized, weight: Tensor, sizes: Tensor | None, recipe: Recipe, dtype: torch.dtype
) -> Tensor:
    w = quantize_transposed(arrived(weight.detach()), dy.format, recipe.weights)
    dx: Tensor = (
        fp8mm.linear(dy, w, out_dtype=dtype)
        if sizes is None
        else fp8mm.grouped_linear(dy, w, sizes, out_dtype=dtype)
    )
    return dx


def weight_gradient(dy: Quantized, x: Quantized, sizes: Tensor | None, dtype: torch.dtype) -> Tensor:
    """`dy.T @ x`, from operands that are given transposed.

    With `sizes`, their columns are the rows of a `Routing`, and the result has a matrix for each expert.
    """
    dweight: Tensor = (
        fp8mm.linear(dy, x, out_dtype=dtype)
        if sizes is None
        else torch.ops.fp8mm.sum_by_groups.default(
            dy.data, dy.scale, x.data, x.scale, sizes, x.block != "row", dtype
        )
    )
    return dweight


def refuse_second_derivatives(what: str) -> None:
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        raise Unsupported(f"{what} has no second derivatives; leave create_graph out")


@torch.library.custom_op("fp8mm::sum_by_groups", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _sum_by_groups(
    dy: Tensor,
    dy_scale: Tensor,
    x: Tensor,
    x_scale: Tensor,
    sizes: Tensor,
    in_blocks: bool,
    dtype: torch.dtype,
) -> Tensor:
    """One product for each expert. `sizes` gives each product's K, so the host has to wait for it."""
    counts = sizes.tolist()
    counts.append(x.shape[1] - sum(counts))

    def parts(data: Tensor, scale: Tensor) -> list[Quantized]:
        block, format = (1, BLOCK) if in_blocks else "row", FORMATS[data.dtype]
        scales = (
            scale.split_with_sizes([count // BLOCK for count in counts], 1)
            if in_blocks
            else [scale] * len(counts)
        )
        return [
            assemble(*pair, block, format)
            for pair in zip(data.split_with_sizes(counts, 1), scales, strict=True)
        ]

    stack = _empty_stack(dy, dy_scale, x, x_scale, sizes, in_blocks, dtype)
    for out, a, b in zip(stack.unbind(), parts(dy, dy_scale), parts(x, x_scale), strict=False):
        fp8mm.linear(a, b, out=out)
    return stack


def _empty_stack(
    dy: Tensor,
    dy_scale: Tensor,
    x: Tensor,
    x_scale: Tensor,
    sizes: Tensor,
    in_blocks: bool,
    dtype: torch.dtype,
) -> Tensor:
    return dy.new_empty((sizes.shape[0], dy.shape[0], x.shape[0]), dtype=dtype)


_sum_by_groups.register_fake(_empty_stack)
