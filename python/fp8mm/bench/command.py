"""`fp8mm bench`: plans the suites, measures shape by shape, and reports as it goes."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fp8mm._library import kernels
from fp8mm._runtime import open_runtime
from fp8mm.bench import format_suite, layer_suites, output, plot, race, sparse_suites, suites, table, weights
from fp8mm.bench.errors import UsageError
from fp8mm.bench.peers import Peers
from fp8mm.bench.precompile import precompile
from fp8mm.bench.report import Case, Report, new_report, problems, summarize
from fp8mm.bench.rig import Rig, open_rig
from fp8mm.bench.shapes import LAYER_SUITES, PEERS, SPARSE_SUITES, Shape, default_shapes
from fp8mm.bench.steps import Step

_SECONDS_BETWEEN_SAVES = 2


def bench(
    device: str,
    suite_names: Sequence[str],
    shapes: Sequence[Shape],
    weights_path: Path | None,
    json_path: Path | None,
    plot_path: Path | None,
    pattern: str | None = None,
    cases: Sequence[str] = (),
    chosen_peers: Collection[str] = PEERS,
) -> list[str]:
    """Runs the suites, and returns a line for each of fp8mm's failures."""
    if weights_path and (shapes or suite_names or cases):
        raise UsageError("--weights brings its own shapes, so leave out --shape, --suite and --case")
    output.check_outputs({"--json": json_path, "--plot": plot_path}, [weights_path])
    if plot_path:
        plot.check_can_plot(plot_path)

    names = [] if weights_path else suite_names or ["gemm"]
    if pattern is not None:
        _check_pattern(pattern, device, names)
    is_gpu = open_runtime(device).is_gpu
    steps = [step for name in names for step in _plan(name, shapes or default_shapes(name, is_gpu), pattern)]
    steps = _matching(steps, cases) if cases else steps
    layers = weights.plan(weights_path) if weights_path else []

    rig = open_rig(device)
    report = new_report("fp8mm-bench", rig)
    output.say(table.heading(report))
    peers = Peers(rig, chosen_peers)
    report.update(
        software=peers.software, tuning_file=os.environ.get("FP8MM_TUNING") or None, kernels=pattern
    )
    if report["tuning_file"]:
        output.say(f"Tuning file: {report['tuning_file']}")

    if rig.vendor == "cuda":
        precompile(device, steps, chosen_peers)

    try:
        _measure([*steps, *layers], rig, peers, report, json_path)
        report["complete"] = True
    finally:
        _save(report, json_path)
    if plot_path:
        plot.plot(report, plot_path)
    for line in table.summary_lines(report):
        output.say(line)
    if peers.software:
        output.say("\nOthers: " + ", ".join(f"{name} {state}" for name, state in peers.software.items()))
    if left_out := problems(report["cases"], ours=False):
        output.say("\nRefused or failed, and so left out of the ratios:\n  " + "\n  ".join(left_out))
    return problems(report["cases"], ours=True)


def _check_pattern(pattern: str, device: str, suite_names: Sequence[str]) -> None:
    if not suite_names or not set(suite_names) <= set(suites.FORCEABLE_SUITES):
        raise UsageError(f"--kernel goes only with --suite {', '.join(suites.FORCEABLE_SUITES)}")
    if not race.matching(device, pattern):
        raise UsageError(f"--kernel {pattern!r} matches none of {device}'s: {', '.join(kernels(device))}")


def _plan(suite: str, shapes: Sequence[Shape], pattern: str | None) -> list[Step]:
    """The suite's steps for these shapes, sorted by section."""
    steps = [step for shape in shapes for step in _steps(suite, shape, pattern)]
    sections = [step.section for step in steps]
    return sorted(steps, key=lambda step: sections.index(step.section))


def _steps(suite: str, shape: Shape, pattern: str | None) -> list[Step]:
    if suite in SPARSE_SUITES:
        return sparse_suites.plan(suite, shape)
    if suite in LAYER_SUITES:
        return layer_suites.plan(suite, shape)
    return format_suite.plan(shape) if suite == "formats" else suites.plan(suite, shape, pattern)


def _matching(steps: Sequence[Step], patterns: Sequence[str]) -> list[Step]:
    for pattern in patterns:
        if not any(fnmatchcase(step.name, pattern) for step in steps):
            raise UsageError(f"--case {pattern!r} matches no case; they have names like {steps[0].name!r}")
    return [step for step in steps if any(fnmatchcase(step.name, pattern) for pattern in patterns)]


def _measure(
    steps: Sequence[Callable[[Rig, Peers], Case]], rig: Rig, peers: Peers, report: Report, path: Path | None
) -> None:
    tables: dict[str, table.Table] = {}
    saved = 0.0
    for step in output.progress(steps):
        case = step(rig, peers)
        report["cases"].append(case)
        if (title := table.title(case)) not in tables:
            tables[title] = table.Table(case)
            output.say(tables[title].heading)
        for line in tables[title].rows(case):
            output.say(line)
        # The report is saved as it grows, because a peer can end the process without an exception.
        if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
            _save(report, path)
            saved = time.monotonic()


def _save(report: Report, path: Path | None) -> None:
    report["summary"] = summarize(report["cases"])
    if path:
        output.write_json(path, report)
