"""Raw memory on each back end: the only part of the harness that a new back end adds to.

A block has `address` (a multiple of 256), `size`, `write` and `read`. A guarded block is a whole
number of pages, between two that are not mapped.
"""

import ctypes
import functools
import mmap
import weakref
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from fp8mm.bench import cuda

ALIGNMENT = 256


def round_up(size, step):
    return -(-size // step) * step


class HostBlock:
    def __init__(self, index, size, guarded):
        page = mmap.PAGESIZE
        if guarded:
            size = round_up(max(size, 1), page)
            whole = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
            start = page
            for guard in (0, page + size):
                if ctypes.CDLL(None).mprotect(c_void_p(whole.ctypes.data + guard), c_size_t(page), 0):
                    raise OSError("mprotect failed")
        else:
            whole = np.empty(size + ALIGNMENT, np.uint8)
            start = -whole.ctypes.data % ALIGNMENT
        self._bytes = whole[start : start + size]
        self.address, self.size = whole.ctypes.data + start, size

    def write(self, start, image):
        self._bytes[start : start + len(image)] = image

    def read(self, start, size):
        return self._bytes[start : start + size].copy()


class _Allocation(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


_PINNED, _ON_DEVICE, _READ_WRITE = 1, 1, 3
_use_device = functools.lru_cache(maxsize=1)(cuda.use_device)


class CudaBlock:
    def __init__(self, index, size, guarded):
        self._index = index
        _use_device(index)
        if guarded:
            self._map(max(size, 1))
        else:
            # One allocation of the exact size, so that compute-sanitizer sees a single byte too many.
            self._memory = cuda.Memory(size)
            self.address, self.size = self._memory.address, size

    def _map(self, size):
        allocation = _Allocation(_PINNED, 0, _ON_DEVICE, self._index)
        page, base, handle, zero = c_size_t(), c_uint64(), c_uint64(), c_uint64(0)
        cuda.call("cuMemGetAllocationGranularity", byref(page), byref(allocation), 0)
        self.size = round_up(size, page.value)
        mapped, reserved = c_size_t(self.size), c_size_t(self.size + 2 * page.value)
        cuda.call("cuMemAddressReserve", byref(base), reserved, page, zero, zero)
        self.address = base.value + page.value
        address = c_uint64(self.address)
        cuda.call("cuMemCreate", byref(handle), mapped, byref(allocation), zero)
        cuda.call("cuMemMap", address, mapped, zero, handle, zero)
        cuda.call("cuMemRelease", handle)  # The mapping keeps it alive.
        access = (c_int * 3)(_ON_DEVICE, self._index, _READ_WRITE)
        cuda.call("cuMemSetAccess", address, mapped, access, c_size_t(1))
        weakref.finalize(self, _unmap, address, mapped, base, reserved).atexit = False

    def write(self, start, image):
        _use_device(self._index)
        # The calls use the default stream too, so this needn't wait for a GPU that other workers share.
        if len(image):
            target, source = c_uint64(self.address + start), c_void_p(image.ctypes.data)
            cuda.call("cuMemcpyHtoD_v2", target, source, c_size_t(len(image)))

    def read(self, start, size):
        _use_device(self._index)
        return cuda.download(self.address + start, size)


def _unmap(address, mapped, base, reserved):
    cuda.synchronize()
    cuda.call("cuMemUnmap", address, mapped)
    cuda.call("cuMemAddressFree", base, reserved)


def allocate(device, size, guarded=False):
    backend, _, index = device.partition(":")
    return {"cpu": HostBlock, "cuda": CudaBlock}[backend](int(index or 0), size, guarded)
