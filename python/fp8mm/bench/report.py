"""Turns timings into ratios and summaries. Everything here is the plain data that `--json` writes."""

from __future__ import annotations

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fp8mm._library import VERSION
from fp8mm.bench.matrix import Rotation
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import REGIMES, Shape
from fp8mm.bench.timing import Timing

Case = dict[str, Any]
Report = dict[str, Any]


def new_report(format: str, rig: Rig) -> Report:
    return {
        "format": format,
        "version": 1,
        "fp8mm": VERSION,
        "device": {"id": rig.device, **dataclasses.asdict(rig.info)},
        "operands": rig.format,
        "complete": False,
        "cases": [],
    }


def make_case(
    suite: str,
    label: str,
    shape: Shape,
    flops: int,
    moved: int,
    rotating: Rotation,
    timings: Sequence[Timing],
) -> Case:
    others = [timing for timing in timings if timing.role != "ours"]
    return {
        "suite": suite,
        "section": "",
        "label": label,
        **shape._asdict(),
        "regime": shape.regime,
        "fits_cache": rotating.fits_cache,
        "ours": [_our_row(timing, others, flops, moved) for timing in timings if timing.role == "ours"],
        "others": [dataclasses.asdict(timing) for timing in others],
    }


def _our_row(ours: Timing, others: Sequence[Timing], flops: int, moved: int) -> dict[str, Any]:
    row: dict[str, Any] = {**dataclasses.asdict(ours), "best_peer": None, "ratios": {}}
    if ours.microseconds is None:
        return row
    row["tflops"] = flops / ours.microseconds / 1e6 if flops else None
    row["gigabytes_per_second"] = moved / ours.microseconds / 1e3

    ratios, rivals = {}, _rivals(ours.mode, others)
    times = {rival.name: rival.microseconds for rival in rivals if rival.microseconds}
    peers = [rival for rival in rivals if rival.role == "peer" and rival.microseconds]
    if peers:
        row["best_peer"] = best = min((peer.name for peer in peers), key=times.__getitem__)
        ratios["peer"] = times[best] / ours.microseconds
    chains = [peer.chain_microseconds for peer in peers if peer.chain_microseconds]
    if chains and ours.chain_microseconds:
        ratios["chain"] = min(chains) / ours.chain_microseconds
    for rival in rivals:
        if rival.role != "peer" and rival.microseconds:
            ratios[rival.name] = rival.microseconds / ours.microseconds
    return {**row, "ratios": ratios}


def _rivals(mode: str, others: Sequence[Timing]) -> list[Timing]:
    """Each other contender once, in the mode closest to `mode`. "constant" falls back to "fast"."""
    closest_last = ("any", "fast", "constant") if mode == "constant" else ("any", mode)
    chosen = {other.name: other for each in closest_last for other in others if other.mode == each}
    return [other for other in others if chosen.get(other.name) is other]


def summarize(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """For each suite, section, mode and regime: the geometric mean of every ratio, and its worst shape."""
    groups: dict[tuple[str, str, str], dict[str, dict[str, list[tuple[float, str]]]]] = defaultdict(
        lambda: {regime: defaultdict(list) for regime in REGIMES}
    )
    for case in cases:
        for row in case["ours"]:
            for name, ratio in row["ratios"].items():
                groups[case["suite"], case["section"], row["mode"]][case["regime"]][name].append(
                    (ratio, case["label"])
                )
    return [
        {
            "suite": suite,
            "section": section,
            "mode": mode,
            "regime": regime,
            "ratios": {n: _spread(r) for n, r in ratios.items()},
        }
        for (suite, section, mode), regimes in groups.items()
        for regime, ratios in regimes.items()
        if ratios
    ]


def _spread(ratios: Sequence[tuple[float, str]]) -> dict[str, Any]:
    worst, label = min(ratios)
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    return {"mean": mean, "shapes": len(ratios), "worst": worst, "worst_shape": label}


def problems(cases: Sequence[Case], ours: bool) -> list[str]:
    """One line for each distinct failure: either fp8mm's, or the others'."""
    found = defaultdict(list)
    for case in cases:
        for row in case["ours"] + case["others"]:
            if row["problem"] and (row["role"] in ("ours", "baseline")) == ours:
                who = " ".join(filter(None, (row["name"], row["kernel"])))
                found[who, row["problem"]].append(f"{case.get('layer', case['label'])} ({row['mode']})")
    return [
        f"{who} on {places[0]}{f' and {len(places) - 1} more' if places[1:] else ''}: {problem}"
        for (who, problem), places in found.items()
    ]
