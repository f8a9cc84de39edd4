"""Two transforms that take chosen tensors out of transformers' loader, and hand it their results.

The loader applies every renaming to a tensor's name, then the first converter that matches. So the first
renaming replaces a chosen name with a numbered placeholder, a ticket, that no other transform matches. A
converter then collects the tensors that have tickets.
"""

import re
from collections.abc import Callable
from typing import Any, Self

from transformers.core_model_loading import Concatenate, WeightConverter, WeightRenaming

_MARK = "fp8mm-ticket"
_TICKET = re.compile(rf"{_MARK}(\d+)")


def diversion(claim: Callable[[str], str | None], load: Callable[..., dict[str, Any]]) -> list[Any]:
    """`claim(key)` gives the name in the model that a key is collected under, or None to leave the key.

    `load(name, readers, missing_keys)` gives the tensors by their names. `readers` has a function for each
    collected key, which reads it as transformers would.
    """
    renaming, converter = _Renaming(_MARK, _MARK), _Converter(_MARK, _MARK, [Concatenate()])
    renaming.claim, converter.load, converter.readers = claim, load, {}
    renaming.targets = converter.targets = []
    return [renaming, converter]


class _Renaming(WeightRenaming):  # type: ignore[misc]
    claim: Callable[[str], str | None]
    targets: list[str]

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        target = self.claim(source_key)
        if target is None:
            return source_key, None
        self.targets.append(target)
        return f"{_MARK}{len(self.targets) - 1}", _MARK

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class _Converter(WeightConverter):  # type: ignore[misc]
    load: Callable[..., dict[str, Any]]
    targets: list[str]
    readers: dict[str, dict[str, Any]]

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        ticket = _TICKET.search(source_key)
        return (self.targets[int(ticket[1])], _MARK) if ticket else (source_key, None)

    def add_tensor(self, target_key: str, source_key: str, source_pattern: str, future: Any) -> None:
        self.readers.setdefault(target_key, {})[source_key] = future

    def convert(self, layer_name: str, loading_info: Any, **_: Any) -> dict[str, Any]:
        return self.load(layer_name, self.readers.pop(layer_name), loading_info.missing_keys)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
