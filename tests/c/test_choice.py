"""How the core picks among the invented kernels of c/stand_in_plugin.cpp."""

import ctypes

import numpy as np
import pytest

from c.library_copy import (
    BATCH_INVARIANT,
    CUDA,
    E4M3,
    E5M2,
    FAST_ACCUM,
    FLOAT32,
    INT32,
    INVALID,
    SELECTIVE,
    UINT8,
    UNSUPPORTED,
    Failure,
    Product,
    block_scale,
    matrix,
)

pytest_plugins = ["c.fixtures"]

CHOICES = [
    ((4, 32, 32), {}, "narrow/split"),
    ((16, 32, 32), {}, "wide"),
    ((16, 32, 32), {"max_sms": 8}, "narrow/whole"),
    ((16, 32, 32), {"flags": FAST_ACCUM}, "fast"),
    ((16, 32, 32), {"flags": FAST_ACCUM | BATCH_INVARIANT}, "wide"),
    ((16, 32, 33), {}, "general"),
    ((1, 32, 32), {}, "general"),
    ((1, 32, 32), {"flags": BATCH_INVARIANT}, "narrow/split"),
    ((1, 32, 33), {"flags": BATCH_INVARIANT}, "general"),
    ((4, 32, 32), {"kernel": "narrow"}, "narrow/split"),
    ((16, 32, 32), {"kernel": "narrow"}, "narrow/whole"),
    ((16, 32, 32), {"kernel": "narrow/split"}, "narrow/split"),
    ((16, 32, 32), {"kernel": "general"}, "general"),
]


def test_choices_first_made_and_then_remembered(library, tmp_path):
    estimates_made = ctypes.CDLL(tmp_path / "libfp8mm_cuda.so").stand_in_estimates_made
    products = [Product(*shape, **options) for shape, options, _ in CHOICES]
    expected = [name for *_, name in CHOICES]
    assert [library.launched(product) for product in products] == expected
    before = estimates_made()
    assert [library.launched(product) for product in products] == expected
    assert estimates_made() == before > 0
    assert [library.explain(product).splitlines()[0] for product in products] == expected


def test_a_remembered_choice_is_not_used_for_another_layout(library):
    memory = np.zeros((16, 48), np.uint8)
    aligned = matrix(memory, E4M3)
    assert library.launched(Product(16, 32, 32, a=aligned)) == "wide"
    for change in (matrix(memory[:, 1:], E4M3), {"row_stride": 40}, {"type": E5M2}):
        assert library.launched(Product(16, 32, 32, a=aligned | change)) == "general"


def test_a_remembered_choice_is_not_used_for_another_kind(library):
    columns, d = (
        {"type": E4M3, "row_stride": 1, "col_stride": 32},
        {"type": FLOAT32, "row_stride": 32, "col_stride": 1, "batch_stride": 512},
    )
    rows = {"type": E4M3, "row_stride": 256, "col_stride": 1}
    cases = [
        ({}, "wide"),
        ({"batch": 2}, "wide"),
        ({"batch": 3}, "narrow/whole"),
        ({"batch": 2, "a": rows | {"batch_stride": 8}}, "narrow/whole"),
        ({"batch": 2, "a": rows | {"batch_stride": 8}, "group_sizes": {"type": INT32}}, "wide"),
        ({"flags": SELECTIVE}, "general"),
        ({"a_meta": {"type": UINT8}}, "general"),
        ({"b_meta": {"type": UINT8}}, "general"),
        ({"a_scale": block_scale(1, 128)}, "blocks"),
        ({"a_scale": block_scale(1, 128), "bias": {"type": FLOAT32}}, "general"),
        ({"a_scale": block_scale(1, 64)}, "general"),
        ({"b_scale": block_scale(8, 256)}, "general"),
        ({"a_scale": block_scale(16, 256)}, "wide"),
    ]
    for fields, name in cases * 2:
        product = Product(16, 32, 256, **{"a": rows, "b": columns, "d": d} | fields)
        assert library.explain(product).splitlines()[0] == name, fields


def test_more_problems_than_a_thread_remembers(library):
    product = Product(5000, 32, 32)
    for m in range(2, 5000):
        product.args.m = m
        library.gemm(product)
        assert product.d[0].tobytes().startswith(b"narrow/split\0" if m <= 8 else b"wide\0")


