"""The method: check each contender's result, then time them all in interleaved rounds."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fp8mm._runtime import Call
from fp8mm.bench.errors import one_line
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.rig import CudaRig, Rig

# A CPU peer this many times slower than another can't decide a ratio, but would take most of the run's time.
_FAR_BEHIND = 4


@dataclass(frozen=True)
class Work:
    call: Call  # One operation, on the next copy of `rotating`.
    rotating: Rotation
    outputs: Sequence[Matrix]
    check: Callable[[], float]  # The relative error of `outputs`; raises WrongResult.
    deliver: Callable[[Any], object] = id  # Moves what `call` returned into `outputs`, if it isn't there.
    kernel: str | None = None


@dataclass(frozen=True)
class Contender:
    name: str
    role: str  # "ours", "peer", "limit", or "baseline": fp8mm on an easier problem
    mode: str  # "fast", "accurate", "constant", or "any" if it has only one
    prepare: Callable[[], Work]


@dataclass
class Timing:
    name: str
    role: str
    mode: str
    microseconds: float | None = None
    chain_microseconds: float | None = None
    error: float | None = None
    kernel: str | None = None
    problem: str | None = None  # Why the contender has no time.


def measure(rig: Rig, contenders: Sequence[Contender], chain: bool = False) -> list[Timing]:
    """With `chain`, an NVIDIA GPU also times all but the limits with an unrelated kernel before each call."""
    timings = [Timing(each.name, each.role, each.mode) for each in contenders]
    # All are prepared before any is recorded: a graph goes on writing to memory that its framework thinks
    # is free, so nothing that matters may be allocated there afterwards.
    ready = []
    for contender, timing in zip(contenders, timings, strict=True):
        with _noting_failure(rig, timing):
            work = contender.prepare()
            timing.kernel = work.kernel
            timing.error = verify(rig, work)
            ready.append((work, timing))

    runs, slots, best_peer = [], [], math.inf
    for work, timing in ready:
        with _noting_failure(rig, timing):
            run, count, microseconds = _sized_run(rig, work)
            if timing.role == "peer" and not rig.is_gpu:
                best_peer = min(best_peer, microseconds)
                if microseconds > _FAR_BEHIND * best_peer:
                    timing.microseconds = microseconds
                    continue
            runs.append(run)
            slots.append((timing, "microseconds", count))
            if chain and isinstance(rig, CudaRig) and timing.role != "limit":
                runs.append(rig.record(_both(rig.kernels.unrelated, work.call), count))
                slots.append((timing, "chain_microseconds", count))

    for (timing, field, count), median in zip(slots, interleave(rig, runs, rig.rounds), strict=True):
        setattr(timing, field, median / count)
    return timings


def verify(rig: Rig, work: Work) -> float:
    """Checks a replay, not a direct call, so that work that escaped the recording shows as missing."""
    if rig.is_gpu:
        work.call()  # Compiling and autotuning can't happen while recording.
    work.rotating.rewind()
    run = rig.record(lambda: work.deliver(work.call()), 1)
    for output in work.outputs:
        output.poison()
    run()
    return work.check()


def interleave(rig: Rig, runs: Sequence[Call], rounds: int) -> list[float]:
    """The median microseconds of each run.

    A device that throttles on power slows whatever follows a power-hungry contender, by up to a tenth. So
    each round has a seeded random order, and no run keeps its neighbours.
    """
    indices = list(range(len(runs)))
    warm_up = indices if rig.is_gpu else []  # A graph's first replay uploads it.
    generator = random.Random(0)
    order = [i for _ in range(rounds) for i in generator.sample(indices, len(indices))]
    samples: list[list[float]] = [[] for _ in runs]
    times = rig.time([runs[i] for i in warm_up + order])[len(warm_up) :]
    for i, microseconds in zip(order, times, strict=True):
        samples[i].append(microseconds)
    return [statistics.median(each) for each in samples]


def _sized_run(rig: Rig, work: Work) -> tuple[Call, int, float]:
    """A run that is long enough to time, its number of calls, and the microseconds of one."""
    copies, fewest = (work.rotating.copies, work.rotating.fewest_copies) if rig.is_gpu else (1, 1)
    count = fewest
    while True:
        run = rig.record(work.call, count)
        each = max(rig.time([run, run] if rig.is_gpu else [run])[-1], 1) / count
        # A graph's addresses are fixed, so it has to go through all the copies a whole number of times. Slow
        # calls go through only enough copies to exceed the cache, or their runs would be too long for the GPU
        # to keep one clock speed across contenders.
        step = copies if each * copies < 2 * rig.run_microseconds else 1
        if each * count >= rig.run_microseconds * 0.6 and count % step == 0:
            return run, count, each
        count = step * math.ceil(max(rig.run_microseconds / each, fewest) / step)


def _both(first: Call, second: Call) -> Call:
    return lambda: (first(), second())


@contextmanager
def _noting_failure(rig: Rig, timing: Timing) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Peers refuse shapes with errors of every type.
        timing.problem = one_line(error)
        rig.time([lambda: None])  # Raises if the failure has taken the device with it.
