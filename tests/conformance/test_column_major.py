"""Column-major weights, read in place. Hopper's kernels get no scratch, so no pass can help them."""

import re

import numpy as np
import pytest

from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.layers import make_layer
from fp8mm._check.placement import COLUMN_MAJOR, PADDED, PADDED_COLUMNS, Layout
from fp8mm._check.problems import make_problem
from fp8mm._library import kernel_table

# A kind of problem, the blocks and types of its scales, and the weights' format.
FORMS = [
    ("rows", ("row", "row"), "float32", "e4m3"),
    ("blocks", ((1, 64), (64, 64)), "float32", "e5m2"),
    ("blocks", ((1, 128), (6, 128)), "bfloat16", "e4m3"),
    ("blocks", ((1, 32), (1, 32)), "e8m0", "e4m3"),
]


def make(form, a, m, n, k, routing="", **choices):
    kind, blocks, dtype, b = form
    if a != "e4m3":
        kind, blocks = "weight_only" + "_blocks" * (kind == "blocks"), ("row", blocks[1])
    choices |= {"formats": (a, b), "blocks": blocks, "scale_dtypes": (dtype, dtype)}
    return make_problem(m, n, k, kind=routing + kind, **choices)


def check(device, problem, a, layout, tiles=r"\d+"):
    """Runs each variant that takes the problem, of Hopper's kernels for this type of a and these tiles."""
    gemm = CheckedGemm(device, problem, a=PADDED, b=layout)
    pattern = rf"sm90_registers_({tiles})x.*_{a.replace('e4m3', 'fp8')}"
    kernels = [each for each in kernel_table(device) if re.fullmatch(pattern, each.name)]
    if not kernels:
        gemm.check()
    for kernel in kernels:
        # A split that lacks shared memory for the gate would leave that to a pass.
        taken = [
            name
            for name in kernel.variants
            if not gemm.refusal(kernel=name) and not gemm.scratch_bytes(kernel=name)
        ]
        # The widest tile doesn't take all blocks.
        assert len(taken) > 1 or (kernel.tile_m == 256 and problem.b_block), kernel.name
        for name in taken:
            gemm.check(kernel=name, scratch=None)
        if taken:
            gemm.check(kernel=kernel.name, scratch=None, max_sms=2)


each_input = pytest.mark.parametrize("a", ["e4m3", "bfloat16", "float16"])


@each_input
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_gate(device, a, form):
    """The ups start inside a block of scales. The last tile has 16 gates. A residual has its own path."""
    problem = make(form, a, 70, 2 * 144, 1100, out_dtype="float16" if a == "float16" else "bfloat16")
    for residual in (None, "bfloat16"):
        check(
            device,
            make_layer(problem, residual_dtype=residual, output_activation="swiglu"),
            a,
            PADDED_COLUMNS,
        )


@each_input
@pytest.mark.parametrize("routing", ["batched", "masked", "grouped"])
def test_a_gate_on_several_matrices(device, a, routing, thorough):
    m, n, k = 270 if thorough else 20, 2 * 96, 400
    if routing == "grouped":
        problem, options = (
            make(FORMS[1], a, m, n, k, "grouped_", group_sizes=[m - 9, 0, 7], out_dtype="float16"),
            {},
        )
    else:
        problem = make(
            FORMS[0], a, m, n, k, "batched_", out_dtype="bfloat16" if routing == "masked" else "float32"
        )
        options = {"group_sizes": np.int32([m - 3, 5]), "masked": "kept"} if routing == "masked" else {}
    check(device, make_layer(problem, output_activation="geglu", **options), a, COLUMN_MAJOR)


@each_input
@pytest.mark.edge
def test_unaligned_columns_with_few_rows(device, a):
    """An odd n starts the columns at every offset in turn. Poison or an unmapped page lies around them."""
    layouts = [
        Layout(column_major=True, guard="end"),
        Layout(column_major=True, guard="start"),
        Layout(column_major=True, pad=5, offset=9),
        Layout(column_major=True, flip_cols=True),
    ]
    for form, layout, routing in zip(FORMS, layouts, ("", "batched_", "grouped_", ""), strict=True):
        check(device, make(form, a, 19, 261, 1061, routing), a, layout, "16|32|64")
