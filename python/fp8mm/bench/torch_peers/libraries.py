"""Each library's product with one workload's weights, which are first laid out as it wants them, untimed."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import NamedTuple

from fp8mm._runtime import round_up
from fp8mm.bench.torch_peers.glue import Routing
from fp8mm.bench.torch_peers.humming import Humming
from fp8mm.bench.torch_peers.tensors import Tensor, by_column, clones, copies, tensor, torch
from fp8mm.bench.workload import Workload

# Takes a, its scales and the turn.
Multiply = Callable[[Tensor, Tensor, int], Tensor]


class Grouped(NamedTuple):
    multiply: Callable[[Tensor, Tensor, int, Routing], Tensor]
    tile: int = 1  # Each group is padded to a multiple of this many rows.
    # Whether it reads and writes rows in the order of the choices, and needs the expert of each tile.
    gathers: bool = False


def scaling(library: str, problem: Workload) -> str | None:
    """How the library wants its input, in the glue's terms."""
    if library == "bfloat16" or problem.weight_only:
        return None
    return "row" if isinstance(problem.b_block, str) else "block" if library == "Humming" else "columns"


def single(library: str, problem: Workload, fast: bool) -> Multiply:
    if library == "Humming":
        return Humming(problem, problem.a.rows).multiply
    if library == "bfloat16":
        floats = _dequantized(problem)
        return lambda a, _, turn: torch.nn.functional.linear(a, floats[turn])
    makers = {
        "torch": _torch,
        "MSLK": _mslk,
        "DeepGEMM": _deepgemm,
        "FlashInfer": _flashinfer,
        "torchao": _torchao,
    }
    return makers[library](problem, fast)


def _torch(problem: Workload, fast: bool) -> Multiply:
    weights, b_scale = [b.t() for b in copies(problem.b)], tensor(problem.b_scale)
    if isinstance(problem.b_block, str):
        b_scale = b_scale.view(1, -1) if problem.b_block == "row" else b_scale.view(())
    else:
        b_scale = (by_column(b_scale) if len(b_scale) == problem.b.rows else _in_fours(b_scale)).t()
    options = {"out_dtype": torch.bfloat16, "use_fast_accum": fast}
    return lambda a, a_scale, turn: torch._scaled_mm(a, weights[turn], a_scale, b_scale, **options)


def _in_fours(scales: Tensor) -> Tensor:
    """128x128 scales for cuBLAS, which reads rows that are padded to a multiple of four.

    `torch._scaled_mm` passes on only the address, and insists on the unpadded shape and strides.
    """
    rows, blocks = scales.shape
    stored = torch.nn.functional.pad(scales, (0, -blocks % 4))
    return stored.flatten()[: rows * blocks].view(rows, blocks)


def _mslk(problem: Workload, fast: bool) -> Multiply:
    multiply, weights, b_scale = (
        torch.ops.mslk.f8f8bf16_rowwise,
        copies(problem.b),
        tensor(problem.b_scale).view(-1),
    )
    return lambda a, a_scale, turn: multiply(a, weights[turn], a_scale.view(-1), b_scale, use_fast_accum=fast)


def _deepgemm(problem: Workload, _: bool) -> Multiply:
    library, weights, b_scale = (
        importlib.import_module("deep_gemm"),
        copies(problem.b),
        tensor(problem.b_scale),
    )

    def multiply(a: Tensor, a_scale: Tensor, turn: int) -> Tensor:
        d = a.new_empty(len(a), problem.b.rows, dtype=torch.bfloat16)
        library.fp8_gemm_nt((a, a_scale), (weights[turn], b_scale), d)
        return d

    return multiply


def _flashinfer(problem: Workload, _: bool) -> Multiply:
    multiply = importlib.import_module("flashinfer.gemm").fp8_blockscale_gemm_sm90
    weights, b_scale = copies(problem.b), tensor(problem.b_scale)
    return lambda a, a_scale, turn: multiply(a, weights[turn], a_scale, b_scale)


def _torchao(problem: Workload, _: bool) -> Multiply:
    """torchao's 2:4 product. It compresses b, which is 2:4 already, on another stream, hence the waits."""
    operators, b_scale = importlib.import_module("torchao.ops"), tensor(problem.b_scale).view(-1)
    torch.cuda.synchronize()
    parts = operators.to_sparse_semi_structured_cutlass_sm9x_f8(tensor(problem.b))
    torch.cuda.synchronize()
    values, meta = (clones(part, problem.b) for part in parts)
    return lambda a, a_scale, turn: operators.rowwise_scaled_linear_sparse_cutlass_f8f8(
        a, a_scale.view(-1), values[turn], meta[turn], b_scale, None, torch.bfloat16
    )


def grouped(library: str, problem: Workload, fast: bool, rows: int, top: int = 1) -> Grouped:
    """The library's grouped product for `rows` rows.

    One that gathers makes `top` of them from each row of a.
    """
    if library == "Humming":
        humming = Humming(problem, rows, top)
        return Grouped(humming.multiply, humming.tile, gathers=True)
    weights = _dequantized(problem) if library == "bfloat16" else copies(problem.b)
    b_scale = tensor(problem.b_scale)

    def multiply(a: Tensor, a_scale: Tensor, turn: int, routing: Routing) -> Tensor:
        b = weights[turn % len(weights)]
        if library == "bfloat16":
            return torch._grouped_mm(a, b.mT, offs=routing.ends)
        if library == "DeepGEMM":
            d = a.new_empty(len(a), problem.b.rows, dtype=torch.bfloat16)
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), (b, b_scale), d, routing.owners)
            return d
        scales = a_scale.view(-1), b_scale.view(problem.batch, -1)
        if library == "MSLK":
            return torch.ops.mslk.f8f8bf16_rowwise_grouped_stacked(a, b, *scales, routing.sizes)
        options = {"out_dtype": torch.bfloat16, "use_fast_accum": fast}
        return torch._scaled_grouped_mm(a, b.mT, *scales, offs=routing.ends, **options)

    if library != "DeepGEMM":
        return Grouped(multiply)
    deep_gemm = importlib.import_module("deep_gemm")
    return Grouped(multiply, int(deep_gemm.get_mk_alignment_for_contiguous_layout()))


def most_rows(choices: int, experts: int, tile: int) -> int:
    """The rows that are enough for any routing, once each group is padded to a multiple of `tile`."""
    return round_up(choices + min(choices, experts) * (tile - 1), tile)


def _dequantized(problem: Workload) -> list[Tensor]:
    """Row-major copies of the weights in bfloat16."""
    (_, n, k), block = problem.shape, problem.block("b")
    codes, scales = (tensor(x).reshape(-1, x.rows, x.cols) for x in (problem.b, problem.b_scale))
    floats = codes.new_empty(codes.shape, dtype=torch.bfloat16)
    for target, matrix, scale in zip(floats, codes, scales.float(), strict=True):
        if isinstance(block, tuple):
            scale = scale.repeat_interleave(block[0], 0)[:n].repeat_interleave(block[1], 1)[:, :k]
        target.copy_(matrix.float() * scale)
    return clones(floats.view(problem.b.shape), problem.b)
