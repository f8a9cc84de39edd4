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


@torch.library.custom_op("fp8mm::sum_by_groups", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def sum_by_groups(
    dy: Tensor,
    dy_scale: Tensor,
    x: Tensor,
    x_scale: Tensor,
    sizes: Tensor,
    in_blocks: bool,
    dtype: torch.dtype,
) -> Tensor:
    """`dy.T @ x` for each expert. Both are given transposed; their columns are the rows of a `Routing`."""
    counts = [size // BLOCK for size in sizes.tolist()]
    starts = [0, *itertools.accumulate(counts[:-1])]
    block = (1, BLOCK) if in_blocks else "row"
    a, b = (assemble(*each, block, FORMATS[x.dtype]) for each in ((dy, dy_scale), (x, x_scale)))
    stack = _empty_stack(dy, dy_scale, x, x_scale, sizes, in_blocks, dtype)
    width = _batch_width(counts, len(dy), len(x))
    if width:
        # The last block of a Routing is in no group, so it is zero.
        places, firsts = torch.arange(width, device="cpu"), torch.tensor(starts, device="cpu")[:, None]
        is_own = places < torch.tensor(counts, device="cpu")[:, None]
        blocks = torch.where(is_own, firsts + places, x.shape[1] // BLOCK - 1).to(x.device, non_blocking=True)
        fp8mm.linear(_gathered(a, blocks), _gathered(b, blocks), out=stack)
    for expert, (start, count) in enumerate(zip(starts, counts, strict=True)):
        if count > width or not width:
            fp8mm.linear(_part(a, start, count), _part(b, start, count), out=stack[expert])
    return stack


def _batch_width(counts: list[int], n: int, k: int) -> int:
    """The quickest width of the batch, in blocks, or 0 for no batch. Wider experts get calls of their own."""

    def cost(width: int) -> float:
        alone = [count for count in counts if count > width or not width]
        batch = 3 * _LAUNCH + len(counts) * width * BLOCK * (n * k + (n + k) * _COPY) if width else 0
        return batch + sum(max(_LAUNCH, count * BLOCK * n * k) for count in alone)

    return min({0, *counts}, key=cost)


def _gathered(q: Quantized, blocks: Tensor) -> Quantized:
    """A batch whose matrix g has the blocks of columns `blocks[g]`."""
    # torch gathers element by element, so wide elements are faster.
    words = q.data.view(torch.int64).unflatten(1, (-1, BLOCK // 8))
    data = (
        words.index_select(1, blocks.flatten())
        .view(len(words), len(blocks), -1)
        .view(q.data.dtype)
        .transpose(0, 1)
    )
    scale = q.scale.expand(len(blocks), -1, -1) if q.block == "row" else q.scale[:, blocks].transpose(0, 1)
    return assemble(data, scale, q.block, q.format)


def _part(q: Quantized, start: int, count: int) -> Quantized:
    scale = q.scale if q.block == "row" else q.scale.narrow(1, start, count)
    return assemble(q.data.narrow(1, start * BLOCK, count * BLOCK), scale, q.block, q.format)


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


sum_by_groups.register_fake(_empty_stack)
