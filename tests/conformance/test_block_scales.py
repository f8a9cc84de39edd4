"""Scales that cover a tile of their matrix: in products, quantising and dequantising."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check.abi import scale_shape
from fp8mm._check.dtypes import FLOATS, FORMATS, cast
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, REVERSED, SCATTERED, Layout
from fp8mm._check.problems import USUAL_BLOCKS, make_problem
from fp8mm._check.quantizing import ACTIVATIONS, check_dequantize, check_quantize, make_rows

WHOLE = 2**31 - 1
ODD_BLOCKS = [(1, 1), (1, 32), (3, 7), (64, 64), (128, 1), (1, 256), (100, 200), (16, WHOLE), (WHOLE, 128)]
ARRAYS = ("x", "q", "scale")


@pytest.mark.parametrize("block", [*USUAL_BLOCKS, *ODD_BLOCKS], ids=str)
def test_any_block_beside_any_other(device, block):
    others = [block, "row", "tensor", (2, 48), *USUAL_BLOCKS]
    kinds = itertools.cycle(["blocks", "blocks", "batched_blocks", "blocks", "grouped_blocks"])
    for other, shape in zip(others, itertools.cycle([(5, 137, 413), (131, 70, 272)])):
        for blocks in ((block, other), (other, block)):
            CheckedGemm(device, make_problem(*shape, kind=next(kinds), blocks=blocks)).check()
    CheckedGemm(device, make_problem(40, 137, 413, "normal", blocks=(block, block))).check()


@pytest.mark.parametrize("shape", [(1, 136, 8192), (16, 1280, 4100), (200, 264, 2064)], ids=str)
def test_each_block_of_k_meets_its_own_scale(device, shape):
    """Only one block of k is not zero in each row of a, so the scales may span float32's whole range."""
    m, _, k = shape
    problem = make_problem(*shape, kind="blocks", bias_dtype=None)
    count = problem.a_scale.shape[1]
    ramp = cast(2.0 ** (np.arange(count) - count // 2), "float32")
    for shift in (0, 1, count // 2, count - 1):
        a = problem.a.copy()
        a[np.arange(k) // 128 != (np.arange(m)[:, None] + shift) % count] = 0
        scaled = replace(problem, a=a, a_scale=problem.a_scale * ramp, b_scale=problem.b_scale * ramp)
        CheckedGemm(device, scaled).check(fast_accum=shift % 2)


@pytest.mark.parametrize("name", ["a_scale", "b_scale"])
def test_scales_with_zero_strides(device, name):
    problem = make_problem(70, 264, 400, kind="blocks")
    scale = getattr(problem, name)
    for repeated in (scale[:1], scale[:, :1]):
        CheckedGemm(device, replace(problem, **{name: np.broadcast_to(repeated, scale.shape)})).check()


def uneven_rows(rows, cols, dtype="bfloat16", activation=None):
    """Sizes also change along a row, so that neighbouring blocks get different scales."""
    x = make_rows(rows, cols, "float32", activation)
    return cast(x * 2.0 ** (np.arange(x.shape[1]) // 16 % 7 - 4), dtype)


@pytest.mark.parametrize("block", [*USUAL_BLOCKS, *ODD_BLOCKS], ids=str)
def test_quantize(device, block):
    shapes = [(1, 1), (3, 127), (127, 128), (128, 129), (129, 400), (260, 1040)]
    for index, shape in enumerate(shapes):
        options = {"block": block, "format": FORMATS[index % 4], "activation": ACTIVATIONS[-index % 4]}
        x = uneven_rows(*shape, FLOATS[index % 3], options["activation"])
        check_quantize(device, x, {"x": PADDED, "q": PADDED}, {"x": MISALIGNED}, **options)
    check_quantize(device, x, block=block, power_of_two=True)
    check_quantize(device, x, block=block, amax_limit=0.75)
    fixed = np.random.default_rng(0).uniform(0.001, 0.1, scale_shape(*x.shape, block))
    check_quantize(device, x, {}, {"scale": COLUMN_MAJOR}, block=block, scale=cast(fixed, "bfloat16"))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(1, 14336), (16, 4096), (2100, 512), (3, 70_000), (70_001, 16)], ids=str)
def test_quantize_activations_of_any_size(device, shape, activation):
    x = uneven_rows(*shape, activation=activation)
    check_quantize(device, x, {}, {"scale": COLUMN_MAJOR}, block=(1, 128), activation=activation)


@pytest.mark.parametrize("block", [*USUAL_BLOCKS, (3, 7)], ids=str)
def test_nan_infinity_and_zeros_stay_in_their_block(device, block):
    x = uneven_rows(260, 400)
    x[:128, 128:256], x[128:256, :128] = 0, np.nan
    x[0, 0], x[-1, -1], x[200, 300] = np.inf, -np.inf, np.nan
    _, scale = check_quantize(device, x, {}, {"x": MISALIGNED}, block=block)
    assert np.isfinite(scale).all()
    assert scale.min() == 2.0**-126


@pytest.mark.edge
@pytest.mark.parametrize("block", [*USUAL_BLOCKS, (3, 7)], ids=str)
def test_quantize_and_dequantize_in_any_layout(device, block):
    layouts = [COLUMN_MAJOR, REVERSED, SCATTERED, Layout(guard="start"), Layout(guard="end")]
    for shape in [(130, 272), (5, 131)]:
        sets = [dict.fromkeys(ARRAYS, layout) for layout in layouts]
        codes, scale = check_quantize(device, uneven_rows(*shape), *sets, block=block)
        for layouts_by_name, dtype in zip(sets, itertools.cycle(FLOATS)):
            check_dequantize(device, codes, cast(scale, dtype), dtype, layouts_by_name, block)
    for shape in [(0, 16), (5, 0)]:
        check_quantize(device, uneven_rows(*shape), block=block)


@pytest.mark.parametrize("block", ODD_BLOCKS, ids=str)
def test_dequantize(device, block):
    problem = make_problem(131, 1, 413, "wide", blocks=(block, "row"))
    check_dequantize(device, problem.a, problem.a_scale, "bfloat16", block=block)
    aligned = make_problem(131, 1, 4200, "wide", blocks=(block, "row"))
    check_dequantize(device, aligned.a, aligned.a_scale, "bfloat16", block=block)
