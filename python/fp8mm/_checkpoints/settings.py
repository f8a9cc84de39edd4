"""Reads one JSON object of quantisation settings. A key that no reader asks for is not understood."""

from typing import Any

import numpy as np

from fp8mm._checkpoints.json_text import brief, is_sizes
from fp8mm._errors import InvalidArgument

_FLOAT32 = np.finfo(np.float32)


class Settings:
    """The settings, and a record of which were asked for.

    A value of the wrong type raises InvalidArgument. One that is merely unknown becomes the `refusal`.
    """

    def __init__(self, content: dict[str, Any], where: str) -> None:
        self.content, self.where = content, where
        self._asked: set[str] = set()
        self._refusals: list[str] = []

    def get(self, key: str, default: Any = None) -> Any:
        self._asked.add(key)
        return self.content.get(key, default)

    def skip(self, *keys: str) -> None:
        """Accepts these keys with any value, because they can't change a product."""
        self._asked.update(keys)

    def refuse(self, key: str, accepted: str = "") -> None:
        known = f"it takes {accepted}" if accepted else "it may change the product"
        self._refusals.append(
            f"{self.where} sets {brief(key)} to {brief(self.content.get(key))}, "
            f"which fp8mm doesn't understand; {known}"
        )

    def refusal(self, *parts: "Settings") -> str | None:
        """The first thing that is not understood here or in `parts`. Call it after asking for every key."""
        for key, value in self.content.items():
            if key not in self._asked and value not in (None, {}, []):
                self.refuse(key)
        return next(filter(None, (*self._refusals, *(part.refusal() for part in parts))), None)

    def expect(self, key: str, *accepted: Any) -> None:
        if self.get(key) not in (None, *accepted):
            self.refuse(key, " or ".join(map(repr, accepted)))

    def text(self, key: str) -> str | None:
        value = self.get(key)
        if value is not None and (not isinstance(value, str) or value != value.strip()):
            raise self.bad(key, "a word")
        return None if value is None else value.lower()

    def choice(self, key: str, *choices: str) -> str | None:
        value = self.text(key)
        if value not in (None, *choices):
            self.refuse(key, ", ".join(choices))
        return value

    def flag(self, key: str) -> bool | None:
        value = self.get(key)
        if value not in (None, True, False):
            raise self.bad(key, "true or false")
        return None if value is None else bool(value)

    def part(self, key: str) -> "Settings":
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise self.bad(key, "a JSON object")
        return Settings(value or {}, self.where)

    def names(self, key: str) -> tuple[str, ...]:
        value = self.get(key) or []
        value = [value] if isinstance(value, str) else value
        if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
            raise self.bad(key, "a list of names")
        return tuple(value)

    def size(self, key: str) -> int:
        size = _whole(self.get(key))
        if not is_sizes([size], least=1) or size >= 2**31:
            raise self.bad(key, "a positive integer")
        return int(size)

    def block(self, key: str) -> tuple[int, int]:
        value = self.get(key)
        if isinstance(value, str):
            # Early compressed-tensors wrote "128x128".
            value = [int(size) if size.isdecimal() and len(size) < 10 else size for size in value.split("x")]
        if isinstance(value, list | tuple):
            value = [_whole(size) for size in value]
        if not is_sizes(value, least=1) or len(value) != 2 or max(value) >= 2**31:
            raise self.bad(key, "a block of positive sizes, such as [128, 128]")
        return value[0], value[1]

    def limit(self, key: str) -> float | None:
        value = self.get(key)
        if value is None:
            return None
        if type(value) not in (int, float) or not float(_FLOAT32.tiny) <= value <= float(_FLOAT32.max):
            raise self.bad(key, "a positive number")
        return float(value)

    def bad(self, key: str, wanted: str) -> InvalidArgument:
        value = self.content.get(key)
        return InvalidArgument(f"{self.where}: {brief(key)} is {brief(value)}; it must be {wanted}")


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
