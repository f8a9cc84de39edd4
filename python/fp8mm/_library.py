"""libfp8mm through cffi, and what it says about devices and kernels."""

import dataclasses
import os
import re
from typing import Any

from fp8mm._errors import Error, InvalidArgument, Unsupported

# Importing pathlib would add half again to the time that importing fp8mm takes.
FOLDER = os.path.join(os.path.dirname(__file__), "lib")

try:
    from fp8mm import _abi  # type: ignore[attr-defined, unused-ignore]
except ImportError as error:
    if error.name == "_cffi_backend":
        raise ImportError(f"fp8mm needs cffi ({error}). Run `pip install cffi`", name="cffi") from error
    raise ImportError(
        f"{os.path.dirname(__file__)} holds fp8mm's sources without a build. Run `pip install .` in the "
        "checkout, and keep its folder python/ off the module path"
    ) from error

ffi: Any = _abi.ffi
# The CPU's worker threads outlive the interpreter's modules, so the code must never be unmapped.
try:
    lib: Any = ffi.dlopen(f"{FOLDER}/libfp8mm.so", os.RTLD_NOW | os.RTLD_NODELETE)
except OSError as error:
    raise ImportError(f"fp8mm's library doesn't load; install fp8mm again. {error}") from error
VERSION: str = ffi.string(lib.fp8mm_version()).decode()

# The back ends, in the order in which their devices are preferred.
BACKENDS: dict[str, int] = {
    "cuda": lib.FP8MM_CUDA,
    "hip": lib.FP8MM_HIP,
    "sycl": lib.FP8MM_SYCL,
    "cpu": lib.FP8MM_CPU,
}
EXCEPTIONS: dict[int, type[Exception]] = {
    lib.FP8MM_INVALID_ARGUMENT: InvalidArgument,
    lib.FP8MM_UNSUPPORTED: Unsupported,
    lib.FP8MM_DEVICE_ERROR: Error,
    lib.FP8MM_OUT_OF_MEMORY: MemoryError,
}


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    name: str
    architecture: str
    cache_bytes: int
    units: int


@dataclasses.dataclass(frozen=True)
class KernelInfo:
    name: str
    schedules: tuple[str, ...]
    tile_m: int
    tile_n: int
    tile_k: int
    needs_fast_accum: bool

    @property
    def variants(self) -> tuple[str, ...]:
        """Every value for `kernel=` that names this kernel and one schedule."""
        return tuple(f"{self.name}/{schedule}" for schedule in self.schedules) or (self.name,)


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), errors="replace")


def check(status: int) -> None:
    """Raises the exception for a status that this thread just got."""
    if status != lib.FP8MM_OK:
        raise EXCEPTIONS[status](text(lib.fp8mm_last_error()))


def parse_device(name: str) -> tuple[int, int]:
    """The back end and index of "cpu", "cuda" or "cuda:1"."""
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", str(name))
    if match is None or match[1] not in BACKENDS:
        raise InvalidArgument(
            f"device is {name!r}; pass a name from fp8mm.devices(), such as 'cpu' or 'cuda:0'"
        )
    return BACKENDS[match[1]], int(match[2] or 0)


def devices() -> list[str]:
    """The devices that fp8mm can use, best first, such as ["cuda:0", "cpu"]."""
    found = [f"{name}:{index}" for name in BACKENDS if name != "cpu" for index in range(_count(name)[0])]
    # The CPU's own kernels are faster than SYCL's on the same cores.
    last = [name for name in found if name.startswith("sycl") and _is_a_cpu(name)]
    return [*(name for name in found if name not in last), "cpu", *last]


def kernels(device: str) -> list[str]:
    """The names of the GEMM kernels that `device`, a name from `devices()`, can run.

    Each name is a value for `kernel=`.
    """
    return [kernel.name for kernel in kernel_table(device)]


def backend_problems() -> dict[str, str | None]:
    """For each back end, why it has no device, or None if it has one."""
    return {name: _count(name)[1] for name in BACKENDS}


def device_info(name: str) -> DeviceInfo:
    info = _device_struct(name)
    return DeviceInfo(text(info.name), text(info.architecture), info.cache_bytes, info.units)


def kernel_table(name: str) -> list[KernelInfo]:
    return [_kernel_info(name, index) for index in range(_device_struct(name).kernel_count)]


def _count(backend: str) -> tuple[int, str | None]:
    count = ffi.new("int32_t*")
    if lib.fp8mm_device_count(BACKENDS[backend], count) != lib.FP8MM_OK:
        return 0, text(lib.fp8mm_last_error())
    return count[0], None


def _is_a_cpu(device: str) -> bool:
    try:
        return device_info(device).architecture == "cpu"
    except Error:
        return False


def _device_struct(device: str) -> Any:
    info = ffi.new("fp8mm_device_info*", {"struct_size": ffi.sizeof("fp8mm_device_info")})
    check(lib.fp8mm_get_device_info(parse_device(device), info))
    return info


def _kernel_info(device: str, index: int) -> KernelInfo:
    info = ffi.new("fp8mm_kernel_info*", {"struct_size": ffi.sizeof("fp8mm_kernel_info")})
    check(lib.fp8mm_get_kernel_info(parse_device(device), index, info))
    schedules = tuple(text(info.schedules).split())
    return KernelInfo(
        text(info.name), schedules, info.tile_m, info.tile_n, info.tile_k, bool(info.needs_fast_accum)
    )
