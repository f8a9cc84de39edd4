"""Block scales that Hopper applies in other ways than to a slice's sums: to the weights, or to the input."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check.compare import assert_same_bits
from fp8mm._check.dtypes import cast
from fp8mm._check.gemm import CheckedGemm, Gemm
from fp8mm._check.layers import make_layer
from fp8mm._check.placement import MISALIGNED, PADDED_COLUMNS
from fp8mm._check.problems import make_problem
from fp8mm._library import kernel_table


@pytest.fixture
def variants(device):
    """Hopper's wide kernels for a bfloat16 input. On other devices the library chooses."""
    wide = [
        each for each in kernel_table(device) if re.search(r"_registers_(128|256)x.*_bfloat16", each.name)
    ]
    return [name for kernel in wide for name in kernel.variants] or [None]


def check_each(gemm, variants):
    taken = [name for name in variants if not gemm.refusal(kernel=name)]
    assert {name and name.partition("/")[0] for name in taken} == {
        name and name.partition("/")[0] for name in variants
    }
    for name in taken:
        gemm.check(kernel=name)


@pytest.mark.parametrize("block", [(1, 64), (128, 128), (3, 192)], ids=str)
def test_weight_only_scales_of_any_size_and_sign(device, variants, block):
    """Each row of a meets one block of k, so an error in a small block can't hide behind a large one."""
    m, k, width = 36, 1100, block[1]
    problem = make_problem(m, 136, k, "normal", "weight_only_blocks", blocks=("row", block), bias_dtype=None)
    count = problem.b_scale.shape[1]
    problem.a[np.arange(k) // width != np.arange(m)[:, None] % count] = 0
    scale = problem.b_scale * cast(np.resize([2.0**80, 2.0**-80, 0, -1, 3], count), "float32")
    check_each(CheckedGemm(device, replace(problem, b_scale=scale)), variants)
    problem = make_problem(m, 136, k, kind="weight_only_blocks", blocks=("row", block))
    problem.b_scale[-1, 1] = np.nan
    check_each(CheckedGemm(device, problem), variants)


@pytest.mark.parametrize("kind", ["mx_blocks", "batched_mx_blocks", "grouped_mx_blocks"])
def test_mxfp8_with_many_rows(device, variants, kind):
    sizes = {"group_sizes": [290, 0, 500]} if "grouped" in kind else {}
    m = 800 if sizes else 260
    for k, formats, layouts in (
        (384, ("e4m3", "e4m3"), {}),
        (416, ("e5m2", "e4m3"), {"b": PADDED_COLUMNS}),
        (333, ("e4m3", "e5m2"), {"a": MISALIGNED}),
    ):
        problem = make_problem(m, 136, k, kind=kind, formats=formats, **sizes)
        check_each(CheckedGemm(device, problem, **layouts), variants)


def test_mxfp8_from_floats_with_many_rows(device, variants):
    problem = make_problem(260, 272, 384, kind="mx_blocks", out_dtype="bfloat16")
    options = {"input_options": {"power_of_two": True}, "output_activation": "swiglu"}
    check_each(CheckedGemm(device, make_layer(problem, "bfloat16", **options)), variants)


@pytest.mark.parametrize("kind", ["blocks", "mx_blocks"])
def test_batch_invariant_fine_blocks(device, kind, thorough):
    blocks = ((1, 64), (64, 64)) if kind == "blocks" else ("row", "row")
    problem = make_problem(2100, 1024 if thorough else 8, 256, "wide", kind, blocks=blocks)
    together = Gemm(device, problem).run(batch_invariant=True)
    for m in (1, 40):
        part = Gemm(device, problem.rows(slice(m))).run(batch_invariant=True)
        assert_same_bits(part, together[:m], f"{m} rows on their own")
