"""A model folder's files besides its weights: the tokenizer, the licence, a pooling layer and so on."""

import dataclasses
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from fp8mm._checkpoints.file_errors import naming
from fp8mm._checkpoints.shards import CONFIG
from fp8mm._checkpoints.tensor_file import Version

# A folder often holds its weights in several formats.
_WEIGHTS = re.compile(
    r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|onnx|onnx_data|gguf|tflite)(\.index\.json)?$"
)


@dataclasses.dataclass
class Survey:
    """Every entry of a folder, by its path inside it."""

    folders: list[Path] = dataclasses.field(default_factory=list)
    copied: list[Path] = dataclasses.field(default_factory=list)
    # The entries that aren't copied, each with the reason.
    left_out: dict[Path, str] = dataclasses.field(default_factory=dict)
    # The versions of the files that are converted or copied.
    versions: dict[Path, Version] = dataclasses.field(default_factory=dict)

    def copy(self, source: Path, target: Path) -> None:
        for path in self.folders:
            (target / path).mkdir()
        for path in self.copied:
            with naming(f"copy {source / path}"):
                shutil.copyfile(source / path, target / path)


def survey(root: Path, converted: Collection[Path], destination: Path) -> Survey:
    """Sorts the entries of `root`. `converted` are paths inside it, and `destination` is passed over."""
    found, skipped = Survey(), os.path.realpath(destination)

    def visit(folder: Path, ancestors: tuple[str, ...]) -> None:
        for path in sorted(folder.iterdir()):
            name, real = path.relative_to(root), os.path.realpath(path)
            if name in converted:
                found.versions[name] = Version.of(path)
            elif real == skipped:
                continue
            elif reason := "a link to a folder above it" if real in ancestors else _why_left_out(path, root):
                found.left_out[name] = reason
            elif path.is_dir():
                found.folders.append(name)
                visit(path, (*ancestors, real))
            else:
                found.copied.append(name)
                found.versions[name] = Version.of(path)

    with naming(f"read {root}"):
        top = Path(os.path.realpath(root))
        visit(root, (str(top), *map(str, top.parents)))
    return found


def _why_left_out(path: Path, root: Path) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    if not os.path.isfile(path) and not os.path.isdir(path):
        return "not a regular file" if os.path.exists(path) else "a broken link"
    weights = _WEIGHTS.search(path.name)
    if not weights or path.is_dir():
        return None
    # A module of its own, such as a dense layer of sentence-transformers, keeps its weights.
    is_module = weights[1] == "safetensors" or (weights[1] == "bin" and (path.parent / CONFIG).exists())
    return None if is_module and path.parent != root else "weights that the checkpoint doesn't list"
