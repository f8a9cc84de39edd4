"""What `fp8mm info` prints: the devices, and where a C program finds the library."""

import shlex
from pathlib import Path

from fp8mm import _library
from fp8mm._errors import Error

_LIBRARIES = Path(_library.FOLDER).absolute()
CMAKE_FOLDER = _LIBRARIES / "cmake" / "fp8mm"
_UNITS = {"cpu": "threads", "cuda": "SMs", "hip": "CUs", "sycl": "compute units"}


def overview() -> str:
    lines = [f"  {device:8}{describe(device)}" for device in _library.devices()]
    return "\n".join([f"fp8mm {_library.VERSION}", "", "Devices, best first", *lines, "", backends()])


def backends() -> str:
    problems = _library.backend_problems().items()
    return "\n".join(["Back ends", *(f"  {name:8}{problem or 'ready'}" for name, problem in problems)])


def describe(device: str) -> str:
    try:
        return f"{hardware(device)}, {len(_library.kernels(device))} kernels"
    except Error as error:  # A device that the plug-in has no code for mustn't hide the others.
        return f"can't be used: {error}"


def hardware(device: str) -> str:
    info = _library.device_info(device)
    units = f"{info.units} {_UNITS[device.partition(':')[0]]}"
    return f"{info.name} ({info.architecture}, {units}, {info.cache_bytes / 2**20:g} MiB of cache)"


def build_flags(compiling: bool, linking: bool) -> str:
    flags = [f"-I{_LIBRARIES.parent / 'include'}"] if compiling else []
    flags += [f"-L{_LIBRARIES}", f"-Wl,-rpath,{_LIBRARIES}", "-lfp8mm"] if linking else []
    return shlex.join(flags)
