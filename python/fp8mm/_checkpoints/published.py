"""Pairs weights with their scales in other libraries' layouts. In all of them, weight = stored * scale."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fp8mm._blocks import Block
from fp8mm._checkpoints import bitmask, scales
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.scheme import Scheme
from fp8mm._checkpoints.tensor_file import FP8_TYPES, Tensor
from fp8mm._errors import Unsupported
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24

# Builds a value when it is asked for.
Maker = Callable[[], Any]
_SCALE_SUFFIXES = ("_scale", "_scale_inv")


def has_weights_to_pair(tensors: dict[str, Tensor]) -> bool:
    return any(tensor.dtype in FP8_TYPES for tensor in tensors.values())


def pair(tensors: dict[str, Tensor], scheme: Scheme) -> dict[str, Maker]:
    """Checks names and shapes now. Each weight takes its parts out of `rest`; what remains is plain."""
    rest = dict(tensors)
    weights: dict[str, tuple[str, Maker]] = {}
    for name, tensor in tensors.items():
        layer, _, part = name.rpartition(".")
        if part in bitmask.PARTS[:2] and name in rest and _is_masked(layer, tensors):
            weights[name] = f"{layer}.weight", _masked(layer, tensor, rest, scheme)
        elif name in rest and _is_fp8_weight(tensor):
            weights[name] = name, _dense(rest.pop(name), rest, scheme)
    for tensor in rest.values():
        _check_not_orphan(tensor, tensors)
    return dict(
        weights.get(name, (name, tensor.mapped))
        for name, tensor in tensors.items()
        if name in weights or name in rest
    )


def _is_masked(layer: str, tensors: dict[str, Tensor]) -> bool:
    return bool(layer) and sum(f"{layer}.{part}" in tensors for part in (*bitmask.PARTS, "weight_scale")) > 1


def _is_fp8_weight(tensor: Tensor) -> bool:
    is_part = tensor.name.endswith((*_SCALE_SUFFIXES, "_zero_point"))
    return tensor.dtype in FP8_TYPES and len(tensor.shape) >= 2 and not is_part


def _dense(weight: Tensor, rest: dict[str, Tensor], scheme: Scheme) -> Maker:
    scale = _take_scale(weight.name, weight, rest)
    block = scales.find_block(weight, weight.shape, scale, scheme)
    input_scale = _take_input_scale(weight.name, weight, rest, scheme)
    return partial(_quantized, weight.mapped, scale, block, input_scale, scheme)


def _masked(layer: str, found: Tensor, rest: dict[str, Tensor], scheme: Scheme) -> Maker:
    name = f"{layer}.weight"
    if name in rest:
        raise found.fault(f"replaces {brief(name)}, which is there too")
    for part in bitmask.PARTS:
        if f"{layer}.{part}" not in rest:
            raise found.fault(f"is part of a 2:4 weight, but {brief(f'{layer}.{part}')} is missing")
    masked = bitmask.check_parts(*(rest.pop(f"{layer}.{part}") for part in bitmask.PARTS))
    if masked.values.dtype not in FP8_TYPES:
        return masked.dense
    scale = _take_scale(name, masked.values, rest)
    block = scales.find_block(masked.values, masked.shape, scale, scheme)
    input_scale = _take_input_scale(name, masked.values, rest, scheme)
    if isinstance(block, tuple):
        # Sparse24 has row scales only.
        return partial(_quantized, masked.dense, scale, block, input_scale, scheme)
    return partial(_sparse, masked, scale, input_scale)


def _take_scale(name: str, weight: Tensor, rest: dict[str, Tensor]) -> Tensor:
    names = [name + suffix for suffix in _SCALE_SUFFIXES]
    found = [rest.pop(each) for each in names if each in rest]
    if not found:
        raise weight.fault(
            f"is FP8, but its scale, {brief(names[0])} or {brief(names[1])}, is missing; "
            "if this file is one shard, load its folder"
        )
    if len(found) > 1:
        raise weight.fault(f"has two scales, {brief(names[0])} and {brief(names[1])}; remove one")
    _drop_zero_point(f"{name}_zero_point", rest)
    return found[0]


def _take_input_scale(name: str, weight: Tensor, rest: dict[str, Tensor], scheme: Scheme) -> Tensor | None:
    # "layer.weight" has "layer.input_scale"; a stack such as "experts.down" has "experts.down_input_scale".
    prefix = name.removesuffix("weight") if name.rpartition(".")[2] == "weight" else f"{name}_"
    scale = rest.pop(f"{prefix}input_scale", None)
    if scale is not None:
        scales.check_input_scale(scale)
        _drop_zero_point(f"{prefix}input_zero_point", rest)
    elif scheme.static_inputs:
        raise weight.fault(
            f"has static activations by config.json, but {brief(f'{prefix}input_scale')} is missing"
        )
    return scale


def _drop_zero_point(name: str, rest: dict[str, Tensor]) -> None:
    """Some writers store the zeros of a symmetric scheme."""
    zero_point = rest.pop(name, None)
    if zero_point is not None and (zero_point.mapped() != 0).any():
        raise zero_point.fault("is not zero; fp8mm has symmetric scales only", Unsupported)


def _check_not_orphan(tensor: Tensor, tensors: dict[str, Tensor]) -> None:
    if tensor.name.endswith((".weight_scale", ".weight_scale_inv")):
        layer = tensor.name.rpartition(".")[0]
        if not any(f"{layer}.{part}" in tensors for part in ("weight", "weight_packed", "compressed")):
            raise tensor.fault(
                f"scales {brief(f'{layer}.weight')}, which is missing; "
                "if this file is one shard, load its folder"
            )


def _quantized(data: Maker, scale: Tensor, block: Block, input_scale: Tensor | None, scheme: Scheme) -> Any:
    array = data()
    return Quantized(
        array,
        scales.read_scale(scale, scales.scale_shape(array.shape, block)),
        block=block,
        input_scale=None if input_scale is None else scales.read_input_scale(input_scale),
        input_amax_limit=scheme.input_amax_limit if input_scale is None else None,
        input_power_of_two=scheme.input_power_of_two and input_scale is None,
    )


def _sparse(masked: bitmask.Masked, scale: Tensor, input_scale: Tensor | None) -> Any:
    rows = (masked.shape[0], 1)
    row_scales = np.broadcast_to(scales.read_scale(scale, rows), rows).astype(np.float32)
    fixed = None if input_scale is None else scales.read_input_scale(input_scale)
    return Sparse24(*masked.packed(), row_scales, masked.shape, input_scale=fixed)
