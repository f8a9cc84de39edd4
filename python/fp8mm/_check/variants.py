"""Forces each variant of a kernel ("name/schedule") on problems, and counts those that really ran."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from fp8mm._check.compare import require
from fp8mm._check.dtypes import FLOATS
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.intake import kinds_taken, padded_operands
from fp8mm._check.placement import Layout
from fp8mm._check.problem import Problem
from fp8mm._check.problems import make_problem
from fp8mm._errors import Unsupported
from fp8mm._library import KernelInfo
from fp8mm._runtime import round_up

_AMPLE_SCRATCH = 1 << 22


class Forcing:
    """Forces `variants` of a kernel, by default all that take this kind of problem.

    `main` says whether this is the first kind that the kernel takes, which gets the fullest checks.
    """

    def __init__(self, device: str, kernel: KernelInfo, kind: str, variants: Sequence[str] = ()) -> None:
        kinds = kinds_taken(device, kernel)
        self.device, self.kernel, self.kind, self.intake = device, kernel, kind, kinds[kind]
        self.formats, self.main = self.intake.formats, kind == next(iter(kinds))
        self.runs = dict.fromkeys(variants or self.intake.variants, 0)
        self.refusals: dict[str, set[str]] = {variant: set() for variant in self.runs}
        self._made = itertools.count()

    def problem(self, m: int, n: int, k: int, values: str = "integers", **choices: Any) -> Problem:
        """A problem in the nearest shape that the kernel takes. Each has other formats, types and blocks."""
        index = next(self._made)
        assorted: dict[str, Any] = {
            "formats": self.formats[index * 11 % len(self.formats)],
            "out_dtype": FLOATS[(index + index // 3) % 3],
            "bias_dtype": (*FLOATS, None)[index % 4],
            "scale_dtypes": (FLOATS[index % 3], FLOATS[index // 2 % 3]),
            "blocks": ("tensor" if index % 5 == 3 else "row", "tensor" if index % 7 == 5 else "row"),
        }
        n, k = (
            _fit(n, self.intake.n_step, self.kernel.tile_n),
            _fit(k, self.intake.k_step, self.kernel.tile_k),
        )
        return make_problem(m, n, k, values, self.kind, **assorted | choices)

    def check(self, problem: Problem, /, *option_sets: dict[str, Any], **layouts: Layout) -> None:
        """Checks that each variant, with each set of options, refuses or is right.

        Rows are padded by default.
        """
        gemm = CheckedGemm(self.device, problem, **padded_operands(problem) | layouts)
        for variant, extra in itertools.product(self.runs, option_sets or ({},)):
            options: dict[str, Any] = {"kernel": variant, "fast_accum": self.kernel.needs_fast_accum} | extra
            reason = gemm.refusal(**options)
            if reason is None:
                chosen = gemm.chosen_kernel(**options)
                forced = all(f"{name}/".startswith(f"{variant}/") for name in chosen.split(","))
                require(forced, f"forcing {variant} chose {chosen}")
                gemm.check(**options)
                self.runs[variant] += 1
                continue
            assert_gives_a_reason(reason)
            # One real call shows that a refusal writes nothing; each costs a round trip to the device.
            if not any(self.refusals.values()):
                _assert_refuses(gemm, options)
            self.refusals[variant].add(reason)

    def assert_each_ran(self, times: int) -> None:
        require(self.runs, "no variant takes this kind of problem")
        idle = {name: (runs, self.refusals[name]) for name, runs in self.runs.items() if runs < times}
        require(not idle, f"these ran fewer than {times} times on {self.kind}: {idle}")


def _fit(size: int, step: int, tile: int) -> int:
    """A neighbouring multiple of `step`, such that a partial tile stays partial."""
    above = round_up(size, step)
    return above - step if above != size and above % tile == 0 and above > step and step < tile else above


def _assert_refuses(gemm: CheckedGemm, options: dict[str, Any]) -> None:
    try:
        gemm.run(scratch=None if gemm.problem.operation == "gemm" else _AMPLE_SCRATCH, **options)
    except Unsupported:
        return
    raise AssertionError(f"a call ran although its query was refused: {gemm.problem}, {options}")


def assert_gives_a_reason(refusal: str | None) -> None:
    gives = re.search(r"(because|:) [\w']+ [\w:]+", refusal or "")
    require(gives, f"this is no refusal with a reason: {refusal}")
