"""Finds a model's quantisation configuration, and gives the scheme of each layer in it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from fp8mm._checkpoints import layouts, methods
from fp8mm._checkpoints.json_text import brief, parse_object, read_object
from fp8mm._checkpoints.scheme import Group, Scheme
from fp8mm._checkpoints.settings import Settings
from fp8mm._checkpoints.shards import CONFIG, Shards
from fp8mm._errors import InvalidArgument, Unsupported

# The keys that hold the settings. Early compressed-tensors checkpoints use the second.
_SECTIONS = ("quantization_config", "compression_config")
# Where transformers looks for a composite model's language model.
_TEXT_PARTS = ("decoder", "generator", "text_config")
_FLOAT_LISTS = ("modules_to_not_convert", "ignored_layers", "exclude_modules", "exclude")


class Configuration:
    """A parsed `quantization_config`. Malformed values raise InvalidArgument, which names `where`."""

    def __init__(self, content: Mapping[str, Any], where: str = "quantization_config") -> None:
        settings = Settings(dict(content), where)
        self.where, self.method = where, methods.method_of(settings)
        self._ignored = _Targets(settings.names("ignore"), where)
        self._floats = [name for key in _FLOAT_LISTS for name in settings.names(key)]
        self._groups = [(group, _Targets(group.targets, where)) for group in methods.read_groups(settings)]
        # Groups are indexed by name, since a configuration may have one for each of tens of thousands of
        # layers.
        self._by_name: dict[str, list[Group]] = {}
        for group, targets in self._groups:
            for name in targets.names:
                self._by_name.setdefault(name, []).append(group)

    def scheme_of(self, layer: str, classes: Iterable[str] = ("Linear",)) -> Scheme | None:
        """The scheme of a model's module, given its classes' names, or None if it stays in floats.

        Raises Unsupported if the module is quantised in a way that fp8mm doesn't understand.
        """
        kinds = set(classes)
        if self._ignored.has(layer) or kinds & self._ignored.names or self._is_listed_as_float(layer):
            return None
        groups = self._naming(layer) or [group for group, targets in self._groups if kinds & targets.names]
        if not groups:
            return None
        scheme = groups[-1].scheme
        if scheme is None:
            raise Unsupported(f"{self.where} quantises {brief(layer)} to another type than FP8")
        if scheme.refusal:
            raise Unsupported(f"can't run {brief(layer)}: {scheme.refusal}")
        return scheme

    def schemes_for_stored(self, layer: str) -> list[Scheme]:
        """The schemes that a stored FP8 layer may have.

        There can be several, as files record no classes, and may name a layer differently from the
        configuration.
        """
        groups = (
            self._naming(layer)
            or [group for group, targets in self._groups if targets.has_class and group.scheme]
            or [group for group, _ in self._groups]
        )
        schemes = [group.scheme for group in groups if group.scheme]
        return schemes or [Scheme(refusal=f"{self.where} gives it no scheme with FP8 weights")]

    def _naming(self, layer: str) -> list[Group]:
        return self._by_name.get(layer) or [group for group, targets in self._groups if targets.has(layer)]

    def _is_listed_as_float(self, layer: str) -> bool:
        """Whether an entry matches: as a run of the name's parts, a shell pattern or a regular expression."""
        for entry in self._floats:
            if f".{entry}." in f".{layer}." or fnmatchcase(layer, entry):
                return True
            if any(mark in entry for mark in ("\\", ".*", "^", "$")) and _Targets(
                [rf"re:(?:{entry})(\.|$)"], self.where
            ).has(layer):
                return True
        return False


def scheme_of(config: Mapping[str, Any], layer: str, classes: Iterable[str] = ("Linear",)) -> Scheme | None:
    """`Configuration.scheme_of` for a `quantization_config`. For many layers, make one Configuration."""
    return Configuration(config).scheme_of(layer, classes)


class _Targets:
    def __init__(self, targets: Iterable[str], where: str) -> None:
        self.names: set[str] = set()
        self._patterns: list[re.Pattern[str]] = []
        for target in targets:
            if not target.startswith("re:"):
                self.names.add(target)
                continue
            try:
                self._patterns.append(re.compile(target.removeprefix("re:")))
            except (re.error, OverflowError, RecursionError) as error:
                raise InvalidArgument(f"{where}: {brief(target)} is no valid pattern: {error}") from None
        self.has_class = any(name.isidentifier() and name[0].isupper() for name in self.names)

    def has(self, layer: str) -> bool:
        return layer in self.names or any(pattern.match(layer) for pattern in self._patterns)


def read_configurations(shards: Shards) -> list[Configuration]:
    """The configurations in the first place that has any: config.json, a writer's own file, or metadata."""
    for name in (CONFIG, *layouts.SETTINGS_FILES):
        path = shards.folder / name
        if os.path.lexists(path):
            content = read_object(path)
            sections = find_sections(content, str(path))
            if not sections and name != CONFIG:
                # ModelOpt's newer files hold the settings at their top.
                own = Settings(content, str(path)).part("quantization").content
                sections = [content if "quant_algo" in content else own]
            if any(sections):
                return [Configuration(section, str(path)) for section in sections]
    for file in shards.files:
        if isinstance(text := file.metadata.get(_SECTIONS[0]), str):
            where = f'the "{_SECTIONS[0]}" metadata of {file.path}'
            return [Configuration(parse_object(text, where), where)]
    return []


def find_sections(config: dict[str, Any], where: str) -> list[dict[str, Any]]:
    """A model's own quantisation configuration; or else its language model's; or else those of its parts."""
    level = [("", config)]
    while level:
        found = [(key, section) for key, holder in level for section in _sections_of(holder, where)]
        if found:
            return [section for key, section in found if key in _TEXT_PARTS] or [each for _, each in found]
        level = [(key, part) for _, holder in level for key, part in holder.items() if isinstance(part, dict)]
    return []


def _sections_of(holder: dict[str, Any], where: str) -> Iterator[dict[str, Any]]:
    settings = Settings(holder, where)
    section = next(filter(None, (settings.part(key).content for key in _SECTIONS)), None)
    if section:
        # Early compressed-tensors wrapped its settings once more.
        inner = Settings(section, where).part(_SECTIONS[0]).content
        yield {key: value for key, value in section.items() if key != _SECTIONS[0]} | inner
