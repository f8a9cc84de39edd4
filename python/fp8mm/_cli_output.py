"""Standard output for the command line, with errors that say which file failed."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from fp8mm._errors import Error


class _Output:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with self._naming():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._naming():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python flushes again as it exits. Redirecting the stream keeps that from failing a second time.
            with open(os.devnull, "wb") as nowhere, contextlib.suppress(OSError):
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise Error(f"can't write to standard output: {error.strerror or error}") from None


@contextlib.contextmanager
def checked_output() -> Iterator[None]:
    """Turns a failure to write standard output into an Error. A stream that the shell closed is None."""
    if sys.stdout is None or sys.stdout.closed:
        raise Error("standard output (stdout) is closed; send it to /dev/null instead")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A name may hold any character, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    with (
        contextlib.redirect_stdout(_Output(sys.stdout)),
        contextlib.redirect_stderr(sys.stderr or io.StringIO()),
    ):
        try:
            yield
        finally:
            sys.stdout.flush()
