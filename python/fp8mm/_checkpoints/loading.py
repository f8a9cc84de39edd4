"""`load`: a checkpoint as a lazy mapping."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fp8mm._checkpoints import published, saved_format
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.published import Maker
from fp8mm._checkpoints.scheme import Scheme, read_scheme
from fp8mm._checkpoints.shards import CONFIG, as_path, open_shards
from fp8mm._errors import Error, InvalidArgument


class Checkpoint(Mapping[str, Any]):
    """Keeps no value, so what the caller drops is freed."""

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


def load(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """Opens a safetensors file, a sharded index or a model folder, reading only headers and config.json.

    Gives a mapping from name to Quantized, Sparse24 or array. An FP8 weight comes with its scales, under
    "<layer>.weight". Arrays are read-only numpy views of the files; `.to(like)` moves a weight elsewhere.
    """
    location = as_path(path, "path")
    shards = open_shards(location)
    others = dict(shards.tensors)
    saved: dict[str, Maker] = {}
    for file in filter(saved_format.describes, shards.files):
        saved |= saved_format.read(file)
        for name in file.tensors:
            others.pop(name, None)
    # A float model's config.json has nothing to say here, so it can't be a reason to fail.
    scheme = read_scheme(shards.folder / CONFIG) if published.has_weights_to_pair(others) else Scheme()
    makers = published.pair(others, scheme)
    if twice := saved.keys() & makers.keys():
        raise InvalidArgument(f"{location}: tensor {brief(min(twice))} is in two shards")
    return Checkpoint(location, saved | makers)