def test_the_table_lists_only_kernels_that_run_on_the_device(library):
    assert library.device(CUDA) == (
        "NVIDIA Stand-in",
        132,
        ["general", "narrow", "wide", "fast", "repack", "blocks"],
    )


def test_scratch_of_the_stated_size_serves_at_every_alignment(library):
    size = library.scratch_bytes(Product(16, 64, 33))
    for start in range(256):
        memory = np.zeros(size + 512, np.uint8)
        assert library.launched(Product(16, 64, 33, scratch=memory[start : start + size - 1])) == "general"
        assert library.launched(Product(16, 64, 33, scratch=memory[start : start + size])) == "repack"
        assert memory[start : start + size].sum() == memory.sum() == 1000
    assert library.launched(Product(16, 64, 33)) == "general"
    assert library.scratch_bytes(Product(16, 64, 32)) == 0


@pytest.mark.parametrize(
    ("kernel", "k", "flags", "status", "words"),
    [
        ("quick", 32, 0, INVALID, "kernel is 'quick'.*one of: general, narrow, wide, fast, repack, blocks$"),
        ("narrow/half", 32, 0, INVALID, "no such schedule.*: whole, split$"),
        ("wide/split", 32, 0, INVALID, "no such schedule; use its name alone$"),
        ("future", 32, 0, UNSUPPORTED, "doesn't run on cuda:0"),
        ("wide", 33, 0, UNSUPPORTED, "'wide' can't take this call, because k is not a multiple of 16"),
        ("fast", 32, 0, UNSUPPORTED, "needs fast_accum"),
        ("fast", 32, FAST_ACCUM | BATCH_INVARIANT, UNSUPPORTED, "batch_invariant"),
        ("repack", 32, 0, UNSUPPORTED, "needs 1255 bytes of scratch, but scratch_bytes is 0"),
    ],
)
def test_a_forced_kernel_that_cannot_run_says_why(library, kernel, k, flags, status, words):
    product = Product(16, 64, k, kernel=kernel, flags=flags)
    with pytest.raises(Failure, match=words) as failure:
        library.gemm(product)
    assert failure.value.status == status
    assert (product.d == -1).all()


def test_explain_says_what_kept_a_call_off_the_faster_kernels(library):
    *lines, way_out = library.explain(Product(16, 32, 33)).splitlines()
    assert way_out.startswith("Only a general kernel takes this product")
    assert "Only a general" not in library.explain(Product(1, 32, 32))  # There it just happens to be fastest.
    assert lines == [
        "general",
        "16x32x33 on cuda:0: chosen by the cost model, an estimated 100 us.",
        "narrow and 1 more can't take it, because k is not a multiple of 16.",
        "repack can't take it, because n is below 64.",
    ]
    repacked = library.explain(Product(16, 64, 33))
    assert "1255 bytes of scratch" in repacked
    assert "pad k to skip the copy" in repacked
    assert "With fast_accum, fast would take an estimated 3 us" in library.explain(Product(16, 32, 32))


def test_explain_lists_only_kernels_for_the_calls_kind(library):
    advice = (
        "Only a general kernel takes this product, and those are several times slower than the others. "
        "Remove any cause named above; failing that, use dense weights from quantize(), with its default "
        "row scales."
    )
    assert library.explain(Product(16, 32, 256, a_scale=block_scale(1, 64))).splitlines()[1:] == [
        "16x32x256 (block scales) on cuda:0: chosen by the cost model, an estimated 100 us.",
        "blocks can't take it, because the blocks are not 128 wide.",
        advice,
    ]
    assert library.explain(Product(16, 32, 256, b_meta={"type": UINT8})).splitlines()[1:] == [
        "16x32x256 (2:4 b) on cuda:0: chosen by the cost model, an estimated 100 us.",
        advice,
    ]


def test_an_empty_problem_launches_nothing(library, monkeypatch):
    monkeypatch.setenv("STAND_IN", "launch")
    for product in (Product(0, 32, 32), Product(16, 0, 32)):
        library.gemm(product)
        assert "is empty" in library.explain(product)
