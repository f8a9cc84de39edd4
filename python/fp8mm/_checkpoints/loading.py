"""`load`: a checkpoint as a lazy mapping."""

import importlib
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fp8mm._after_import import after_import
from fp8mm._checkpoints import saved_format
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.published import Maker, Published
from fp8mm._checkpoints.shards import Shards, as_path, open_shards
from fp8mm._errors import Error, InvalidArgument


class Checkpoint(Mapping[str, Any]):
    """The mapping that `load` returns. It caches no value, so whatever the caller drops is freed."""

    def __init__(self, path: Path, makers: dict[str, Maker]) -> None:
        self._path, self._makers = path, makers

    def __getitem__(self, name: str) -> Any:
        maker = self._makers[name]
        try:
            return maker()
        except Error as error:
            raise type(error)(f"can't load {brief(name)} from {self._path}: {error}") from None

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return f"<checkpoint {str(self._path)!r} of {len(self)} tensors>"


def _register(adapter: str) -> None:
    importlib.import_module(f"fp8mm._frameworks.{adapter}").register_mapping(Checkpoint)


after_import("jax", partial(_register, "jax_pytrees"))
after_import("flax", partial(_register, "flax_state"))


def load(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """Opens a checkpoint. `path` is a safetensors file, the index of a sharded one, or a model's folder.

    Returns a read-only mapping from name to `Quantized`, `Sparse24` or numpy array. An FP8 weight comes with
    its scales, under "<layer>.weight". Only headers and settings are read here, and arrays are read-only
    views of the files. `.to(like)` moves a weight to another framework or device.

    A damaged file raises here. A weight that can't be read raises when it is looked up.
    """
    location = as_path(path, "path")
    return Checkpoint(location, open_checkpoint(location).makers)


class Contents(NamedTuple):
    shards: Shards
    published: Published
    makers: dict[str, Maker]


def open_checkpoint(path: Path) -> Contents:
    shards = open_shards(path)
    others = dict(shards.tensors)
    saved: dict[str, Maker] = {}
    for file in filter(saved_format.describes, shards.files):
        saved |= saved_format.read(file)
        for name in file.tensors:
            others.pop(name, None)
    published = Published(shards, others)
    makers = published.makers()
    if twice := saved.keys() & makers.keys():
        raise InvalidArgument(f"{path}: tensor {brief(min(twice))} is in two shards")
    return Contents(shards, published, saved | makers)
