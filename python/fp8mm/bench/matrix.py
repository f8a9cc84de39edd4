"""Operands in a device's memory.

An input repeats one modest block of values. So the device fills it by copying, and the host knows any row of
it without ever holding the whole.
"""

from __future__ import annotations

import copy
import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fp8mm._check import abi
from fp8mm._check.dtypes import DTYPES, LARGEST, NAMES, Array
from fp8mm._runtime import ALIGNMENT, round_up
from fp8mm.bench.rig import Rig

# Quantising a row of normal values puts its largest, about four deviations out, at the format's limit.
CODE_DEVIATIONS = {format: largest / 4 for format, largest in LARGEST.items()}
# 16 times a prime: copies of the block stay aligned, and no two of a matrix's first 65521 rows are alike.
_PERIOD = 16 * 65521
_CACHES_TO_EXCEED = 3
# Loads with an eviction hint leave part of a cycle in a GPU's cache, which matters less in a long cycle.
_CACHES_TO_EXCEED_ON_GPU = 20
_MOST_COPIES = 1024  # A graph holds a call for each.
_POISON = 0xFF  # NaN in every type used here but the fnuz formats, where it is the lowest value.


@functools.cache
def normal_block(dtype: np.dtype[Any], seed: int, mean: float = 0, thinned: bool = False) -> Array:
    """The values that an input repeats. With `thinned`, only the two largest of every four aren't zero."""
    values = np.random.default_rng(seed).standard_normal(_PERIOD, np.float32) + np.float32(mean)
    if thinned:
        fours = values.reshape(-1, 4)
        np.put_along_axis(fours, np.abs(fours).argsort()[:, :2], 0, axis=1)
    if largest := LARGEST.get(NAMES[dtype]):
        values = np.clip(values * CODE_DEVIATIONS[NAMES[dtype]], -largest, largest)
    return values.astype(dtype)


@dataclass(eq=False)
class Rotation:
    """Cycles through the copies of some inputs, so that a call doesn't find them in the cache."""

    copies: int = 1
    fewest_copies: int = 1  # How many a run has to go through.
    fits_cache: bool = False  # Whether all of them together may stay in the cache.
    turn: int = 0

    @classmethod
    def beyond_cache(cls, rig: Rig, nbytes: int) -> Self:
        """Enough copies of this many bytes that a call never finds the next in the cache."""
        per_cache = rig.cache_bytes / round_up(nbytes, ALIGNMENT)
        wanted = math.ceil(per_cache * (_CACHES_TO_EXCEED_ON_GPU if rig.is_gpu else _CACHES_TO_EXCEED))
        copies, fewest = min(max(wanted, 1), _MOST_COPIES), max(math.ceil(per_cache * _CACHES_TO_EXCEED), 1)
        return cls(copies, min(fewest, copies), fits_cache=fewest > copies)

    def rewind(self) -> None:
        self.turn = 0

    def next_copy(self) -> int:
        """The copy to use now. Contenders share the count, so none starts on one that another has cached."""
        self.turn += 1
        return (self.turn - 1) % self.copies


class Matrix:
    """[rows, cols] or [batch, rows, cols], in `copies` copies."""

    turns_per_copy = 1

    def __init__(
        self, rig: Rig, shape: tuple[int, ...], dtype: str, copies: int = 1, column_major: bool = False
    ) -> None:
        self.rig, self.shape, self.dtype, self.copies = rig, shape, DTYPES[dtype], copies
        self.rows, self.cols = rows, cols = shape[-2:]
        self.strides = (rows * cols, *((1, rows) if column_major else (cols, 1)))[-len(shape) :]
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.pitch = round_up(self.nbytes, ALIGNMENT)
        self._memory = rig.runtime.allocate(self.pitch * copies)
        self.address = self._memory.address

    @classmethod
    def of(cls, rig: Rig, array: Array, copies: int = 1) -> Self:
        return cls(rig, array.shape, NAMES[array.dtype], copies).repeat(array.ravel())

    @classmethod
    def in_turns(cls, rig: Rig, arrays: Array) -> Self:
        """A matrix whose copies differ: copy i is `arrays[i]`."""
        matrix = cls(rig, arrays.shape[1:], NAMES[arrays.dtype], len(arrays))
        block = np.zeros((len(arrays), matrix.pitch // arrays.itemsize), arrays.dtype)
        block[:, : arrays[0].size] = arrays.reshape(len(arrays), -1)
        return matrix.repeat(block.ravel())

    def randomize(self, seed: int, mean: float = 0, thinned: bool = False) -> Self:
        return self.repeat(normal_block(self.dtype, seed, mean, thinned))

    def repeat(self, block: Array) -> Self:
        """Fills the memory of all copies with `block`, over and over."""
        self.block = block
        head = block[: self.pitch * self.copies // block.itemsize]
        self.rig.runtime.write(self.address, head)
        return self._fill_from(head.nbytes)

    def replicate(self) -> Self:
        """Makes every copy equal to the first."""
        return self._fill_from(self.pitch)

    def _fill_from(self, filled: int) -> Self:
        size = self.pitch * self.copies
        while filled < size:
            self.rig.runtime.copy(self.address + filled, self.address, min(filled, size - filled))
            filled *= 2
        return self

    def first_columns(self, count: int) -> Self:
        """A view of the same memory."""
        view = copy.copy(self)
        view.shape, view.cols = (*self.shape[:-1], count), count
        return view

    def known_rows(self, rows: Array, member: int = 0) -> Array:
        """What `repeat` put in these rows of the first copy. `member` is the matrix's index in a batch."""
        starts = member * self.rows * self.cols + rows[:, None] * self.strides[-2]
        return np.asarray(self.block[(starts + np.arange(self.cols) * self.strides[-1]) % len(self.block)])

    def read_rows(self, rows: Array) -> Array:
        """What the device holds in these rows of a contiguous matrix."""
        size = self.cols * self.dtype.itemsize
        lines = [self.rig.runtime.read(self.address + int(row) * size, size) for row in rows]
        return np.stack(lines).view(self.dtype)

    def poison(self) -> None:
        self.rig.runtime.fill(self.address, _POISON, self.nbytes)

    def address_at(self, turn: int) -> int:
        return self.address + turn // self.turns_per_copy % self.copies * self.pitch

    def fields(self, turn: int = 0) -> abi.Fields:
        return abi.strided(self.address_at(turn), NAMES[self.dtype], *self.strides)
