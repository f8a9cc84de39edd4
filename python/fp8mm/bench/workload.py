"""One call's operands on a device, which all contenders share; fp8mm's call on them; and its check."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fp8mm import Quantized, reference
from fp8mm._blocks import Block
from fp8mm._check import abi
from fp8mm._check.description import Description
from fp8mm._check.dtypes import FORMATS, NAMES, Array, cast
from fp8mm._library import check, ffi, lib
from fp8mm._runtime import Memory
from fp8mm.bench.check import SAMPLED_COLS, SAMPLED_ROWS, Product, sample
from fp8mm.bench.matrix import CODE_DEVIATIONS, Matrix, Rotation
from fp8mm.bench.quantizers import Packed
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.timing import Work

_MODES = {
    "accurate": 0,
    "fast": lib.FP8MM_FAST_ACCUM,
    "constant": lib.FP8MM_FAST_ACCUM | lib.FP8MM_CONSTANT_WEIGHTS,
}
_CHECKED_GROUPS = 4  # The groups checked besides the largest and the smallest, spread over those with rows.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Workload(Description[Matrix]):
    """A call whose arrays are on a device.

    Scales are always matrices here, so each comes with its block. For a 2:4 operand, `a` or `b` holds the
    floats that `packed` was made from.
    """

    d: Matrix
    rotation: Rotation
    packed: Packed | None = None

    @property
    def rig(self) -> Rig:
        return self.d.rig

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape)

    def scaled(self, a_block: Block, b_block: Block, dtype: str = "float32", gain: float = 1) -> Self:
        """With new scales, under which a's values are near 1 and b's near `gain`."""
        a_scale = _scales(self.a, a_block, dtype, 1, seed=4) if NAMES[self.a.dtype] in FORMATS else None
        b_scale = _scales(self.b, b_block, dtype, gain, seed=3)
        return replace(self, a_scale=a_scale, b_scale=b_scale, a_block=a_block, b_block=b_block)

    def from_floats(self, x: Matrix | None = None, **changes: Any) -> Self:
        """With a float input, by default a random one."""
        x = x or Matrix(self.rig, self.a.shape, "bfloat16").randomize(seed=1)
        return replace(self, a=x, a_scale=None, **changes)

    def sparsified(self, name: str, activation: str | None = None) -> Self:
        """With a random 2:4 matrix for "a" or "b"."""
        source = Matrix(self.rig, getattr(self, name).shape, "bfloat16").randomize(seed=1 + (name == "b"))
        packed = Packed(source, activation, rotate=name == "b")
        changes: dict[str, Any] = {name: source, f"{name}_scale": packed.scale}
        rotation = packed.rotation if name == "b" else self.rotation
        return replace(self, sparse=name, packed=packed, rotation=rotation, **changes)

    def work(self, mode: str, kernel: str | None = None) -> Work:
        """fp8mm's call in this mode. Raises Unsupported if `kernel` can't take it."""
        call, chosen = self.caller(mode, kernel)
        is_fast = mode != "accurate" and not (self.selective or isinstance(self.b_block, tuple))
        return Work(
            lambda: call(self.rotation.next_copy()),
            self.rotation,
            [self.d],
            lambda: self.check(is_fast),
            kernel=chosen,
        )

    def caller(self, mode: str, kernel: str | None = None) -> tuple[Callable[[int], None], str]:
        """A function that makes the call on one turn's copies, and the name of its kernel."""
        function, flags = getattr(lib, f"fp8mm_{self.operation}"), _MODES[mode] | abi.flags(**self.flags)
        forced = ffi.new("char[]", kernel.encode()) if kernel else ffi.NULL

        def arguments(turn: int) -> Any:
            args = self._structs(turn)
            args.flags, args.kernel = flags, forced
            return args

        size = abi.scratch_bytes(self.operation, arguments(0))
        scratch = ffi.cast("void*", self._scratch(size).address if size else 0)

        def call(turn: int) -> None:
            args = arguments(turn)
            args.scratch, args.scratch_bytes = scratch, size
            check(function(args))

        return call, abi.chosen_kernel(self.operation, arguments(0))

    @functools.cached_property
    def _structs(self) -> Callable[[int], Any]:
        """The struct of each turn is filled once for all contenders, so that a call costs the host little."""
        matrices = {name: x for name, x in vars(self).items() if isinstance(x, Matrix)}
        if self.packed:
            matrices |= {f"{self.sparse}": self.packed.values, f"{self.sparse}_meta": self.packed.meta}
        if self.norm:
            matrices["norm"] = self.norm.weight
        if self.down:
            matrices |= {"down_b": self.down.b, "down_b_scale": self.down.b_scale}
        # A closure over `self` would be a cycle, and keep the device's memory until the collector runs.
        struct, device, description = abi.struct_of(self.operation), self.rig.device, replace(self)

        @functools.cache
        def filled(turn: int) -> Any:
            placed = {name: matrix.fields(turn) for name, matrix in matrices.items()}
            return abi.arguments(struct, device, **description.fields(placed))

        return filled

    @functools.cached_property
    def _scratch(self) -> Callable[[int], Memory]:
        return functools.cache(self.rig.runtime.allocate)

    def check(self, fast: bool) -> float:
        """Checks a single product's result. Returns the relative error, or raises WrongResult."""
        return max(product.check(fast) for product in self._products)

    @property
    def sizes(self) -> Array:
        """The rows of each group in the first turn."""
        if self.group_sizes is None:
            return np.array(self.shape[:1])
        return np.asarray(self.group_sizes.known_rows(np.arange(1))[0])

    @functools.cached_property
    def _products(self) -> list[Product]:
        sizes, cols, products = self.sizes, sample(self.shape[1], SAMPLED_COLS), []
        starts, used = np.cumsum(sizes) - sizes, np.flatnonzero(sizes)
        spread = used[np.linspace(0, len(used) - 1, _CHECKED_GROUPS).astype(int)]
        for group in {*spread, used[sizes[used].argmin()], sizes.argmax()}:
            rows = starts[group] + sample(int(sizes[group]), SAMPLED_ROWS)
            a = self._values("a", rows)
            if self.is_layer and not self.weight_only:
                a = _floats(reference.quantize(a, activation=self.activation, **self.input_scaling))
            products.append(Product(self.d, rows, cols, a, self._values("b", cols, int(group))))
        return products

    def _values(self, name: str, rows: Array, member: int = 0) -> Array:
        codes, scale = getattr(self, name).known_rows(rows, member), getattr(self, f"{name}_scale")
        if self.packed and name == self.sparse:
            return _floats(
                reference.sparsify(codes, format=self.rig.format, activation=self.packed.activation)
            )
        if scale is None:
            return np.asarray(codes, np.float64)
        block = self.block(name)
        height, width = (
            block if isinstance(block, tuple) else (1 if block == "row" else lib.FP8MM_WHOLE, self.shape[2])
        )
        scales = scale.known_rows(rows // height, member).astype(np.float32)
        return _floats(Quantized(codes, scales, block=(1, width)))


def make_workload(
    rig: Rig,
    shape: Shape,
    column_major: str = "",
    *,
    formats: tuple[str, str] | None = None,
    experts: int = 0,
    rotation: Rotation | None = None,
) -> Workload:
    """Random operands with row scales, and a 16-bit result. `column_major` may hold "a" and "b"."""
    (m, n, k), (a_type, b_type) = shape, formats or (rig.format, rig.format)
    b_shape = (experts, n, k) if experts else (n, k)
    rotation = rotation or Rotation.beyond_cache(rig, math.prod(b_shape))
    a = Matrix(rig, (m, k), a_type, column_major="a" in column_major).randomize(seed=1)
    b = Matrix(rig, b_shape, b_type, rotation.copies, "b" in column_major).randomize(seed=2)
    d = Matrix(rig, (m, n), "bfloat16" if a_type in FORMATS else a_type)
    return Workload(a, b, None, b, weight_only=a_type not in FORMATS, d=d, rotation=rotation).scaled(
        "row", "row"
    )


def _scales(matrix: Matrix, block: Block, dtype: str, gain: float, seed: int) -> Matrix:
    """Random scales that all differ, so that using another row's or block's scale shows."""
    shape = (*matrix.shape[:-2], *abi.scale_shape(matrix.rows, matrix.cols, block))
    values = np.random.default_rng(seed).uniform(0.5, 2, shape) * gain / CODE_DEVIATIONS[NAMES[matrix.dtype]]
    return Matrix.of(matrix.rig, cast(values, dtype))


def _floats(q: Any) -> Array:
    return reference.dequantize(q, "float64")
