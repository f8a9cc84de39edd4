"""The XMX kernels at the limits of the block loads. The conformance suite covers their tiles and epilogue."""

import itertools

import pytest

from fp8mm._check.compare import assert_same_values
from fp8mm._check.gemm import CheckedGemm, Query
from fp8mm._check.placement import ALIGNED, COLUMN_MAJOR, CONTIGUOUS, MISALIGNED, PADDED, Layout
from fp8mm._check.problems import make_problem
from sycl.harness import DEVICE

FORMAT_PAIRS = list(itertools.product(("e4m3", "e5m2"), repeat=2))
# Around the narrowest region, and the multiples that a region's width, a row's stride and a step must be.
LENGTHS = (1, 15, 16, 47, 48, 63, 64, 65, 66, 68, 80, 96, 127, 128, 130, 400)


@pytest.mark.parametrize("lead", [0, 16, 32, 48])
def test_rows_anywhere_in_a_cache_line(xmx, lead):
    """Without padding, a region that starts before the rows can't reach their end."""
    cases = itertools.product(LENGTHS, (0, 64))
    for index, (k, pad) in enumerate(cases):
        m, n = (1, 9, 33)[index % 3], (17, 1, 70, 3, 16)[index % 5]
        a, b = (Layout(align=16, pad=pad, offset=offset) for offset in (lead, (lead + index // 2 * 16) % 64))
        problem = make_problem(m, n, k, formats=FORMAT_PAIRS[index // 3 % 4])
        CheckedGemm(DEVICE, problem, a=a, b=b).check(kernel=xmx)


@pytest.mark.parametrize("kernel", ["block_8x64", "block_64x128", "weight_only_8x64", "weight_only_64x128"])
def test_scales_and_16_bit_rows_anywhere_in_a_cache_line(kernel):
    """A block of scales may end before, at or after the last column that block loads reach."""
    kind = "blocks" if "block" in kernel else "weight_only_blocks"
    for index, (k, lead) in enumerate(itertools.product((40, 64, 96, 130), (0, 16, 48))):
        layout = Layout(align=16, offset=lead)
        formats = (("e5m2", "e4m3") if kind == "blocks" else ("bfloat16", "float16"))[index % 2], "e4m3"
        problem = make_problem(9, 17, k, kind=kind, formats=formats, blocks=((1, 32), (2, 64)))
        CheckedGemm(DEVICE, problem, a=layout, b=layout).check(kernel=f"xmx_{kernel}x32")


@pytest.mark.parametrize("guard", ["start", "end"])
def test_no_load_leaves_its_array(xmx, guard):
    for (m, n), k in itertools.product([(1, 1), (9, 17)], (16, 48, 80, 272)):
        layout = Layout(guard=guard)
        CheckedGemm(DEVICE, make_problem(m, n, k), a=layout, b=layout).check(kernel=xmx)


@pytest.mark.parametrize("name", "ab")
@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        (MISALIGNED, "the rows of {} are not 16-byte aligned"),
        (Layout(offset=8, align=16), "the rows of {} are not 16-byte aligned"),
        (Layout(pad=8), "the rows of {} are not 16-byte aligned"),
        (COLUMN_MAJOR, "{} is not contiguous along k"),
        (Layout(flip_rows=True), "the rows of {} overlap or run backwards"),
        (Layout(pad=1 << 24), "the rows of {} are 16 MiB apart"),
    ],
    ids=str,
)
def test_other_operands_take_a_portable_kernel(every_xmx, name, layout, reason):
    gemm = CheckedGemm(DEVICE, make_problem(2, 2, 128), **{name: layout})
    for xmx in every_xmx:
        assert reason.format(name) in gemm.refusal(kernel=xmx)
    assert gemm.chosen_kernel() not in every_xmx
    gemm.check()


def test_the_longest_stride(xmx):
    layout = Layout(pad=(1 << 24) - 256, offset=48)
    CheckedGemm(DEVICE, make_problem(2, 2, 128), a=layout, b=layout).check(kernel=xmx)


@pytest.mark.parametrize("formats", [("e4m3fnuz", "e4m3"), ("e5m2", "e5m2fnuz")])
def test_fnuz_is_refused(xmx, formats):
    assert "is not e4m3 or e5m2" in Query(DEVICE, make_problem(8, 64, 128, formats=formats)).refusal(
        kernel=xmx
    )


def test_all_tiles_and_both_kinds_of_load_give_the_same_bits(every_xmx):
    problem = make_problem(35, 70, 528, "wide")
    first = CheckedGemm(DEVICE, problem).check(batch_invariant=True)
    for xmx, a in itertools.product(every_xmx, (CONTIGUOUS, PADDED, MISALIGNED, COLUMN_MAJOR)):
        d = CheckedGemm(DEVICE, problem, a=a, b=ALIGNED).run(kernel=xmx, batch_invariant=True)
        assert_same_values(d, first, f"{xmx}, {a}")
