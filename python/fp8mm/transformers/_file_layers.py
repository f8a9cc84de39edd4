"""Finds the form that a model's FP8 weights have in its files: matrices, under the files' own names."""

import collections
from typing import Any

import torch
from torch import Tensor
from transformers import core_model_loading

from fp8mm import Quantized
from fp8mm._checkpoints import architectures
from fp8mm.transformers import _conversions
from fp8mm.transformers._dialects import Weight


def find_parts(model: Any, weights: list[Weight]) -> None:
    """Sets each weight's `parts`. They stay empty if transformers couldn't open that weight in FP8."""
    converters = [
        (each, each.reverse_transform())
        for each in model._weight_conversions
        if isinstance(each, core_model_loading.WeightConverter)
    ]

    def converter_of(name: str) -> Any:
        return next((each for each, reverse in converters if reverse.rename_source_key(name)[1]), None)

    # The weights of one module that go through the same converter are joined in the files.
    joined = collections.defaultdict(list)
    for name in model.state_dict():
        if name.endswith(".weight") and (converter := converter_of(name)):
            joined[converter, name.rsplit(".", 2)[0]].append(name)
    usable = {each.name: w for each in weights if (w := _in_e4m3(each.w))}
    for weight in weights:
        name, converter = weight.name, converter_of(weight.name)
        if name not in usable or (weight.was_transposed and not weight.is_stack):
            continue
        if weight.is_stack and (converter is None or weight.was_transposed):
            weight.parts = _split_by_table(model, name, usable[name])
        elif weight.is_stack:
            if len(converter.target_patterns) == 1 and _conversions.moves_only_rows(converter.operations, 3):
                weight.parts = _reverted(model, {name: usable[name]})
        elif converter is None:
            weight.parts = _renamed(model, name, usable[name])
        else:
            group = {each: usable.get(each) for each in joined[converter, name.rsplit(".", 2)[0]]}
            weight.parts = _rearranged(model, converter, group)
            weight.is_rearranged = True


def _in_e4m3(w: Quantized) -> Quantized | None:
    w = w.to(torch.empty(0)) if w.format.endswith("fnuz") else w
    return w if w.format == "e4m3" and all(w.shape) else None


def _renamed(model: Any, name: str, w: Quantized) -> dict[str, Quantized]:
    """The weight under its name in the files, or nothing if the renaming would lose its scale.

    Some of transformers' renamings are written for the weight alone.
    """
    key, scale = _reverted_name(model, name), f"{name}_scale"
    route = _conversions.Router(model._weight_conversions, model, {scale: w.scale})(f"{key}_scale")
    return {key: w} if key.endswith(".weight") and route.targets == [scale] else {}


def _rearranged(model: Any, converter: Any, group: dict[str, Any]) -> dict[str, Quantized]:
    """The files' form of weights whose rows transformers rearranges, or nothing if they can't stay FP8.

    transformers moves a layer's scales as it moves the rows, so each row needs its own scale.
    """
    if not all(w and w.block == "row" and w.input_scale is None for w in group.values()):
        return {}
    if len(group) != len(converter.target_patterns) or len({w.weight_only for w in group.values()}) > 1:
        return {}
    return _reverted(model, group) if _conversions.moves_only_rows(converter.operations, 2) else {}


def _reverted(model: Any, weights: dict[str, Quantized]) -> dict[str, Quantized]:
    parts = _conversions.through(
        lambda each: core_model_loading.revert_weight_conversion(model, each), weights
    )
    are_layers = all(name.endswith(".weight") and len(each.shape) == 2 for name, each in parts.items())
    return parts if are_layers else {}


def _reverted_name(model: Any, name: str) -> str:
    return str(next(iter(core_model_loading.revert_weight_conversion(model, {name: torch.empty(0)}))))


def _split_by_table(model: Any, name: str, w: Quantized) -> dict[str, Quantized]:
    """Splits a stack into one layer for each expert, named as in `architectures.EXPERTS`.

    This serves a model that was loaded from stacks, but that transformers can load from separate experts too.
    """
    known = [architectures.EXPERTS.get(each.model_type) for each in configs_in(model.config)]
    path, _, last = name.rpartition(".")
    if not any(known) or last == "up_proj" or hasattr(model.get_submodule(path), f"{last}_bias"):
        return {}
    *gate_up, down = next(filter(None, known))
    layers, parent = [down] if last == "down_proj" else gate_up, _reverted_name(model, f"{path}.").rstrip(".")

    def split(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            f"{parent}.{index}.{layer}.weight": part
            for index, expert in enumerate(tensors[name])
            for layer, part in zip(layers, expert.chunk(len(layers)), strict=True)
        }

    return _conversions.through(split, {name: w})


def configs_in(config: Any) -> list[Any]:
    """The configuration and, recursively, those of the model's parts."""
    parts = [getattr(config, name, None) for name in config.sub_configs]
    return [config, *(each for part in parts if hasattr(part, "sub_configs") for each in configs_in(part))]
