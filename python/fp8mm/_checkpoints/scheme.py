"""What a model's config.json says about its scales."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from fp8mm._blocks import Block
from fp8mm._checkpoints.json_text import brief, is_sizes, read_object
from fp8mm._errors import InvalidArgument

USUAL_BLOCK = (128, 128)
# The second is the name in early compressed-tensors checkpoints.
SECTIONS = ("quantization_config", "compression_config")
_FLOAT32 = np.finfo(np.float32)


@dataclasses.dataclass(frozen=True)
class Scheme:
    # What a weight's scale may cover. Empty if config.json doesn't say.
    blocks: tuple[Block, ...] = ()
    static_inputs: bool = False
    input_amax_limit: float | None = None
    input_power_of_two: bool = False


def read_scheme(path: Path) -> Scheme:
    if not os.path.lexists(path):
        return Scheme()
    config = read_object(path)
    # A multimodal model may quantise its language model alone.
    holders = (config, _object(path, config, "text_config"))
    sections = (_object(path, holder, key) for holder in holders for key in SECTIONS)
    section = next(filter(None, sections), {})
    if "config_groups" in section:
        return _compressed_tensors(path, _object(path, section, "config_groups"))
    has_blocks = section.get("weight_block_size") is not None
    return Scheme(
        blocks=(_block(path, section, "weight_block_size"),) if has_blocks else (),
        static_inputs=_choice(path, section, "activation_scheme", ("static", "dynamic")) == "static",
        input_amax_limit=_limit(path, section),
        input_power_of_two=_choice(path, section, "scale_fmt", ("ue8m0", "float", "float32")) == "ue8m0",
    )


def _compressed_tensors(path: Path, groups: dict[str, Any]) -> Scheme:
    """A group's targets can be classes of modules, which files don't record; so a scale's shape picks one."""
    blocks: list[Block] = []
    static: list[bool] = []
    for name in groups:
        if isinstance(groups[name], list):
            # A preset's name with its targets. The presets use the usual blocks.
            return Scheme()
        group = _object(path, groups, name)
        weights, inputs = _object(path, group, "weights"), _object(path, group, "input_activations")
        if not _is_fp8(path, weights):
            continue
        strategy = _choice(path, weights, "strategy", ("tensor", "channel", "block", "group"))
        if strategy is None:
            return Scheme()
        if strategy == "block":
            blocks.append(_block(path, weights, "block_structure"))
        elif strategy == "group":
            blocks.append(_block(path, {"group_size": [1, weights.get("group_size")]}, "group_size"))
        else:
            blocks.append("row" if strategy == "channel" else "tensor")
        static.append(inputs.get("dynamic") is False)
    return Scheme(tuple(dict.fromkeys(blocks)), static_inputs=bool(static) and all(static))


def _is_fp8(path: Path, weights: dict[str, Any]) -> bool:
    bits = weights.get("num_bits", 8)
    if bits not in range(1, 65):
        raise _bad(path, "num_bits", bits, "a number of bits, such as 8")
    kind = _choice(path, weights, "type", ("float", "int", "codebook"))
    return bool(weights) and bits == 8 and kind in ("float", None)


def _object(path: Path, holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.get(key)
    if value is not None and not isinstance(value, dict):
        raise _bad(path, key, value, "a JSON object")
    return value or {}


def _choice(path: Path, holder: dict[str, Any], key: str, choices: tuple[str, ...]) -> str | None:
    value = holder.get(key)
    if value is None:
        return None
    if not isinstance(value, str) or value.lower() not in choices:
        raise _bad(path, key, value, f"one of {', '.join(choices)}")
    return value.lower()


def _block(path: Path, holder: dict[str, Any], key: str) -> tuple[int, int]:
    value: Any = holder.get(key)
    if isinstance(value, str):
        # Early compressed-tensors wrote "128x128".
        value = [int(size) if size.isdecimal() and len(size) < 10 else size for size in value.split("x")]
    if isinstance(value, list):
        value = [int(size) if isinstance(size, float) and size.is_integer() else size for size in value]
    if not is_sizes(value, least=1) or len(value) != 2 or max(value) >= 2**31:
        raise _bad(path, key, holder.get(key), "a block of positive sizes, such as [128, 128]")
    return value[0], value[1]


def _limit(path: Path, section: dict[str, Any]) -> float | None:
    value = section.get("activation_scale_ub")
    if value is None:
        return None
    if type(value) not in (int, float) or not float(_FLOAT32.tiny) <= value <= float(_FLOAT32.max):
        raise _bad(path, "activation_scale_ub", value, "a positive number")
    return float(value)


def _bad(path: Path, key: str, value: Any, wanted: str) -> InvalidArgument:
    return InvalidArgument(f"{path}: {brief(key)} is {brief(value)}; it must be {wanted}")
