"""A SYCL device through dpctl, since the SYCL runtime has no C interface: USM on one in-order queue."""

import importlib
import mmap
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fp8mm._errors import Unsupported
from fp8mm._runtime import host
from fp8mm._runtime.base import ALIGNMENT, Memory, Runtime, round_up


class SyclRuntime(Runtime):
    def __init__(self, index: int) -> None:
        try:
            self._usm = importlib.import_module("dpctl.memory")
        except ImportError as error:
            raise Unsupported(
                f"memory on sycl:{index} comes from dpctl, which can't be imported ({error}); install the "
                "dpctl that goes with the plug-in's compiler, such as `pip install dpctl==0.21.1` for 2025.3"
            ) from None
        dpctl = importlib.import_module("dpctl")
        device = dpctl.get_devices()[index]
        self.queue = dpctl.SyclQueue(device, property="in_order")
        self.stream, self.is_gpu = self.queue.addressof_ref(), device.is_gpu

    def driver_version(self) -> str:
        return str(self.queue.sycl_device.driver_version)

    def allocate(self, size: int) -> Memory:
        return self._allocate(size, ALIGNMENT)

    def allocate_guarded(self, size: int) -> Memory:
        if self.is_gpu:
            return super().allocate_guarded(size)
        # A CPU device's memory is the process's own, and goes back to a pool that must find it accessible.
        pages = self._allocate(host.with_guard_pages(size), mmap.PAGESIZE)
        memory = host.between_guard_pages(pages.address, pages.size, pages)
        weakref.finalize(memory, _unguard, memory.address, memory.size, pages)
        return memory

    def _allocate(self, size: int, alignment: int) -> Memory:
        try:
            owner = self._bytes(size + alignment)
        except self._usm.USMAllocationError as error:
            raise MemoryError(error) from None
        memory = Memory(round_up(owner.__sycl_usm_array_interface__["data"][0], alignment), size)
        # Freeing USM doesn't wait for the kernels that use it.
        weakref.finalize(memory, self._free, owner).atexit = False
        return memory

    def _bytes(self, size: int) -> Any:
        """An object that owns `size` bytes of USM, and has the USM array interface."""
        return self._usm.MemoryUSMDevice(size, queue=self.queue)

    def _free(self, owner: object) -> None:
        self.synchronize()

    def view(self, address: int, size: int) -> Any:
        interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 1}
        interface |= {"strides": None, "syclobj": self.queue}
        return self._usm.as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=interface))

    def _write(self, address: int, image: NDArray[np.uint8]) -> None:
        self.view(address, image.size).copy_from_host(image if image.flags.writeable else image.copy())

    def _read(self, image: NDArray[np.uint8], address: int) -> None:
        self.view(address, image.size).copy_to_host(image)

    def copy(self, target: int, source: int, size: int) -> None:
        self.queue.memcpy_async(self.view(target, size), self.view(source, size), size)

    def fill(self, target: int, byte: int, size: int) -> None:
        self.view(target, size).memset(byte)

    def synchronize(self) -> None:
        self.queue.wait()


def _unguard(address: int, size: int, pages: Memory) -> None:
    host.protect_guard_pages(address, size, mmap.PROT_READ | mmap.PROT_WRITE)
