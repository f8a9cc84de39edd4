"""Every variant in the kernel table, forced, on each kind of problem that it takes, sized from its tile."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fp8mm
from fp8mm._check.dtypes import FLOATS, FORMATS, cast
from fp8mm._check.gemm import Gemm, Query
from fp8mm._check.intake import (
    LONG,
    assert_every_variant_takes_something,
    few_variants,
    kinds_taken,
    long_k,
    padded_operands,
)
from fp8mm._check.layers import make_layer
from fp8mm._check.placement import (
    ALIGNED,
    COLUMN_MAJOR,
    MISALIGNED,
    PADDED,
    PADDED_COLUMNS,
    REVERSED,
    SCATTERED,
    Layout,
)
from fp8mm._check.problems import KINDS, all_code_pairs, make_problem, unscaled
from fp8mm._check.variants import Forcing, assert_gives_a_reason
from fp8mm._runtime import round_up
from support.variations import all_arrays_in, with_specials, with_zero_batch_strides

# Nine shapes in which any two dimensions meet in all nine combinations of tile - 1, tile and tile + 1.
EDGES = [(i - 1, j - 1, (i + j) % 3 - 1) for i in range(3) for j in range(3)]
BY_ROW = {"blocks": ("row", "row"), "bias_dtype": "float32"}
# The blocks of a and b, the type of their scales, and k.
FINE_BLOCKS = [
    (("row", "row"), "float32", 1101),
    (((1, 32), (1, 32)), "e8m0", 1152),
    (((1, 32), (1, 32)), "float32", 1152),
    (((1, 64), (64, 64)), "float16", 1061),
    (("row", (3, 96)), "e8m0", 1130),
    (((5, 256), (200, 64)), "bfloat16", 1100),
    (((1, 128), (128, 128)), "float32", 1100),
]


def test_every_variant_takes_some_kind_and_says_why_not_the_others(device, kernel):
    """The tests below fail unless a variant really runs on each kind that it takes."""
    assert_every_variant_takes_something(device, kernel)
    for kind in set(KINDS) - set(kinds_taken(device, kernel)):
        query = Query(device, make_problem(kernel.tile_m, kernel.tile_n, long_k(kernel), kind=kind))
        assert_gives_a_reason(query.refusal(kernel=kernel.name, fast_accum=True))


def test_tile_edges(device, kernel, kind):
    forcing = Forcing(device, kernel, kind)
    cases = list(itertools.product((1, LONG), EDGES))
    # A kernel's other kinds share most of its code, so they meet each edge with one length of k.
    for k_tiles, (dm, dn, dk) in cases if forcing.main else cases[::2]:
        shape = kernel.tile_m + dm, kernel.tile_n + dn, k_tiles * kernel.tile_k + dk
        forcing.check(forcing.problem(*(max(size, 1) for size in shape)))
    forcing.assert_each_ran(6 if forcing.main else 3)


def test_ragged_shapes_or_a_refusal(device, kernel, kind):
    """The other tests keep to the multiples of n and k that a kernel asks for."""
    # A schedule that splits k may refuse one this short, so the library also picks one.
    forcing = Forcing(device, kernel, kind, [kernel.name, *few_variants(device, kernel, kind)])
    m, n, k = forcing.problem(kernel.tile_m + 1, kernel.tile_n, forcing.intake.short_k).shape
    shapes = [(n + dn, k) for dn in range(1, min(forcing.intake.n_step, 4))]
    shapes += [(n, k + dk) for dk in range(1, min(forcing.intake.k_step, 4))]
    for shape in [(n, k), *shapes]:
        forcing.check(make_problem(m, *shape, kind=kind, formats=forcing.formats[0]))
    assert sum(forcing.runs.values())


def test_many_tiles(device, kernel, kind):
    """Odd counts of tiles leave a cluster half empty; few multiprocessors give a block many tiles."""
    forcing = Forcing(device, kernel, kind)
    tile_m, tile_n, k = kernel.tile_m, kernel.tile_n, long_k(kernel)
    sizes = [0, 2 * tile_m + 1, 1, 0, tile_m, -3, max(tile_m - 1, 1), 2 * tile_m]
    cases = [((4 * tile_m + 3, round_up(6 * tile_n + 1, 8)), {"out_dtype": "bfloat16"}, 8)]
    if kind.startswith("batched"):
        cases = [((tile_m + 1, 2 * tile_n + 8), {"batch": 3}, 8)]
    elif kind.startswith("grouped"):
        cases = [((5 * tile_m + 2, tile_n + 8), {"group_sizes": sizes}, 8)]
    elif forcing.main:
        cases.append(((3 * tile_m + 1, 2 * tile_n + 5), {"out_dtype": "float32"}, 2))
        cases.append(((tile_m, 11 * tile_n), {"out_dtype": "float16"}, 8))
    for shape, choices, max_sms in cases:
        forcing.check(
            forcing.problem(*shape, k, **choices), {}, {"max_sms": max_sms, "constant_weights": True}
        )
    forcing.assert_each_ran(1)


def test_epilogue_in_each_output_layout(device, kernel, single):
    """Whole 16-byte pieces of d are stored one way and all else another, with the same float32 steps."""
    forcing = Forcing(device, kernel, single)
    m, n = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 8)
    outputs = [(n, PADDED), (n, MISALIGNED), (n + 1, PADDED)]
    cases = [*itertools.product(FLOATS, outputs), ("bfloat16", (n, COLUMN_MAJOR)), ("float32", (n, REVERSED))]
    for out_dtype, (n, layout) in cases if forcing.main else cases[::4]:
        forcing.check(forcing.problem(m, n, long_k(kernel), "epilogue", out_dtype=out_dtype), d=layout)
    forcing.assert_each_ran(2)


def test_random_values(device, kernel, single):
    forcing = Forcing(device, kernel, single)
    shape = kernel.tile_m, kernel.tile_n + 8, long_k(kernel)
    forcing.check(forcing.problem(*shape, "normal", out_dtype="float32"), {}, {"fast_accum": True})
    forcing.check(forcing.problem(*shape, "positive", out_dtype="float32"))
    forcing.assert_each_ran(3)


def test_nan_and_infinity_stay_in_their_row_or_column(device, kernel, single):
    forcing = Forcing(device, kernel, single)
    m, n = max(kernel.tile_m - 1, 12), round_up(kernel.tile_n + 12, 8)
    for formats in {
        pair[0]: pair for pair in forcing.formats if pair[0] in FORMATS or "weight_only" in single
    }.values():
        problem = with_specials(forcing.problem(m, n, long_k(kernel), formats=formats, **BY_ROW))
        assert np.isfinite(problem.expected[[0, 2]][:, [0, 2]]).all()
        forcing.check(problem)
    forcing.assert_each_ran(1)


def test_every_pair_of_codes_or_a_refusal(device, kernel):
    kind, taken = next(iter(kinds_taken(device, kernel).items()))
    forcing = Forcing(device, kernel, kind, [kernel.name])
    left = FLOATS if "weight_only" in kind else FORMATS
    for formats in itertools.product(left, FORMATS):
        forcing.check(all_code_pairs(formats, kind, taken.short_k))
    forcing.assert_each_ran(sum(pair[0] in left for pair in forcing.formats))


@pytest.mark.parametrize("guard", ["start", "end"])
def test_arrays_that_touch_an_unmapped_page(device, kernel, kind, guard):
    """With k a multiple of 16, rows stay aligned although the last ends at the page."""
    first = kind == next(iter(kinds_taken(device, kernel)))
    forcing = Forcing(device, kernel, kind, None if first else few_variants(device, kernel, kind))
    m, n, k = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 16), round_up(long_k(kernel), 16)
    for shape in [(m, n, k), (1, n - 5, k), (m, n - 5, k - 3)][: 3 if first else 1]:
        problem = forcing.problem(*shape)
        forcing.check(problem, **all_arrays_in(problem, Layout(guard=guard)))
    forcing.assert_each_ran(1)


def test_awkward_operands_or_a_refusal(device, kernel, single):
    forcing = Forcing(device, kernel, single, few_variants(device, kernel, single))
    problem = forcing.problem(kernel.tile_m + 1, kernel.tile_n + 1, long_k(kernel))
    for layout in (MISALIGNED, COLUMN_MAJOR, SCATTERED, replace(ALIGNED, flip_rows=True)):
        forcing.check(problem, a=layout)
        forcing.check(problem, b=all_arrays_in(problem, layout)["b"])
        if problem.sparse:
            forcing.check(problem, a_meta=layout, b_meta=layout)
    if problem.sparse == "a":
        forcing.check(problem, b=PADDED_COLUMNS)
    forcing.check(replace(problem, a=np.broadcast_to(problem.a[0], problem.a.shape)))
    forcing.check(forcing.problem(kernel.tile_m, kernel.tile_n, 0))
    forcing.check(problem, a_scale=SCATTERED, b_scale=REVERSED, bias=SCATTERED)
    forcing.check(problem, a_scale=COLUMN_MAJOR, b_scale=COLUMN_MAJOR)
    forcing.assert_each_ran(1)


def test_fine_blocks_in_each_layout_of_the_weights_or_a_refusal(device, kernel, thorough):
    """A kernel may read four scales at once if k is a multiple of 128, and k may end inside any block."""
    kind = next(iter(kinds_taken(device, kernel)))
    forcing = Forcing(device, kernel, kind, [kernel.name, *few_variants(device, kernel, kind)])
    m, n = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 8)
    forcing.check(forcing.problem(m, n, long_k(kernel)))
    forcing.assert_each_ran(1)
    if kind not in ("rows", "blocks", "weight_only"):
        return
    cases = list(itertools.product((PADDED, PADDED_COLUMNS, MISALIGNED), FINE_BLOCKS))
    for layout, (blocks, dtype, k) in cases if thorough else cases[::4]:
        problem = forcing.problem(m, n, k, blocks=blocks, scale_dtypes=(dtype, dtype))
        forcing.check(problem, {}, {"max_sms": 1}, b=layout)
        if thorough:
            forcing.check(make_layer(problem, output_activation="swiglu"), b=layout)


def test_batches_in_any_layout_or_a_refusal(device, kernel, several):
    forcing = Forcing(device, kernel, several, few_variants(device, kernel, several))
    problem = forcing.problem(kernel.tile_m + 1, kernel.tile_n + 8, long_k(kernel))
    for layout in (
        replace(PADDED, interleaved=True),
        replace(PADDED, gap=1),
        replace(PADDED, flip_batch=True),
    ):
        forcing.check(problem, **all_arrays_in(problem, layout))
    forcing.check(problem, a_scale=COLUMN_MAJOR, b_scale=SCATTERED, bias=REVERSED, group_sizes=SCATTERED)
    for names in (("b", "b_scale", "bias"), ("a", "a_scale"))[: 1 + several.startswith("batched")]:
        forcing.check(with_zero_batch_strides(problem, *names))
    forcing.assert_each_ran(1)


def test_small_products_survive_a_large_one(device, kernel, single):
    """Beside 448 squared, Hopper's tensor cores drop every 1/16 until the sum moves to float32."""
    row = np.tile([0.25, 0, 0.25, 0], (1, 2048)) if "sparse" in single else np.full((1, 4096), 0.25)
    row[0, 0] = 448
    taken = kinds_taken(device, kernel)[single]
    # 448 is no value of e4m3fnuz, where the same bits mean half as much.
    sizes = [0.5 if format == "e4m3fnuz" else 1 for format in taken.formats[0]]
    a, b = (cast(row * size, format) for size, format in zip(sizes, taken.formats[0], strict=True))
    problem = unscaled(a, b.repeat(taken.n_step, axis=0), single)
    gemm = Gemm(device, problem, **padded_operands(problem))
    if kernel.needs_fast_accum:
        for options in ({}, {"fast_accum": True, "batch_invariant": True}):
            with pytest.raises(fp8mm.Unsupported, match=r"(?i)fast_accum|batch_invariant"):
                gemm.run(kernel=kernel.name, **options)
        return
    variants = [name for name in kernel.variants if not gemm.refusal(kernel=name)]
    assert variants
    for name in variants:
        assert gemm.run(kernel=name) / np.prod(sizes) == pytest.approx(200959.9375, abs=8), name


@pytest.mark.edge
def test_each_kind_of_schedule(device, kernel, any_kind):
    forcing = Forcing(device, kernel, any_kind, few_variants(device, kernel, any_kind))
    m, n, k = kernel.tile_m + 1, round_up(kernel.tile_n + 1, 8), long_k(kernel)
    forcing.check(forcing.problem(m, n, k), {"max_sms": 8, "constant_weights": True})
    # A schedule may need more multiprocessors than that.
    if forcing.main or not all(forcing.runs.values()):
        forcing.check(forcing.problem(max(m - 2, 1), n - 5, k), d=MISALIGNED)
        forcing.check(forcing.problem(1, 1, kernel.tile_k + 1))
    forcing.assert_each_ran(1)
