"""compressed-tensors' 2:4 layout: the kept values [N, K / 2], and a bit for each column, lowest first."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.tensor_file import Tensor
from fp8mm._library import lib

PARTS = ("compressed", "bitmask", "shape")
_PADDING: int = lib.FP8MM_SPARSE_PADDING
# "Keep the first two of four", as a mask and as a byte of metadata. fp8mm's format pads with this choice.
_FIRST_TWO_MASK, _FIRST_TWO_META = 0b0011, 0x44


def _meta_by_mask() -> NDArray[np.uint8]:
    """A table from a byte of mask to one of metadata. Zero marks a mask that isn't two of every four.

    A byte covers eight columns in both formats.
    """
    table = np.zeros(256, np.uint8)
    nibbles = {1 << i0 | 1 << i1: i0 | i1 << 2 for i0, i1 in itertools.combinations(range(4), 2)}
    for low, high in itertools.product(nibbles, repeat=2):
        table[low | high << 4] = nibbles[low] | nibbles[high] << 4
    return table


_META_BY_MASK = _meta_by_mask()


@dataclasses.dataclass(frozen=True)
class Masked:
    values: Tensor
    mask: Tensor
    shape: tuple[int, int]

    def packed(self) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """Values and metadata in fp8mm's format. The values stay in the file unless they need padding."""
        rows, cols = self.shape
        padded_rows, padded_cols = (-(-size // _PADDING) * _PADDING for size in self.shape)
        values = self.values.mapped()
        if padded_cols != cols:
            values = np.pad(values.view(np.uint8), ((0, 0), (0, (padded_cols - cols) // 2))).view(
                values.dtype
            )
        meta = np.full((padded_rows, padded_cols // 8), _FIRST_TWO_META, np.uint8)
        meta[:rows, : self.mask.shape[1]] = self._row_meta()
        panels = meta.reshape(padded_rows, padded_cols // _PADDING, _PADDING // 8)
        return values, np.ascontiguousarray(panels.swapaxes(0, 1))

    def dense(self) -> NDArray[Any]:
        self._row_meta()
        kept = np.unpackbits(self.mask.mapped(), axis=1, count=self.shape[1], bitorder="little")
        values = self.values.mapped()
        dense = np.zeros(self.shape, values.dtype)
        dense[kept.view(np.bool_)] = values.reshape(-1)
        return dense

    def _row_meta(self) -> NDArray[np.uint8]:
        mask = self.mask.mapped()
        if self.shape[1] % 8:
            mask = mask.copy()
            mask[:, -1] = mask[:, -1] & 0x0F | _FIRST_TWO_MASK << 4
        meta: NDArray[np.uint8] = _META_BY_MASK[mask]
        if not meta.all():
            row, byte = np.unravel_index(meta.argmin(), meta.shape)
            raise self.mask.fault(f"doesn't keep two of every four in row {row}, from column {8 * byte}")
        return meta


def find_parts(layer: str, tensors: dict[str, Tensor]) -> Masked:
    """Checks and gathers a 2:4 weight's parts. `tensors` are the layer's, by their names' last parts."""
    found = next(tensors[part] for part in PARTS if part in tensors)
    if "weight" in tensors:
        raise found.fault(f"replaces {brief(f'{layer}.weight')}, which is there too")
    for name in PARTS:
        if name not in tensors:
            raise found.fault(f"is part of a 2:4 weight, but {brief(f'{layer}.{name}')} is missing")
    values, mask, shape = (tensors[part] for part in PARTS)
    if shape.size != 2 or shape.dtype not in ("I32", "I64"):
        raise shape.fault(f"is {shape.dtype} {list(shape.shape)}; it must hold two integers, N and K")
    rows, cols = shape.mapped().reshape(2).tolist()
    if not (0 < rows < 2**31 and 0 < cols < 2**31) or cols % 4:
        raise shape.fault(f"holds [{rows}, {cols}]; 2:4 needs positive sizes, and K a multiple of 4")
    for part, wanted in ((values, (rows, cols // 2)), (mask, (rows, -(-cols // 8)))):
        if part.shape != wanted:
            raise part.fault(
                f"has shape {list(part.shape)}, but {brief(shape.name)} holds [{rows}, {cols}], "
                f"for which 2:4 needs {list(wanted)}"
            )
    if mask.dtype != "U8":
        raise mask.fault(f"has dtype {mask.dtype}; a bitmask is U8")
    return Masked(values, mask, (rows, cols))
