"""From a path to the files of a checkpoint: one file, a sharded index, or a model folder."""

import dataclasses
import os
from pathlib import Path, PureWindowsPath
from typing import Any

from fp8mm._checkpoints.file_errors import naming
from fp8mm._checkpoints.json_text import brief, read_object
from fp8mm._checkpoints.tensor_file import Tensor, TensorFile, open_file
from fp8mm._errors import InvalidArgument

SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"
CONFIG = "config.json"
# The entry points of a folder. Where it has several, the first wins, as in transformers.
_PATTERNS = (SINGLE_FILE, INDEX, "*.safetensors.index.json", "*.safetensors")


@dataclasses.dataclass(frozen=True)
class Shards:
    # The index, or the only file. The path is absolute, since the current folder may change.
    entry_point: Path
    files: list[TensorFile]
    tensors: dict[str, Tensor]

    @property
    def folder(self) -> Path:
        return self.entry_point.parent

    @property
    def has_index(self) -> bool:
        return self.entry_point.suffix.lower() == ".json"


def as_path(path: Any, argument: str) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
        raise InvalidArgument(f"{argument} is {brief(path)}; pass a path")
    name = os.fsdecode(path)
    try:
        is_valid = b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        is_valid = False
    if not is_valid:
        raise InvalidArgument(
            f"{argument} is {brief(name)}, which has a character that no path can; remove it"
        )
    return Path(name)


def open_shards(path: Path) -> Shards:
    if os.path.isdir(path):
        path = _entry_point(path)
    elif not os.path.exists(path):
        raise InvalidArgument(f"{path} is missing; name a safetensors file, an index or a model folder")
    if path.suffix.lower() == ".json":
        return _open_index(path)
    file = open_file(path)
    return Shards(path.absolute(), [file], file.tensors)


def listed(folder: Path, pattern: str) -> list[Path]:
    with naming(f"list {folder}"):
        # macOS leaves a hidden "._" twin beside each file on other file systems.
        return [path for path in sorted(folder.iterdir()) if path.match(pattern) and path.name[0] != "."]


def _entry_point(folder: Path) -> Path:
    for pattern in _PATTERNS:
        found = listed(folder, pattern)
        if found and found[0].match("*-[0-9]*-of-[0-9]*.safetensors"):
            raise InvalidArgument(f"{folder / INDEX} is missing, and {found[0].name} is only a shard")
        if len(found) > 1:
            raise InvalidArgument(f"{folder} holds {found[0].name} and {found[1].name}; name one of them")
        if found:
            return found[0]
    raise InvalidArgument(f"{folder} holds no .safetensors file and no {INDEX}")


def read_weight_map(index: Path) -> dict[str, Any]:
    weight_map = read_object(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise InvalidArgument(f'{index} has no "weight_map" from tensors to shards, so it is not an index')
    return weight_map


def _open_index(index: Path) -> Shards:
    weight_map = read_weight_map(index)
    files: dict[Path, TensorFile] = {}
    tensors: dict[str, Tensor] = {}
    for name, shard in weight_map.items():
        path = shard_path(index, name, shard)
        if path not in files:
            if not os.path.isfile(path):
                raise InvalidArgument(
                    f"{index}: tensor {brief(name)} is in shard {brief(shard)}, which is missing; fetch it"
                )
            files[path] = open_file(path)
        if name not in files[path].tensors:
            raise InvalidArgument(f"{path} has no tensor {brief(name)}, though {index.name} puts it there")
        tensors[name] = files[path].tensors[name]
    # A tensor that the index forgot would otherwise vanish without a word.
    for file in files.values():
        for name, tensor in file.tensors.items():
            if name not in weight_map and tensors.setdefault(name, tensor) is not tensor:
                raise tensor.fault(f"is also in {tensors[name].path.name}, and {index.name} picks neither")
    return Shards(index.absolute(), list(files.values()), tensors)


def shard_path(index: Path, name: str, shard: Any) -> Path:
    if not isinstance(shard, str) or not shard:
        raise InvalidArgument(f"{index}: tensor {brief(name)} has {brief(shard)} in place of a shard's name")
    # Only the name is checked, as the files of a Hugging Face cache are links that do leave their folder. It
    # is parsed as a Windows path, which splits at both kinds of separator.
    relative = PureWindowsPath(shard)
    if relative.anchor or ".." in relative.parts:
        raise InvalidArgument(
            f"{index}: tensor {brief(name)} is in shard {brief(shard)}, which leaves the folder; "
            "keep shards beside their index"
        )
    return index.parent.joinpath(*relative.parts)
