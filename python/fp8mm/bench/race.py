"""Ranks the variants in the kernel table on one problem, quickly and roughly."""

from __future__ import annotations

import math
from contextlib import suppress
from fnmatch import fnmatchcase

from fp8mm._errors import Unsupported
from fp8mm._library import kernel_table
from fp8mm.bench.timing import interleave
from fp8mm.bench.workload import Workload

_HOPELESS = 3  # A variant whose one call takes this many times the best's isn't timed again.
_LAUNCH_JITTER = 50  # Microseconds by which a busy host can delay that one call.
_ROUNDS, _SHARE_OF_A_RUN, _MOST_CALLS = 3, 0.2, 32


def matching(device: str, pattern: str) -> list[str]:
    """The variants that a shell pattern names, with or without their schedule."""
    return [
        variant
        for kernel in kernel_table(device)
        for variant in kernel.variants
        if fnmatchcase(kernel.name, pattern) or fnmatchcase(variant, pattern)
    ]


def rank(problem: Workload, mode: str, places: int, pattern: str = "*") -> dict[str, float]:
    """The microseconds of each variant that takes the problem, fastest first.

    The times are only good enough to find the best `places`. That of a variant far behind includes the cost
    of a launch.
    """
    rig, calls = problem.rig, {}
    for variant in matching(rig.device, pattern):
        with suppress(Unsupported):
            calls[variant] = problem.work(mode, variant).call
    if not rig.runtime.has_graphs and rig.vendor != "cpu":
        rig.time(list(calls.values()))  # The driver compiles each kernel on its first call.
    once = interleave(rig, [rig.record(call, 1) for call in calls.values()], rounds=1)
    times = dict(zip(calls, once, strict=True))
    if len(times) > places:
        budget, hopeless = _SHARE_OF_A_RUN * rig.run_microseconds, _HOPELESS * min(once) + _LAUNCH_JITTER
        counts = {
            name: min(math.ceil(budget / microseconds), _MOST_CALLS)
            for name, microseconds in times.items()
            if microseconds < hopeless
        }
        runs = [rig.record(calls[name], count) for name, count in counts.items()]
        for name, microseconds in zip(counts, interleave(rig, runs, _ROUNDS), strict=True):
            times[name] = microseconds / counts[name]
    return dict(sorted(times.items(), key=lambda item: item[1]))


def winner(problem: Workload, mode: str, pattern: str) -> str:
    """The fastest variant that matches. If none takes the problem, the first, so that forcing it says why."""
    return [*rank(problem, mode, 1, pattern), *matching(problem.rig.device, pattern)][0]
