"""The operands of the quantiser and the sparsifier, and fp8mm's calls on them."""

from __future__ import annotations

import math

from fp8mm._check import abi
from fp8mm._library import check, ffi, lib
from fp8mm._runtime import Call, round_up
from fp8mm.bench.check import check_quantized
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.rig import Rig
from fp8mm.bench.timing import Work

_PADDING = 128
_META_BYTES = _PADDING // 8


class Quantize:
    """bfloat16 rows to FP8 with row scales."""

    def __init__(self, rig: Rig, rows: int, cols: int) -> None:
        self.rotation = Rotation.beyond_cache(rig, 2 * rows * cols)
        self.x = Matrix(rig, (rows, cols), "bfloat16", self.rotation.copies).randomize(seed=1)
        self.q, self.scale = Matrix(rig, (rows, cols), rig.format), Matrix(rig, (rows, 1), "float32")

    def work(self) -> Work:
        x, q, scale = self.x, self.q, self.scale
        args = abi.arguments("fp8mm_quantize_args", x.rig.device, q=q.fields(), **_rows(x, scale))

        def call() -> None:
            args.x.data = ffi.cast("void*", x.address_at(self.rotation.next_copy()))
            check(lib.fp8mm_quantize(args))

        return Work(call, self.rotation, [q, scale], lambda: check_quantized(x, q, scale, same_bytes=True))


class Packed:
    """The floats `source`, after `activation`, as a 2:4 matrix. `sparsify()` writes its first copy again."""

    def __init__(self, source: Matrix, activation: str | None = None, rotate: bool = False) -> None:
        rig, (rows, cols), self.activation = source.rig, source.shape, activation
        width = round_up(cols, _PADDING)
        shapes = (rows, width // 2), (width // _PADDING, round_up(rows, _PADDING), _META_BYTES)
        self.nbytes = sum(map(math.prod, shapes))
        self.rotation = Rotation.beyond_cache(rig, self.nbytes) if rotate else Rotation()
        self.values = Matrix(rig, shapes[0], rig.format, self.rotation.copies)
        self.meta = Matrix(rig, shapes[1], "uint8", self.rotation.copies)
        self.scale = Matrix(rig, (rows, 1), "float32")
        args = abi.arguments("fp8mm_sparsify_args", rig.device, **_rows(source, self.scale))
        args.values, args.meta = self.values.fields(), self.meta.fields()
        args.activation = abi.activation(activation)
        self.sparsify: Call = lambda: check(lib.fp8mm_sparsify(args))
        self.sparsify()
        self.values.replicate()
        self.meta.replicate()


def _rows(x: Matrix, scale: Matrix) -> abi.Fields:
    scales = {"values": scale.fields(), **abi.covering("row")}
    return {"rows": x.rows, "cols": x.cols, "x": x.fields(), "scale": scales}
