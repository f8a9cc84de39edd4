"""The 2:4 format, version 1: which two of every four a row keeps, and how that is stored."""

import itertools

import numpy as np

from fp8mm.reference._types import Array

_PADDING = 128
_META_BYTES = _PADDING // 8
_FIRST_TWO = 0x44
_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)  # A byte holds four indices, lowest first.


def prune(y: Array) -> tuple[Array, Array]:
    """The kept elements of `y` [rows, cols], and the metadata."""
    rows, cols = y.shape
    width = cols + -cols % _PADDING
    fours = np.pad(y, [(0, 0), (0, width - cols)]).reshape(rows, width // 4, 4)
    size = np.where(np.isfinite(fours), np.abs(fours), np.inf)
    beaten = np.zeros(fours.shape, np.uint8)
    for lower, higher in itertools.combinations(range(4), 2):
        lower_wins = size[..., lower] >= size[..., higher]
        beaten[..., higher] += lower_wins
        beaten[..., lower] += ~lower_wins
    kept = np.flatnonzero(beaten < 2)
    indices = (kept % 4).astype(np.uint8).reshape(rows, width // _PADDING, _META_BYTES, 4)
    meta = np.full((width // _PADDING, rows + -rows % _PADDING, _META_BYTES), _FIRST_TWO, np.uint8)
    meta[:, :rows] = np.bitwise_or.reduce(indices << _SHIFTS, axis=-1).swapaxes(0, 1)
    return fours.take(kept).reshape(rows, width // 2), meta


def expand(values: Array, meta: Array, cols: int) -> Array:
    """The [rows, cols] matrix, with zeros between the kept `values`."""
    rows, half = values.shape
    indices = meta[:, :rows].swapaxes(0, 1)[..., None] >> _SHIFTS & 3
    dense = np.zeros((rows, 2 * half), values.dtype)
    np.put_along_axis(dense, np.arange(half) // 2 * 4 + indices.reshape(rows, half), values, axis=1)
    return dense[:, :cols]
