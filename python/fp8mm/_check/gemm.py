"""The C ABI's call for a problem or a layer, on any device.

The options of a call are `kernel`, `max_sms` and the flags, named as in Python.
"""

from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import fp8mm
from fp8mm._check import abi, bounds
from fp8mm._check.dtypes import DTYPES, NAMES, Array
from fp8mm._check.placement import COLUMN_MAJOR, CONTIGUOUS, Input, Layout, Output
from fp8mm._check.problem import Problem
from fp8mm._library import check, ffi, lib


class Query:
    """A call that is only asked about, which needs no memory. `layouts` go by the arrays' names."""

    _arguments = staticmethod(abi.query)

    def __init__(self, device: str, problem: Problem, **layouts: Layout) -> None:
        self.device, self.problem = device, problem
        by_column = problem.selective or problem.by_column
        self.layouts = defaultdict(Layout, {"b": COLUMN_MAJOR if by_column else CONTIGUOUS} | layouts)
        self.d = self._output()
        self.inputs = {
            name: self._input(name, values)
            for name, values in problem.arrays.items()
            if name not in problem.in_place
        }
        placed = self.inputs | dict.fromkeys(("d", *problem.in_place), self.d)
        self.fields = problem.fields({name: abi.matrix(array) for name, array in placed.items()})

    def _input(self, name: str, values: Array) -> Any:
        return self._imagine(name, values.shape, NAMES[values.dtype])

    def _output(self) -> Any:
        return self._imagine("d", self.problem.out_shape, self.problem.out_dtype)

    def _imagine(self, name: str, shape: tuple[int, ...], dtype: str) -> abi.Strided:
        strides = self.layouts[name].strides(shape, DTYPES[dtype].itemsize)
        address = 1 + ["d", *self.problem.arrays].index(name) << 40
        return SimpleNamespace(address=address, dtype=dtype, strides=strides)

    def _with(self, kernel: str | None = None, max_sms: int = 0, **flags: bool) -> Any:
        self._kernel = ffi.new("char[]", kernel.encode()) if kernel else ffi.NULL
        options = {
            "kernel": self._kernel,
            "max_sms": max_sms,
            "flags": abi.flags(**self.problem.flags, **flags),
        }
        return self._arguments(abi.struct_of(self.problem.operation), self.device, **self.fields, **options)

    def scratch_bytes(self, **options: Any) -> int:
        return abi.scratch_bytes(self.problem.operation, self._with(**options))

    def chosen_kernel(self, **options: Any) -> str:
        return abi.chosen_kernel(self.problem.operation, self._with(**options))

    def refusal(self, **options: Any) -> str | None:
        """Why the forced kernel can't take the call, or None."""
        try:
            self.scratch_bytes(**options)
        except fp8mm.Unsupported as error:
            return str(error)
        return None


class Gemm(Query):
    """A problem's arrays on a device, placed once for any number of calls."""

    _arguments = staticmethod(abi.arguments)
    _written = False
    d: Output

    def _input(self, name: str, values: Array) -> Input:
        return Input(self.device, values, self.layouts[name])

    def _output(self) -> Output:
        d = Output(self.device, self.problem.out_shape, self.problem.out_dtype, self.layouts["d"])
        for name in self.problem.in_place:
            d.hold(self.problem.arrays[name])
        return d

    def run(self, scratch: str | int | None = "enough", **options: Any) -> Array:
        """Runs the call and returns d.

        `scratch` is "enough", "short" for half of that, a number of bytes, or None. The memory is misaligned
        and not zeroed.
        """
        size = scratch or 0
        if isinstance(size, str):
            size = self.scratch_bytes(**options) // {"enough": 1, "short": 2}[size]
        arguments = self._with(**options)
        if size:
            memory = Output(self.device, (1, size), "e4m3", Layout(offset=1))
            arguments.scratch, arguments.scratch_bytes = ffi.cast("void*", memory.address), size
        if self._written:
            self.d.clear()
        self._written = True
        try:
            check(getattr(lib, f"fp8mm_{self.problem.operation}")(arguments))
        except (fp8mm.InvalidArgument, fp8mm.Unsupported):
            self.d.assert_untouched()
            raise
        if size:
            memory.fetch()
        return self.d.fetch()


class CheckedGemm(Gemm):
    def check(self, **options: Any) -> Array:
        """Runs the call, compares every element and returns d."""
        d, invariant = self.run(**options), options.get("batch_invariant", False)
        layouts = {name: layout for name, layout in self.layouts.items() if layout != CONTIGUOUS}
        fast, what = (
            options.get("fast_accum", False) and not invariant,
            f"{self.problem}, {options}, {layouts}",
        )
        self.problem.verify(d, bounds.has_narrow_sums(self.device), fast, invariant, what)
        return d
