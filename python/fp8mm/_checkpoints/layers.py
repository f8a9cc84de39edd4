"""Tells a model's linear layers from its other tensors. Files record no module types, so names decide."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from fp8mm._checkpoints.tensor_file import FLOAT_TYPES, Tensor

# Output heads are often tied to the embedding, and then are modules of the model but not in its files.
HEADS = ("lm_head", "proj_out", "embed_out", "vocab_projector", "output_projection", "predictions.decoder")
_EMBEDDING = re.compile(r"(\w*_)?(emb|embs|embed|embeds|embeddings?)(_\w*)?|wte|wpe|shared|\w*attention_bias")
# A small error in a router sends a token to another expert.
_ROUTER = re.compile(r"(^|\.)(gate|shared_expert_gate|router(\.\w+)?)$")
_NUMBERED = re.compile(r"(^|\.)\d+\.")
# These use transformers' Conv1D, whose weight is [K, N].
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp")
_CONV1D = ("c_attn", "q_attn", "c_proj", "c_fc")


def is_matrix(tensor: Tensor) -> bool:
    return tensor.name.endswith(".weight") and len(tensor.shape) == 2


def layer_of(tensor: Tensor) -> str:
    return tensor.name.removesuffix(".weight")


def is_linear(tensor: Tensor, config: dict[str, Any]) -> bool:
    if not is_matrix(tensor) or tensor.dtype not in FLOAT_TYPES or not tensor.size:
        return False
    layer = layer_of(tensor)
    if not _NUMBERED.search(layer) and tensor.shape[0] == config.get("vocab_size"):
        return False
    is_head = any(f".{layer}".endswith(f".{head}") for head in HEADS)
    own_name = next((part for part in reversed(layer.split(".")) if not part.isdecimal()), "")
    return not (is_head or _EMBEDDING.fullmatch(own_name) or _ROUTER.search(layer))


def is_transposed(tensor: Tensor, config: dict[str, Any]) -> bool:
    return config.get("model_type") in _TRANSPOSED_MODELS and layer_of(tensor).endswith(_CONV1D)


def matches(tensor: Tensor, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns for name in (tensor.name, layer_of(tensor)))
