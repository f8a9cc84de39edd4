"""The suites of single dense products and of the quantiser: what each measures, and against whom."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fp8mm._check.problems import USUAL_BLOCKS
from fp8mm.bench import floors, race
from fp8mm.bench.matrix import Matrix
from fp8mm.bench.peers import Peers
from fp8mm.bench.quantizers import Quantize
from fp8mm.bench.rig import CudaRig, Rig
from fp8mm.bench.shapes import Shape, expert_counts
from fp8mm.bench.steps import Contest, Step, baseline, ours, product_contest, with_constant
from fp8mm.bench.timing import Contender, Work
from fp8mm.bench.workload import Workload, make_workload

FORCEABLE_SUITES = ("gemm", "random", "linear")
_LAYOUT_NAMES = {"": "", "a": " a.T", "b": " b.T", "ab": " a.T b.T"}
# The shape of the experts' gamma-distributed shares: the busiest of 128 gets about four times the mean.
_EVENNESS = 2.0


def plan(suite: str, shape: Shape, pattern: str | None) -> list[Step]:
    """The suite's steps for one shape.

    In FORCEABLE_SUITES, `pattern` limits the kernels that fp8mm may use.
    """
    if suite == "layouts":
        layouts = ("a", "b", "ab") if shape == shape.aligned() else ("", "ab")
        return [Step(suite, shape, partial(_layout, x), f"{shape}{_LAYOUT_NAMES[x]}") for x in layouts]
    if suite == "quantize":
        return [Step(suite, shape, _quantize, f"{shape.m}x{shape.k}")]
    if suite in ("blocks", "random-blocks"):
        return [Step(suite, shape, _blocks, str(shape))]
    if suite.startswith("grouped"):
        set_up = partial(_grouped, suite == "grouped-blocks")
        return [Step(suite, shape, partial(set_up, x), f"{shape} G={x}") for x in expert_counts(shape)]
    forceable = {"gemm": _gemm, "random": _random, "linear": _linear}[suite]
    return [Step(suite, shape, partial(forceable, pattern), str(shape))]


def _forced(problem: Workload, pattern: str | None) -> Callable[[str], Work]:
    return lambda mode: problem.work(mode, pattern and race.winner(problem, mode, pattern))


def _gemm(pattern: str | None, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    problem = make_workload(rig, shape)
    by_tensor = problem.scaled("tensor", "tensor")
    contenders = ours(_forced(problem, pattern), with_constant(rig.modes, rig, shape))
    if rig.vendor in ("hip", "sycl"):
        contenders += baseline("tensor", by_tensor.work, rig.modes)
    contenders += peers.row_scaled(problem) + peers.on_gpu(by_tensor, "torch", role="limit")
    contenders += peers.on_gpu(problem, "bfloat16", role="limit")
    contenders += peers.on_gpu(problem.scaled(*USUAL_BLOCKS), "DeepGEMM", role="limit")
    if isinstance(rig, CudaRig) and shape.regime == "decode":
        read = partial(floors.read_weights, rig, problem)
        contenders.append(Contender("read", "limit", "any", partial(read, early=False)))
        contenders.append(Contender("read", "limit", "constant", partial(read, early=True)))
    return product_contest(problem, contenders)


def _random(pattern: str | None, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    problem = make_workload(rig, shape)
    return product_contest(problem, ours(_forced(problem, pattern), rig.modes) + peers.row_scaled(problem))


def _linear(pattern: str | None, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    problem = make_workload(rig, shape).from_floats()
    contenders = ours(_forced(problem, pattern), with_constant(rig.modes, rig, shape))
    return product_contest(problem, contenders + peers.on(problem, "bfloat16"))


def _layout(column_major: str, shape: Shape, rig: Rig, _: Peers) -> Contest:
    problem, aligned = make_workload(rig, shape, column_major), make_workload(rig, shape.aligned())
    return product_contest(
        problem, ours(problem.work, rig.modes) + baseline("aligned", aligned.work, rig.modes)
    )


def _quantize(shape: Shape, rig: Rig, peers: Peers) -> Contest:
    problem = Quantize(rig, shape.m, shape.k)
    contenders = [
        Contender("fp8mm", "ours", "any", problem.work),
        Contender("copy", "limit", "any", partial(floors.copy, problem)),
        *peers.on_gpu(problem, "MSLK"),
    ]
    return Contest(
        contenders, 0, problem.x.nbytes + problem.q.nbytes + problem.scale.nbytes, problem.rotation
    )


def _blocks(shape: Shape, rig: Rig, peers: Peers) -> Contest:
    """Block scales move every partial sum to float32 anyway, so there is no fast mode."""
    by_row, modes = make_workload(rig, shape), with_constant(["accurate"], rig, shape)
    problem = by_row.scaled(*USUAL_BLOCKS)
    rivals = peers.on_gpu(problem, "DeepGEMM", "torch", "Humming", "FlashInfer")
    return product_contest(problem, ours(problem.work, modes) + rivals + baseline("rows", by_row.work, modes))


def _grouped(by_block: bool, experts: int, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    generator = np.random.default_rng(experts)
    sizes = generator.multinomial(shape.m, generator.dirichlet(np.full(experts, _EVENNESS)))
    group_sizes = Matrix.of(rig, sizes.astype(np.int32)[None])
    rows = replace(make_workload(rig, shape, experts=experts), group_sizes=group_sizes)
    blocks = rows.scaled(*USUAL_BLOCKS)
    if by_block:
        contenders = ours(blocks.work, ["accurate"]) + baseline("rows", rows.work, ["accurate"])
    else:
        contenders = ours(rows.work, rig.modes) + peers.on_gpu(rows, "MSLK", "torch")
    contenders += peers.on_gpu(blocks, "DeepGEMM", role="peer" if by_block else "limit")
    moved = rows.a.nbytes + int(np.count_nonzero(sizes)) * shape.n * shape.k + rows.d.nbytes
    return Contest(contenders, rows.flops, moved, rows.rotation)
