"""Writes the "quantization_config" with which compressed-tensors finds the layers that were quantised.

A loader may give a module another prefix than its tensors have in the files, or rename its parents. So each
layer is named by the loosest pattern that takes in no float layer.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from fp8mm._blocks import Block

_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
_ANY = r"(.*\.)?"
_IN_A_BLOCK = rf"{_ANY}\d+\."
_EXPERT = re.compile(r"(.*\bexperts\.\d+\.)(\w+)")
# Loaders rename a router from either of these names to the other.
_ROUTERS = ("layers.0.gate", "layers.0.router")
# vLLM asks about experts by these names, whatever their files call them.
_EXPERT_ALIASES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


def quantization_config(
    block: Block,
    layers: Iterable[str],
    float_layers: Iterable[str] = (),
    *,
    weight_only: bool = False,
    static_inputs: bool = False,
    whole_blocks: bool = False,
) -> dict[str, Any]:
    """The configuration for the FP8 `layers`.

    `float_layers` are the model's other modules with a matrix, embeddings included; a name that starts with
    "re:" is a pattern. Activations are quantised on the fly, unless `weight_only` is set, or `static_inputs`
    for layers that have an "input_scale". `whole_blocks` is for models whose layers are renamed as they load.
    It targets everything in the numbered blocks except `float_layers`.
    """
    layers, floats = _with_aliases(layers), _with_aliases(float_layers)
    weights: dict[str, Any]
    inputs: dict[str, Any] = {"strategy": "token", "dynamic": not static_inputs}
    if isinstance(block, tuple):
        weights = {"strategy": "block", "block_structure": list(block)}
    else:
        weights = {"strategy": "channel" if block == "row" else "tensor"}
    # vLLM's experts take tensor scales only if their activations have them too.
    if static_inputs or (block == "tensor" and any(map(is_expert, layers))):
        inputs["strategy"] = "tensor"
    elif isinstance(block, tuple):
        inputs |= {"strategy": "group", "group_size": block[1]}
    group = {
        "targets": [rf"re:{_IN_A_BLOCK}.*"] if whole_blocks else _patterns(layers, floats),
        "weights": {**_FP8, **weights, "dynamic": False},
        "input_activations": None if weight_only else {**_FP8, **inputs},
    }
    # Some loaders want every linear layer either targeted or ignored, even a head that the files lack.
    ignore = [name for name in dict.fromkeys(("lm_head", *floats)) if name not in layers]
    if whole_blocks:
        ignore += _patterns([*filter(is_in_a_block, floats), *_ROUTERS], layers)
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ignore,
    }


def is_expert(layer: str) -> bool:
    return bool(_EXPERT.fullmatch(layer))


def is_in_a_block(layer: str) -> bool:
    return bool(re.search(r"(^|\.)\d+\.", layer))


def _with_aliases(layers: Iterable[str]) -> dict[str, None]:
    names = dict.fromkeys(layers)
    experts = filter(None, map(_EXPERT.fullmatch, names))
    return names | {each[1] + _EXPERT_ALIASES.get(each[2], each[2]): None for each in experts}


def _patterns(layers: Iterable[str], others: Iterable[str]) -> list[str]:
    by_own_name: dict[str, list[str]] = {}
    for other in others:
        by_own_name.setdefault(other.rpartition(".")[2], []).append(other)

    @functools.cache
    def is_safe(pattern: str, own_name: str) -> bool:
        return not any(map(re.compile(pattern).fullmatch, by_own_name.get(own_name, ())))

    exact: list[str] = []
    # Patterns that start alike are joined, since loaders warn of each target that matches no module.
    ends: dict[str, dict[str, None]] = {}
    for layer in layers:
        own_name = layer.rpartition(".")[2]
        safe = next((each for each in _loosest_first(layer) if is_safe("".join(each), own_name)), None)
        if safe is None:
            exact.append(layer)
        else:
            ends.setdefault(safe[0], {})[safe[1]] = None
    return [*(f"re:{start}({'|'.join(each)})$" for start, each in ends.items()), *exact]


def _loosest_first(layer: str) -> Iterator[tuple[str, str]]:
    """Patterns that match the layer, each as a start and an end."""
    parts = [re.escape(part) for part in layer.split(".")]
    # A module in a Sequential has only a number, so its own name starts at its parent's.
    own = max((index for index, part in enumerate(parts) if not part.isdecimal()), default=0)
    first = next((index for index, part in enumerate(parts[:own]) if part.isdecimal()), None)
    if first is None:
        shortest = max(0, min(own, len(parts) - 2))
    else:
        shortest = max(0, first - 1)
        inside = r"\.".join(r"\d+" if part.isdecimal() else part for part in parts[first + 1 :])
        this_block = _ANY + r"\.".join(parts[shortest : first + 1]) + r"\."
        for block, parents in ((_IN_A_BLOCK, parts[:first]), (this_block, parts[:shortest])):
            # A pattern may be narrowed to one tower, such as "language_model". "model" is no use for that, as
            # loaders add and drop it freely.
            for tower in ("", *(rf"{_ANY}{part}\." for part in reversed(parents) if part != "model")):
                yield tower + block + _ANY, r"\.".join(parts[own:])
                yield tower + block, inside
    for start in range(shortest, -1, -1):
        yield _ANY, r"\.".join(parts[start:])
