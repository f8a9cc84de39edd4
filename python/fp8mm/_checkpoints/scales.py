"""Checks a stored scale against its weight, and finds the block that it covers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fp8mm._blocks import Block, Shape, grid
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.scheme import MX_BLOCK, USUAL_BLOCK, Scheme
from fp8mm._checkpoints.tensor_file import DTYPES, FLOAT_TYPES, Tensor
from fp8mm._errors import Error, Unsupported

EXPONENT_TYPES = ("F8_E8M0", "U8")
_MAX_FUSED_LAYERS = 8


@dataclasses.dataclass(frozen=True)
class Fit:
    """One way to read a weight's scale."""

    scheme: Scheme
    block: Block
    # Whether the weight is stored as [G, K, N].
    k_first: bool

    def oriented(self, stored: Shape) -> Shape:
        """From a shape in the file to that in the Quantized, or back."""
        return (*stored[:-2], *stored[-2:][::-1]) if self.k_first else stored

    def stored_scale_shape(self, stored: Shape) -> Shape:
        return self.oriented(scale_shape(self.oriented(stored), self.block))


def scale_shape(shape: Shape, block: Block) -> Shape:
    """The shape that Quantized wants. A stack of matrices has scales for each."""
    if isinstance(block, tuple):
        return grid(block, shape)
    if block == "row":
        return (*shape[:-1], 1)
    return (*shape[:-2], 1, 1) if len(shape) > 2 else ()


def find_fit(name: str, shape: Shape, scale: Tensor, schemes: Sequence[Scheme], k_first: bool | None) -> Fit:
    """Finds the one way in which `scale` fits the weight, and raises if there is none or several.

    `shape` is the weight's in the file, and `k_first` is what its name and neighbours say of its layout.
    """
    if scale.dtype != "U8":
        _check_type(scale)
    options = [
        Fit(scheme, block, order)
        for scheme in schemes
        for block in scheme.blocks or _usual_blocks(scale)
        for order in _orders(shape, scheme, k_first)
        if len(shape) in (2, 3) or (block == "tensor" and scale.size == 1)
    ]
    if not options:
        raise scale.fault(
            f"scales {brief(name)}, which is {list(shape)}, not [N, K] or [G, N, K]", Unsupported
        )
    fits = [fit for fit in options if _fits(scale.shape, shape, fit)]
    if not fits:
        raise _misfit(name, shape, scale, options)
    if len({fit.k_first for fit in fits}) > 1:
        # One scale, or square blocks, mean the same values either way, so the weight stays as it is stored.
        fits = [fit for fit in fits if not fit.k_first or _extent(shape, fit)[::-1] != _flipped(shape, fit)]
        if any(fit.k_first for fit in fits):
            raise _open_axis(name, shape, scale)
    fits = [fit for fit in fits if scale.shape == fit.stored_scale_shape(shape)] or fits
    fit = fits[0]
    if len({(_extent(shape, each), _activations(each.scheme)) for each in fits}) > 1 and all(shape):
        names = " and ".join(dict.fromkeys(block_name(each.block) for each in fits))
        raise scale.fault(f"fits several schemes ({names}), and no setting picks one by name", Unsupported)
    if _may_follow_columns(shape, scale, fit):
        raise _open_axis(name, shape, scale)
    if _may_be_fused(shape, scale, fit):
        raise scale.fault(
            f"could hold the {block_name(fit.block)} of {brief(name)}, or a scale for each of the layers "
            "that it fuses; load it with settings that give the block, or build the Quantized yourself",
            Unsupported,
        )
    if scale.dtype == "U8" and not fit.scheme.exponent_bytes and fit.block != MX_BLOCK:
        _check_type(scale)
    return fit


def read_scale(scale: Tensor, shape: Shape, block: Block = "tensor") -> NDArray[Any]:
    """Reads a scale as `shape`. MXFP8's exponents stay mapped; those of larger blocks become floats.

    MXFP8 has too many scales to copy, while larger blocks have few, and kernels prefer them as floats.
    """
    values = scale.mapped()
    is_exponent = scale.dtype in EXPONENT_TYPES
    if is_exponent:
        values = values.view(DTYPES["F8_E8M0"])
    if scale.dtype not in FLOAT_TYPES and not (is_exponent and block == MX_BLOCK):
        values = values.astype(np.float32)
    return values.reshape(() if values.size < math.prod(shape) else shape)


