"""The quantiser's second output, which holds the transpose, and the gradient of swiglu as its input."""

import numpy as np
import pytest

from fp8mm import InvalidArgument, reference
from fp8mm._check import abi, calls
from fp8mm._check.compare import assert_same_bits, assert_within
from fp8mm._check.dtypes import FLOATS, FORMATS
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, SCATTERED, Input, Layout, Output
from fp8mm._check.quantizing import check_quantize, make_rows
from fp8mm._library import check, lib

each_block = pytest.mark.parametrize("block", ["row", (1, 128), (128, 128)], ids=str)
SHAPES = (1, 1), (5, 38), (128, 128), (131, 400), (264, 144)


def quantize_both(device, x, block, format="e4m3", activation=None, gradient=None, layout=None, **fields):
    """The codes and scales of the matrix, and those of its transpose."""
    rows, cols = len(x), x.shape[1] // (2 if activation and gradient is None else 1)
    layout, outputs = layout or Layout(), []
    for shape in (rows, cols), (cols, rows):
        outputs.append(Output(device, shape, format, layout))
        outputs.append(Output(device, abi.scale_shape(*shape, block), "float32", layout))
    inputs = [None if each is None else Input(device, each, layout) for each in (x, gradient)]
    if gradient is not None:
        fields["gradient"] = abi.matrix(inputs[1])
    fields = {"transposed_scale": abi.scale(outputs[3], block), **fields}
    arguments = abi.arguments(
        "fp8mm_quantize_args",
        device,
        rows=rows,
        cols=cols,
        x=abi.matrix(inputs[0]),
        q=abi.matrix(outputs[0]),
        scale=abi.scale(outputs[1], block),
        transposed=abi.matrix(outputs[2]),
        activation=abi.activation(activation),
        **fields,
    )
    check(lib.fp8mm_quantize(arguments))
    return [output.fetch() for output in outputs]


def assert_exact(results, y, block, format="e4m3"):
    for side, matrix in enumerate((y, y.T)):
        expected = reference.quantize(matrix, block=block, format=format)
        assert_same_bits(results[2 * side], expected.data, f"codes {side} of {y.shape}")
        assert_same_bits(results[2 * side + 1], expected.scale, f"scales {side} of {y.shape}")


def assert_nearest(results, y, block):
    """Allows for the error of a sigmoid, which can also tip a value to the second nearest code."""
    for side, matrix in enumerate((y, y.T)):
        codes, scale = results[2 * side : 2 * side + 2]
        expected = reference.quantize(matrix.astype(np.float32), block=block)
        assert_within(scale, expected.scale, 1e-5 * expected.scale, f"scales {side} of {y.shape}")
        height, width = (1, matrix.shape[1]) if block == "row" else block
        scales = scale.repeat(height, 0).repeat(width, 1)[: matrix.shape[0], : matrix.shape[1]]
        tolerance = abs(reference.dequantize(expected) - matrix) + 1e-4 * abs(matrix) + 1e-3 * scales
        assert_within(codes.astype(np.float32) * scales, matrix, tolerance, f"values {side} of {y.shape}")


@each_block
@pytest.mark.parametrize("dtype", FLOATS)
def test_both_outputs_are_those_of_two_calls(device, block, dtype):
    for shape in (*SHAPES, (0, 8), (8, 0)):
        x = make_rows(*shape, dtype)
        assert_exact(quantize_both(device, x, block), x, block)


@each_block
def test_layouts_formats_and_values_that_are_not_finite(device, block):
    x = make_rows(136, 264)
    x[3], x[:, 9], x[5, 7], x[130, 263] = 0, 0, np.nan, -np.inf
    for layout, format in zip((PADDED, MISALIGNED, SCATTERED, COLUMN_MAJOR), FORMATS, strict=True):
        assert_exact(quantize_both(device, x, block, format, layout=layout), x, block, format)
    check_quantize(device, x, {}, {"x": COLUMN_MAJOR}, block=block)


@each_block
@pytest.mark.parametrize("dtype", FLOATS)
def test_swiglu_and_its_gradient(device, block, dtype):
    for rows, half in (*SHAPES, (1160, 192)):
        x, gradient = make_rows(rows, half, dtype, "swiglu"), make_rows(rows, half, dtype)[::-1]
        gate, up = np.hsplit(x.astype(np.float64), 2)
        sigmoid = 1 / (1 + np.exp(-gate))
        results = quantize_both(device, x, block, activation="swiglu")
        assert_nearest(results, gate * sigmoid * up, block)
        assert_same_bits(results[0], calls.quantize(device, x, block=block, activation="swiglu")[0], "codes")

        slopes = np.hstack([up * sigmoid * (1 + gate * (1 - sigmoid)), gate * sigmoid])
        results = quantize_both(device, x, block, activation="swiglu", gradient=gradient)
        assert_nearest(results, slopes * np.tile(gradient.astype(np.float64), 2), block)


@each_block
def test_more_tiles_than_the_device_holds_and_very_long_columns(device, block):
    x = make_rows(15_000, 272)
    assert_exact(quantize_both(device, x, block), x, block)
    check_quantize(device, x.T, {"x": COLUMN_MAJOR}, block=block)


@pytest.mark.parametrize("width", [256, 264, 1536])
def test_long_blocks_of_a_column_major_input(device, width):
    x = make_rows(40, 3 * width + 20)
    x[2, :width], x[5, width], x[39, -1] = 0, np.nan, np.inf
    check_quantize(device, x, {"x": COLUMN_MAJOR}, block=(1, width))


@each_block
def test_rows_and_columns_that_are_zero_tiny_or_not_finite(device, block):
    x = make_rows(136, 15_000, "bfloat16").T.copy()
    x[128:300], x[:, 9], x[3], x[:, 70], x[700, 7], x[900, 135] = 0, 0, 1e-37, -1e-36, np.nan, -np.inf
    x[3, 9], x[128:300, 70] = -0.0, 0
    assert_exact(quantize_both(device, x, block), x, block)


def test_what_a_second_output_does_not_go_with(device):
    x = make_rows(4, 16)
    for options, message in [
        ({"block": (1, 32)}, r"blocks of \(1, 32\)"),
        ({"block": "row", "activation": "geglu"}, "together with geglu"),
        ({"block": "row", "flags": abi.flags(fixed_scale=True)}, "together with a fixed scale"),
        ({"block": "row", "gradient": x[:, :8]}, "needs FP8MM_SWIGLU"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            quantize_both(device, x, **options)
