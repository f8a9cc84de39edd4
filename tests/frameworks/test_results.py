"""Every framework gets the reference's values, in its own arrays and on its inputs' device."""

import numpy as np
import pytest

import fp8mm
from fp8mm import reference
from frameworks.examples import assert_equal, assert_same_quantized, floats, quantized
from frameworks.places import ALL, on

WITH_FP8 = [name for name in ALL if name.startswith(("numpy", "torch", "jax"))]


@on(*WITH_FP8)
@pytest.mark.parametrize("format", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_gemm(place, format):
    a, b, bias = quantized(5, 48, format=format), quantized(24, 48, format=format), floats(24, type="float16")
    arrays = (a.data, b.data, a.scale.ravel(), b.scale.T)
    d = fp8mm.gemm(*map(place.put, arrays), bias=place.put(bias))
    assert_equal(place.get(d), reference.gemm(*arrays, bias=bias))


@on(*WITH_FP8)
def test_scales_may_be_numbers(place):
    a, b = quantized(5, 48).data, quantized(24, 48).data
    d = fp8mm.gemm(place.put(a), place.put(b), 2, np.float32(0.25), out_dtype=place.dtype("float32"))
    assert_equal(place.get(d), reference.gemm(a, b, 2, 0.25, out_dtype="float32"))


@on(*ALL)
@pytest.mark.parametrize(
    ("shape", "type"),
    [((48,), "float32"), ((5, 48), "bfloat16"), ((2, 3, 37), "float16"), ((2, 0, 48), "float32")],
)
def test_linear_keeps_leading_dimensions_and_type(place, shape, type):
    x, w, bias = floats(*shape, type=type), quantized(24, shape[-1]), floats(24)
    y = fp8mm.linear(place.put(x), place.put_quantized(w), place.put(bias))
    assert_equal(place.get(y), reference.linear(x, w, bias))


@on(*ALL)
def test_linear_without_columns_is_the_bias(place):
    y = fp8mm.linear(place.put(floats(3, 0)), place.put_quantized(quantized(8, 0)), place.put(floats(8)))
    assert_equal(place.get(y), np.tile(floats(8), (3, 1)))


@on(*ALL)
def test_linear_of_a_quantized_x_is_bfloat16_where_that_exists(place):
    x, w = quantized(2, 3, 48, format="float8_e5m2"), quantized(24, 48)
    y = fp8mm.linear(place.put_quantized(x), place.put_quantized(w))
    assert place.get(y).dtype.name == place.default_type
    assert_equal(place.get(y), reference.linear(x, w, out_dtype=place.default_type))


@on(*ALL)
@pytest.mark.parametrize("rule", [{"input_scale": 2.0**-8}, {"input_amax_limit": 1.75}], ids="".join)
def test_linear_quantises_as_the_weight_says(place, rule):
    x, w = floats(5, 48), quantized(24, 48)
    y = fp8mm.linear(place.put(x), place.put_quantized(w, **rule))
    assert_equal(place.get(y), reference.linear(np.clip(x, -1.75, 1.75), w))


@on(*ALL)
def test_linear_applies_the_activation(place):
    x, w = floats(5, 48), quantized(24, 48)
    y = fp8mm.linear(place.put(x), place.put_quantized(w), activation="relu", out_dtype="float16")
    assert_equal(place.get(y), reference.linear(np.maximum(x, 0), w, out_dtype="float16"))


@on(*ALL)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"block": "tensor", "format": "e5m2", "power_of_two": True},
        {"activation": "relu2", "amax_limit": 2.0, "format": "e4m3fnuz"},
        {"scale": 0.3},
    ],
    ids=lambda options: "-".join(options),
)
def test_quantize_and_back(place, options):
    x = np.random.default_rng(0).normal(size=(2, 3, 40)).astype(np.float32)
    q, expected = fp8mm.quantize(place.put(x), **options), reference.quantize(x, **options)
    assert_same_quantized(place, q, expected)
    assert place.get(q.data).dtype == (expected.data.dtype if place.has_fp8 else np.uint8)
    restored = fp8mm.dequantize(q, place.dtype(place.default_type))
    assert_equal(place.get(restored), reference.dequantize(expected, place.default_type))


@on(*ALL)
def test_fixed_row_scales_come_back_as_a_float32_column(place):
    x, scale = floats(3, 16), np.array([0.5, 1, 3], np.float16)
    q = fp8mm.quantize(place.put(x), scale=place.put(scale))
    assert_same_quantized(place, q, reference.quantize(x, scale=scale))


@on(*ALL)
def test_uint8_stands_for_any_format(place):
    x, w = floats(5, 48), quantized(24, 48, format="float8_e5m2")
    as_bytes = fp8mm.Quantized(place.put(w.data.view(np.uint8)), place.put(w.scale), format="e5m2")
    assert_equal(place.get(fp8mm.linear(place.put(x), as_bytes)), reference.linear(x, w))


@on(*ALL)
def test_explain_names_a_kernel_of_the_device(place):
    x, w = floats(5, 48), quantized(24, 48)
    weight = place.put_quantized(w)
    kernel = fp8mm.explain(place.put(x), weight).splitlines()[0]
    assert kernel.partition("/")[0] in fp8mm.kernels(place.device)
    assert fp8mm.explain(fp8mm.quantize(place.put(x)), weight, out_dtype="float32").splitlines()[0] == kernel
    assert_equal(place.get(fp8mm.linear(place.put(x), weight, kernel=kernel)), reference.linear(x, w))


@on("torch-cuda", "cupy-cuda")
def test_a_float_x_is_quantised_into_padded_rows(place):
    w = quantized(64, 48)
    padded = fp8mm.Quantized(place.put(w.data)[:, :37], place.put(w.scale), format="e4m3")
    aligned = fp8mm.Quantized(
        place.put(quantized(8, 48).data)[:, :37], place.put(floats(8, 1)), format="e4m3"
    )
    from_floats = fp8mm.explain(place.put(floats(8, 37)), padded)
    assert from_floats.splitlines()[0] == fp8mm.explain(aligned, padded, out_dtype="float32").splitlines()[0]
    assert "copy the input" not in from_floats


@on(*ALL)
def test_unaligned_operands_of_a_size_worth_repacking(place):
    x, w = quantized(256, 515), quantized(520, 515)
    y = fp8mm.linear(place.put_quantized(x), place.put_quantized(w), out_dtype="float32")
    assert_equal(place.get(y), reference.linear(x, w, out_dtype="float32"))
