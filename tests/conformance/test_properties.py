"""Seeded random combinations of shapes, strides, types and options."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fp8mm._check.dtypes import FLOATS, FORMATS, NAMES, cast
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.placement import ALIGNED, PADDED, Layout
from fp8mm._check.problems import KINDS, make_problem
from fp8mm._check.quantizing import ACTIVATIONS, check_dequantize, check_quantize, check_sparsify, make_rows
from fp8mm._encodings import device_format

floats, formats, blocks = map(st.sampled_from, (FLOATS, FORMATS, ("row", "tensor")))
block_shapes = st.tuples(*[st.sampled_from([1, 2, 3, 16, 32, 100, 128, 256])] * 2)
any_layout = st.builds(
    Layout,
    column_major=st.booleans(),
    step=st.sampled_from([1, 1, 2, 3]),
    pad=st.integers(0, 17),
    align=st.sampled_from([1, 4, 16]),
    flip_rows=st.booleans(),
    flip_cols=st.booleans(),
    gap=st.sampled_from([0, 1, 32]),
    interleaved=st.booleans(),
    flip_batch=st.booleans(),
    offset=st.integers(0, 17),
)
aligned_layout = st.sampled_from([ALIGNED, PADDED])
mixed_layout = aligned_layout | any_layout
gemm_options = st.fixed_dictionaries(
    {
        "fast_accum": st.booleans(),
        "batch_invariant": st.booleans(),
        "constant_weights": st.booleans(),
        "max_sms": st.sampled_from([0, 0, 1, 2, 7, 50]),
        "scratch": st.sampled_from(["enough", "short", None]),
    }
)


def sizes(largest):
    near_a_tile = st.builds(
        lambda tiles, off: 16 * tiles + off, st.integers(1, largest // 16), st.integers(-1, 1)
    )
    return near_a_tile | st.integers(0, largest)


def problems(shape, formats, kinds=("rows",), blocks=blocks):
    return st.builds(
        make_problem,
        *map(sizes, shape),
        st.sampled_from(["integers", "epilogue", "normal"]),
        st.sampled_from(kinds),
        formats=formats,
        blocks=st.tuples(blocks, blocks),
        scale_dtypes=st.tuples(floats, floats),
        bias_dtype=floats | st.none(),
        out_dtype=floats,
    )


def as_fnuz(codes):
    return cast(codes, f"{NAMES[codes.dtype]}fnuz")


def layouts(*names, **special):
    return st.fixed_dictionaries(dict.fromkeys(names, mixed_layout) | special)


@settings(max_examples=200)
@given(
    problem=problems((150, 150, 300), st.tuples(formats, formats)),
    layouts=layouts("a", "b", "a_scale", "b_scale", "bias", "d"),
    options=gemm_options,
    repeated=st.sampled_from([None, None, "a", "b"]),
)
def test_gemm_in_any_layout(device, problem, layouts, options, repeated):
    if repeated:
        operand = getattr(problem, repeated)
        problem = replace(problem, **{repeated: np.broadcast_to(operand[:1], operand.shape)})
    CheckedGemm(device, problem, **layouts).check(**options)


@settings(max_examples=100)
@given(
    problem=problems((600, 900, 3000), st.tuples(st.sampled_from(["e4m3", "e5m2"]), st.just("e4m3"))),
    layouts=layouts("a_scale", "b_scale", "bias", "d", a=aligned_layout, b=aligned_layout),
    options=gemm_options,
)
def test_gemm_on_aligned_operands(device, problem, layouts, options):
    if device_format(device) == "e4m3fnuz":
        problem = replace(problem, **{name: as_fnuz(getattr(problem, name)) for name in "ab"})
    CheckedGemm(device, problem, **layouts).check(**options)


@settings(max_examples=150)
@given(
    problem=problems((150, 150, 400), st.tuples(formats, formats), KINDS[1:])
    | problems((70, 150, 400), st.tuples(formats, formats), KINDS[1:2] + KINDS[5:], blocks | block_shapes),
    layouts=layouts("a", "b", "a_scale", "b_scale", "bias", "d", "group_sizes", "a_meta", "b_meta"),
    options=gemm_options,
)
def test_other_kinds_in_any_layout(device, problem, layouts, options):
    if problem.selective:
        layouts["b"] = replace(layouts["b"], column_major=True, step=1, flip_rows=False)
    CheckedGemm(device, problem, **layouts).check(**options)


@settings(max_examples=80)
@given(
    problem=problems((400, 600, 2000), st.just(("e4m3", "e4m3")), KINDS[1:]),
    layouts=layouts("a_scale", "b_scale", "bias", "d", a=aligned_layout, b=aligned_layout),
    options=gemm_options,
)
def test_other_kinds_on_aligned_operands(device, problem, layouts, options):
    layouts["b"] = replace(layouts["b"], column_major=problem.selective)
    CheckedGemm(device, problem, **layouts).check(**options)


@settings(max_examples=80)
@given(
    shape=st.tuples(st.integers(0, 140), sizes(1000)),
    dtype=floats,
    format=formats,
    activation=st.sampled_from(ACTIVATIONS),
    layouts=layouts("x", "values", "meta", "scale"),
)
def test_sparsify(device, shape, dtype, format, activation, layouts):
    check_sparsify(
        device, make_rows(*shape, dtype, activation), layouts, format=format, activation=activation
    )


@settings(max_examples=200)
@given(
    shape=st.tuples(st.integers(0, 40), sizes(5000)),
    dtype=floats,
    format=formats,
    activation=st.sampled_from(ACTIVATIONS),
    layouts=layouts("x", "q", "scale"),
    options=st.fixed_dictionaries(
        {
            "block": blocks | block_shapes,
            "power_of_two": st.booleans(),
            "amax_limit": st.none() | st.floats(0.01, 20),
        }
    )
    | st.fixed_dictionaries({"scale": st.builds(cast, st.floats(0.001, 10), floats)}),
)
def test_quantize(device, shape, dtype, format, activation, layouts, options):
    x = make_rows(*shape, dtype, activation)
    check_quantize(device, x, layouts, format=format, activation=activation, **options)


@settings(max_examples=60)
@given(
    problem=problems((70, 16, 300), st.tuples(formats, formats), blocks=blocks | block_shapes),
    dtype=floats,
    layouts=layouts("x", "q", "scale"),
)
def test_dequantize(device, problem, dtype, layouts):
    check_dequantize(device, problem.a, problem.a_scale, dtype, layouts, problem.a_block)
