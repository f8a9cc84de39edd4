"""`fp8mm tune`: times the kernel table on each shape, and records the winners."""

from __future__ import annotations

import dataclasses
import os
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fp8mm.bench import output, race, table
from fp8mm.bench.report import new_report
from fp8mm.bench.rig import open_rig
from fp8mm.bench.shapes import Shape, default_shapes
from fp8mm.bench.timing import Contender, measure
from fp8mm.bench.tuning_file import TuningFile
from fp8mm.bench.workload import Workload, make_workload

_FINALISTS = 4
_COLUMNS = "{:<17}  {:<8}  {:>9}  {:>9}  {:>7}  {}"


def tune(
    device: str, suite_names: Sequence[str], shapes: Sequence[Shape], path: Path, json_path: Path | None
) -> list[str]:
    """Tunes each shape, and writes the winners to `path`. Returns a line for each kernel that failed."""
    # The library reads this variable on first use. A tuning file would hide the cost model's pick, and one
    # that is about to be replaced might not load.
    os.environ.pop("FP8MM_TUNING", None)
    output.check_outputs({"the tuning file": path, "--json": json_path})
    rig = open_rig(device)
    shapes = shapes or [x for name in suite_names or ["gemm"] for x in default_shapes(name, rig.is_gpu)]

    file, report = TuningFile(path, rig), new_report("fp8mm-tune", rig)
    output.say(table.heading(report))
    if file.replaces:
        output.say(f"Replacing {path}: {file.replaces}.")
    output.say(
        "\n" + _COLUMNS.format("shape", "mode", "best us", "model us", "behind", "best (model's pick)")
    )
    failures: list[str] = []
    for shape in output.progress(shapes):
        problem = make_workload(rig, shape)
        for mode in rig.modes:
            case = _tune(problem, mode)
            report["cases"].append(case)
            failures += [
                f"{each['name']} on {shape} ({mode}): {each['problem']}"
                for each in case["careful"]
                if each["problem"]
            ]
            if case["best"]:
                file.set(shape, mode == "fast", case["best"], case["best_microseconds"])
            output.say(_row(shape, case))
        if json_path:
            output.write_json(json_path, report)
    if json_path:
        output.write_json(json_path, {**report, "complete": True})

    output.say("")
    for mode in rig.modes:
        _say_average(mode, [case for case in report["cases"] if case["mode"] == mode])
    if len(file):
        output.say(f"{path} has {len(file)} entries. To use it, set FP8MM_TUNING={path.absolute()}")
    return failures


def _tune(problem: Workload, mode: str) -> dict[str, Any]:
    rig, pick = problem.rig, problem.work(mode).kernel
    quick = race.rank(problem, mode, _FINALISTS)
    finalists = dict.fromkeys([str(pick), *list(quick)[:_FINALISTS]])
    careful = measure(
        rig, [Contender(name, "ours", mode, partial(problem.work, mode, name)) for name in finalists]
    )
    times = {timing.name: timing.microseconds for timing in careful if timing.microseconds}
    best = min(times, key=times.__getitem__, default=None)
    return {
        **Shape(*problem.shape)._asdict(),
        "mode": mode,
        "best": best,
        "best_microseconds": times[best] if best else None,
        "model": pick,
        "model_microseconds": careful[0].microseconds,
        "behind": times[pick] / times[best] - 1 if best and pick in times else None,
        "quick": quick,
        "careful": [dataclasses.asdict(timing) for timing in careful],
    }


def _row(shape: Shape, case: dict[str, Any]) -> str:
    times = table.figure(case["best_microseconds"]), table.figure(case["model_microseconds"])
    behind = "FAILED" if case["behind"] is None else f"{case['behind']:.1%}"
    kernels = (case["best"] or "-") + (f" ({case['model']})" if case["model"] != case["best"] else "")
    return _COLUMNS.format(str(shape), case["mode"], *times, behind, kernels)


def _say_average(mode: str, cases: Sequence[dict[str, Any]]) -> None:
    if gaps := [
        (case["behind"], Shape(*map(case.__getitem__, "mnk"))) for case in cases if case["behind"] is not None
    ]:
        mean, (worst, shape) = statistics.mean(gap for gap, _ in gaps), max(gaps)
        output.say(
            f"{mode}: the model's pick is {mean:.1%} behind the best on average, and {worst:.1%} at {shape}."
        )
