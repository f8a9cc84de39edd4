"""Files and folders that appear whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fp8mm._checkpoints.file_errors import naming
from fp8mm._errors import InvalidArgument


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path at which to make a file or a folder. If the block succeeds, that becomes `path`."""
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):
        raise InvalidArgument(f"{path} is in a folder that doesn't exist; create it first")
    # The draft is made beside the target, because a rename can't cross file systems.
    with (
        naming(f"write {path}"),
        tempfile.TemporaryDirectory(prefix=".fp8mm-", suffix=".partial", dir=target.parent) as scratch,
    ):
        draft = Path(scratch, "draft")
        yield draft
        for each in (*(draft.rglob("*") if draft.is_dir() else ()), draft):
            _sync(each)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    # Not every file system can sync a folder.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
