"""Files that the commands write, and their progress on the terminal."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from fp8mm._checkpoints.atomic import replacing
from fp8mm.bench.errors import UsageError

_Item = TypeVar("_Item")


def check_outputs(outputs: dict[str, Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuses output paths that would fail, or do harm, after the measuring. The keys name the arguments."""
    taken = [os.path.realpath(path) for path in inputs if path]
    for argument, path in outputs.items():
        if path is None:
            continue
        target = Path(os.path.realpath(path))
        if path.exists() and not path.is_file():
            raise UsageError(f"{argument} {path} is not a regular file; name a file to write")
        if not target.parent.is_dir():
            raise UsageError(f"{argument} {path} is in a folder that doesn't exist; create it first")
        if not os.access(target.parent, os.W_OK):
            raise UsageError(f"{argument} {path} is in a folder that can't be written; name another")
        if str(target) in taken:
            raise UsageError(f"{argument} {path} is also another argument's file; give each its own")
        taken.append(str(target))


def write_json(path: Path, content: Any) -> None:
    """Writes the file in one step, so a reader sees the old file or the new one, never a part."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def progress(items: Sequence[_Item]) -> Iterator[_Item]:
    """Shows a bar only on a terminal."""
    with tqdm(items, unit="shape", leave=False, disable=None) as bar:
        yield from bar


def say(text: str) -> None:
    """Prints above the bar, and at once even into a pipe."""
    tqdm.write(text)
    sys.stdout.flush()
