"""The reference itself, against values worked out from the definitions."""

import numpy as np
import pytest

from fp8mm import InvalidArgument, Quantized, reference
from support.dtypes import DTYPES, FORMATS, LARGEST, bits, cast, finite_values


def test_gemm():
    a, b = cast([[1, 2], [3, -4]], "e4m3"), cast([[1, 1], [0.5, 2], [0, -1]], "e5m2")
    d = reference.gemm(a, b, np.float32([2, 0.5]), np.float32([[1, 2, 4]]), bias=np.float32([10, 20, 30]))
    assert d.dtype == DTYPES["bfloat16"]
    assert d.astype(float).tolist() == [[16, 38, 14], [9.5, 13.5, 38]]


def test_sums_keep_more_than_float32():
    row = cast([[2.0**15, 2.0**-10]], "e5m2")
    assert reference.gemm(row, row, 1, 1, out_dtype="float64").item() == 2.0**30 + 2.0**-20


@pytest.mark.parametrize(("dtype", "step"), [("bfloat16", 2.0**-7), ("float16", 2.0**-10)])
def test_a_product_is_rounded_once(dtype, step):
    """Through float32, the last product would be lost and leave a tie."""
    b = cast([[1, step / 2, 2.0**-16], [1, step / 2, 0], [1, 1.5 * step, -(2.0**-16)]], "e5m2")
    d = reference.gemm(cast([[1, 1, 2.0**-16]], "e5m2"), b, 1, 1, out_dtype=dtype)
    assert d.astype(float).tolist() == [[1 + step, 1, 1 + step]]


@pytest.mark.parametrize("format", FORMATS)
def test_quantize_picks_the_nearest_value(format):
    rng = np.random.default_rng(0)
    x = cast(2.0 ** rng.uniform(-20, 17, (1, 4000)) * rng.choice([-1, 1], 4000), "float32")
    values = finite_values(format).astype(float)
    nearest = values[np.abs(x.T.astype(float) - values).argmin(axis=1)]
    assert np.array_equal(reference.quantize(x, format=format, scale=1.0).data.astype(float)[0], nearest)


@pytest.mark.parametrize("format", FORMATS)
def test_scales(format):
    x = np.float32([[3, -1, np.inf], [0, 0, np.nan], [-0.5, 0.25, 0]]) * np.float32(LARGEST[format])

    def scales(**options):
        return reference.quantize(x, format=format, **options).scale.tolist()

    assert scales() == [[3], [2.0**-126], [0.5]]
    assert scales(block="tensor") == 3
    assert scales(power_of_two=True) == [[4], [2.0**-126], [0.5]]
    assert scales(amax_limit=LARGEST[format]) == [[1], [2.0**-126], [0.5]]


def test_activations():
    def codes(activation):
        return reference.quantize(np.float32([[-2, 2, 3, 4]]), scale=1.0, activation=activation).data

    assert codes("relu").astype(float).tolist() == [[0, 2, 3, 4]]
    assert bits(codes("relu"))[0, 0] == 0
    assert codes("relu2").astype(float).tolist() == [[0, 4, 9, 16]]
    # silu(-2) * 3 is -0.715 and silu(2) * 4 is 7.046.
    assert codes("swiglu").astype(float).tolist() == [[-0.6875, 7]]


def test_linear_quantises_as_the_weight_asks():
    x, data, one = np.float16([[[896, 2]]]), cast([[1, 0], [0, 1]], "e4m3"), np.float32(1)
    y = reference.linear(x, Quantized(data, one), np.float16([0, 1]))
    assert y.dtype == np.float16
    assert y.tolist() == [[[896, 3]]]
    assert reference.linear(x, Quantized(data, one, input_amax_limit=448)).tolist() == [[[448, 2]]]
    assert reference.linear(x, Quantized(data, one, input_scale=np.float32(0.5))).tolist() == [[[224, 2]]]


def test_wrong_shapes_are_refused_rather_than_broadcast():
    a, b = cast(np.ones((3, 4)), "e4m3"), cast(np.ones((5, 4)), "e4m3")
    with pytest.raises(InvalidArgument, match="a_scale has 4"):
        reference.gemm(a, b, np.ones(4), 1)
    with pytest.raises(InvalidArgument, match=r"b is \[4, 5\]"):
        reference.gemm(a, b.T, 1, 1)
    with pytest.raises(InvalidArgument, match="bias has 1"):
        reference.gemm(a, b, 1, 1, bias=np.ones(1))
