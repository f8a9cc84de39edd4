"""Decides whether an FP8 tensor without a scale is a plain cast. It is only if nothing could be its scale."""

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from fp8mm._checkpoints import layouts
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.parts import Parts
from fp8mm._checkpoints.tensor_file import FP8_TYPES, Tensor
from fp8mm._checkpoints.unopened import Unopened
from fp8mm._errors import Error, InvalidArgument, Unsupported

_SCALE_WORD = re.compile(r"scal(e|es|ing|er|ar)(?![a-z])|a(bs)?max|quant(?!_conv)|extra_state|(?<![a-z])sf\b")
# Learned parameters of image and video models.
_LEARNED = re.compile(r"scale_shift|(logit|layer)_scale|norm\w*\.scale$")
# Names that only the scale of some weight has.
_WEIGHT_SCALE = re.compile(r"weight[._:]+(inv_)?scal|scale_weight|scale_inv|(^|\.)w_?scales?$|^_?scales?$")
_SCALE_METADATA = re.compile(r"scal(e|ing)|quantization_(config|map)")


class PlainCasts:
    def __init__(
        self, unopened: Unopened, weights: Mapping[str, Parts], others: Mapping[str, Tensor]
    ) -> None:
        """`others` are the tensors that belong to no weight."""
        self._unopened, self._weights, self._others = unopened, weights, others

    def check(self, parts: Parts) -> None:
        """Raises unless a scale of 1 is certain for this weight, which has no scale of a known name."""
        weight = parts.data
        if found := _scale_among(self._scale_like, parts) or self._named_after(parts.layer):
            raise weight.fault(
                f"is FP8 without a scale that fp8mm knows, but {brief(found)} could be one", Unsupported
            )
        for key in self._metadata_keys:
            raise weight.fault(
                f"is FP8 without a scale, but the metadata {brief(key)} may hold it", Unsupported
            )
        for path, names in self._neighbours.items():
            # A file that has the weight too is another model, and not a shard of this one.
            is_sibling = path in self._unopened.siblings
            if parts.name not in self._unopened.names[path] and (
                found := _scale_among(names, parts, is_sibling)
            ):
                raise missing_scale(parts, f"and {brief(found)} in {path.name} could be it; load its folder")
        for path in sorted(self._unopened.siblings - self._neighbours.keys()):
            raise missing_scale(parts, f"and may be in {path.name}, which can't be read; load its folder")
        if scaled := self._scaled or next(iter(parts.known.values()), None):
            raise missing_scale(parts, f"though {brief(scaled.name)} shows that this is no plain cast")

    def _named_after(self, layer: str) -> str | None:
        """A tensor of the layer's parent with the layer's name in its own, as "fc_s" beside "fc.weight"."""
        parent, _, own_name = layer.rpartition(".")
        mention = re.compile(rf"(?<![a-z0-9]){re.escape(own_name)}(?![a-z0-9])")
        lasts = self._floats_by_module.get(parent, {}) if own_name else {}
        return next((name for last, name in lasts.items() if mention.search(last)), None)

    @functools.cached_property
    def _floats_by_module(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for name, tensor in self._others.items():
            module, _, last = name.rpartition(".")
            if tensor.dtype not in FP8_TYPES and not last.endswith("bias") and not _LEARNED.search(last):
                found.setdefault(module, {})[last] = name
        return found

    @functools.cached_property
    def _scale_like(self) -> list[str]:
        return _scale_like(self._others)

    @functools.cached_property
    def _metadata_keys(self) -> list[str]:
        keys = (key for file in self._unopened.shards.files for key in file.metadata)
        return [key for key in keys if _SCALE_METADATA.search(key.lower())]

    @functools.cached_property
    def _scaled(self) -> Tensor | None:
        return next(
            (scale for each in self._weights.values() for scale in each.having(each.scale_names)), None
        )

    @functools.cached_property
    def _neighbours(self) -> dict[Path, list[str]]:
        return {path: _scale_like(sorted(names)) for path, names in self._unopened.names.items()}


def missing_scale(parts: Parts, reason: str) -> Error:
    usual = " or ".join(brief(parts.prefix + name) for name in parts.scale_names[:2])
    return parts.data.fault(f"is FP8, but its scale, such as {usual}, is missing, {reason}", InvalidArgument)


def _scale_like(names: Iterable[str]) -> list[str]:
    return [name for name in names if _SCALE_WORD.search(name.lower()) and not _LEARNED.search(name.lower())]


def _scale_among(names: list[str], parts: Parts, is_same_model: bool = True) -> str | None:
    """The first of `names` that could be this weight's scale.

    It mentions the weight's layer or, within one model, is in the same module or is named like a weight's
    scale.
    """
    mention = re.compile(rf"(?<![^\W_]){re.escape(parts.layer)}(?![^\W_])") if parts.layer else None
    parent = parts.name.rpartition(".")[0]
    for name in names:
        holder, _, last = name.rpartition(".")
        if last in layouts.INDEPENDENT:
            continue
        if mention and mention.search(name):
            return name
        if is_same_model and (holder == parent or _WEIGHT_SCALE.search(name.lower())):
            return name
    return None
