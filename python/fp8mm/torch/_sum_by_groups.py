"""The gradient of a stack of experts: for each expert, a product that sums over that expert's rows.

The sizes give each product's K, so the host has to wait for them. A small product takes longer to launch than
to run. So small experts are copied side by side, padded to one width, and multiplied as a batch.
"""

import itertools

import torch
from torch import Tensor

import fp8mm
from fp8mm import Quantized
from fp8mm._quantized import assemble
from fp8mm._training.recipes import BLOCK
from fp8mm.torch._operators import FORMATS

# Rough estimates of how many multiply-adds Hopper does during one launch from Python, and while it copies one
# FP8 value. They only choose between ways to compute the same products.
_LAUNCH, _COPY = 1e10, 600
# The fast kernels read from multiples of this many bytes, so each expert's columns start at one.
ALIGNMENT = 16


@torch.library.custom_op("fp8mm::sum_by_groups", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def sum_by_groups(
    dy: Tensor,
    dy_scale: Tensor,
    x: Tensor,
    x_scale: Tensor,
    sizes: Tensor,
    in_blocks: bool,
    dtype: torch.dtype,
    owners: Tensor | None = None,
) -> Tensor:
    """`dy.T @ x` for each expert. Both are given transposed; their columns are the slots of a `Routing`.

    With `owners`, `x` has row scales and isn't spread to the slots: slot i is its column `owners[i]`.
    """
    counts = sizes.tolist()
    starts = [0, *itertools.accumulate(counts[:-1])]
    block, step = ((1, BLOCK), BLOCK) if in_blocks else ("row", ALIGNMENT)
    a, b = (assemble(*each, block, FORMATS[x.dtype]) for each in ((dy, dy_scale), (x, x_scale)))
    if owners is not None:
        b = b.column_major()
    stack = _empty_stack(dy, dy_scale, x, x_scale, sizes, in_blocks, dtype)
    width = BLOCK * _batch_width([-(-count // BLOCK) for count in counts], len(dy), len(x))
    if width:
        # Only a small copy from ordinary memory is sure not to wait for the device.
        bounds = torch.tensor([starts, counts], device="cpu")[..., None] // step
        firsts, lengths = bounds.to(x.device, non_blocking=True)
        places = torch.arange(width // step, device=x.device)
        # The last step of a Routing is in no group, so it is zero.
        steps = torch.where(places < lengths, firsts + places, dy.shape[1] // step - 1)
        batch = (
            _gathered(b, steps, step)
            if owners is None
            else _spread(b, owners.view(-1, step)[steps].flatten(1))
        )
        fp8mm.linear(_gathered(a, steps, step), batch, out=stack)
    for expert, (start, count) in enumerate(zip(starts, counts, strict=True)):
        if count > width or not width:
            part = _part(b, start, count) if owners is None else _spread(b, owners.narrow(0, start, count))
            fp8mm.linear(_part(a, start, count), part, out=stack[expert])
    return stack


def _batch_width(counts: list[int], n: int, k: int) -> int:
    """The quickest width of the batch, in blocks, or 0 for no batch. Wider experts get calls of their own."""

    def cost(width: int) -> float:
        alone = [count for count in counts if count > width or not width]
        batch = 3 * _LAUNCH + len(counts) * width * BLOCK * (n * k + (n + k) * _COPY) if width else 0
        return batch + sum(max(_LAUNCH, count * BLOCK * n * k) for count in alone)

    return min({0, *counts}, key=cost)


def _gathered(q: Quantized, steps: Tensor, step: int) -> Quantized:
    """A batch whose matrix g has the runs of `step` columns whose numbers are `steps[g]`."""
    # torch gathers element by element, so wide elements are faster.
    words = q.data.view(torch.int64).unflatten(1, (-1, step // 8))
    data = words.index_select(1, steps.flatten()).view(len(words), len(steps), -1).view(q.data.dtype)
    scale = q.scale.expand(len(steps), -1, -1) if q.block == "row" else q.scale[:, steps].transpose(0, 1)
    return assemble(data.transpose(0, 1), scale, q.block, q.format)


def _spread(q: Quantized, columns: Tensor) -> Quantized:
    """Those columns of a column-major `q`, as a matrix, or as a batch if `columns` has two dimensions."""
    data = q.data.view(torch.uint8).index_select(0, columns.flatten()).view(*columns.shape, q.shape[0])
    scale = q.scale.expand(*columns.shape[:-1], -1, -1)
    return assemble(data.view(q.data.dtype).mT, scale, q.block, q.format)


def _part(q: Quantized, start: int, count: int) -> Quantized:
    scale = q.scale if q.block == "row" else q.scale.narrow(1, start // BLOCK, count // BLOCK)
    return assemble(q.data.narrow(1, start, count), scale, q.block, q.format)


def _empty_stack(
    dy: Tensor,
    dy_scale: Tensor,
    x: Tensor,
    x_scale: Tensor,
    sizes: Tensor,
    in_blocks: bool,
    dtype: torch.dtype,
    owners: Tensor | None = None,
) -> Tensor:
    return dy.new_empty((sizes.shape[0], dy.shape[0], x.shape[0]), dtype=dtype)


sum_by_groups.register_fake(_empty_stack)
