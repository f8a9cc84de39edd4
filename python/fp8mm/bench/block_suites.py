"""The suites for block scales and for mixtures of experts."""

from __future__ import annotations

from functools import partial

import numpy as np

from fp8mm.bench import ours
from fp8mm.bench.block_problems import Blocks, Grouped
from fp8mm.bench.peers import Peers
from fp8mm.bench.report import Case, make_case
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape, expert_counts
from fp8mm.bench.suites import Step, as_baseline, our_contenders, product_case
from fp8mm.bench.timing import Contender, measure


def plan(suite: str, shape: Shape) -> list[Step]:
    if suite == "blocks":
        return [partial(_blocks, shape)]
    return [partial(_grouped, suite, shape, experts) for experts in expert_counts(shape)]


def _without_fast(contenders: list[Contender]) -> list[Contender]:
    """Block scales move every partial sum to float32 anyway."""
    return [each for each in contenders if each.mode != "fast"]


def _blocks(shape: Shape, rig: Rig, peers: Peers) -> Case:
    problem = Blocks(rig, shape)
    contenders = _without_fast(our_contenders(ours.blocks, problem, constant=True)) + peers.blocks(problem)
    contenders += _without_fast(as_baseline("rows", our_contenders(ours.gemm, problem, constant=True)))
    return product_case("blocks", str(shape), problem, problem.a, measure(rig, contenders))


def _grouped(suite: str, shape: Shape, experts: int, rig: Rig, peers: Peers) -> Case:
    problem = Grouped(rig, shape, experts)
    by_row = our_contenders(ours.grouped, problem)
    if suite == "grouped":
        contenders = by_row + peers.grouped(problem)
    else:
        by_block = our_contenders(partial(ours.grouped, by_block=True), problem)
        contenders = _without_fast(by_block + as_baseline("rows", by_row)) + peers.grouped_blocks(problem)
    m, n, k = shape
    moved = problem.a.nbytes + int(np.count_nonzero(problem.sizes)) * n * k + problem.d.nbytes
    return make_case(
        suite, f"{shape} G={experts}", shape, 2 * m * n * k, moved, problem.b, measure(rig, contenders)
    )
