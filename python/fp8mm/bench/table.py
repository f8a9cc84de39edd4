"""The benchmark's text: rows that can be printed as they are measured, and the summary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from fp8mm._info import hardware
from fp8mm.bench.report import Case, Report

TITLES = {
    "gemm": "e4m3 x e4m3 with row scales, to bfloat16",
    "random": "the same product on seeded random shapes",
    "layouts": "odd shapes and column-major (.T) operands, against the nearest aligned row-major shape",
    "quantize": "bfloat16 rows to e4m3",
    "linear": "quantising bfloat16 activations and multiplying, against torch's bfloat16 linear",
    "sparse-activations": "2:4 activations x dense weights, the GEMM alone, against dense GEMMs",
    "sparse-columns": "2:4 activations x the column-major weights that selective_linear takes",
    "sparsify": "squared ReLU, sparsifying and the GEMM, against GEMMs behind compiled glue",
    "sparse-weights": "dense activations x 2:4 weights, against torchao's 2:4 kernel",
    "selective": "bfloat16 rows that need a share of the columns, against dense GEMMs",
    "feed-forward": "up to N, squared ReLU with 95% zeros, and down to K: selective in decode, else 2:4",
    "blocks": "e4m3 with 1x128 and 128x128 scales, to bfloat16",
    "random-blocks": "e4m3 with 1x128 and 128x128 scales, on seeded random shapes",
    "grouped": "M rows in uneven groups, each with its expert's weights, with row scales",
    "grouped-blocks": "the same groups with 1x128 and 128x128 scales",
    "formats": "the input's type, the weights' format, their scales and their layout",
    "layer": "a decoder layer without attention, K wide with N hidden values, against GEMMs in compiled glue",
    "experts": "a mixture of SwiGLU experts, K wide with N hidden values, from ids to the weighted sum",
    "weights": "linear on each layer; the error is against the unquantised product",
}
_LABEL_WIDTHS = dict.fromkeys(("layouts", "selective", "grouped", "grouped-blocks", "experts"), 23) | {
    "formats": 40
}
_NOTHING = "-"


class Table:
    """The rows of a suite, or of one of its sections. Its first case settles the columns."""

    def __init__(self, first: Case) -> None:
        others = first["others"]
        has_peers = any(other["role"] == "peer" for other in others)
        self._limits = list(dict.fromkeys(other["name"] for other in others if other["role"] != "peer"))
        chained = any(row["chain_microseconds"] for row in first["ours"] + others)
        multiplies = first["suite"] != "quantize"
        columns = {
            "shape": f"<{_LABEL_WIDTHS.get(first['suite'], 17)}",
            "mode": multiplies and "<8",
            "us": ">9",
            "TFLOP/s": multiplies and ">7",
            "GB/s": ">6",
            "error": ">7",
            "best peer": has_peers and "<9",
            "ratio": has_peers and ">5",
            "chain us": chained and ">8",
            "chain": chained and has_peers and ">5",
            **{name: f">{max(len(name), 5)}" for name in self._limits},
            "kernel": multiplies and "<",
            "layer": "layer" in first and "<",
        }
        self._formats = {name: spec for name, spec in columns.items() if isinstance(spec, str)}
        if "layer" in first:
            self._formats["kernel"] = f"<{len(first['ours'][0]['kernel'] or '') + 4}"
        self.heading = f"\n{title(first)}: {TITLES[first['suite']]}\n" + self._line({n: n for n in columns})

    def rows(self, case: Case) -> Iterator[str]:
        for row in case["ours"]:
            ratios = {name: f"{ratio:.2f}" for name, ratio in row["ratios"].items()}
            cells = {
                **ratios,
                "shape": case["label"] + "*" * case["fits_cache"],
                "mode": row["mode"],
                "us": "FAILED" if row["problem"] else figure(row["microseconds"]),
                "TFLOP/s": figure(row.get("tflops")),
                "GB/s": figure(row.get("gigabytes_per_second")),
                "error": None if row["error"] is None else f"{row['error']:.2%}",
                "best peer": row["best_peer"],
                "ratio": ratios.get("peer"),
                "chain us": figure(row["chain_microseconds"]),
                "kernel": row["kernel"],
                "layer": case.get("layer"),
            }
            yield self._line(cells)

    def _line(self, cells: dict[str, Any]) -> str:
        return "  ".join(
            format(cells.get(name) or _NOTHING, spec) for name, spec in self._formats.items()
        ).rstrip()


def title(case: dict[str, Any]) -> str:
    """The suite and its section, if any. Reports of earlier versions have no sections."""
    return ", ".join(filter(None, (case["suite"], case.get("section"))))


def figure(value: float | None) -> str:
    """Three or more digits, and never an exponent."""
    if value is None:
        return _NOTHING
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"


def heading(report: Report) -> str:
    device, operands = report["device"]["id"], report["operands"]
    note = "" if operands == "e4m3" else f"\nIt computes in {operands}, which replaces e4m3."
    return f"fp8mm {report['fp8mm']} on {device}: {hardware(device)}{note}"


def summary_lines(report: Report) -> Iterator[str]:
    cases = report["cases"]
    for suite in dict.fromkeys(map(title, report["summary"])):
        yield f"\n{suite}: geometric means of their time over ours (above 1, fp8mm is faster)"
        yield from _means([group for group in report["summary"] if title(group) == suite])
    layers = [(row["error"], case["layer"]) for case in cases if "layer" in case for row in case["ours"]]
    if errors := [layer for layer in layers if layer[0] is not None]:
        error, layer = max(errors)
        yield f"\nLayers checked: {len(errors)}. The largest error is {error:.2%}, in {layer}."
    if any(case["fits_cache"] for case in cases):
        yield "\n* So small that its copies may stay in the cache."


def _means(groups: Sequence[dict[str, Any]]) -> Iterator[str]:
    names = list(dict.fromkeys(name for group in groups for name in group["ratios"]))
    main = "peer" if "peer" in names else names[0]
    yield "mode      regime  shapes" + "".join(f"{name:>10}" for name in names) + f"  worst against {main}"
    for group in groups:
        ratios = group["ratios"]
        shapes = max(ratio["shapes"] for ratio in ratios.values())
        cells = [_mean(ratios[name], shapes) if name in ratios else _NOTHING for name in names]
        worst = (
            f"{ratios[main]['worst']:.2f} at {ratios[main]['worst_shape']}" if main in ratios else _NOTHING
        )
        yield f"{group['mode']:10}{group['regime']:8}{shapes:6}{''.join(f'{c:>10}' for c in cells)}  {worst}"


def _mean(ratio: dict[str, Any], shapes: int) -> str:
    """The mean, followed by its number of shapes if the contender missed some."""
    return f"{ratio['mean']:.2f}" + (f" ({ratio['shapes']})" if ratio["shapes"] < shapes else "")
