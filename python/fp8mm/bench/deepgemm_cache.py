"""Fills DeepGEMM's disk cache from several processes.

It compiles a kernel for almost every new shape, for seconds each, and one process compiles one at a time.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from fp8mm.bench.block_peers import BlockPeers
from fp8mm.bench.block_problems import Grouped
from fp8mm.bench.problems import Gemm
from fp8mm.bench.rig import open_rig
from fp8mm.bench.shapes import Shape, expert_counts

_MOST_PROCESSES = 12
_SHAPES_WORTH_A_PROCESS = 3
_PATIENCE_SECONDS = 60


def needed_for(suites: Mapping[str, Sequence[Shape]]) -> list[str]:
    """Shapes, as MxNxK or MxNxKxEXPERTS."""
    single = [str(shape) for name in ("gemm", "blocks") for shape in suites.get(name, [])]
    grouped = [shape for name in ("grouped", "grouped-blocks") for shape in suites.get(name, [])]
    return list(dict.fromkeys(single + [f"{x}x{count}" for x in grouped for count in expert_counts(x)]))


@contextmanager
def compiling(device: str, shapes: Sequence[str]) -> Iterator[None]:
    """The processes use the GPU, so none outlives this block. What they miss is compiled on first use."""
    count = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)) - 1, len(shapes) // _SHAPES_WORTH_A_PROCESS)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    processes = []
    try:
        for i in range(count):
            command = [sys.executable, "-m", __name__, device, *shapes[i::count]]
            processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        yield
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _compile(device: str, *shapes: str) -> None:
    rig = open_rig(device)
    peers = BlockPeers(importlib.import_module("torch"), rig)
    for shape in shapes:
        m, n, k, *experts = map(int, shape.split("x"))
        with suppress(RuntimeError):  # The benchmark itself reports a refusal.
            if experts:
                grouped = Grouped(rig, Shape(m, n, k), experts[0])
                rig.time([peers.deepgemm_grouped(grouped).call])
            else:
                problem = Gemm(rig, Shape(m, n, k))
                rig.time([peers.deepgemm(problem).call])


if __name__ == "__main__":
    _compile(*sys.argv[1:])
