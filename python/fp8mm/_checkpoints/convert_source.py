"""What `fp8mm convert` reads, and everything that it can refuse before it starts to write."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8mm._checkpoints import architectures, companions, layers
from fp8mm._checkpoints.configuration import find_sections
from fp8mm._checkpoints.file_errors import naming
from fp8mm._checkpoints.json_text import check_is_file, read_object
from fp8mm._checkpoints.shards import CONFIG, open_shards
from fp8mm._checkpoints.tensor_file import FP8_TYPES, Tensor, Version
from fp8mm._errors import InvalidArgument


@dataclasses.dataclass(frozen=True)
class Source:
    folder: Path
    config: dict[str, Any]
    tensors: dict[str, Tensor]
    plan: layers.Plan
    # The files that the result replaces, by their paths inside the folder, as they were when they were read.
    converted: dict[Path, Version]
    survey: companions.Survey

    @property
    def has_parts_that_run_alone(self) -> bool:
        """Whether a part of the model may run without the whole model being called.

        transformers widens the weights in a hook on the whole model's first call, which such a part bypasses.
        """
        return Path("modules.json") in self.survey.copied or architectures.has_encoder(self.config)

    @property
    def widens_on_loading(self) -> bool:
        """Whether to have transformers widen the weights as it loads them, which needs no hook.

        It then loses the scales of layers that it rearranges, and of modules with "weight" in their name, so
        models with those can't use this.
        """
        loses_scales = self.plan.is_rearranged or any("weight" in each.name for each in self.plan.quantised)
        return self.has_parts_that_run_alone and not loses_scales

    def check_unchanged(self, destination: Path) -> None:
        before = self.survey.versions | self.converted
        now = companions.survey(self.folder, self.converted, destination).versions
        for name in sorted(before.keys() | now.keys()):
            if before.get(name) != now.get(name):
                raise InvalidArgument(f"{self.folder / name} changed during the run; start again")


def open_source(folder: Path, destination: Path, keep: Sequence[str]) -> Source:
    if not os.path.isdir(folder):
        problem = "not a folder" if os.path.exists(folder) else "missing"
        raise InvalidArgument(
            f"SRC {folder} is {problem}; name a folder with {CONFIG} and safetensors weights"
        )
    shards = open_shards(folder)
    check_is_file(folder / CONFIG)
    converted = {file.path.relative_to(folder): file.version for file in shards.files}
    with naming(f"read {folder}"):
        converted |= {Path(name): Version.of(folder / name) for name in (CONFIG, shards.entry_point.name)}
    config = read_object(folder / CONFIG)
    if find_sections(config, str(folder / CONFIG)):
        raise InvalidArgument(f"{folder / CONFIG} has a quantization_config; convert needs the float model")
    tensors = dict(sorted(shards.tensors.items(), key=lambda item: _natural(item[0])))
    for name, tensor in tensors.items():
        tensor.check_type()
        if tensor.dtype in FP8_TYPES or name.endswith((".weight_scale", ".weight_scale_inv")):
            raise tensor.fault("is part of a quantised layer; convert needs the float model")
    for pattern in keep:
        if not any(layers.matches(tensor, [pattern]) for tensor in tensors.values()):
            raise InvalidArgument(f"--keep {pattern!r} matches no tensor; give a whole name, or use * in it")
    plan = layers.Plan(tensors, config, keep)
    if not plan.layers:
        raise InvalidArgument(f"SRC {folder} has no bfloat16, float16 or float32 linear layer to quantise")
    _check_destination(destination, folder)
    return Source(folder, config, tensors, plan, converted, companions.survey(folder, converted, destination))


def _check_destination(folder: Path, source: Path) -> None:
    if not os.path.exists(folder):
        return
    if folder.samefile(source):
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
