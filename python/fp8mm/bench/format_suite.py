"""The suite of every pair of formats, kind of scale and layout, in a section for each unusual feature."""

from __future__ import annotations

import itertools
from functools import partial
from typing import NamedTuple

from fp8mm._blocks import Block
from fp8mm._check.problems import USUAL_BLOCKS
from fp8mm.bench.peers import Peers
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.steps import Contest, Step, baseline, ours, product_contest
from fp8mm.bench.workload import Workload, make_workload

_FORMATS, _FLOATS = ("e4m3", "e5m2"), ("bfloat16", "float16")
_SCALES: dict[str, tuple[Block, Block]] = {
    "row": ("row", "row"),
    "tensor": ("tensor", "tensor"),
    "128x128": USUAL_BLOCKS,
    "1x128": ((1, 128), (1, 128)),
    "64x64": ((1, 64), (64, 64)),
    "MX": ((1, 32), (1, 32)),
}
_UNALIGNED_COLUMNS = 3


class Variant(NamedTuple):
    a: str
    b: str
    scales: str
    layout: str  # "", "b.T" or "K+3"

    @property
    def section(self) -> str:
        if self.layout:
            return "column-major weights" if self.layout == "b.T" else "unaligned rows"
        if self.scales in ("64x64", "MX"):
            return "fine blocks"
        if self.a in _FLOATS:
            return "weight-only"
        if "e5m2" in (self.a, self.b):
            return "e5m2"
        return "1x128 scales" if self.scales == "1x128" else "e4m3"

    def workload(self, rig: Rig, shape: Shape) -> Workload:
        a, b = (x + "fnuz" * (x in _FORMATS and rig.format.endswith("fnuz")) for x in (self.a, self.b))
        if self.section == "unaligned rows":
            shape = shape._replace(k=shape.k + _UNALIGNED_COLUMNS)
        problem = make_workload(rig, shape, "b" * (self.layout == "b.T"), formats=(a, b))
        return problem.scaled(*_SCALES[self.scales], dtype="e8m0" if self.scales == "MX" else "float32")


def plan(shape: Shape) -> list[Step]:
    """A step for each variant. Unaligned rows are measured only with e4m3 weights and row scales."""
    variants = [
        Variant(*each) for each in itertools.product(_FORMATS + _FLOATS, _FORMATS, _SCALES, ("", "b.T"))
    ]
    variants += [Variant(a, "e4m3", "row", f"K+{_UNALIGNED_COLUMNS}") for a in ("e4m3", "bfloat16")]
    return [
        Step("formats", shape, partial(_contest, each), " ".join([str(shape), *each]).rstrip(), each.section)
        for each in variants
    ]


def _contest(variant: Variant, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    problem = variant.workload(rig, shape)
    modes = rig.modes if variant.a in _FORMATS and variant.scales in ("row", "tensor") else ("accurate",)
    contenders = ours(problem.work, modes)
    if variant.layout:
        usual = variant._replace(layout="").workload(rig, shape)
        contenders += baseline("row-major" if variant.layout == "b.T" else "aligned", usual.work, modes)
    elif variant.section == "e5m2":
        contenders += baseline("e4m3", variant._replace(a="e4m3", b="e4m3").workload(rig, shape).work, modes)
    elif variant.section == "1x128 scales":
        contenders += peers.on_gpu(problem, "torch")
    elif (variant.a, variant.b) == ("bfloat16", "e4m3") and variant.scales in ("row", "128x128"):
        contenders += peers.on_gpu(problem, "Humming")
    return product_contest(problem, contenders + peers.on_gpu(problem, "bfloat16", role="limit"))
