"""The parts of the benchmark that its figures rest on."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from fp8mm.bench.errors import WrongResult
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.quantizers import Quantize
from fp8mm.bench.report import make_case, summarize
from fp8mm.bench.rig import open_rig
from fp8mm.bench.shapes import Shape, default_shapes
from fp8mm.bench.timing import Contender, Timing, Work, interleave, measure, verify
from fp8mm.bench.workload import make_workload


@pytest.fixture
def rig():
    rig = open_rig("cpu")
    rig.info = dataclasses.replace(rig.info, cache_bytes=1 << 20)
    return rig


def test_weights_rotate_through_three_caches(rig):
    problem = make_workload(rig, Shape(1, 500, 700))
    b, rotation = problem.b, problem.rotation
    addresses = sorted({b.address_at(rotation.next_copy()) for _ in range(100)})
    assert len(addresses) * b.nbytes >= 3 * rig.info.cache_bytes
    assert min(np.diff(addresses)) >= b.nbytes
    assert not rotation.fits_cache
    assert Rotation.beyond_cache(rig, 4).fits_cache


def test_each_call_reads_the_next_copy(rig):
    problem = make_workload(rig, Shape(1, 500, 700))
    work = problem.work("accurate")
    rig.runtime.fill(problem.b.address_at(2), 0, problem.b.nbytes)
    results = [(work.call(), problem.d.read_rows(np.arange(1)).any())[1] for _ in range(2 * problem.b.copies)]
    assert [turn for turn, is_filled in enumerate(results) if not is_filled] == [2, 2 + problem.b.copies]


def test_the_host_knows_a_matrix_that_is_longer_than_its_block(rig):
    matrix, rows = Matrix(rig, (1200, 3001), "e4m3").randomize(seed=1), np.arange(1200)
    held = matrix.read_rows(rows).view(np.uint8)
    np.testing.assert_array_equal(held, matrix.known_rows(rows).view(np.uint8))
    assert len({row.tobytes() for row in held}) == len(rows)


@pytest.mark.parametrize("mode", ["fast", "accurate"])
@pytest.mark.parametrize("fault", ["nothing written", "scales shifted", "columns shifted", "half of k"])
def test_the_check_catches(rig, mode, fault):
    problem = make_workload(rig, Shape(40, 200, 14336))
    work = problem.work(mode)
    assert verify(rig, work) < 2**-8
    scale, d = problem.b_scale, problem.d
    if fault == "nothing written":
        work = dataclasses.replace(work, call=lambda: None)
    elif fault == "scales shifted":
        rig.runtime.write(scale.address, np.roll(scale.block, 1))
    elif fault == "columns shifted":
        work = dataclasses.replace(
            work, deliver=lambda _: rig.runtime.copy(d.address, d.address + 2, d.nbytes - 2)
        )
    else:
        rig.runtime.fill(problem.a.address, 0, problem.a.cols // 2)
    with pytest.raises(WrongResult):
        verify(rig, work)


def test_the_quantiser_must_write_the_reference_bytes(rig):
    problem = Quantize(rig, 40, 64)
    work = problem.work()
    assert 0.02 < verify(rig, work) < 0.03
    last = problem.q.address + problem.q.nbytes - 1
    rig.runtime.write(last, rig.runtime.read(last, 1) ^ 1)
    with pytest.raises(WrongResult, match=r"x\[39, 63\]"):
        work.check()


def test_rounds_vary_the_order_and_give_medians():
    order = []

    def time(runs):
        order.extend(runs)
        return [1000 if i < 4 else run for i, run in enumerate(runs)]

    assert interleave(SimpleNamespace(is_gpu=False, time=time), [10, 20, 30, 40], rounds=5) == [
        10,
        20,
        30,
        40,
    ]
    rounds = [order[i : i + 4] for i in range(0, 20, 4)]
    assert all(sorted(each) == [10, 20, 30, 40] for each in rounds)
    assert len({tuple(each) for each in rounds}) >= 4
    for run in (10, 20, 30, 40):
        assert len({before for before, after in itertools.pairwise(order) if after == run} - {run}) >= 2


def test_only_a_cpu_peer_that_is_far_behind_is_timed_once():
    timed, rotation = [], SimpleNamespace(rewind=lambda: None)

    def time(runs):
        timed.extend(run() for run in runs)
        return timed[-len(runs) :]

    def contender(role, microseconds):
        return Contender(role, role, "any", lambda: Work(lambda: microseconds, rotation, [], lambda: 0.0))

    rig = SimpleNamespace(is_gpu=False, rounds=5, run_microseconds=1, time=time, record=lambda call, _: call)
    times = [("peer", 10), ("peer", 39), ("peer", 41), ("ours", 100)]
    timings = measure(rig, [contender(*each) for each in times])
    assert [(each.role, each.microseconds) for each in timings] == times
    assert [timed.count(microseconds) for _, microseconds in times] == [6, 6, 1, 6]


def case(m, *timings):
    return make_case("gemm", f"m{m}", Shape(m, 1, 1), 2, 1, SimpleNamespace(fits_cache=False), timings)


def test_each_mode_meets_the_best_peer_of_its_own_accumulation():
    fast, accurate, constant = case(
        1,
        Timing("fp8mm", "ours", "fast", 4, 5),
        Timing("fp8mm", "ours", "accurate", 5),
        Timing("fp8mm", "ours", "constant", 2),
        Timing("torch", "peer", "fast", 8, 10),
        Timing("torch", "peer", "accurate", 10),
        Timing("MSLK", "peer", "fast", 6, 15),
        Timing("MSLK", "peer", "accurate", problem="refused"),
        Timing("read", "limit", "constant", 1),
        Timing("read", "limit", "any", 2),
    )["ours"]
    assert (fast["best_peer"], fast["ratios"]) == ("MSLK", {"peer": 1.5, "chain": 2, "read": 0.5})
    assert (accurate["best_peer"], accurate["ratios"]) == ("torch", {"peer": 2, "read": 0.4})
    assert (constant["best_peer"], constant["ratios"]) == ("MSLK", {"peer": 3, "read": 0.5})


def test_a_regime_is_the_geometric_mean_of_its_shapes():
    peers = {1: 8, 64: 0.5, 65: 3, 4096: 5}
    cases = [
        case(m, Timing("fp8mm", "ours", "fast", 1), Timing("torch", "peer", "fast", t))
        for m, t in peers.items()
    ]
    summary = {group["regime"]: group["ratios"]["peer"] for group in summarize(cases)}
    assert summary["decode"] == {"mean": pytest.approx(2), "shapes": 2, "worst": 0.5, "worst_shape": "m64"}
    assert (summary["mid"]["worst"], summary["large"]["worst"]) == (3, 5)


def test_random_shapes_are_seeded_and_span_their_range():
    shapes = default_shapes("random", gpu=True)
    assert shapes == default_shapes("random", gpu=True)
    assert len(set(shapes)) == 30
    assert {shape.regime for shape in shapes} == {"decode", "mid", "large"}
    for m, n, k in shapes:
        assert 1 <= m <= 8192 and all(512 <= side <= 32768 and side % 16 == 0 for side in (n, k))
