"""AMD's HIP runtime."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from fp8mm import _library
from fp8mm._errors import Unsupported
from fp8mm._runtime.driver import Driver
from fp8mm._runtime.gpu import GpuRuntime

_LIBRARIES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so")  # In the plug-in's order.


def loaded_runtimes() -> list[str]:
    """The copies of libamdhip64 in this process. A stream from one copy means nothing to another."""
    paths = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return list(dict.fromkeys(path for path in paths if Path(path).name.startswith("libamdhip64")))


def _plug_ins_runtime() -> ctypes.CDLL:
    for name in _LIBRARIES:
        with suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
    raise Unsupported(f"the HIP plug-in has loaded neither {' nor '.join(_LIBRARIES)}")


class _HipDriver(Driver):
    prefix = "hip"
    spellings: ClassVar = {
        "CtxSynchronize": "DeviceSynchronize",
        "EventCreate": "EventCreateWithFlags",
        "MemAlloc": "Malloc",
        "MemFree": "Free",
        "StreamCreate": "StreamCreateWithFlags",
    }

    def __init__(self, index: int) -> None:
        _library.device_info(f"hip:{index}")  # Opens the plug-in, or says why it can't.
        super().__init__(_plug_ins_runtime())
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        self._index = index

    def make_current(self) -> None:
        self.call("SetDevice", self._index)

    def _error_name(self, status: int) -> bytes | None:
        name: bytes | None = self.library.hipGetErrorName(status)
        return name


class HipRuntime(GpuRuntime):
    def __init__(self, index: int) -> None:
        super().__init__(_HipDriver(index), index)
