"""Draws a report's ratios, losses included: `plot(json.load(file), "ratios.png")`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8mm.bench.errors import UsageError
from fp8mm.bench.table import title

_SUFFIXES = (".png", ".svg", ".pdf")
_MODES = {
    "fast": ", fast accumulation",
    "accurate": ", accurate accumulation",
    "constant": ", fast accumulation and constant weights",
    "any": "",
}
# The label, marker and colour of each ratio that isn't drawn as a bar.
_MARKS = {
    "chain": ("best peer, in a chain", "_", "black"),
    **{name: (f"{name}, tensor scales", "D", "#8452a8") for name in ("cuBLAS", "hipBLASLt", "oneDNN")},
    "tensor": ("fp8mm, tensor scales", "x", "#555555"),
    "bfloat16": ("bfloat16", "s", "#8c8c8c"),
    "DeepGEMM": ("DeepGEMM, block scales", "^", "#2a9d5c"),
    "read": ("only reading the weights", "x", "#8a5a2b"),
    "dense": ("fp8mm, dense", "o", "#1f4e79"),
    "rows": ("fp8mm, row scales", "o", "#1f4e79"),
    "row-major": ("fp8mm, row-major weights", "o", "#1f4e79"),
    "torch": ("torch, dense", "+", "#b03060"),
    "MSLK": ("MSLK, dense", "v", "#b8860b"),
    "products": ("fp8mm, the products alone", "o", "#1f4e79"),
    "e4m3": ("fp8mm, e4m3", "o", "#1f4e79"),
    "copy": ("a copy of as many bytes", "x", "#8a5a2b"),
}
_WIN, _LOSS = "#6aa7d8", "#e8743b"
_FINE_TICKS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.2, 1.5, 2, 3, 4, 6, 10)
_COARSE_TICKS = (0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)


def check_can_plot(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"--plot {path} has no known format; end its name with {', '.join(_SUFFIXES)}")
    try:
        importlib.import_module("matplotlib")
    except ImportError:
        raise UsageError("--plot needs matplotlib; run: pip install matplotlib") from None


def plot(report: dict[str, Any], path: str | Path) -> None:
    """One panel for each suite and mode."""
    panels: dict[tuple[str, str], dict[str, dict[str, float]]] = {}
    for case in report["cases"]:
        for row in case["ours"]:
            panels.setdefault((title(case), row["mode"]), {})[case["label"]] = row["ratios"]
    widest = max(map(len, panels.values()), default=0)
    size = max(7.5, 1.5 + 0.3 * widest), 1 + 3.4 * len(panels)
    figure = importlib.import_module("matplotlib.figure").Figure(figsize=size, layout="constrained")
    figure.suptitle(f"fp8mm {report['fp8mm']} on {report['device']['name']}: above 1, fp8mm is faster")
    legend: dict[str, Any] = {}
    for i, ((suite, mode), shapes) in enumerate(panels.items()):
        axes = figure.add_subplot(len(panels), 1, i + 1)
        axes.set_title(suite + _MODES[mode], loc="left", fontsize="medium")
        _draw(
            axes,
            list(shapes),
            list(shapes.values()),
            "aligned" if suite in ("layouts", "formats, unaligned rows") else "peer",
        )
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    if legend:
        columns = 4 if size[0] > 10 else 3
        figure.legend(
            legend.values(), legend.keys(), loc="outside lower center", ncols=columns, frameon=False
        )
    figure.savefig(path, dpi=120)


def _draw(axes: Any, labels: Sequence[str], ratios: Sequence[dict[str, float]], main: str) -> None:
    def series(name: str) -> dict[int, float]:
        return {i: each[name] for i, each in enumerate(ratios) if name in each}

    rival = "best peer" if main == "peer" else "aligned shape"
    for wins, colour, outcome in ((True, _WIN, "win"), (False, _LOSS, "loss")):
        if bars := {i: ratio - 1 for i, ratio in series(main).items() if (ratio >= 1) == wins}:
            axes.bar(list(bars), list(bars.values()), bottom=1, color=colour, label=f"{rival}: a {outcome}")
    for name, (label, marker, colour) in _MARKS.items():
        if points := series(name):
            size = 90 if name == "chain" else 16
            axes.scatter(
                list(points), list(points.values()), size, colour, marker=marker, label=label, zorder=3
            )

    values = [ratio for each in ratios for ratio in each.values()]
    if not values:
        axes.text(0.5, 0.7, "nothing to compare with", ha="center", transform=axes.transAxes)
    low, high = min([0.8, *values]) / 1.1, max([1.25, *values]) * 1.1
    ticks = [tick for tick in (_FINE_TICKS if high / low < 16 else _COARSE_TICKS) if low <= tick <= high]
    axes.set_yscale("log")
    axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set(ylim=(low, high), xlim=(-0.7, len(labels) - 0.3), ylabel="their time / ours", axisbelow=True)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.grid(axis="y", color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
