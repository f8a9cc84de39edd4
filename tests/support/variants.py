"""Forces each variant of a kernel ("name/schedule") on problems, and counts those that really ran."""

import functools
import itertools
import re

import pytest

import fp8mm
from support import abi
from support.dtypes import FLOATS, FORMATS
from support.gemm import CheckedGemm, Query
from support.placement import PADDED, PADDED_COLUMNS
from support.problems import KINDS, make_problem

# Enough tiles along k to wrap any pipeline, and for any schedule to split.
LONG = 20


def long_k(kernel):
    """Also many blocks of scales or of metadata, whatever the tile."""
    return LONG * max(kernel.tile_k, 128) + 37


def padded_operands(problem):
    return {"a": PADDED, "b": PADDED_COLUMNS if problem.selective else PADDED, "d": PADDED}


@functools.lru_cache(maxsize=len(KINDS))
def _sample(device, kind, m, n, k):
    """One long, aligned tile."""
    problem = make_problem(m, n, k, kind=kind)
    return Query(device, problem, **padded_operands(problem))


def _takes(device, kernel, kind, formats, variant):
    query = _sample(device, kind, kernel.tile_m, kernel.tile_n, long_k(kernel))
    for name, format in zip("ab", formats, strict=True):
        query.fields[name]["type"] = abi.constant(format)
    return not query.refusal(kernel=variant, fast_accum=kernel.needs_fast_accum)


@functools.cache
def formats_taken(device, kernel, kind):
    pairs = itertools.product((*FORMATS, *FLOATS) if kind == "selective" else FORMATS, FORMATS)
    return [pair for pair in pairs if _takes(device, kernel, kind, pair, kernel.name)]


def kinds_taken(device, kernel):
    return [kind for kind in KINDS if formats_taken(device, kernel, kind)]


@functools.cache
def variants_taken(device, kernel, kind):
    pairs = formats_taken(device, kernel, kind)
    return [name for name in kernel.variants if any(_takes(device, kernel, kind, x, name) for x in pairs)]


def few_variants(device, kernel, kind):
    """One of the schedules that differ only in their numbers: the last, which has the largest."""
    return list({re.sub(r"\d+", "", name): name for name in variants_taken(device, kernel, kind)}.values())


class Forcing:
    """These variants, or all that take this kind of problem. `main` says whether it is the kernel's first."""

    def __init__(self, device, kernel, kind, variants=None):
        self.device, self.kind, self.fast_accum = device, kind, bool(kernel.needs_fast_accum)
        self.formats = formats_taken(device, kernel, kind)
        self.main = kind == kinds_taken(device, kernel)[0]
        self.runs = dict.fromkeys(variants or variants_taken(device, kernel, kind), 0)
        self.refusals = {variant: set() for variant in self.runs}
        self._made = itertools.count()

    def problem(self, m, n, k, values="integers", **choices):
        """What a kernel reads at run time is mixed, so that successive problems differ in each."""
        index = next(self._made)
        assorted = {
            "formats": self.formats[index * 11 % len(self.formats)],
            "out_dtype": FLOATS[(index + index // 3) % 3],
            "bias_dtype": (*FLOATS, None)[index % 4],
            "scale_dtypes": (FLOATS[index % 3], FLOATS[index // 2 % 3]),
            "blocks": ("tensor" if index % 5 == 3 else "row", "tensor" if index % 7 == 5 else "row"),
        }
        return make_problem(m, n, k, values, self.kind, **assorted | choices)

    def check(self, problem, *option_sets, **layouts):
        """Every variant gives the right result or refuses, with each set of options. Rows are padded."""
        gemm = CheckedGemm(self.device, problem, **padded_operands(problem) | layouts)
        for variant, extra in itertools.product(self.runs, option_sets or [{}]):
            options = {"kernel": variant, "fast_accum": self.fast_accum} | extra
            reason = gemm.refusal(**options)
            if reason is None:
                assert f"{gemm.chosen_kernel(**options)}/".startswith(f"{variant}/")
                gemm.check(**options)
                self.runs[variant] += 1
                continue
            assert_gives_a_reason(reason)
            # One real call shows that a refusal writes nothing; each costs a round trip to the device.
            if not any(self.refusals.values()):
                with pytest.raises(fp8mm.Unsupported):
                    gemm.run(scratch=None, **options)
            self.refusals[variant].add(reason)

    def assert_each_ran(self, times):
        assert self.runs, "no variant takes this kind of problem"
        idle = {name: (runs, self.refusals[name]) for name, runs in self.runs.items() if runs < times}
        assert not idle, f"these ran fewer than {times} times: {idle}"


def assert_gives_a_reason(refusal):
    assert re.search(r"(because|:) [\w']+ [\w:]+", refusal or ""), (
        f"this is no refusal with a reason: {refusal}"
    )
