"""Plans what `fp8mm convert` does with each tensor. Files record no module types, so names decide."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from numpy.typing import NDArray

from fp8mm._checkpoints import architectures, layouts, stacks
from fp8mm._checkpoints.convert_config import is_in_a_block
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.tensor_file import FLOAT_TYPES, Tensor

_HEADS = ("proj_out", "embed_out", "vocab_projector", "output_projection", "vocab_transform")
# A masked language model's head has a layer before its decoder, whose error goes straight into the logits.
_HEAD_MODULES = {"lm_head", "predictions"}
_EMBEDDING = re.compile(
    r"(\w*_)?(emb|embs|embed|embeds|embeddings?)(_\w*)?|wte|wpe|vte|shared|\w*attention_bias|bias_values"
    r"|\w*[eE]mbedder(_\d+)?|codebook|\w+_tokens?|query_feat|queries_features|reference_points"
)
# Matrices that multiply nothing, such as a norm's weights for each head.
_ELEMENTWISE = re.compile(r"\w*[nN]orm(_?\d+)?|objective")
# A small error in a router sends a token to another expert.
_ROUTER = re.compile(r"(^|\.)(gate|shared_expert_gate|router)(\.\w+)?$")
_CONV1D = ("c_attn", "q_attn", "c_proj", "c_fc")


@dataclasses.dataclass(frozen=True)
class Layer:
    """A matrix to quantise: a tensor of the source, or a part of a stack of experts."""

    name: str
    # The shape as [N, K], even if the source stores the transpose.
    shape: tuple[int, ...]
    is_transposed: bool = False
    expert: int | None = None
    first_row: int = 0

    def cut_from(self, tensor: NDArray[Any]) -> NDArray[Any]:
        matrix = tensor if self.expert is None else tensor[self.expert]
        return (matrix.T if self.is_transposed else matrix)[self.first_row : self.first_row + self.shape[0]]


class Plan:
    def __init__(self, tensors: dict[str, Tensor], config: dict[str, Any], keep: Sequence[str]) -> None:
        self._tensors = tensors
        self._vocabularies = architectures.values_of(config, "vocab_size")
        self.model_types: list[str] = architectures.values_of(config, "model_type")
        self.is_renamed = not architectures.RENAMED.isdisjoint(self.model_types)
        self.is_rearranged = not architectures.REARRANGED.isdisjoint(self.model_types)
        self._not_plain = _modules_with_more_than_a_matrix(tensors)
        # The layers to quantise, by the name of the source's tensor. Other tensors stay as they are.
        self.layers: dict[str, list[Layer]] = {}
        # `floats` lists the modules whose matrix stays in floats, and `kept` those of them that only `keep`
        # holds back.
        self._bare = [name for each in self.model_types for name in architectures.BARE_MODULES.get(each, ())]
        self.floats = [rf"re:.*\.{re.escape(name)}$" for name in self._bare]
        self.kept: list[str] = []
        for name, tensor in tensors.items():
            found = self._layers_in(tensor) if tensor.dtype in FLOAT_TYPES and tensor.size else []
            if found and not matches(tensor, keep):
                self.layers[name] = found
            elif found:
                self.floats += [layer.name for layer in found]
                self.kept += [layer.name for layer in found]
            elif name.endswith(".weight") and len(tensor.shape) == 2:
                self.floats.append(layer_of(tensor))

    @property
    def quantised(self) -> list[Layer]:
        return [layer for found in self.layers.values() for layer in found]

    def _layers_in(self, tensor: Tensor) -> list[Layer]:
        if len(tensor.shape) == 3:
            return self._experts_in(tensor)
        name = layer_of(tensor)
        if len(tensor.shape) != 2 or name == tensor.name or not self._is_linear(name, tensor.shape[0]):
            return []
        if name.endswith(_CONV1D) and not architectures.TRANSPOSED.isdisjoint(self.model_types):
            return [Layer(name, tensor.shape[::-1], is_transposed=True)]
        return [Layer(name, tensor.shape)]

    def _is_linear(self, name: str, rows: int) -> bool:
        # Outside the blocks of a model that is renamed, no pattern is sure to find a layer again.
        if not is_in_a_block(name) and (self.is_renamed or rows in self._vocabularies):
            return False
        if name in self._not_plain or any(f".{bare}." in f"{name}." for bare in self._bare):
            return False
        is_head = name.rpartition(".")[2] in _HEADS or not _HEAD_MODULES.isdisjoint(name.split("."))
        own_name = next((part for part in reversed(name.split(".")) if not part.isdecimal()), "")
        return not (
            is_head or _EMBEDDING.fullmatch(own_name) or _ELEMENTWISE.fullmatch(own_name) or is_router(name)
        )

    def _experts_in(self, stack: Tensor) -> list[Layer]:
        """Splits a stack into a layer for each expert's matrix, the form that transformers and vLLM open."""
        k_first = stacks.is_k_first(stack.name, self._tensors)
        known = [architectures.EXPERTS[each] for each in self.model_types if each in architectures.EXPERTS]
        if k_first is None or (self.model_types and not known) or f"{stack.name}_bias" in self._tensors:
            return []
        gate, up, down = known[0] if known else architectures.USUAL_EXPERTS
        parent, dot, last = stack.name.rpartition(".")
        names = (gate, up) if last == stacks.GATE_UP else (down,)
        rows, cols = stack.shape[:0:-1] if k_first else stack.shape[1:]
        rows //= len(names)
        found = [
            Layer(f"{parent}{dot}{expert}.{name}", (rows, cols), k_first, expert, index * rows)
            for expert in range(stack.shape[0])
            for index, name in enumerate(names)
        ]
        for layer in found:
            if f"{layer.name}.weight" in self._tensors:
                raise stack.fault(f"holds the expert {brief(layer.name)}, which is there too; remove one")
        return found


def is_router(layer: str) -> bool:
    return bool(_ROUTER.search(layer))


def _modules_with_more_than_a_matrix(names: Iterable[str]) -> set[str]:
    """The modules that hold more than a weight and a bias, which `load` would refuse in FP8."""
    found: set[str] = set()
    for name in names:
        *path, last = name.split(".")
        depth = len(path) - (last in ("weight", *layouts.INDEPENDENT))
        found.update(".".join(path[:end]) for end in range(1, depth + 1))
    return found


def layer_of(tensor: Tensor) -> str:
    return tensor.name.removesuffix(".weight")


def matches(tensor: Tensor, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns for name in (tensor.name, layer_of(tensor)))
