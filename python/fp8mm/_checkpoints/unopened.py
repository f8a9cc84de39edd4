"""The files around a checkpoint that weren't loaded, such as the other shards of a single one."""

import contextlib
import functools
import os
import re
from pathlib import Path

from fp8mm._checkpoints import layouts
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.parts import Parts
from fp8mm._checkpoints.shards import Shards, listed, read_weight_map, shard_path
from fp8mm._checkpoints.tensor_file import open_file
from fp8mm._errors import Error

_NUMBERED = re.compile(r"(.*)-([0-9]{1,6})-of-([0-9]{1,6})\.safetensors")


class Unopened:
    """Reads nothing until it is asked, and then only headers."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self._opened = {file.path.absolute() for file in shards.files}

    def check_has_no_part_of(self, parts: Parts) -> None:
        for name, path in self._by_layer.get(parts.layer, ()):
            if name.removeprefix(parts.prefix) not in layouts.INDEPENDENT:
                raise parts.data.fault(f"goes with {brief(name)} in {path.name}; load its folder")

    @functools.cached_property
    def siblings(self) -> set[Path]:
        """The other shards, by their numbered names or by an index. Some may not exist."""
        if self.shards.has_index:
            return set()
        found = set(_numbered_like(self.shards.entry_point))
        with contextlib.suppress(Error):
            for index in listed(self.shards.folder, "*.safetensors.index.json"):
                paths = {shard_path(index, *entry) for entry in read_weight_map(index).items()}
                found |= paths if paths & self._opened else set()
        return found - self._opened

    @functools.cached_property
    def names(self) -> dict[Path, set[str]]:
        """The tensor names in each sibling, and in each other file of the folder, that can be read."""
        paths = self.siblings | set(listed(self.shards.folder, "*.safetensors")) - self._opened
        found = {}
        for path in sorted(paths):
            with contextlib.suppress(Error):
                found[path] = set(open_file(path).tensors)
        return found

    @functools.cached_property
    def _by_layer(self) -> dict[str, list[tuple[str, Path]]]:
        found: dict[str, list[tuple[str, Path]]] = {}
        for path in sorted(self.siblings):
            for name in sorted(self.names.get(path, set()) - self.shards.tensors.keys()):
                layer, _, last = name.rpartition(".")
                # A stack's parts follow its own name, as in "down_proj_input_scale".
                stacks = (f"{layer}.{last[: joint.start()]}" for joint in re.finditer("_", last))
                for owner in (layer, *stacks):
                    found.setdefault(owner, []).append((name, path))
        return found


def _numbered_like(path: Path) -> list[Path]:
    name = _NUMBERED.fullmatch(path.name)
    if name is None:
        return []
    stem, width, count = name[1], len(name[2]), name[3]
    paths = [path.with_name(f"{stem}-{i:0{width}}-of-{count}.safetensors") for i in range(int(count) + 1)]
    # Some writers count from zero, and then their last number is the count or one less.
    if not os.path.exists(paths[0]):
        return paths[1:]
    return paths if os.path.exists(paths[-1]) else paths[:-1]
