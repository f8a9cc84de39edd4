"""Puts a matrix, or a batch, on a device in any layout, with poison in every byte around its elements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fp8mm._check.compare import require
from fp8mm._check.dtypes import DTYPES, NAMES, NAN_CODES, Array, bits
from fp8mm._runtime import ALIGNMENT, open_runtime, round_up

# This byte makes a huge but finite value in every float type. A NaN wouldn't do: a quantiser leaves NaNs out
# of amax, which would hide the stray read.
CANARY = 0x7B


@dataclass(frozen=True)
class Layout:
    column_major: bool = False
    step: int = 1  # Between neighbours in a line: a row, or a column if column-major.
    pad: int = 0  # Elements after each line.
    align: int = 1  # Lines start a multiple of this many bytes apart.
    flip_rows: bool = False
    flip_cols: bool = False
    gap: int = 0  # Elements after each matrix of a batch.
    interleaved: bool = False  # A batch's first lines come first, then its second lines.
    flip_batch: bool = False
    offset: int = 0  # Elements from an aligned address to the lowest one used.
    guard: str | None = None  # The matrix touches an unmapped page at its "start" or "end"; overrides offset.

    def __repr__(self) -> str:
        return f"Layout({', '.join(f'{k}={v!r}' for k, v in vars(self).items() if v != getattr(Layout, k))})"

    def strides(self, shape: Sequence[int], itemsize: int) -> list[int]:
        *batch, rows, cols = shape
        length, lines = (rows, cols) if self.column_major else (cols, rows)
        line = round_up(max(length, 1) * self.step + self.pad, max(self.align // itemsize, 1))
        matrix = max(lines, 1) * line + self.gap
        if batch and self.interleaved:
            matrix, line = line, line * batch[0]
        row, col = (self.step, line) if self.column_major else (line, self.step)
        flips = self.flip_batch, self.flip_rows, self.flip_cols
        strides = [-size if flip else size for size, flip in zip((matrix, row, col), flips, strict=True)]
        return strides[-len(shape) :]


Layouts = Mapping[str, Layout]  # By the name of the array.

CONTIGUOUS = Layout()
ALIGNED = Layout(align=16)
PADDED = Layout(align=16, pad=16, gap=48)
MISALIGNED = Layout(align=16, offset=1)
COLUMN_MAJOR = Layout(column_major=True)
PADDED_COLUMNS = Layout(column_major=True, align=16, pad=16)
REVERSED = Layout(flip_rows=True, flip_cols=True, flip_batch=True)
SCATTERED = Layout(step=3, pad=1, gap=1, offset=1)


class Placed:
    """An array on a device: `address` of its first element, `strides` in elements, and `dtype` by name."""

    def __init__(
        self,
        device: str,
        shape: tuple[int, ...],
        dtype: str,
        layout: Layout,
        strides: Sequence[int],
        poison: int,
        margin: int,
    ) -> None:
        self.shape, self.dtype, self.strides = shape, dtype, strides
        itemsize = DTYPES[dtype].itemsize
        reaches = [(size - 1) * stride * itemsize for size, stride in zip(shape, strides, strict=True)]
        extent = sum(map(abs, reaches)) + itemsize if all(shape) else 0
        before = 0 if layout.guard == "start" else margin + layout.offset * itemsize
        after = 0 if layout.guard == "end" else margin
        self._image = np.full(before + extent + after, poison, np.uint8)
        self._origin = before - (sum(min(reach, 0) for reach in reaches) if extent else 0)
        self._runtime = runtime = open_runtime(device)
        self.memory = (runtime.allocate_guarded if layout.guard else runtime.allocate)(len(self._image))
        unused = self.memory.size - len(self._image) if layout.guard == "end" else 0
        self._start = self.memory.address + unused
        self.address = self._start + self._origin

    def _elements(self, image: Array) -> Array:
        itemsize = DTYPES[self.dtype].itemsize
        strides = [stride * itemsize for stride in self.strides]
        if not all(self.shape):
            return np.empty(self.shape, f"u{itemsize}")
        return np.ndarray(self.shape, f"u{itemsize}", image, self._origin, strides)


class Input(Placed):
    """Holds `values`. A dimension that numpy broadcasts gets stride 0."""

    def __init__(self, device: str, values: Array, layout: Layout = CONTIGUOUS) -> None:
        dtype = NAMES[values.dtype]
        strides = layout.strides(values.shape, values.itemsize)
        strides = [stride if given else 0 for stride, given in zip(strides, values.strides, strict=True)]
        super().__init__(device, values.shape, dtype, layout, strides, NAN_CODES.get(dtype, CANARY), margin=0)
        self._elements(self._image)[...] = bits(values)
        self._runtime.write(self._start, self._image)

    def assert_unchanged(self) -> None:
        now = self._runtime.read(self._start, len(self._image))
        require(np.array_equal(now, self._image), "the call wrote to an input")


class Output(Placed):
    """Holds canaries until a call writes it."""

    def __init__(self, device: str, shape: tuple[int, ...], dtype: str, layout: Layout = CONTIGUOUS) -> None:
        strides = layout.strides(shape, DTYPES[dtype].itemsize)
        super().__init__(device, shape, dtype, layout, strides, CANARY, margin=ALIGNMENT)
        self.clear()

    def hold(self, values: Array) -> None:
        """Fills the output with these values instead of canaries, for a call that also reads it."""
        self._elements(self._image)[...] = bits(values)
        self.clear()

    def clear(self) -> None:
        self._runtime.write(self._start, self._image)

    def fetch(self) -> Array:
        """The elements, after checking that no byte between or around them has changed."""
        image = self._runtime.read(self._start, len(self._image))
        elements = self._elements(image)
        values = elements.copy()
        elements[...] = self._elements(self._image)
        self._assert_as_before(image, "outside the output's elements")
        return values.view(DTYPES[self.dtype])

    def assert_untouched(self) -> None:
        self._assert_as_before(self._runtime.read(self._start, len(self._image)), "though it should not have")

    def _assert_as_before(self, image: Array, what: str) -> None:
        stray = np.flatnonzero(image != self._image)
        if len(stray):
            raise AssertionError(
                f"the call wrote {len(stray)} bytes {what}, the first at byte {stray[0] - self._origin} "
                f"of a {self.dtype} {self.shape} with strides {self.strides}"
            )
