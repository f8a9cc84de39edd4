"""A case before it is measured, and the contenders that fp8mm brings to one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from fp8mm.bench.matrix import Rotation
from fp8mm.bench.peers import Peers
from fp8mm.bench.report import Case, make_case
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.timing import Contender, Work, measure
from fp8mm.bench.workload import Workload


class Contest(NamedTuple):
    contenders: list[Contender]
    flops: int
    moved: int  # The fewest bytes that a call reads and writes.
    rotation: Rotation


SetUp = Callable[[Shape, Rig, Peers], Contest]


@dataclass(frozen=True)
class Step:
    """`section` names one of the suite's tables, if it has several."""

    suite: str
    shape: Shape
    set_up: SetUp
    label: str
    section: str = ""

    @property
    def name(self) -> str:
        return f"{self.suite} {self.label} {self.section}".rstrip()

    def __call__(self, rig: Rig, peers: Peers) -> Case:
        contenders, flops, moved, rotation = self.set_up(self.shape, rig, peers)
        timings = measure(rig, contenders, chain=self.suite == "gemm")
        case = make_case(self.suite, self.label, self.shape, flops, moved, rotation, timings)
        return case | {"section": self.section}


def product_contest(problem: Workload, contenders: list[Contender]) -> Contest:
    a, b = ((problem.packed if problem.sparse == name else getattr(problem, name)) for name in "ab")
    moved = sum(each.nbytes for each in (a, b, problem.d) if each)
    return Contest(contenders, problem.flops, moved, problem.rotation)


def with_constant(modes: Sequence[str], rig: Rig, shape: Shape) -> Sequence[str]:
    """Adds the mode "constant" in decode on NVIDIA's GPUs, where loading weights early matters."""
    return (*modes, "constant") if rig.vendor == "cuda" and shape.regime == "decode" else modes


def ours(prepare: Callable[[str], Work], modes: Sequence[str]) -> list[Contender]:
    return [Contender("fp8mm", "ours", mode, partial(prepare, mode)) for mode in modes]


def baseline(name: str, prepare: Callable[[str], Work], modes: Sequence[str]) -> list[Contender]:
    return [Contender(name, "baseline", mode, partial(prepare, mode)) for mode in modes]
