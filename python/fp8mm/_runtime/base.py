"""What the tools need of a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Call = Callable[[], object]

ALIGNMENT = 256


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


@dataclass(eq=False)
class Memory:
    """Bytes at a multiple of ALIGNMENT, which are freed when this is collected."""

    address: int
    size: int
    owner: object = None
    guarded: bool = False


class Runtime(ABC):
    """One device. Its methods, and calls that are given `stream`, take effect in the order they are made."""

    is_gpu = True
    has_graphs = False
    stream = 0

    def driver_version(self) -> str | None:
        return None

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """Allocates exactly `size` bytes, so that a memory checker catches an overrun of a single byte."""

    def allocate_guarded(self, size: int) -> Memory:
        """Whole pages between two that can't be accessed, or plain memory if the device can't do that."""
        return self.allocate(round_up(max(size, 1), ALIGNMENT))

    def write(self, address: int, array: NDArray[Any]) -> None:
        """Copies the array's elements, in row-major order, to the device."""
        if array.size:
            self._write(address, np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        image = np.empty(size, np.uint8)
        if size:
            self._read(image, address)
        return image

    @abstractmethod
    def _write(self, address: int, image: NDArray[np.uint8]) -> None: ...

    @abstractmethod
    def _read(self, image: NDArray[np.uint8], address: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def fill(self, target: int, byte: int, size: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def record(self, enqueue: Call) -> Call:
        """Returns a function that repeats the work that `enqueue` puts on the stream."""
        return enqueue

    def time(self, runs: Sequence[Call]) -> list[float]:
        """The microseconds that each run takes, one after the other."""
        times = []
        self.synchronize()
        for run in runs:
            start = time.perf_counter()
            run()
            self.synchronize()
            times.append((time.perf_counter() - start) * 1e6)
        return times
