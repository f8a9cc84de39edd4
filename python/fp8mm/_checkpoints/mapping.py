"""Maps a file into memory without keeping it open. Python's mmap keeps a descriptor for each mapping."""

import ctypes
import mmap
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *(ctypes.c_int,) * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_FAILED = ctypes.c_void_p(-1).value


class _Pages:
    """The base of the arrays, which unmaps the file when the last of them is gone."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        # Exit handlers and other threads may still read the arrays as Python ends.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


def map_file(descriptor: int, size: int) -> NDArray[np.uint8]:
    """The file's bytes, read-only."""
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return np.asarray(_Pages(address, size))


def release(array: NDArray[Any]) -> None:
    """Drops the pages behind a view of a mapped file from memory. Using the view again reads them anew."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, _Pages) and array.size:
        start, end = np.lib.array_utils.byte_bounds(array)
        first = start - start % mmap.PAGESIZE
        _libc.madvise(first, end - first, mmap.MADV_DONTNEED)
