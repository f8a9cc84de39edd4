"""Reads the scales of torch's recipes, which are padded, transposed or swizzled, as plain [rows, blocks]."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from fp8mm import InvalidArgument, Unsupported

_TENSOR, _ROW = ScalingType.TensorWise.value, ScalingType.RowWise.value
_MX = ScalingType.BlockWise1x32.value
# Each recipe's name and block. The keys are the enum's numbers, which torch.compile can look up.
_RECIPES: dict[int, tuple[str, tuple[int, int] | None]] = {
    getattr(ScalingType, name).value: (name, block)
    for name, block in {
        "TensorWise": None,
        "RowWise": None,
        "BlockWise1x32": (1, 32),
        "BlockWise1x128": (1, 128),
        "BlockWise128x128": (128, 128),
    }.items()
}
_SWIZZLED = SwizzleType.SWIZZLE_32_4_4.value
# Swizzled scales come in tiles of this many rows and blocks. Within a tile, rows 32 apart are neighbours.
_TILE_ROWS, _TILE_COLS, _TILE_STEP = 128, 4, 32


class Scales:
    """One operand's scales as the caller gave them. `operand` is "a" or "b"."""

    def __init__(self, operand: str, scale: Any, recipe: Any, swizzle: Any) -> None:
        self.operand = operand
        self.tensor: Tensor = _single(f"scale_{operand}", scale, Tensor)
        recipe = _single(f"scale_recipe_{operand}", recipe, ScalingType)
        if recipe.value not in _RECIPES:
            names = ", ".join(name for name, _ in _RECIPES.values())
            raise Unsupported(f"scale_recipe_{operand} is {recipe.name}; pass one of {names}")
        self.recipe: int = recipe.value
        self.name, self.block = _RECIPES[self.recipe]
        absent = swizzle is None or (isinstance(swizzle, list | tuple) and not swizzle)
        self.is_swizzled = (
            not absent and _single(f"swizzle_{operand}", swizzle, SwizzleType).value == _SWIZZLED
        )
        if self.is_swizzled and self.recipe != _MX:
            raise InvalidArgument(
                f"swizzle_{operand} is SWIZZLE_32_4_4, but {self.name} is never swizzled; leave it out"
            )

    def of_matrix(self, rows: int, k: int) -> Tensor:
        scale = self.tensor
        if self.recipe == _TENSOR:
            self._require(scale.numel() == 1, "one element")
            return scale.reshape(())
        if self.block is None:
            shape = (rows, 1) if self.operand == "a" else (1, rows)
            self._require(scale.shape in (shape, (rows,)), f"[{shape[0]}, {shape[1]}]")
            return scale.reshape(rows, 1)
        down, across = _parts(rows, self.block[0]), _parts(k, self.block[1])
        padded = _round_up(across, _TILE_COLS)
        if self.is_swizzled:
            count = _round_up(rows, _TILE_ROWS) * padded
            self._require(scale.numel() == count, f"{count} elements")
            return _unswizzled(scale, _round_up(rows, _TILE_ROWS), across)[:rows]
        if self.block[0] == 1:
            self._require(scale.shape == (rows, across), f"[{rows}, {across}]")
            return scale
        self._require(scale.shape in ((padded, down), (across, down)), f"[{padded}, {down}]")
        return scale[:across].t()

    def of_rows(self, *shape: int) -> Tensor:
        if self.recipe != _ROW:
            raise Unsupported(
                f"scale_recipe_{self.operand} is {self.name}; pass RowWise, "
                "or for [M, K] by [G, K, N] swizzled BlockWise1x32 scales on both operands"
            )
        self._require(self.tensor.shape == shape, "[" + ", ".join(f"{size}" for size in shape) + "]")
        return self.tensor

    def of_swizzled_stack(self, groups: int, rows: int, k: int) -> Tensor:
        across, height = _parts(k, 32), _round_up(rows, _TILE_ROWS)
        count = height * _round_up(across, _TILE_COLS)
        self._require(self.tensor.shape == (groups, count), f"[{groups}, {count}]")
        return _unswizzled(self.tensor, groups * height, across).reshape(groups, height, across)[:, :rows]

    def of_swizzled_groups(self, rows: int, k: int, ends: Tensor) -> Tensor:
        """Unswizzles the scales of grouped rows.

        Each group starts a new tile, which shifts the later ones.
        """
        scale, across = self.tensor, _parts(k, 32)
        width, least = _round_up(across, _TILE_COLS), _round_up(rows, _TILE_ROWS)
        fits = scale.dim() == 2 and scale.shape[1] == width and scale.shape[0] >= least
        self._require(fits, f"[R, {width}], with each group's rows padded to a multiple of {_TILE_ROWS}")
        height = scale.shape[0] // _TILE_ROWS * _TILE_ROWS
        padding = -sizes_of(ends) % _TILE_ROWS
        row = torch.arange(rows, device=ends.device)
        skipped = torch.cat([padding.new_zeros(1), padding.cumsum(0)])
        source = (row + skipped[torch.searchsorted(ends, row, right=True)]).clamp(max=height)
        # The length can't be checked without reading `ends`. Rows whose scales are missing get NaN instead.
        plain = _unswizzled(scale[:height], height, across).float()
        return torch.cat([plain, plain.new_full((1, across), torch.nan)])[source]

    def _require(self, holds: bool, wanted: str) -> None:
        if not holds:
            found = list(self.tensor.shape)
            raise InvalidArgument(
                f"scale_{self.operand} is {found}; for this {self.name} operand, pass {wanted}"
            )


def sizes_of(ends: Tensor) -> Tensor:
    return torch.diff(ends, prepend=ends.new_zeros(1)).to(torch.int32)


def _unswizzled(scale: Tensor, height: int, across: int) -> Tensor:
    """The scales as plain [height, across]. `height` must be a whole number of tiles."""
    tiles = height // _TILE_ROWS, _parts(across, _TILE_COLS), _TILE_STEP, _TILE_ROWS // _TILE_STEP, _TILE_COLS
    # Not every back end of torch can copy e8m0.
    plain = scale.view(torch.uint8) if scale.dtype.itemsize == 1 else scale
    plain = plain.reshape(tiles).permute(0, 3, 2, 1, 4).reshape(height, _round_up(across, _TILE_COLS))
    return plain.view(scale.dtype)[:, :across]


def _single(name: str, value: Any, kind: type) -> Any:
    """Unwraps a list of one value. torch takes lists here because FP4 has two levels of scales."""
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise Unsupported(f"{name} has {len(value)} items, but FP8 has one level of scales; pass one")
        value = value[0]
    if not isinstance(value, kind):
        raise InvalidArgument(f"{name} is a {type(value).__name__}; pass a {kind.__name__.lstrip('_')}")
    return value


def _parts(size: int, step: int) -> int:
    return (size + step - 1) // step


def _round_up(size: int, step: int) -> int:
    return _parts(size, step) * step
