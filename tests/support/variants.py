"""Forces each variant of a kernel ("name/schedule") on problems, and counts those that really ran."""

import itertools
import re

import pytest

import fp8mm
from support.calls import takes_formats
from support.dtypes import FORMATS
from support.placement import PADDED
from support.problems import CheckedGemm


def one_of_each_kind(variants):
    """Schedules that differ only in their numbers are of one kind. The last has the largest numbers."""
    return list({re.sub(r"\d+", "", variant): variant for variant in variants}.values())


class Forcing:
    def __init__(self, device, kernel, variants=None):
        self.device, self.fast_accum = device, bool(kernel.needs_fast_accum)
        self.runs = dict.fromkeys(variants or kernel.variants, 0)
        self.refusals = {variant: set() for variant in self.runs}
        pairs = itertools.product(FORMATS, repeat=2)
        self.formats = [pair for pair in pairs if takes_formats(device, kernel, pair)]
        assert self.formats, f"{kernel.name} refuses an aligned tile in every pair of formats"

    def check(self, problem, *option_sets, **layouts):
        """Every variant gives the right result or refuses, with each set of options. Rows are padded."""
        gemm = CheckedGemm(self.device, problem, **{"a": PADDED, "b": PADDED, "d": PADDED} | layouts)
        for variant, extra in itertools.product(self.runs, option_sets or [{}]):
            options = {"kernel": variant, "fast_accum": self.fast_accum} | extra
            reason = gemm.refusal(**options)
            if reason is None:
                assert f"{gemm.chosen_kernel(**options)}/".startswith(f"{variant}/")
                gemm.check(**options)
                self.runs[variant] += 1
                continue
            assert re.search(r"(because|:) \w+ \w+", reason), f"this refusal gives no reason: {reason}"
            # One real call shows that a refusal writes nothing; each costs a round trip to the device.
            if not any(self.refusals.values()):
                with pytest.raises(fp8mm.Unsupported):
                    gemm.run(scratch=None, **options)
            self.refusals[variant].add(reason)

    def assert_each_ran(self, times):
        idle = {name: (runs, self.refusals[name]) for name, runs in self.runs.items() if runs < times}
        assert not idle, f"these ran fewer than {times} times: {idle}"
