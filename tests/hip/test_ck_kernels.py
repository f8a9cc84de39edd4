"""Each CK kernel's machine code for both architectures, forced through the C ABI, against the reference."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check.compare import assert_same_bits
from fp8mm._check.dtypes import FLOATS
from fp8mm._check.gemm import CheckedGemm, Gemm
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, REVERSED, SCATTERED, Layout
from fp8mm._check.problems import all_code_pairs
from hip.harness import NATIVE_FORMAT, ck_kernels, native_problem
from support.variations import with_specials, with_zero_batch_strides


def check(gpu, ck, problem, max_sms=0, **layouts):
    return CheckedGemm(gpu, problem, **layouts).check(kernel=ck.name, max_sms=max_sms)


def test_ragged_shapes_with_padded_rows(gpu, ck):
    """The padding is NaN, and each array ends with its last element."""
    m, n, k = ck.tile_m, ck.tile_n, ck.tile_k
    for shape in [(1, 1, 16), (m - 1, n + 1, k - 16), (m, n, k), (m + 1, n - 1, k + 16)]:
        check(gpu, ck, native_problem(gpu, *shape), a=PADDED, b=PADDED, d=PADDED)
        check(gpu, ck, native_problem(gpu, *shape, out_dtype="bfloat16"))


def test_every_count_of_steps(gpu, ck):
    """Each count ends the pipeline at another stage."""
    for steps in range(1, 12):
        check(gpu, ck, native_problem(gpu, 5, 19, steps * ck.tile_k - steps % 2 * 48))


def test_types_and_kinds_of_scale(gpu, ck):
    blocks = itertools.cycle(itertools.product(("row", "tensor"), repeat=2))
    for i, (bias, out) in enumerate(itertools.product((*FLOATS, None), FLOATS)):
        types = {"scale_dtypes": (FLOATS[i // 2 % 3], FLOATS[i // 4]), "bias_dtype": bias, "out_dtype": out}
        check(gpu, ck, native_problem(gpu, 11, 24, 48, "epilogue", blocks=next(blocks), **types))


@pytest.mark.parametrize("layout", [MISALIGNED, COLUMN_MAJOR, REVERSED, SCATTERED], ids=repr)
def test_any_layout_of_the_output_the_scales_and_the_bias(gpu, ck, layout):
    layouts = dict.fromkeys(("d", "a_scale", "b_scale", "bias"), layout)
    for out_dtype in ("float16", "float32"):
        check(gpu, ck, native_problem(gpu, 35, 41, 32, "epilogue", out_dtype=out_dtype), **layouts)


def test_random_values(gpu, ck):
    check(gpu, ck, native_problem(gpu, ck.tile_m, ck.tile_n, 1040, "normal"))


def test_every_pair_of_codes(gpu, ck):
    check(gpu, ck, all_code_pairs((NATIVE_FORMAT[gpu],) * 2))


def test_nan_stays_in_its_row_or_column(gpu, ck):
    check(gpu, ck, with_specials(native_problem(gpu, 21, 23, 144, out_dtype="bfloat16")))


def test_rows_that_repeat(gpu, ck):
    problem = native_problem(gpu, 9, 21, 144)
    a, b = (np.broadcast_to(x[0], x.shape) for x in (problem.a, problem.b))
    check(gpu, ck, replace(problem, a=a, b=b))


def test_batches(gpu, ck):
    problem = native_problem(gpu, 7, ck.tile_n + 3, 80, kind="batched_rows", batch=3)
    check(gpu, ck, problem, a=PADDED, b=Layout(interleaved=True, flip_batch=True), d=PADDED)
    check(gpu, ck, with_zero_batch_strides(problem, "b", "b_scale", "bias"))


def test_max_sms_bounds_the_blocks(stand_in, gpu, ck):
    with stand_in.observing() as launches:
        check(gpu, ck, native_problem(gpu, 2 * ck.tile_m + 1, ck.tile_n + 1, 32), max_sms=2)
    assert [launch.blocks for launch in launches] == [2]


@pytest.mark.parametrize("tiles", [(1, 1, 9), (1, 9, 1), (1, 7, 5), (3, 6, 3), (2, 8, 2)], ids=str)
def test_the_order_reaches_every_tile(gpu, tiles):
    ck = min(ck_kernels(), key=lambda kernel: kernel.tile_m * kernel.tile_n * kernel.tile_k)
    batch, m, n = np.multiply(tiles, (1, ck.tile_m, ck.tile_n)).tolist()
    check(gpu, ck, native_problem(gpu, m - 3, n - 3, 16, kind="batched_rows", batch=batch))


def test_kernels_that_take_batch_invariant_add_in_one_order(gpu):
    problem = native_problem(gpu, 40, 40, 1040, "wide")
    gemm = Gemm(gpu, problem)
    results = {ck.name: gemm.run(kernel=ck.name) for ck in ck_kernels()}
    takers = [name for name in results if not gemm.refusal(kernel=name, batch_invariant=True)]
    assert len(takers) > 1
    for name in takers:
        assert_same_bits(results[name], results[takers[0]], name)
    alone = Gemm(gpu, problem.rows(slice(1))).run(batch_invariant=True)
    assert_same_bits(alone, results[takers[0]][:1], "a row alone")
    assert any(not np.array_equal(d, results[takers[0]]) for d in results.values()), "order should matter"


@pytest.mark.parametrize("kind", ["rows", "batched_rows"])
@pytest.mark.parametrize(
    "layout", [Layout(pad=3), Layout(flip_rows=True), MISALIGNED, COLUMN_MAJOR], ids=repr
)
def test_batch_invariant_holds_in_any_layout_of_a(gpu, kind, layout):
    """In some of these, a CK kernel could read one row but not several."""
    problem = native_problem(gpu, 9, 24, 1040, "wide", kind)
    together = Gemm(gpu, problem, a=layout).run(batch_invariant=True, max_sms=1)
    assert_same_bits(together, Gemm(gpu, problem).run(batch_invariant=True), "the rows in another layout")
    alone = Gemm(gpu, problem.rows(slice(1)), a=layout).run(batch_invariant=True)
    assert_same_bits(alone, together[..., :1, :], "a row alone")
