"""The peers on a single product, dense or grouped, and on the quantiser."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fp8mm._check.dtypes import NAMES, Array
from fp8mm._runtime import round_up
from fp8mm.bench.check import check_quantized
from fp8mm.bench.matrix import Matrix
from fp8mm.bench.quantizers import Quantize
from fp8mm.bench.timing import Work
from fp8mm.bench.torch_peers import libraries
from fp8mm.bench.torch_peers.glue import Routing
from fp8mm.bench.torch_peers.tensors import Tensor, by_column, copies, padded, tensor, torch
from fp8mm.bench.workload import Workload


def single(library: str, problem: Workload, fast: bool) -> Work:
    if library == "bfloat16":
        x = problem.a if NAMES[problem.a.dtype] == "bfloat16" else None
        d = (
            problem.d
            if NAMES[problem.d.dtype] == "bfloat16"
            else Matrix(problem.rig, problem.d.shape, "bfloat16")
        )
        problem = problem.from_floats(x, weight_only=True, d=d)
    multiply, a, a_scale = (
        libraries.single(library, problem, fast),
        tensor(problem.a),
        tensor(problem.a_scale),
    )
    if libraries.scaling(library, problem) == "columns":
        a, a_scale = padded(a), by_column(padded(a_scale))
    elif problem.a_block == "tensor" and a_scale is not None:
        a_scale = a_scale.view(())
    # bfloat16 and Humming may add the parts of a split K in bfloat16, so they get the wider bound.
    is_rough = fast or library in ("bfloat16", "Humming")
    return _work(problem, lambda turn: multiply(a, a_scale, turn), is_rough, slice(problem.a.rows))


def grouped(library: str, problem: Workload, fast: bool) -> Work:
    a, a_scale, sizes = tensor(problem.a), tensor(problem.a_scale), problem.sizes.astype(np.int64)
    multiply, tile, _ = libraries.grouped(library, problem, fast, len(a))

    def upload(array: Array, dtype: DTypeLike = np.int32) -> Tensor:
        return torch.as_tensor(array.astype(dtype), device=a.device)

    if tile == 1:
        routing = Routing(None, None, None, upload(sizes, np.int64), upload(np.cumsum(sizes)))
        return _work(problem, lambda turn: multiply(a, a_scale, turn, routing), fast, slice(None))

    # DeepGEMM wants each group padded: to one size while they are small, and else to whole tiles.
    mean = math.ceil(len(a) / len(sizes))
    heights = np.array([round_up(sizes.max() if mean < tile else size, tile) for size in sizes])
    places = np.repeat(np.cumsum(heights) - heights - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(a))
    owners, index = np.full(heights.sum(), -1), upload(places, np.int64)
    owners[places] = np.repeat(np.arange(len(sizes)), sizes)
    codes, scales = (
        x.new_zeros(len(owners), x.shape[1]).index_copy_(0, index, x) for x in (a.view(torch.uint8), a_scale)
    )
    if mean >= tile:
        left, routing = (
            (codes.view(a.dtype), by_column(scales)),
            Routing(None, None, upload(owners), None, None),
        )
        return _work(problem, lambda turn: multiply(*left, turn, routing), fast, index)
    masked, counts = importlib.import_module("deep_gemm").fp8_m_grouped_gemm_nt_masked, upload(sizes)
    left = (
        codes.view(a.dtype).unflatten(0, (len(sizes), -1)),
        by_column(scales.unflatten(0, (len(sizes), -1))),
    )
    weights, b_scale = copies(problem.b), tensor(problem.b_scale)

    def call(turn: int) -> Tensor:
        d = a.new_empty(*left[0].shape[:2], problem.b.rows, dtype=torch.bfloat16)
        masked(left, (weights[turn], b_scale), d, counts, mean)
        return d.flatten(0, 1)

    return _work(problem, call, fast, index)


def _work(problem: Workload, call: Callable[[int], Tensor], fast: bool, rows: object) -> Work:
    """Wraps `call`, from whose result `rows` picks the rows of d."""
    d, rotation = tensor(problem.d), problem.rotation
    return Work(
        lambda: call(rotation.next_copy()),
        rotation,
        [problem.d],
        lambda: problem.check(fast),
        lambda result: d.copy_(result[rows]),
    )


def mslk_quantize(problem: Quantize) -> Work:
    quantize = importlib.import_module("mslk.quantize.triton.fp8_quantize").triton_quantize_fp8_row
    x, q, scale = problem.x, problem.q, problem.scale
    inputs, codes, scales = copies(x), tensor(q), tensor(scale).view(-1)
    return Work(
        lambda: quantize(inputs[problem.rotation.next_copy()]),
        problem.rotation,
        [q, scale],
        lambda: check_quantized(x, q, scale, same_bytes=False),
        lambda result: (codes.copy_(result[0]), scales.copy_(result[1])),
    )
