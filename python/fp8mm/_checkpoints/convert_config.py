"""The "quantization_config" with which compressed-tensors reads a converted model."""

import re
from collections.abc import Iterable
from typing import Any

from fp8mm._blocks import Block
from fp8mm._checkpoints.layers import HEADS

_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}


def quantization_config(block: Block, float_layers: Iterable[str]) -> dict[str, Any]:
    """Activations are quantised on the fly, as `linear` does for such weights."""
    weights: dict[str, Any]
    inputs: dict[str, Any] = {"strategy": "token"}
    if isinstance(block, tuple):
        weights = {"strategy": "block", "block_structure": list(block)}
        inputs = {"strategy": "group", "group_size": block[1]}
    else:
        weights = {"strategy": "channel" if block == "row" else "tensor"}
    group = {
        "targets": ["Linear"],
        "weights": {**_FP8, **weights, "dynamic": False},
        "input_activations": {**_FP8, **inputs, "dynamic": True},
    }
    # Patterns, because a model's class may put a prefix, such as "model.", before the names in its files.
    ignore = [rf"re:(.*\.)?{re.escape(layer)}$" for layer in dict.fromkeys((*HEADS, *float_layers))]
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ignore,
    }
