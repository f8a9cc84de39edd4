"""Sorts a checkpoint's tensors into weights and what belongs to each, by names alone."""

import bisect
import dataclasses
from collections.abc import Iterator

from fp8mm._checkpoints import bitmask, comfyui, layouts
from fp8mm._checkpoints.tensor_file import FP8_TYPES, Tensor

_SHARED_PARTS = (*layouts.INPUT_SCALES, *layouts.ZERO_POINTS, layouts.INPUT_LIMIT, comfyui.LAYER_SETTINGS)
_LAYER_PARTS = {*layouts.SCALES, *_SHARED_PARTS}
_STACK_PARTS = {*layouts.STACK_SCALES, *_SHARED_PARTS}
# Tensors with these endings are never taken for weights. A scale can be FP8 too, as in NVFP4.
_PART_ENDINGS = tuple(joint + part for part in _LAYER_PARTS | _STACK_PARTS for joint in "._")


@dataclasses.dataclass
class Parts:
    name: str
    # The FP8 values; or, for a 2:4 weight, one of its tensors.
    data: Tensor
    is_masked: bool = False
    # The recognised tensors beside the weight, by what follows `prefix` in their names.
    known: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    unknown: list[Tensor] = dataclasses.field(default_factory=list)

    @property
    def is_layer(self) -> bool:
        """Whether this is a module's ".weight", rather than a tensor with a name of its own like a stack."""
        return self.name.rpartition(".")[2] == "weight"

    @property
    def layer(self) -> str:
        return self.name.rpartition(".")[0] if self.is_layer else self.name

    @property
    def prefix(self) -> str:
        return self.name.removesuffix("weight") if self.is_layer else f"{self.name}_"

    @property
    def scale_names(self) -> tuple[str, ...]:
        return layouts.SCALES if self.is_layer else layouts.STACK_SCALES

    def having(self, names: tuple[str, ...]) -> list[Tensor]:
        return [self.known[name] for name in names if name in self.known]


def find_weights(tensors: dict[str, Tensor]) -> dict[str, Parts]:
    weights: dict[str, Parts] = {}
    for name, tensor in tensors.items():
        layer, _, last = name.rpartition(".")
        if last in bitmask.PARTS[:2] and _is_masked(layer, tensors):
            weights[f"{layer}.weight"] = Parts(f"{layer}.weight", tensor, is_masked=True)
        elif tensor.dtype in FP8_TYPES and last != comfyui.MARKER and not name.endswith(_PART_ENDINGS):
            parts = Parts(name, tensor)
            # A vector, such as a norm's weight in a plain cast, is an ordinary array unless it has a scale.
            if len(tensor.shape) > 1 or any(parts.prefix + scale in tensors for scale in parts.scale_names):
                weights.setdefault(name, parts)
    names = sorted(tensors) if weights else []
    for parts in weights.values():
        _collect(parts, names, tensors, weights)
    return weights


def _is_masked(layer: str, tensors: dict[str, Tensor]) -> bool:
    return bool(layer) and sum(f"{layer}.{part}" in tensors for part in (*bitmask.PARTS, "weight_scale")) > 1


def _collect(parts: Parts, names: list[str], tensors: dict[str, Tensor], weights: dict[str, Parts]) -> None:
    accepted = _LAYER_PARTS if parts.is_layer else _STACK_PARTS
    if parts.is_masked:
        accepted = accepted | {*bitmask.PARTS, "weight"}
    for name in _starting_with(parts.prefix, names):
        part = name.removeprefix(parts.prefix)
        # "pos_embed_spatial" and "proj_out.bias" only happen to start like "pos_embed" and "proj".
        is_unrelated = not (parts.is_layer and parts.layer) and ("." in part or name in weights)
        if part in accepted:
            parts.known[part] = tensors[name]
        elif name != parts.name and part not in (*layouts.INDEPENDENT, comfyui.MARKER) and not is_unrelated:
            parts.unknown.append(tensors[name])
    parts.unknown += [tensors[name] for joint in ".:" for name in _starting_with(parts.name + joint, names)]
    if not parts.is_layer and len(parts.data.shape) == 3 and parts.having(parts.scale_names):
        parts.unknown += _shared_by_stacks(parts, names, tensors)


def _shared_by_stacks(parts: Parts, names: list[str], tensors: dict[str, Tensor]) -> list[Tensor]:
    """What a module of experts holds besides its stacks, their parts and biases, such as a permutation."""
    module = parts.name.rpartition(".")[0]
    inside = _starting_with(f"{module}.", names) if module else ()
    siblings = [tensors[name] for name in inside if name.rpartition(".")[0] == module]
    stacks = [each.name for each in siblings if len(each.shape) == 3 and each.shape[0] == parts.data.shape[0]]
    return [
        each
        for each in siblings
        if not each.name.startswith(tuple(stacks)) and not each.name.endswith("bias")
    ]


def _starting_with(prefix: str, names: list[str]) -> Iterator[str]:
    for index in range(bisect.bisect_left(names, prefix), len(names)):
        if not names[index].startswith(prefix):
            break
        yield names[index]
