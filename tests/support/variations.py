"""Harder forms of a problem: special values, shared matrices, and one layout for every array."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

import fp8mm
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.placement import Layout
from fp8mm._check.problem import Problem


def with_specials(problem: Problem) -> Problem:
    """NaN and infinity in a few rows of a single a and b, at both ends of k, and in a scale and the bias."""
    names = ("a", "b", "a_scale", "b_scale", "bias")
    arrays = {name: x.copy() for name in names if (x := getattr(problem, name)) is not None}
    k = problem.shape[2]
    for name in "ab":
        operand, scale = arrays[name], arrays.get(f"{name}_scale")
        if problem.selective:
            # Whether a row's zero meets the NaN of a column that only other rows need is left open.
            operand[:, [0, k // 2, -1]] = 1
        # The last two are NaN again in the formats that have no infinity.
        places = [(1, 0), (-1, k - 1), (3, k // 2), (4, k - 1), (5, 0)]
        for (row, col), value in zip(places, [np.nan, np.nan, -np.nan, np.inf, -np.inf], strict=True):
            if problem.sparse:
                # All four of the dense operand are NaN, so it doesn't matter which two are read.
                operand[row, col // 4 * 4 :][:4] = 0 if name == problem.sparse else np.nan
            if problem.sparse in (None, name):
                operand[row, col] = value
        if scale is None:
            continue
        if scale.ndim == 1:
            scale[6:8] = np.nan, np.inf if name == "a" else -np.inf
            if problem.a_block:
                scale[7] = np.nan  # An infinity may meet partial sums of both signs.
        elif name == "a":
            scale[6, 0] = scale[7, -1] = np.nan
    arrays["bias"][8:10] = np.nan, np.inf
    return replace(problem, **arrays)


def with_zero_batch_strides(problem: Problem, *names: str) -> Problem:
    """These arrays repeat one matrix: that of the largest group, since an empty group's is NaN."""
    index = 0 if problem.group_sizes is None else problem.group_sizes.argmax()
    arrays = {name: x for name in names if (x := getattr(problem, name)) is not None}
    repeated: dict[str, Any] = {name: np.broadcast_to(x[index], x.shape) for name, x in arrays.items()}
    return replace(problem, **repeated)


def all_arrays_in(problem: Problem, layout: Layout) -> dict[str, Layout]:
    """The same layout for every array, as far as the call allows: a selective b has neighbouring rows."""
    layouts = dict.fromkeys(("d", *problem.arrays), layout)
    if problem.selective:
        layouts["b"] = replace(layout, column_major=True, step=1, flip_rows=False)
    return layouts


def check_with_least_scratch(device: str, problem: Problem) -> None:
    """With less than it asks for, a call is right, or else it states a number of bytes that will do."""
    gemm = CheckedGemm(device, problem)
    enough = gemm.scratch_bytes()
    for size in (0, enough // 2, max(enough - 1, 0)):
        try:
            gemm.check(scratch=size)
        except (fp8mm.InvalidArgument, fp8mm.Unsupported) as error:
            stated = [int(number) for number in re.findall(r"(\d+) bytes", str(error)) if int(number) > size]
            assert stated and min(stated) <= enough, error
            gemm.check(scratch=min(stated))
