"""A C library in the style of the CUDA driver API, which HIP follows in its types and constants."""

import ctypes
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from fp8mm._errors import Error, Unsupported

_EXCEPTIONS: dict[int, type[Exception]] = {2: MemoryError, 801: Unsupported}


class Driver(ABC):
    """Calls functions by their names without the prefix.

    A bare int is passed as a C int, so wrap pointers and sizes in ctypes types.
    """

    prefix: ClassVar[str]
    spellings: ClassVar[Mapping[str, str]]  # The functions that this vendor names in its own way.

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library

    @abstractmethod
    def make_current(self) -> None:
        """Directs this thread's calls to the device."""

    @abstractmethod
    def _error_name(self, status: int) -> bytes | None: ...

    def call(self, name: str, *arguments: Any) -> None:
        function = self.function(name)
        if status := function(*arguments):
            reason = (self._error_name(status) or b"error %d" % status).decode()
            raise _EXCEPTIONS.get(status, Error)(f"{function.__name__} failed with {reason}")

    def free_with(self, owner: object, name: str, *arguments: Any) -> None:
        """Calls the function `name` when `owner` is collected. One owner's calls run in reverse order."""
        # The status is ignored: after a fault every call fails, and the one that met the fault has said so.
        weakref.finalize(owner, self.function(name), *arguments).atexit = False

    def function(self, name: str) -> Any:
        try:
            return getattr(self.library, self.prefix + self.spellings.get(name, name))
        except AttributeError as error:
            raise Unsupported(f"{error}; update the GPU's runtime") from None
