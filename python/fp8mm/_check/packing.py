"""Stores a matrix that is already 2:4, by a table and so independently of the reference's pruning."""

import numpy as np

from fp8mm._check.dtypes import Array, bits
from fp8mm._runtime import round_up

# NIBBLES gives, for each set of non-zero places among four, the lowest pair that holds them. More than two
# places don't fit, and give 0xF.
PAIRS = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
NIBBLES = np.array(
    [next((i | j << 2 for i, j in PAIRS if not used & ~(1 << i | 1 << j)), 0xF) for used in range(16)],
    np.uint8,
)
# Little-endian words that keep one pair of four bytes.
_MASKS = np.array([0xFF << 8 * i | 0xFF << 8 * j for i, j in PAIRS], np.uint32)


def thin_out(codes: Array, rng: np.random.Generator) -> Array:
    """Zeroes a random two of every four."""
    rows, cols = codes.shape
    masks = _MASKS[rng.integers(len(PAIRS), size=(rows, round_up(cols, 4) // 4), dtype=np.uint8)]
    return np.asarray(bits(codes) & masks.view(np.uint8)[:, :cols]).view(codes.dtype)


def pack(codes: Array) -> tuple[Array, Array]:
    """The values and the metadata."""
    rows, cols = codes.shape
    height, width = round_up(rows, 128), round_up(cols, 128)
    padded = np.zeros((rows, width), np.uint8)
    padded[:, :cols] = bits(codes)
    used = (padded != 0).view(np.uint32)
    nibbles = NIBBLES[(used | used >> 7 | used >> 14 | used >> 21) & 0xF]
    assert (nibbles != 0xF).all(), "the matrix is not 2:4"
    kept = [(padded.view(np.uint32) >> 8 * place).astype(np.uint8) for place in (nibbles & 3, nibbles >> 2)]
    meta = np.full((width // 128, height, 16), 0x44, np.uint8)
    meta[:, :rows] = (nibbles[:, 0::2] | nibbles[:, 1::2] << 4).reshape(rows, width // 128, 16).swapaxes(0, 1)
    return np.stack(kept, axis=-1).reshape(rows, width // 2).view(codes.dtype), meta
