"""What one scale covers: "row", "tensor", or (rows, cols) of the last two dimensions."""

import math
from typing import Any

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm._library import lib

Block = str | tuple[int, int]
Shape = tuple[int, ...]

_WHOLE: int = lib.FP8MM_WHOLE


def check(value: Any) -> Block:
    if isinstance(value, str) and value in ("row", "tensor"):
        return value
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    if not is_pair or not all(_is_size(size) for size in value):
        raise InvalidArgument(
            f"block is {value!r}; pass 'row', 'tensor' or two positive integers (rows, cols)"
        )
    return min(int(value[0]), _WHOLE), min(int(value[1]), _WHOLE)


def sizes(block: Block) -> tuple[int, int]:
    """The block's rows and columns for a Form.

    "row" and "tensor" give zeros, so the scale's shape decides.
    """
    return (0, 0) if isinstance(block, str) else block


def grid(block: tuple[int, int], shape: Shape) -> Shape:
    """The shape of the scales of an array of `shape`, with one for each `block`."""
    counts = ((size + step - 1) // step for size, step in zip(shape[::-1], block[::-1], strict=False))
    return (*shape[:-2], *reversed(list(counts)))


def named_to_fit(block: tuple[int, int], shape: Shape, scale_shape: Shape) -> Block:
    """Renames a block that covers a whole row or matrix to "row" or "tensor", if its scales aren't a grid."""
    if not shape or scale_shape == grid(block, shape) or block[1] < shape[-1]:
        return block
    return "row" if block[0] == 1 else "tensor" if block[0] >= math.prod(shape[:-1]) else block


def _is_size(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and bool(value > 0)
