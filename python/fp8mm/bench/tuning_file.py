"""The tuning file, from the writer's side. The library reads it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from fp8mm.bench.errors import UsageError
from fp8mm.bench.output import write_json
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape

_FORMAT, _VERSION = "fp8mm-tuning", 1
_OPENING = f'{{"format":"{_FORMAT}"'.encode()
_MOST_BYTES = 64 << 20
_KEY = {"m": int, "n": int, "k": int, "a_format": str, "b_format": str, "fast_accum": bool}
_FIELDS: dict[str, Any] = {**_KEY, "kernel": str, "microseconds": (int, float)}


class TuningFile:
    """A tuning file, which keeps its existing entries if they are for this device.

    If they are dropped instead, `replaces` says why.
    """

    def __init__(self, path: Path, rig: Rig) -> None:
        self._path, self._formats = path, dict.fromkeys(("a_format", "b_format"), rig.format)
        self._device = {
            "backend": rig.vendor,
            "name": rig.info.name,
            "units": rig.info.units,
        }
        self._entries: dict[tuple[Any, ...], dict[str, Any]] = {}
        self.replaces = self._read() if path.exists() else None

    def __len__(self) -> int:
        return len(self._entries)

    def set(self, shape: Shape, fast_accum: bool, kernel: str, microseconds: float) -> None:
        call = {**shape._asdict(), **self._formats, "fast_accum": fast_accum}
        self._add({**call, "kernel": kernel, "microseconds": round(microseconds, 3)})
        header = {"format": _FORMAT, "version": _VERSION, "device": self._device}
        write_json(self._path, {**header, "entries": list(self._entries.values())})

    def _add(self, entry: dict[str, Any]) -> None:
        self._entries[tuple(entry[field] for field in _KEY)] = entry

    def _read(self) -> str | None:
        with self._path.open("rb") as file:
            text = file.read(_MOST_BYTES).removeprefix(b"\xef\xbb\xbf")
        try:
            content = json.loads(text)
        except (ValueError, RecursionError):
            # A damaged tuning file is recognised by how it begins, however little of that is left.
            if _OPENING.startswith(b"".join(text[:256].split())[: len(_OPENING)]):
                return "it is damaged" if text else None
            content = None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise UsageError(
                f"{self._path} exists and is not a tuning file; name another, or remove it first"
            )
        if content.get("version") != _VERSION:
            return f"its version is {content.get('version')}, not {_VERSION}"
        device = content.get("device")
        if not isinstance(device, dict) or {"backend": self._device["backend"], **device} != self._device:
            return "it is for another device"
        entries = content.get("entries")
        if not isinstance(entries, list) or not all(map(_is_entry, entries)):
            return "it is damaged"
        for entry in entries:
            self._add(entry)
        return None


def _is_entry(entry: Any) -> bool:
    typed = isinstance(entry, dict) and all(isinstance(entry.get(name), t) for name, t in _FIELDS.items())
    return typed and all(0 <= entry[size] < 2**31 for size in "mnk")
