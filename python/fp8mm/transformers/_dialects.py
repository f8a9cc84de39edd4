"""The two kinds of FP8 checkpoint that transformers opens on any device."""

import collections
import dataclasses
import math
from typing import Any

from torch import Tensor

from fp8mm import Quantized
from fp8mm._blocks import Block
from fp8mm._checkpoints.convert_config import quantization_config
from fp8mm.transformers._conversions import scale_rows


@dataclasses.dataclass(eq=False)
class Weight:
    # The names of the weight's buffers in the model's state_dict, with the data first.
    buffers: list[str]
    w: Quantized
    # Whether the float weight was [..., K, N].
    was_transposed: bool
    # The matrices that stand for the weight in the files.
    parts: dict[str, Quantized] = dataclasses.field(default_factory=dict)
    # Whether transformers splits, joins or reorders the rows of the parts, which several weights may share.
    is_rearranged: bool = False

    @property
    def name(self) -> str:
        return self.buffers[0]

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def is_stack(self) -> bool:
        return len(self.w.shape) == 3


class CompressedTensors:
    scale_name, input_scale_name = "weight_scale", "input_scale"

    def __init__(self, weights: list[Weight]) -> None:
        self.weights = weights

    def block_of(self, weight: Weight) -> Block:
        block = weight.w.block
        if isinstance(block, tuple):
            # compressed-tensors takes only whole blocks along K.
            return block[0], math.gcd(block[1], weight.w.shape[-1])
        return "row" if weight.is_stack else block

    def tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for weight in self.weights:
            for name, w in weight.parts.items():
                layer = name.removesuffix("weight")
                tensors[name], tensors[layer + self.scale_name] = w.data, _scale(w, self.block_of(weight))
                if w.input_scale is not None:
                    tensors[layer + self.input_scale_name] = self.input_scale(w.input_scale.float().clone())
        return tensors

    def input_scale(self, scale: Tensor) -> Tensor:
        return scale.reshape(1)

    def config(self, floats: list[str]) -> dict[str, Any]:
        schemes: dict[tuple[Block, bool, bool], list[str]] = collections.defaultdict(list)
        for each in self.weights:
            names = [name.removesuffix(".weight") for name in each.parts]
            if not each.is_stack:
                names.append(each.module)
            schemes[self.block_of(each), each.w.weight_only, each.w.input_scale is not None] += names
        every = {name for names in schemes.values() for name in names}
        groups: dict[str, Any] = {}
        config: dict[str, Any] = {}
        for (block, weight_only, static), names in schemes.items():
            others = [name for name in floats if name not in every] + sorted(every.difference(names))
            config = quantization_config(block, names, others, weight_only=weight_only, static_inputs=static)
            groups[f"group_{len(groups)}"] = config["config_groups"]["group_0"]
        return config | {
            "config_groups": groups,
            "ignore": [name for name in config["ignore"] if name not in every],
        }


class FineGrained(CompressedTensors):
    """transformers' own `fp8`, which has one scheme for the whole model, and takes only whole blocks."""

    scale_name, input_scale_name = "weight_scale_inv", "activation_scale"

    def __init__(self, weights: list[Weight], first: Quantized) -> None:
        super().__init__([each for each in weights if _scheme(each.w) == _scheme(first)])
        parts = [w for each in self.weights for w in each.parts.values()]
        rows = math.gcd(*(size for w in parts for size in (w.shape[0], int(w.block[0]))))
        cols = math.gcd(*(size for w in parts for size in (w.shape[1], int(w.block[1]))))
        self._block, self._first = (rows, cols), first

    def block_of(self, weight: Weight) -> Block:
        return self._block

    def input_scale(self, scale: Tensor) -> Tensor:
        return scale.reshape(())

    def config(self, floats: list[str]) -> dict[str, Any]:
        return {
            "quant_method": "fp8",
            "activation_scheme": "dynamic" if self._first.input_scale is None else "static",
            "weight_block_size": list(self._block),
            "scale_fmt": "ue8m0" if self._first.input_power_of_two else "float",
            "modules_to_not_convert": list(dict.fromkeys(floats)),
        }


def choose(weights: list[Weight]) -> CompressedTensors:
    """compressed-tensors, unless block scales come with merged experts or powers of two, which it lacks."""
    for each in weights:
        # Llama 4's experts open as separate layers, and only under compressed-tensors.
        is_merged = each.is_stack and not each.was_transposed
        if isinstance(each.w.block, tuple) and (is_merged or each.w.input_power_of_two):
            return FineGrained(weights, each.w)
    return CompressedTensors(weights)


def _scheme(w: Quantized) -> tuple[Any, ...]:
    return w.block, w.input_scale is None, w.input_power_of_two


def _scale(w: Quantized, block: Block) -> Tensor:
    """The same scales for `block`, which is no larger than the weight's."""
    scale = scale_rows(w)
    if isinstance(block, str):
        return scale if block == "row" else scale[0].clone()
    cols = int(w.block[1])
    return scale[:: block[0]].repeat_interleave(cols // block[1], 1)[:, : w.shape[1] // block[1]].contiguous()
