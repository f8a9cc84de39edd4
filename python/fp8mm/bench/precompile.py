"""Fills the peers' disk caches from several processes.

DeepGEMM, Humming and FlashInfer compile a kernel for almost every new shape, and torch.compile one for each
piece of glue. Each takes seconds, and one process compiles one at a time.
"""

from __future__ import annotations

import dataclasses
import importlib.util
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress

from fp8mm.bench.peers import Peers
from fp8mm.bench.rig import open_rig
from fp8mm.bench.shapes import PEERS
from fp8mm.bench.steps import Step

_MOST_PROCESSES = 14
_PATIENCE_SECONDS = 90
_WITH_GLUE = ("sparsify", "feed-forward", "layer", "experts")
_KERNEL_COMPILERS = {
    **dict.fromkeys(("blocks", "random-blocks"), ("DeepGEMM", "Humming", "FlashInfer")),
    **dict.fromkeys(("gemm", "experts block scales"), ("DeepGEMM", "Humming")),
    **dict.fromkeys(("grouped", "grouped-blocks", "layer block scales"), ("DeepGEMM",)),
    **dict.fromkeys(("random", "formats weight-only"), ("Humming",)),
}
_FEWEST_JOBS = 3  # Starting the processes takes as long as two compilations.

Job = tuple[Step, str]


def precompile(device: str, steps: Sequence[Step], chosen: Collection[str]) -> None:
    """Compiles the peers' kernels ahead of time. Any that are missed get compiled on first use.

    The processes use the GPU, so none outlives this call.
    """
    jobs = jobs_for(steps, [name for name in chosen if importlib.util.find_spec(PEERS[name])])
    count = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)) - 1, len(jobs))
    if len(jobs) < _FEWEST_JOBS or count < 2:
        return
    deadline, processes = time.monotonic() + _PATIENCE_SECONDS, []
    with ExitStack() as stack:
        for i in range(count):
            orders = stack.enter_context(tempfile.TemporaryFile())
            pickle.dump((device, jobs[i::count]), orders)
            orders.seek(0)
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(
                [sys.executable, "-m", __name__], stdin=orders, stdout=quiet, stderr=quiet
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            processes.append(process)
        # This process will need torch too, and imports it while it waits. A broken installation is reported
        # later, by `Peers`.
        with suppress(Exception):
            uses_glue = any(step.suite in _WITH_GLUE for step in steps)
            importlib.import_module("torch._inductor.compile_fx" if uses_glue else "torch")
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))


def jobs_for(steps: Sequence[Step], names: Collection[str]) -> list[Job]:
    """The steps to run so that every kernel gets compiled once.

    Compiled glue serves every M, so one step of each kind is enough, and routing never changes a kernel.
    """
    jobs: dict[object, Job] = {}
    for name, step in itertools.product(names, steps):
        kind = step.section.partition(",")[0]
        if name in _KERNEL_COMPILERS.get(f"{step.suite} {kind}".rstrip(), ()):
            jobs.setdefault((name, step.suite, step.label), (step, name))
        elif step.suite in _WITH_GLUE and name in ("torch", "bfloat16"):
            jobs.setdefault((name, step.suite, step.shape[1:]), (step, name))
    return list(jobs.values())


def _compile(device: str, jobs: Sequence[Job]) -> None:
    rig = open_rig(device)
    # With no cache to exceed, there is only one copy of the weights.
    rig.info = dataclasses.replace(rig.info, cache_bytes=0)
    for step, name in jobs:
        for contender in step.set_up(step.shape, rig, Peers(rig, [name])).contenders:
            if contender.name == name:
                with suppress(Exception):  # The benchmark itself reports a refusal.
                    rig.time([contender.prepare().call])


if __name__ == "__main__":
    _compile(*pickle.load(sys.stdin.buffer))
