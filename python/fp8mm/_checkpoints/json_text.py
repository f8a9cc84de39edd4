"""JSON objects from files that may be damaged, or were saved by any editor."""

import json
import os
import reprlib
from collections import Counter
from pathlib import Path
from typing import Any

from fp8mm._checkpoints.file_errors import naming
from fp8mm._errors import InvalidArgument

# The safetensors format's limit for a header. It also serves for an index, which lists the same names.
MAX_BYTES = 100_000_000

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 200


def brief(value: object) -> str:
    """A value from a file, as one line of bounded length for a message."""
    return _BRIEF.repr(value)


def check_is_file(path: Path) -> None:
    # Opening a pipe would wait for ever.
    if not os.path.isfile(path):
        raise InvalidArgument(f"{path} is {'not a file' if os.path.exists(path) else 'missing'}")


def read_object(path: Path) -> dict[str, Any]:
    check_is_file(path)
    with naming(f"read {path}"):
        if (size := path.stat().st_size) > MAX_BYTES:
            raise InvalidArgument(f"{path} has {size} bytes, over the limit of 100 MB for JSON")
        return parse_object(path.read_bytes(), str(path))


def parse_object(text: bytes | str, where: str) -> dict[str, Any]:
    """Parses a JSON object. Given bytes, json finds their encoding, with or without a byte-order mark."""
    try:
        content = json.loads(text, object_pairs_hook=_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{where} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InvalidArgument(f"{where} holds {brief(content)}, not a JSON object")
    return content


def is_sizes(value: object, least: int = 0) -> bool:
    return isinstance(value, list) and all(type(size) is int and least <= size < 2**63 for size in value)


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        for key, value in pairs:
            if counts[key] > 1 and value != content[key]:
                raise ValueError(f"{brief(key)} appears twice, with different values")
    return content