def read_input_scale(scale: Tensor, shape: Shape) -> NDArray[Any]:
    """Reads a static input scale.

    If a stack has one for each expert, the largest serves all, as in `stack`.
    """
    _check_type(scale)
    if _squeezed(scale.shape) not in ((), _squeezed(shape[:-2])) or not scale.size:
        raise scale.fault(
            f"has shape {list(scale.shape)}; a static input scale is one number, or one for each expert"
        )
    values = read_scale(scale, (scale.size,))
    for value in values[~((values > 0) & np.isfinite(values))][:1]:
        raise scale.fault(f"is {float(value)}; activations are divided by it, so it must be positive")
    return np.asarray(values.max(), values.dtype)


def _check_type(scale: Tensor) -> None:
    if scale.dtype not in (*FLOAT_TYPES, "F64", "F8_E8M0"):
        raise scale.fault(f"has dtype {scale.dtype}; a scale is a float, or MXFP8's exponent", Unsupported)


def _usual_blocks(scale: Tensor) -> tuple[Block, ...]:
    usual: tuple[Block, ...] = ("tensor", "row", USUAL_BLOCK)
    return (MX_BLOCK, *usual, (32, 32)) if scale.dtype in EXPONENT_TYPES else usual


def _orders(shape: Shape, scheme: Scheme, k_first: bool | None) -> tuple[bool, ...]:
    if len(shape) != 3:
        return (False,)
    known = scheme.k_first if k_first is None else k_first
    return (False, True) if known is None else (known,)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _fits(stored: Shape, shape: Shape, fit: Fit) -> bool:
    if fit.block == "tensor" and not _squeezed(stored):
        return True
    return _squeezed(stored) == _squeezed(fit.stored_scale_shape(shape))


def _may_follow_columns(shape: Shape, scale: Tensor, fit: Fit) -> bool:
    """Whether a square weight's scales are stored as one row, and so might belong to its columns.

    Only settings that ask for row scales rule that out.
    """
    if fit.block != "row" or fit.k_first or (len(shape) == 2 and "row" in fit.scheme.blocks):
        return False
    return shape[-2] == shape[-1] > 1 and scale.shape[-2:] == (1, shape[-1])


def _may_be_fused(shape: Shape, scale: Tensor, fit: Fit) -> bool:
    """Whether the scale might instead hold one value for each of several fused layers.

    That is so for a short vector that happens to match the grid of a block which no setting gives.
    """
    if fit.scheme.blocks or isinstance(fit.block, str) or len(shape) != 2 or len(scale.shape) != 1:
        return False
    # Only writers of tensor scales keep one for each fused layer, and they use this name.
    is_tensor_scale = scale.name.endswith("weight_scale") and scale.dtype not in EXPONENT_TYPES
    return is_tensor_scale and 1 < scale.size <= _MAX_FUSED_LAYERS


def _extent(shape: Shape, fit: Fit) -> tuple[int, int]:
    """The rows and columns of the Quantized that one scale covers."""
    rows, cols = (1, 1, *fit.oriented(shape))[-2:]
    if isinstance(fit.block, tuple):
        return min(fit.block[0], rows), min(fit.block[1], cols)
    return (1 if fit.block == "row" else rows), cols


def _flipped(shape: Shape, fit: Fit) -> tuple[int, int]:
    return _extent(shape, dataclasses.replace(fit, k_first=not fit.k_first))


def _activations(scheme: Scheme) -> tuple[object, ...]:
    return scheme.static_inputs, scheme.weight_only, scheme.input_amax_limit, scheme.input_power_of_two


def _open_axis(name: str, shape: Shape, scale: Tensor) -> Error:
    return scale.fault(
        f"has shape {list(scale.shape)}, which could follow either axis of {brief(name)}, {list(shape)}; "
        "load it with the config.json of its writer, or build the Quantized yourself",
        Unsupported,
    )


def _misfit(name: str, shape: Shape, scale: Tensor, options: list[Fit]) -> Error:
    problem = f"has shape {list(scale.shape)}, but {brief(name)} is {list(shape)}"
    is_by_tensor = any(fit.block == "tensor" for fit in options)
    if is_by_tensor and len(scale.shape) == 1 and len(shape) == 2 and 1 < scale.size <= _MAX_FUSED_LAYERS:
        return scale.fault(f"{problem}: it fuses layers whose sizes the file doesn't record", Unsupported)
    wanted = (f"{list(fit.stored_scale_shape(shape))} ({block_name(fit.block)})" for fit in options)
    is_set = any(fit.scheme.blocks for fit in options)
    hint = "as the model's settings say" if is_set else "and other blocks need the model's config.json"
    return scale.fault(f"{problem}; its scale must be {' or '.join(dict.fromkeys(wanted))}, {hint}")


def block_name(block: Block) -> str:
    return f"per {block}" if isinstance(block, str) else f"{block[0]}x{block[1]} blocks"
