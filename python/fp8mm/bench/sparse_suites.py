"""The suites for 2:4 and selective products. Their TFLOP/s are those of the dense product.

On the CPU they are measured against fp8mm's own dense products alone.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from fp8mm._check.dtypes import cast
from fp8mm.bench.layers import Layers, squared_relu_block
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.peers import Peers
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.steps import Contest, SetUp, Step, baseline, ours, product_contest, with_constant
from fp8mm.bench.timing import Work
from fp8mm.bench.workload import Workload, make_workload

_SHARES = (0.1, 0.3, 1.0)
_MOST_SELECTIVE_ROWS = 32
_DENSE_PEERS = ("torch", "MSLK")


def plan(suite: str, shape: Shape) -> list[Step]:
    if suite == "selective":
        return [Step(suite, shape, partial(_selective, share), f"{shape} {share:.0%}") for share in _SHARES]
    set_up: dict[str, SetUp] = {
        "sparse-activations": partial(_activations, ""),
        "sparse-columns": partial(_activations, "b"),
        "sparsify": _sparsify,
        "sparse-weights": _weights,
        "feed-forward": _feed_forward,
    }
    return [Step(suite, shape, set_up[suite], str(shape))]


def _activations(column_major: str, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    dense = make_workload(rig, shape)
    # The dense input gets as many zeros as the 2:4 one, since zeros save power.
    dense.a.randomize(seed=1, thinned=True)
    problem = dense.sparsified("a")
    others = baseline("dense", dense.work, rig.modes)
    if column_major:
        others = baseline("row-major", problem.work, rig.modes)
        problem = make_workload(rig, shape, column_major).sparsified("a")
    contenders = ours(problem.work, rig.modes) + peers.on_gpu(dense, *_DENSE_PEERS) + others
    return product_contest(problem, contenders)


def _sparsify(shape: Shape, rig: Rig, peers: Peers) -> Contest:
    product = make_workload(rig, shape)
    problem = product.sparsified("a", "relu2")
    dense = product.from_floats(problem.a, activation="relu2")

    def both(mode: str) -> Work:
        work, packed = problem.work(mode), problem.packed
        assert packed
        outputs = [packed.values, packed.meta, packed.scale, problem.d]
        return replace(work, call=lambda: (packed.sparsify(), work.call()), outputs=outputs)

    contenders = ours(both, rig.modes) + peers.on_gpu(Layers([dense], [product]), *_DENSE_PEERS)
    return product_contest(dense, contenders + baseline("dense", dense.work, rig.modes))


def _weights(shape: Shape, rig: Rig, peers: Peers) -> Contest:
    dense, modes = make_workload(rig, shape), with_constant(rig.modes, rig, shape)
    dense.b.randomize(seed=2, thinned=True)
    problem = dense.sparsified("b")
    contenders = ours(problem.work, modes) + baseline("dense", dense.work, modes)
    contenders += peers.on_gpu(dense, "torchao") + peers.on_gpu(dense, *_DENSE_PEERS, role="limit")
    return product_contest(problem, contenders)


def selective_workload(rig: Rig, shape: Shape, needed: int) -> Workload:
    """Column-major weights, and float rows that together need `needed` columns, each row different ones.

    The few columns that one input needs would fit in the cache, even across all copies of the weights. So
    each pass over the copies takes another input, which needs other columns.
    """
    (m, _, k), product = shape, make_workload(rig, shape, "b")
    generator, sets = np.random.default_rng(7), np.zeros((k // needed, m, k), np.float32)
    for values, columns in zip(sets, np.resize(generator.permutation(k), (len(sets), needed)), strict=True):
        used = generator.random((m, needed)) < 1 / m
        used[generator.integers(m, size=needed), np.arange(needed)] = True
        values[:, columns] = np.where(used, generator.standard_normal(used.shape), 0)
    x = Matrix.in_turns(rig, cast(sets, "bfloat16"))
    x.turns_per_copy, turns = product.b.copies, product.b.copies * len(sets)
    return product.from_floats(
        x, selective=True, rotation=Rotation(turns, turns, product.rotation.fits_cache)
    )


def _selective(share: float, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    needed, modes = max(1, round(share * shape.k)), with_constant(rig.modes, rig, shape)
    problem, dense = selective_workload(rig, shape, needed), make_workload(rig, shape)
    contenders = ours(problem.work, modes) + peers.on_gpu(dense, *_DENSE_PEERS)
    contenders += baseline("dense", dense.from_floats().work, modes)
    moved = problem.a.nbytes + needed * shape.n + problem.d.nbytes
    return Contest(contenders, problem.flops, moved, problem.rotation)


def _feed_forward(shape: Shape, rig: Rig, peers: Peers) -> Contest:
    dense, modes = squared_relu_block(rig, shape), with_constant(rig.modes, rig, shape)
    up, down = dense.products
    if shape.m <= _MOST_SELECTIVE_ROWS:
        down = make_workload(rig, Shape(*down.shape), "b", rotation=dense.rotation)
    sparse = Layers([replace(dense.calls[0], down=down, sparse_hidden=True)], [up, down])
    contenders = ours(sparse.work, modes) + baseline("dense", dense.work, modes)
    contenders += peers.on_gpu(dense, *_DENSE_PEERS) + peers.on_gpu(dense, "bfloat16", role="limit")
    return Contest(contenders, dense.flops, dense.moved, dense.rotation)
