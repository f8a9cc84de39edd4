"""The suites for 2:4 and selective products. Their TFLOP/s are those of the dense product."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fp8mm.bench import ours, ours_sparse
from fp8mm.bench.matrix import Matrix
from fp8mm.bench.peers import Peers
from fp8mm.bench.problems import Gemm
from fp8mm.bench.report import Case, make_case
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.sparse_problems import Selective, SparseActivations, SparseWeights, up_projection
from fp8mm.bench.suites import Step, as_baseline, our_contenders, product_case
from fp8mm.bench.timing import Contender, Work, measure

_SHARES = (0.1, 0.3, 1.0)
_MOST_SELECTIVE_ROWS = 32


def plan(suite: str, shape: Shape) -> list[Step]:
    if suite == "selective":
        return [partial(_selective, share, shape) for share in _SHARES]
    measurers: dict[str, Callable[[Shape, Rig, Peers], Case]] = {
        "sparse-activations": _activations,
        "sparse-columns": _columns,
        "sparsify": _sparsify,
        "sparse-weights": _weights,
        "feed-forward": _feed_forward,
    }
    return [partial(measurers[suite], shape)]


def _activations(shape: Shape, rig: Rig, peers: Peers) -> Case:
    problem = SparseActivations(rig, shape)
    contenders = our_contenders(ours_sparse.sparse_activations, problem) + peers.dense(problem)
    contenders += as_baseline("dense", our_contenders(ours.gemm, problem))
    timings = measure(rig, contenders)
    return product_case("sparse-activations", str(shape), problem, problem.packed.memory, timings)


def _columns(shape: Shape, rig: Rig, peers: Peers) -> Case:
    problem, by_row = SparseActivations(rig, shape, column_major="b"), SparseActivations(rig, shape)
    contenders = our_contenders(ours_sparse.sparse_activations, problem) + peers.dense(by_row)
    contenders += as_baseline("row-major", our_contenders(ours_sparse.sparse_activations, by_row))
    return product_case(
        "sparse-columns", str(shape), problem, problem.packed.memory, measure(rig, contenders)
    )


def _sparsify(shape: Shape, rig: Rig, peers: Peers) -> Case:
    problem = SparseActivations(rig, shape)
    contenders = our_contenders(ours_sparse.sparsify_linear, problem) + peers.layers([problem])
    contenders += as_baseline("dense", our_contenders(ours_sparse.quantize_linear, problem))
    return product_case("sparsify", str(shape), problem, problem.x, measure(rig, contenders))


def _weights(shape: Shape, rig: Rig, peers: Peers) -> Case:
    problem = SparseWeights(rig, shape)
    contenders = our_contenders(ours_sparse.sparse_weights, problem, constant=True)
    contenders += as_baseline("dense", our_contenders(ours.gemm, problem, constant=True))
    contenders += peers.sparse_weights(problem) + peers.dense(problem, "limit")
    weights = problem.packed.memory
    moved = problem.a.nbytes + weights.nbytes + problem.d.nbytes
    return _case("sparse-weights", str(shape), shape, moved, weights, rig, contenders)


def _selective(share: float, shape: Shape, rig: Rig, peers: Peers) -> Case:
    problem, dense = Selective(rig, shape, share), Gemm(rig, shape)
    contenders = our_contenders(ours_sparse.selective, problem, constant=True) + peers.dense(dense)
    # It overwrites the peers' a, so it comes after their check.
    contenders += as_baseline("dense", our_contenders(ours.linear, dense, constant=True))
    moved = problem.sets[0].nbytes + problem.needed * shape.n + problem.d.nbytes
    return _case("selective", f"{shape} {share:.0%}", shape, moved, problem.b, rig, contenders)


def _feed_forward(shape: Shape, rig: Rig, peers: Peers) -> Case:
    up, back = up_projection(rig, shape), Shape(shape.m, shape.k, shape.n)
    down = SparseActivations(rig, back)
    down.x = up.d

    def block(second: Callable[[str], Work]) -> list[Contender]:
        def prepare(first: Gemm, mode: str) -> Work:
            return ours_sparse.in_sequence(ours.linear(first, mode), second(mode))

        return our_contenders(prepare, up, constant=True)

    if shape.m <= _MOST_SELECTIVE_ROWS:
        by_column = Gemm(rig, back, column_major="b")
        by_column.x = up.d
        contenders = block(partial(ours_sparse.quantize_linear, by_column, selective=True))
    else:
        contenders = block(partial(ours_sparse.sparsify_linear, down))
    contenders += as_baseline("dense", block(partial(ours_sparse.quantize_linear, down)))
    contenders += peers.layers([up, down]) + peers.bfloat16_layers([up, down])
    moved = sum(matrix.nbytes for matrix in (up.x, up.b, up.d, down.b, down.d))
    flops = 4 * shape.m * shape.n * shape.k
    return make_case("feed-forward", str(shape), shape, flops, moved, up.b, measure(rig, contenders))


def _case(
    suite: str, label: str, shape: Shape, moved: int, weights: Matrix, rig: Rig, contenders: list[Contender]
) -> Case:
    flops = 2 * shape.m * shape.n * shape.k
    return make_case(suite, label, shape, flops, moved, weights, measure(rig, contenders))
