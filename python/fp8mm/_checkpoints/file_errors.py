"""Turns the system's errors into fp8mm's, naming the file."""

import contextlib
import functools
from collections.abc import Iterator

from fp8mm._errors import Error


@contextlib.contextmanager
def naming(action: str) -> Iterator[None]:
    """Raises an OSError as "can't <action>: ...", in a class that is both its own and an fp8mm.Error."""
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except OSError as error:
        raise _make(type(error), f"can't {action}: {error.strerror or error}", error.errno) from None


def _make(base: type, message: str, number: int | None) -> OSError:
    error = _both(base)(message)
    error.errno = number
    return error


@functools.cache
def _both(base: type) -> type[OSError]:
    def reduce(error: OSError) -> tuple[object, ...]:
        return _make, (base, str(error), error.errno)

    return type(base.__name__, (base, Error), {"__module__": "fp8mm", "__reduce__": reduce})
