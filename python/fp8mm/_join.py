"""Joins quantised weights as they are: every value stays the same."""

import functools
from collections.abc import Iterable
from typing import Any

from fp8mm import _frameworks
from fp8mm._bindings import Array
from fp8mm._blocks import Block
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.base import Arithmetic
from fp8mm._quantized import Quantized, check_blocks_whole, settled

_AGAIN = "dequantize them, join the floats and quantize those"


def stack(weights: Iterable[Quantized]) -> Quantized:
    """Joins the weights of G experts, each [N, K], into one `Quantized` [G, N, K], without requantising.

    The weights must agree in device, format, block, layout, `weight_only` and the `input_` attributes, except
    that row and tensor scales may be mixed and fixed input scales may differ. Tensor scales become [G, 1, 1],
    or row scales if any weight has those. The result keeps the largest `input_scale`.
    """
    parts = _checked(weights)
    for index, part in enumerate(parts):
        if len(part.shape) != 2 or part.shape != parts[0].shape:
            raise InvalidArgument(
                f"weights[{index}] is {list(part.shape)}, but each must be the same [N, K], "
                f"and weights[0] is {list(parts[0].shape)}; concatenate joins different N"
            )
    block: Block = "row" if any(part.block == "row" for part in parts) else parts[0].block
    return _join(parts, block, new_axis=True)


def concatenate(weights: Iterable[Quantized]) -> Quantized:
    """Joins weights [..., N, K], such as gate and up, along N into one `Quantized`, without requantising.

    The weights may differ in N, and must otherwise agree as for `stack`. Tensor scales become row scales.
    With blocks, each weight but the last must end on a block's edge. The result keeps the largest
    `input_scale`.
    """
    parts = _checked(weights)
    first, block = parts[0].shape, parts[0].block
    for index, part in enumerate(parts):
        shape = part.shape
        if len(shape) < 2 or (shape[:-2], shape[-1]) != (first[:-2], first[-1]):
            raise InvalidArgument(
                f"weights[{index}] is {list(shape)}, and weights[0] is {list(first)}; "
                "pass weights [..., N, K] that differ only in N"
            )
        if isinstance(block, tuple) and shape[-2] % block[0] and index < len(parts) - 1:
            raise InvalidArgument(
                f"weights[{index}] has {shape[-2]} rows, which end inside a block of {block[0]}, "
                f"so the scales can't be joined; multiply by each in turn, or {_AGAIN}"
            )
    return _join(parts, "row" if isinstance(block, str) else block, new_axis=False)


def _checked(weights: Iterable[Quantized]) -> list[Quantized]:
    if not isinstance(weights, Iterable):
        raise InvalidArgument(f"weights is a {type(weights).__name__}; pass a list of Quantized")
    parts = list(weights)
    if not parts:
        raise InvalidArgument("weights is empty; pass at least one Quantized")
    for index, part in enumerate(parts):
        if not isinstance(part, Quantized):
            raise InvalidArgument(f"weights[{index}] is a {type(part).__name__}; pass only Quantized")
        check_blocks_whole(part, f"weights[{index}]")
        for (what, ours, fix), (_, theirs, _) in zip(_traits(part), _traits(parts[0]), strict=True):
            if ours != theirs:
                raise InvalidArgument(
                    f"weights[{index}] has {what} {ours}, but weights[0] has {theirs}; {fix}"
                )
    return [settled(part) for part in parts]


def _traits(q: Quantized) -> list[tuple[str, Any, str]]:
    """What has to be the same in every weight, and the way out if it isn't."""
    framework, rebuild = _frameworks.framework_of(q.data), "rebuild them with the same"
    return [
        ("the place", framework.place(q.data), "move them together with .to(like)"),
        ("the format", q.format, _AGAIN),
        (
            "the block",
            "row or tensor" if isinstance(q.block, str) else q.block,
            f"their scales can't be joined, so {_AGAIN}",
        ),
        ("transposed", q.transposed, "join first, and call column_major() on the result"),
        ("input_scale", "None" if q.input_scale is None else "set", "give one to all or to none"),
        ("input_amax_limit", q.input_amax_limit, rebuild),
        ("input_power_of_two", q.input_power_of_two, rebuild),
        ("weight_only", q.weight_only, rebuild),
    ]


def _join(parts: list[Quantized], block: Block, *, new_axis: bool) -> Quantized:
    joined = parts[0]._copy()
    joined.block = block
    with _frameworks.framework_of(joined.data).arithmetic(joined.data) as xp:
        data = [xp.view(part.data, xp.uint8) for part in parts]
        scales = [_scale_grid(xp, part, block) for part in parts]
        if len({scale.dtype for scale in scales}) > 1:
            scales = [xp.float32(scale) for scale in scales]
        if new_axis:
            data, scales = [each[None] for each in data], [each[None] for each in scales]
        data_axis = 0 if new_axis else -1 if joined.transposed else -2
        joined.data = xp.view(xp.contiguous(xp.concatenate(data, axis=data_axis)), joined.data.dtype)
        joined.scale = xp.concatenate(scales, axis=0 if new_axis else -2)
        if joined.input_scale is not None:
            # Under vmap, input_scale has an element for each mapped weight. The maximum keeps those apart.
            input_scales = [xp.squeeze(xp.float32(part.input_scale)) for part in parts]
            joined.input_scale = xp.float32(functools.reduce(xp.maximum, input_scales))
    return joined


def _scale_grid(xp: Arithmetic, q: Quantized, block: Block) -> Array:
    """The scales, with as many dimensions as the data and one element for each `block`."""
    if isinstance(block, tuple):
        return q.scale
    *batch, rows, _ = q.shape
    if q.block == "row":
        return xp.reshape(q.scale, (*batch, rows, 1))
    scale = q.scale if q.scale.ndim == len(q.shape) else xp.reshape(q.scale, ())
    return xp.broadcast_to(scale, (*batch, rows if block == "row" else 1, 1))
