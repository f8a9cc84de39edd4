"""Fills DeepGEMM's disk cache from several processes.

It compiles a kernel for almost every new shape, for seconds each, and one process compiles one at a time.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from fp8mm.bench.problems import Gemm
from fp8mm.bench.rig import open_rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.torch_peers import TorchPeers

_MOST_PROCESSES = 12
_SHAPES_WORTH_A_PROCESS = 3
_PATIENCE_SECONDS = 60


@contextmanager
def compiling(device: str, shapes: Sequence[Shape]) -> Iterator[None]:
    """The processes use the GPU, so none outlives this block. What they miss is compiled on first use."""
    count = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)) - 1, len(shapes) // _SHAPES_WORTH_A_PROCESS)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    processes = []
    try:
        for i in range(count):
            command = [sys.executable, "-m", __name__, device, *map(str, shapes[i::count])]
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
    peers = TorchPeers(importlib.import_module("torch"), rig)
    for shape in shapes:
        with suppress(RuntimeError):  # The benchmark itself reports a refusal.
            work = peers.deepgemm(Gemm(rig, Shape(*map(int, shape.split("x")))))
            rig.time([work.call])


if __name__ == "__main__":
    _compile(*sys.argv[1:])
