"""What `fp8mm convert` reads, and everything that it can refuse before it starts to write."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8mm._checkpoints import layers
from fp8mm._checkpoints.json_text import read_object
from fp8mm._checkpoints.scheme import SECTIONS
from fp8mm._checkpoints.shards import CONFIG, open_shards
from fp8mm._checkpoints.tensor_file import FP8_TYPES, Tensor
from fp8mm._errors import InvalidArgument

# A folder often holds its weights in several formats.
_WEIGHTS = re.compile(
    r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|onnx|onnx_data|gguf|tflite)(\.index\.json)?$"
)


@dataclasses.dataclass(frozen=True)
class Source:
    folder: Path
    config: dict[str, Any]
    tensors: dict[str, Tensor]
    # The names of the weights to quantise.
    linear: set[str]
    # The tokenizer, the licence and so on.
    companions: list[Path]


def open_source(folder: Path, keep: Sequence[str]) -> Source:
    if not os.path.isdir(folder):
        problem = "not a folder" if os.path.exists(folder) else "missing"
        raise InvalidArgument(
            f"SRC {folder} is {problem}; name a folder with {CONFIG} and safetensors weights"
        )
    shards = open_shards(folder)
    config = read_object(folder / CONFIG)
    for key in SECTIONS:
        if config.get(key):
            raise InvalidArgument(f"{folder / CONFIG} has a {key}; convert needs the float model")
    tensors = dict(sorted(shards.tensors.items(), key=lambda item: _natural(item[0])))
    for name, tensor in tensors.items():
        if tensor.dtype in FP8_TYPES or name.endswith((".weight_scale", ".weight_scale_inv")):
            raise tensor.fault("is part of a quantised layer; convert needs the float model")
    for pattern in keep:
        if not any(layers.matches(tensor, [pattern]) for tensor in tensors.values()):
            raise InvalidArgument(f"--keep {pattern!r} matches no tensor; give a whole name, or use * in it")
    linear = {
        name
        for name, tensor in tensors.items()
        if layers.is_linear(tensor, config) and not layers.matches(tensor, keep)
    }
    if not linear:
        raise InvalidArgument(f"SRC {folder} has no bfloat16, float16 or float32 linear layer to quantise")
    read = {folder / CONFIG, *(file.path for file in shards.files)}
    companions = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and path not in read and path.name[0] != "." and not _WEIGHTS.search(path.name)
    ]
    return Source(folder, config, tensors, linear, companions)


def check_destination(folder: Path, source: Source) -> None:
    if not os.path.exists(folder):
        return
    if folder.samefile(source.folder):
        raise InvalidArgument(f"DST {folder} is the source; name a new folder")
    if not folder.is_dir() or any(folder.iterdir()):
        raise InvalidArgument(f"DST {folder} already exists; name a new folder, or remove that first")
    if os.path.ismount(folder.resolve()) or folder.samefile(os.curdir):
        raise InvalidArgument(
            f"DST {folder} is a mount point or the current folder, which can't be replaced in one step; "
            "name a new folder inside it"
        )


def _natural(name: str) -> str:
    """Numbers sort by value, so that layer 10 follows layer 9."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)
