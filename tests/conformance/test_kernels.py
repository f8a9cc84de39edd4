"""Every variant in the kernel table, forced, on problems derived from its tile."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fp8mm
from support.dtypes import FLOATS, FORMATS, cast
from support.memory import round_up
from support.placement import ALIGNED, COLUMN_MAJOR, MISALIGNED, PADDED, REVERSED, SCATTERED, Layout
from support.problems import CheckedGemm, Problem, all_code_pairs, make_problem, with_specials
from support.variants import Forcing, one_of_each_kind

# Nine shapes in which any two dimensions meet in all nine combinations of tile - 1, tile and tile + 1.
EDGES = [(i - 1, j - 1, (i + j) % 3 - 1) for i in range(3) for j in range(3)]
# Enough tiles along k to wrap any pipeline, and for any schedule to split.
LONG = 20
ARRAYS = ("a", "b", "a_scale", "b_scale", "bias", "d")


def long_k(kernel):
    return LONG * kernel.tile_k + 37


def assorted_types(forcing):
    """Endless choices for what a kernel reads at run time, mixed so that neighbours differ in each."""
    for index in itertools.count():
        yield {
            "formats": forcing.formats[index * 7 % len(forcing.formats)],
            "out_dtype": FLOATS[(index + index // 3) % 3],
            "bias_dtype": (*FLOATS, None)[index % 4],
            "scale_dtypes": (FLOATS[index % 3], FLOATS[index // 2 % 3]),
            "blocks": ("tensor" if index % 5 == 3 else "row", "tensor" if index % 7 == 5 else "row"),
        }


def test_tile_edges(device, kernel):
    forcing = Forcing(device, kernel)
    types = assorted_types(forcing)
    for k_tiles, (dm, dn, dk) in itertools.product((1, LONG), EDGES):
        shape = kernel.tile_m + dm, kernel.tile_n + dn, k_tiles * kernel.tile_k + dk
        forcing.check(make_problem(*(max(size, 1) for size in shape), **next(types)))
    forcing.assert_each_ran(6)


def test_many_tiles(device, kernel):
    """Odd counts of tiles leave a cluster half empty; few multiprocessors give a block many tiles."""
    forcing = Forcing(device, kernel)
    tile_m, tile_n = kernel.tile_m, kernel.tile_n
    cases = [
        (4 * tile_m + 3, round_up(6 * tile_n + 1, 8), "bfloat16", 8),
        (3 * tile_m + 1, 2 * tile_n + 5, "float32", 2),
        (tile_m, 11 * tile_n, "float16", 8),
    ]
    for (m, n, out_dtype, max_sms), formats in zip(cases, itertools.cycle(forcing.formats)):
        problem = make_problem(m, n, long_k(kernel), formats=formats, out_dtype=out_dtype)
        forcing.check(problem, {}, {"max_sms": max_sms, "constant_weights": True})
    forcing.assert_each_ran(2)


def test_epilogue_in_each_output_layout(device, kernel):
    """Whole 16-byte pieces of d are stored one way and all else another, with the same float32 steps."""
    forcing = Forcing(device, kernel)
    m, n = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 8)
    outputs = [(n, PADDED), (n, MISALIGNED), (n + 1, PADDED)]
    cases = [*itertools.product(FLOATS, outputs), ("bfloat16", (n, COLUMN_MAJOR)), ("float32", (n, REVERSED))]
    for (out_dtype, (n, layout)), types in zip(cases, assorted_types(forcing), strict=False):
        problem = make_problem(m, n, long_k(kernel), "epilogue", **types | {"out_dtype": out_dtype})
        forcing.check(problem, d=layout)
    forcing.assert_each_ran(3)


def test_random_values(device, kernel):
    forcing = Forcing(device, kernel)
    for values, formats in zip(("normal", "positive"), itertools.cycle(forcing.formats)):
        forcing.check(make_problem(kernel.tile_m, kernel.tile_n + 8, long_k(kernel), values, formats=formats))
    forcing.assert_each_ran(2)


def test_nan_and_infinity_stay_in_their_row_or_column(device, kernel):
    forcing = Forcing(device, kernel)
    m, n = max(kernel.tile_m - 1, 12), round_up(kernel.tile_n + 12, 8)
    for formats in {pair[0]: pair for pair in forcing.formats}.values():
        problem = with_specials(make_problem(m, n, long_k(kernel), formats=formats))
        assert np.isfinite(problem.expected[[0, 2]][:, [0, 2]]).all()
        forcing.check(problem)
    forcing.assert_each_ran(1)


def test_every_pair_of_codes_or_a_refusal(device, kernel):
    forcing = Forcing(device, kernel, [kernel.name])
    for formats in itertools.product(FORMATS, repeat=2):
        forcing.check(all_code_pairs(formats))
    forcing.assert_each_ran(len(forcing.formats))


@pytest.mark.parametrize("guard", ["start", "end"])
def test_arrays_that_touch_an_unmapped_page(device, kernel, guard):
    """With k a multiple of 16, rows stay aligned although the last ends at the page."""
    forcing = Forcing(device, kernel)
    layouts = dict.fromkeys(ARRAYS, Layout(guard=guard))
    m, n, k = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 8), round_up(long_k(kernel), 16)
    for shape, types in zip(
        [(m, n, k), (1, n - 5, k), (m, n - 5, k - 3)], assorted_types(forcing), strict=False
    ):
        forcing.check(make_problem(*shape, **types), **layouts)
    forcing.assert_each_ran(1)


def test_awkward_operands_or_a_refusal(device, kernel):
    forcing = Forcing(device, kernel, one_of_each_kind(kernel.variants))
    problem = make_problem(kernel.tile_m + 1, kernel.tile_n + 1, long_k(kernel), formats=forcing.formats[0])
    for layout in (MISALIGNED, COLUMN_MAJOR, SCATTERED, replace(ALIGNED, flip_rows=True)):
        forcing.check(problem, a=layout)
        forcing.check(problem, b=layout)
    forcing.check(replace(problem, a=np.broadcast_to(problem.a[0], problem.a.shape)))
    forcing.check(make_problem(kernel.tile_m, kernel.tile_n, 0, formats=forcing.formats[0]))
    forcing.check(problem, a_scale=SCATTERED, b_scale=REVERSED, bias=SCATTERED)
    forcing.assert_each_ran(1)


def test_small_products_survive_a_large_one(device, kernel):
    """Beside 448 squared, Hopper's tensor cores drop every 1/16 until the sum moves to float32."""
    forcing = Forcing(device, kernel)
    row = np.full((1, 4096), 0.25)
    row[0, 0] = 448
    formats = next((pair for pair in forcing.formats if "e4m3fnuz" not in pair), None)
    if formats is None:
        pytest.skip("448 is no value of this kernel's formats")
    problem = Problem(cast(row, formats[0]), cast(row, formats[1]), cast(1, "float32"), cast(1, "float32"))
    gemm = CheckedGemm(device, problem)
    if kernel.needs_fast_accum:
        for options in ({}, {"fast_accum": True, "batch_invariant": True}):
            with pytest.raises(fp8mm.Unsupported, match=r"(?i)fast_accum|batch_invariant"):
                gemm.run(kernel=kernel.name, **options)
        return
    sums = {name: gemm.run(kernel=name).item() for name in kernel.variants if not gemm.refusal(kernel=name)}
    assert sums
    assert sums == pytest.approx(dict.fromkeys(sums, 200959.9375), abs=8)


@pytest.mark.edge
def test_each_kind_of_schedule(device, kernel):
    forcing = Forcing(device, kernel, one_of_each_kind(kernel.variants))
    types = assorted_types(forcing)
    m, n, k = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 8), long_k(kernel)
    forcing.check(make_problem(m, n, k, **next(types)), {"max_sms": 8, "constant_weights": True})
    forcing.check(make_problem(max(m - 2, 1), n - 5, k, **next(types)), d=MISALIGNED)
    forcing.check(make_problem(1, 1, kernel.tile_k + 1, **next(types)))
    forcing.assert_each_ran(1)
