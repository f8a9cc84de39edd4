"""The CPU's own memory."""

import ctypes
import mmap
import os

import numpy as np
from numpy.typing import NDArray

from fp8mm._runtime.base import ALIGNMENT, Memory, Runtime, round_up

_NO_ACCESS = 0
_libc = ctypes.CDLL(None, use_errno=True)


def between_guard_pages(start: int, size: int, owner: object) -> Memory:
    """Takes away access to the first and the last of these whole pages, and returns the others."""
    memory = Memory(start + mmap.PAGESIZE, size - 2 * mmap.PAGESIZE, owner, guarded=True)
    protect_guard_pages(memory.address, memory.size, _NO_ACCESS)
    return memory


def protect_guard_pages(address: int, size: int, access: int) -> None:
    for page in (address - mmap.PAGESIZE, address + size):
        if _libc.mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), access):
            raise OSError(f"mprotect failed: {os.strerror(ctypes.get_errno())}")


def with_guard_pages(size: int) -> int:
    return round_up(max(size, 1), mmap.PAGESIZE) + 2 * mmap.PAGESIZE


class HostRuntime(Runtime):
    is_gpu = False

    def __init__(self, index: int) -> None:
        pass

    def allocate(self, size: int) -> Memory:
        array = np.empty(size + ALIGNMENT, np.uint8)
        return Memory(round_up(array.ctypes.data, ALIGNMENT), size, array)

    def allocate_guarded(self, size: int) -> Memory:
        pages = np.frombuffer(mmap.mmap(-1, with_guard_pages(size)), np.uint8)
        return between_guard_pages(pages.ctypes.data, pages.size, pages)

    def _write(self, address: int, image: NDArray[np.uint8]) -> None:
        self.copy(address, image.ctypes.data, image.size)

    def _read(self, image: NDArray[np.uint8], address: int) -> None:
        self.copy(image.ctypes.data, address, image.size)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def fill(self, target: int, byte: int, size: int) -> None:
        ctypes.memset(target, byte, size)

    def synchronize(self) -> None:
        """There is nothing to wait for: a call on the CPU returns only once its result is written."""
