"""fp8mm_linear on the kernels that the library picks."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check.compare import assert_same_bits
from fp8mm._check.description import Norm
from fp8mm._check.dtypes import FLOATS, FORMATS, cast
from fp8mm._check.gemm import CheckedGemm, Gemm
from fp8mm._check.layers import make_layer
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, REVERSED, SCATTERED, Layout
from fp8mm._check.problems import make_problem
from fp8mm.reference._activations import CURVES
from support.variations import all_arrays_in, check_with_least_scratch

FROM_FLOATS = ("rows", "blocks", "weight_only", "weight_only_blocks")


@pytest.mark.parametrize("kind", [*FROM_FLOATS, "thin_blocks", "mx_blocks", "sparse_b", "columns"])
@pytest.mark.parametrize("m", [1, 5, 70])
def test_the_input_and_the_output_take_every_activation(device, native_problem, kind, m):
    names = [None, *CURVES]
    for index, before in enumerate(names):
        dtype, after = FLOATS[index % 3], names[(index + m) % len(names)]
        problem = native_problem(m, 272, 288 + index % 2, kind=kind, out_dtype=FLOATS[(index + m) % 3])
        layer = make_layer(problem, dtype, activation=before, output_activation=after, residual_dtype=dtype)
        CheckedGemm(device, layer).check()


@pytest.mark.parametrize("kind", FROM_FLOATS)
@pytest.mark.parametrize("m", [1, 8, 33, 260])
def test_a_decoder_layers_calls(device, native_problem, kind, m):
    problem = native_problem(m, 512, 512, kind=kind, out_dtype="bfloat16", bias_dtype=None)
    for options in ({"norm_dtype": "bfloat16"}, {"norm_dtype": "float32", "output_activation": "swiglu"}):
        gemm = CheckedGemm(device, make_layer(problem, "bfloat16", **options))
        gemm.check()
        gemm.check(fast_accum=True, constant_weights=True)
    plain = make_layer(problem, "bfloat16", residual_dtype="bfloat16")
    for in_place in (("a",), ("residual",), ("a", "residual")):
        residual = plain.a if len(in_place) == 2 else plain.residual
        CheckedGemm(device, replace(plain, residual=residual, in_place=in_place)).check(fast_accum=True)


@pytest.mark.parametrize("kind", [*FROM_FLOATS, "mx_blocks"])
@pytest.mark.parametrize("m", [2, 40])
def test_random_values(device, kind, m):
    """With every format of weights, and scales that are no powers of two."""
    for format, dtype in zip(FORMATS, itertools.cycle(FLOATS)):
        problem = make_problem(m, 136, 400, "normal", kind, formats=("e4m3", format))
        CheckedGemm(device, make_layer(problem, dtype, norm=Norm(), output_activation="geglu")).check()


@pytest.mark.parametrize("kind", FROM_FLOATS)
@pytest.mark.parametrize(
    "attributes",
    [
        {"scale": cast(2.0**-5, "float32")},
        {"scale": cast(0.25, "e8m0")},
        {"amax_limit": 3.5},
        {"power_of_two": True},
    ],
    ids=["fixed", "e8m0", "limited", "rounded"],
)
def test_the_weights_say_how_to_quantise(device, kind, attributes):
    """A weight-only product ignores that."""
    for m, values in ((3, "integers"), (3, "normal"), (70, "normal")):
        problem = make_problem(m, 40, 272, values, kind)
        CheckedGemm(device, make_layer(problem, "bfloat16", input_options=attributes)).check()


@pytest.mark.parametrize("kind", ["grouped_rows", "grouped_blocks", "grouped_weight_only"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_groups_from_floats(device, kind, dtype):
    for sizes in ([70, 0, -3, 1, 20], [1, np.iinfo(dtype).max, np.iinfo(dtype).max]):
        problem = make_problem(100, 272, 144, kind=kind, group_sizes=np.clip(sizes, -9, 100))
        options = {"group_sizes": np.array(sizes, dtype), "output_activation": "swiglu", "activation": "relu"}
        CheckedGemm(device, make_layer(problem, "bfloat16", **options)).check()


@pytest.mark.edge
@pytest.mark.parametrize("kind", ["batched_rows", "batched_blocks", "batched_weight_only"])
@pytest.mark.parametrize("masked", ["kept", "zeroed"])
def test_masked_groups_from_floats(device, kind, masked):
    problem = make_problem(70, 144, 144, kind=kind, batch=5, out_dtype="bfloat16")
    layer = {"group_sizes": np.int64([3, 0, 70, -1, 2**32]), "masked": masked}
    for options in ({}, {"output_activation": "swiglu"}, {"activation": "swiglu"}):
        CheckedGemm(device, make_layer(problem, "bfloat16", **layer, **options)).check()
    CheckedGemm(device, make_layer(problem, "float32", **layer), d=SCATTERED, a=COLUMN_MAJOR).check()


@pytest.mark.edge
@pytest.mark.parametrize("kind", FROM_FLOATS)
def test_any_layout(device, kind):
    problem = make_problem(9, 134, 131, kind=kind, out_dtype="float16")
    layer = make_layer(
        problem, "float16", norm_dtype="float16", output_activation="swiglu", residual_dtype="float32"
    )
    for layout in (MISALIGNED, COLUMN_MAJOR, REVERSED, SCATTERED, Layout(guard="start"), Layout(guard="end")):
        CheckedGemm(device, layer, **all_arrays_in(layer, layout)).check()
    CheckedGemm(device, replace(layer, residual=np.broadcast_to(layer.residual[0], layer.out_shape))).check()


@pytest.mark.parametrize("kind", FROM_FLOATS)
@pytest.mark.parametrize("m", [4, 70])
def test_a_nan_stays_in_its_row(device, kind, m):
    problem = make_problem(m, 272, 272, kind=kind)
    for options in ({"norm_dtype": "float32"}, {"activation": "relu"}):
        layer = make_layer(
            problem, "bfloat16", output_activation="swiglu", residual_dtype="float32", **options
        )
        layer.a[1, -1] = layer.residual[2, 5] = np.nan
        assert np.isnan(CheckedGemm(device, layer).check()).sum() == 136 + 1


@pytest.mark.edge
@pytest.mark.parametrize("kind", FROM_FLOATS)
def test_empty_dimensions(device, kind):
    """With k = 0 the result comes from the bias, whatever the scales hold."""
    for shape in [(3, 16, 0), (0, 16, 16), (3, 0, 16)]:
        problem = make_problem(*shape, kind=kind)
        layer = make_layer(
            problem, "bfloat16", norm=Norm(), output_activation="swiglu", residual_dtype="float32"
        )
        gemm = CheckedGemm(device, replace(layer, b_scale=np.full_like(layer.b_scale, -np.inf)))
        assert np.isfinite(gemm.check()).all()
    plain = make_problem(3, 16, 0)
    problem = replace(plain, a_scale=plain.a_scale * np.nan, b_scale=plain.b_scale * np.inf)
    assert (Gemm(device, problem).run() == plain.bias).all()


@pytest.mark.parametrize("kind", FROM_FLOATS)
def test_a_row_has_the_same_bits_in_any_batch(device, kind):
    problem = make_problem(260, 272, 1040, "normal", kind)
    layer = make_layer(
        problem, "bfloat16", norm_dtype="float32", output_activation="swiglu", residual_dtype="float32"
    )
    together = Gemm(device, layer).run(batch_invariant=True, fast_accum=True)
    for m in (1, 2, 9, 33, 129):
        rows = slice(m - 1, None, -1)
        part = CheckedGemm(device, layer.rows(rows)).check(batch_invariant=True, fast_accum=True)
        assert_same_bits(part, together[rows], f"rows {rows} on their own")


@pytest.mark.parametrize("kind", FROM_FLOATS)
@pytest.mark.parametrize("m", [1, 70])
def test_too_little_scratch(device, kind, m):
    problem = make_problem(m, 272, 1031, kind=kind)
    check_with_least_scratch(device, make_layer(problem, "bfloat16", norm=Norm(), output_activation="swiglu"))


@pytest.mark.parametrize("kind", FROM_FLOATS)
def test_float64_on_the_host(kind):
    problem = make_problem(5, 40, 144, "normal", kind, scale_dtypes=("float64",) * 2, bias_dtype="float64")
    layer = make_layer(problem, "float64", norm_dtype="float64", residual_dtype="float64")
    CheckedGemm("cpu", replace(layer, a=layer.a * (1 + 2.0**-30))).check()
