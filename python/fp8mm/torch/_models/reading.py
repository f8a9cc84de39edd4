"""From what `fp8mm.load` gives to the tensors and weights that a model's modules hold."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fp8mm
from fp8mm import Quantized, Sparse24, _frameworks
from fp8mm._checkpoints.mapping import release
from fp8mm.torch._models.sites import Site


def read(checkpoint: Mapping[str, Any], name: str, like: Tensor) -> Any:
    """The entry `name` on the device of `like`: a tensor, or a Quantized as the file lays it out.

    The file's pages are released afterwards, so that they don't stay resident.
    """
    value = checkpoint[name]
    if isinstance(value, Sparse24):
        value = _dense(value)
    if not isinstance(value, Quantized):
        tensor = _frameworks.move(value, like)
        release(value)
        return tensor
    w = (_transposed(value) if _is_view(value) or value.transposed else value).to(like)
    release(value.data)
    return oriented(w, True) if value.transposed else w


def stored_shape(value: Any) -> tuple[int, ...]:
    """The shape of what `read` gives."""
    shape = tuple(value.shape)
    return _swapped(shape) if _is_view(value) else shape


def stored_transposed(found: Mapping[Site, tuple[tuple[int, ...], tuple[int, ...]]]) -> set[Site]:
    """The sites whose weights the file has as [..., K, N], given each weight's shape in the file and model.

    Where a model has that order, writers differ on whether they keep it. A square weight doesn't show its
    order, so it is taken to follow the other weights of its kind.
    """
    keeps_order = {True: True, False: False}
    for site, (stored, own) in found.items():
        if site.transposed and own != _swapped(own):
            keeps_order[site.is_stack] = stored == own
    return {site for site in found if site.transposed and keeps_order[site.is_stack]}


def logical_shape(site: Site, own: tuple[int, ...]) -> tuple[int, ...]:
    return _swapped(own) if site.transposed else own


def oriented(w: Quantized, turn: bool) -> Quantized:
    """The contiguous transpose of `w` if `turn` is set, else `w`."""
    if not turn:
        return w
    w = _transposed(w)
    w.data, w.scale = w.data.contiguous(), w.scale.contiguous()
    return w


def as_floats(value: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    tensor: Tensor = fp8mm.dequantize(value) if isinstance(value, Quantized) else value
    return tensor.to(dtype)


def whole_modules(names: set[str], sites: Mapping[str, Site]) -> set[str]:
    """The `names` that are sites, except a stack of experts whose module has a stack outside `names`."""
    partial = {site.paths for name, site in sites.items() if site.is_stack and name not in names}
    return {name for name in names if name in sites and sites[name].paths not in partial}


def _swapped(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:-2], *shape[-2:][::-1])


def _is_view(value: Any) -> bool:
    """Whether this is a stack stored as [G, K, N], which `load` gives as a transposed view [G, N, K]."""
    if not isinstance(value, Quantized) or value.transposed or len(value.shape) != 3:
        return False
    return bool(min(value.shape[-2:]) > 1 and value.data.strides[-1] > value.data.strides[-2])


def _transposed(w: Quantized) -> Quantized:
    result = copy.copy(w)
    result.data, result.transposed = w.data if w.transposed else w.data.swapaxes(-1, -2), False
    if w.block != "tensor":
        rows, cols = w.shape[-2:]
        grid = w.scale.reshape(*w.shape[:-1], 1) if w.block == "row" else w.scale
        down, across = w.block if isinstance(w.block, tuple) else (1, cols)
        result.scale = grid.swapaxes(-1, -2)
        result.block = "row" if across == 1 and down >= rows else (across, down)
    return result


def _dense(w: Sparse24) -> Quantized:
    codes = copy.copy(w)
    codes.scale = np.ones((), np.float32)
    data = fp8mm.dequantize(codes).astype(w.values.dtype)
    return Quantized(data, w.scale, input_scale=w.input_scale, weight_only=w.weight_only)
