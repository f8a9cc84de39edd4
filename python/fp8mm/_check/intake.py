"""Asks a kernel which problems it takes, so that checking it needs no knowledge of any back end."""

import functools
import itertools
import re
from dataclasses import dataclass

from fp8mm._check import abi
from fp8mm._check.dtypes import FLOATS, FORMATS
from fp8mm._check.gemm import Query
from fp8mm._check.placement import PADDED, PADDED_COLUMNS, Layout
from fp8mm._check.problem import Problem
from fp8mm._check.problems import FURTHER_KINDS, KINDS, make_problem
from fp8mm._library import KernelInfo
from fp8mm._runtime import round_up

# Enough tiles along k to wrap any pipeline, and for any schedule to split.
LONG = 20
_SHORT_K = 144
# What a kernel may ask n and k to be multiples of.
_STEPS = [2**power for power in range(8)]

Formats = tuple[str, str]


@dataclass(frozen=True)
class Intake:
    """What a kernel takes of one kind of problem, on aligned rows."""

    formats: list[Formats]
    variants: list[str]
    n_step: int  # The kernel takes only an n that is a multiple of this.
    k_step: int
    short_k: int  # A k that the kernel takes, which is small unless it has a minimum.


def long_k(kernel: KernelInfo) -> int:
    """A k of many tiles, and of many blocks of scales or metadata however short the tile is."""
    return LONG * max(kernel.tile_k, 128) + 37


def padded_operands(problem: Problem) -> dict[str, Layout]:
    by_column = problem.selective or problem.by_column
    return {"a": PADDED, "b": PADDED_COLUMNS if by_column else PADDED, "d": PADDED}


@functools.lru_cache(maxsize=4 * len(KINDS + FURTHER_KINDS))
def _sample(device: str, kind: str, m: int, n: int, k: int) -> Query:
    problem = make_problem(m, n, k, kind=kind)
    return Query(device, problem, **padded_operands(problem))


@functools.cache
def intake(device: str, kernel: KernelInfo, kind: str) -> Intake | None:
    """What the kernel takes of this kind, or None if it refuses a long, aligned tile in every format."""
    n, k = round_up(kernel.tile_n, _STEPS[-1]), round_up(long_k(kernel), _STEPS[-1])
    query = _sample(device, kind, kernel.tile_m, n + _STEPS[-1], k + _STEPS[-1])

    def takes(formats: Formats, variant: str = kernel.name, n: int = n, k: int = k) -> bool:
        # A smaller problem in the same arrays has the same strides.
        query.fields.update(n=n, k=k)
        fields = query.fields
        operands = (fields["a"], fields["b"]) if "a" in fields else (fields["x"], fields["w"]["values"])
        for operand, format in zip(operands, formats, strict=True):
            operand["type"] = abi.constant(format)
        return not query.refusal(kernel=variant, fast_accum=kernel.needs_fast_accum)

    left = FLOATS if "weight_only" in kind else (*FORMATS, *FLOATS) if kind == "selective" else FORMATS
    pairs = itertools.product(left, FORMATS)
    formats = [pair for pair in pairs if takes(pair)]
    if not formats:
        return None
    n_step = next((step for step in _STEPS if takes(formats[0], n=n + step)), n)
    k_step = next((step for step in _STEPS if takes(formats[0], k=k + step)), k)
    short_k = round_up(_SHORT_K, k_step)
    variants = [name for name in kernel.variants if any(takes(pair, name) for pair in formats)]
    return Intake(formats, variants, n_step, k_step, short_k if takes(formats[0], k=short_k) else k)


@functools.cache
def kinds_taken(device: str, kernel: KernelInfo) -> dict[str, Intake]:
    return {kind: taken for kind in KINDS + FURTHER_KINDS if (taken := intake(device, kernel, kind))}


def few_variants(device: str, kernel: KernelInfo, kind: str) -> list[str]:
    """One variant from each family of schedules that differ only in numbers: the last and largest."""
    variants = kinds_taken(device, kernel)[kind].variants
    return list({re.sub(r"\d+", "", name): name for name in variants}.values())


def assert_every_variant_takes_something(device: str, kernel: KernelInfo) -> None:
    taken = {name for each in kinds_taken(device, kernel).values() for name in each.variants}
    if idle := [name for name in kernel.variants if name not in taken]:
        problem = make_problem(kernel.tile_m, kernel.tile_n, round_up(long_k(kernel), _STEPS[-1]))
        query = Query(device, problem, **padded_operands(problem))
        reason = query.refusal(kernel=idle[0], fast_accum=kernel.needs_fast_accum)
        raise AssertionError(f"{', '.join(idle)} refused every problem, so it can't be checked: {reason}")
