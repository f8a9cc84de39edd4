"""Which elements a scale covers."""

import math
from typing import Any

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm.reference._types import Array, on_host

Block = str | tuple[int, int]


def block_maxima(magnitudes: Array, block: Block) -> Array:
    """Each block's maximum: of shape () for the tensor, else [..., blocks down, blocks across]."""
    if isinstance(block, str):
        by_row = block == "row"
        return np.asarray(magnitudes.max(axis=-1 if by_row else None, keepdims=by_row, initial=0))
    for axis, size in _axes(block, magnitudes.ndim):
        magnitudes = np.maximum.reduceat(magnitudes, np.arange(0, magnitudes.shape[axis], size), axis)
    return magnitudes


def spread(scale: Any, block: Block, shape: tuple[int, ...], argument: str) -> Array:
    """A float32 scale that broadcasts against an array of this shape."""
    values = on_host(scale).astype(np.float32)
    if isinstance(block, str):
        return _for_rows(values, shape, argument)
    counts = list(shape)
    for axis, size in _axes(block, len(shape)):
        counts[axis] = -(-shape[axis] // size)
    if values.shape != tuple(counts):
        raise InvalidArgument(
            f"{argument} is {list(values.shape)}; pass {counts} for blocks of {block} in {list(shape)}"
        )
    for axis, size in _axes(block, len(shape)):
        if counts[axis] != 1:
            values = values.take(np.arange(shape[axis]) // size, axis)
    return values


def _axes(block: tuple[int, int], ndim: int) -> list[tuple[int, int]]:
    """Pairs each axis with the block's size along it. A vector is a single row, and has only the last."""
    return [(-1, block[1]), (-2, block[0])][:ndim]


def _for_rows(values: Array, shape: tuple[int, ...], argument: str) -> Array:
    rows = math.prod(shape[:-1])
    if values.size == rows and values.ndim:
        return values.reshape(*shape[:-1], 1)
    if values.size == 1:
        return values.reshape(())
    if values.shape == (*shape[:-2], 1, 1):
        return values
    raise InvalidArgument(f"{argument} has {values.size} elements; pass 1, or one for each of {rows} rows")
