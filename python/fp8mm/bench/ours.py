"""fp8mm as a contender, through the C ABI."""

from __future__ import annotations

import dataclasses
from typing import Any

from fp8mm._library import check, ffi, lib
from fp8mm.bench.check import check_quantized
from fp8mm.bench.matrix import BFLOAT16, E4M3, FLOAT32, Matrix
from fp8mm.bench.problems import Gemm, Quantize
from fp8mm.bench.rig import Call, Rig
from fp8mm.bench.timing import Work

_TYPES = {E4M3: lib.FP8MM_E4M3, BFLOAT16: lib.FP8MM_BFLOAT16, FLOAT32: lib.FP8MM_FLOAT32}
_FLAGS = {
    "accurate": 0,
    "fast": lib.FP8MM_FAST_ACCUM,
    "constant": lib.FP8MM_FAST_ACCUM | lib.FP8MM_CONSTANT_WEIGHTS,
}


def gemm(problem: Gemm, mode: str, kernel: str | None = None) -> Work:
    """Raises Unsupported if `kernel` can't take the problem."""
    args = _new_args("fp8mm_gemm_args", problem.rig)
    args.m, args.n, args.k = problem.shape
    args.a, args.b, args.d = _matrix(problem.a), _matrix(problem.b), _matrix(problem.d)
    args.a_scale, args.b_scale = _row_scale(problem.a_scale), _row_scale(problem.b_scale)
    args.flags = _FLAGS[mode]
    forced = ffi.new("char[]", kernel.encode()) if kernel else ffi.NULL
    args.kernel = forced

    size, text = ffi.new("size_t*"), ffi.new("const char**")
    check(lib.fp8mm_gemm_scratch_bytes(args, size))
    if size[0]:
        args.scratch, args.scratch_bytes = ffi.cast("void*", problem.scratch(size[0])), size[0]
    check(lib.fp8mm_gemm_explain(args, text))
    chosen = ffi.string(text[0]).decode().splitlines()[0]

    def call() -> None:
        args.kernel = forced  # The struct doesn't keep the string alive, so this closure must.
        args.b.data = ffi.cast("void*", problem.b.next_address())
        check(lib.fp8mm_gemm(args))

    fast = mode != "accurate"
    return Work(call, problem.b, [problem.d], lambda: problem.row_scaled.check(fast), kernel=chosen)


def linear(problem: Gemm, mode: str) -> Work:
    product = gemm(problem, mode)
    quantize_x = _quantizer(problem.x, problem.a, problem.a_scale)
    return dataclasses.replace(
        product,
        call=lambda: (quantize_x(), product.call()),
        outputs=[problem.a, problem.a_scale, problem.d],
        check=lambda: problem.linear.check(fast=mode != "accurate"),
    )


def quantize(problem: Quantize) -> Work:
    x, q, scale = problem.x, problem.q, problem.scale
    return Work(_quantizer(x, q, scale), x, [q, scale], lambda: check_quantized(x, q, scale, same_bytes=True))


def _quantizer(x: Matrix, q: Matrix, scale: Matrix) -> Call:
    args = _new_args("fp8mm_quantize_args", x.rig)
    args.rows, args.cols = x.rows, x.cols
    args.x, args.q, args.scale = _matrix(x), _matrix(q), _row_scale(scale)

    def call() -> None:
        args.x.data = ffi.cast("void*", x.next_address())
        check(lib.fp8mm_quantize(args))

    return call


def _new_args(struct: str, rig: Rig) -> Any:
    stream = ffi.cast("void*", rig.stream_handle)
    fields = {"struct_size": ffi.sizeof(struct), "device": (rig.backend, rig.index), "stream": stream}
    return ffi.new(f"{struct}*", fields)


def _matrix(matrix: Matrix) -> dict[str, Any]:
    return {
        "data": ffi.cast("void*", matrix.address),
        "type": _TYPES[matrix.dtype],
        "row_stride": matrix.strides[0],
        "col_stride": matrix.strides[1],
    }


def _row_scale(values: Matrix) -> dict[str, Any]:
    return {"values": _matrix(values), "block_rows": 1, "block_cols": lib.FP8MM_WHOLE}
