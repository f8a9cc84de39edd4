"""With batch_invariant, a row's bits depend on neither the other rows nor its place among them."""

import pytest

from support.calls import Gemm
from support.compare import assert_same_bits
from support.problems import CheckedGemm, make_problem

ROWS = 4097
BATCHES = (2, 3, 8, 16, 17, 33, 64, 65, 128, 129, 300, 1025)


@pytest.mark.parametrize("fast_accum", [False, True])
@pytest.mark.parametrize(
    ("n", "k", "scratch"),
    [(8, 8192, None), (136, 4112, None), (1280, 528, None), (261, 1031, None), (261, 1031, "enough")],
)
def test_a_row_has_the_same_bits_in_any_batch(device, n, k, scratch, fast_accum):
    options = {"batch_invariant": True, "fast_accum": fast_accum, "scratch": scratch}
    problem = make_problem(ROWS, n, k, "wide")
    together = Gemm(device, problem).run(**options)
    alone = CheckedGemm(device, problem.rows(slice(1))).check(**options)
    assert_same_bits(together[:1], alone, f"row 0 among {ROWS}")
    for m in BATCHES:
        # Reversed, row 0 comes last and the others change places too.
        for rows in (slice(m), slice(m - 1, None, -1)):
            part = Gemm(device, problem.rows(rows)).run(**options)
            assert_same_bits(part, together[rows], f"rows {rows} on their own")
    last = Gemm(device, problem.rows(slice(-1, None))).run(**options)
    assert_same_bits(last, together[-1:], "the last row on its own")
