"""Blocks, batches, groups, 2:4 and selective products in each framework."""

import copy

import numpy as np
import pytest

import fp8mm
from fp8mm import reference
from frameworks.examples import assert_equal, floats, quantized
from frameworks.gpu_streams import streams_of
from frameworks.operations import (
    OPERATIONS,
    PRODUCTS,
    activations,
    assert_same,
    grouped,
    in_blocks,
    linear,
    put,
    selective,
)
from frameworks.places import ALL, MUTABLE, on
from frameworks.producer import Bare


@on(*ALL)
@pytest.mark.parametrize("name", OPERATIONS)
def test_equal_to_the_reference(place, name):
    if name == "batched_gemm" and not place.has_fp8:
        pytest.skip("gemm needs FP8 arrays")
    function, operands = OPERATIONS[name]
    result = function(fp8mm, *(put(place, operand) for operand in operands))
    assert_same(result, function(reference, *operands), place.get)


def bare(operand):
    if isinstance(operand, np.ndarray):
        return Bare(operand)
    wrapped = copy.copy(operand)
    for name in operand.__slots__:
        if isinstance(getattr(operand, name), np.ndarray):
            setattr(wrapped, name, Bare(getattr(operand, name)))
    return wrapped


@pytest.mark.parametrize("name", PRODUCTS)
def test_bare_producers_with_the_kernel_that_explain_names(name):
    function, operands = OPERATIONS[name]
    expected = function(reference, *operands)
    out, (x, w, *rest) = np.full_like(expected, np.nan), map(bare, operands)
    product = {linear: fp8mm.linear, grouped: fp8mm.grouped_linear, selective: fp8mm.selective_linear}[
        function
    ]
    options = {"group_sizes": rest.pop(0)} if function is grouped else {}
    kernel = fp8mm.explain(x, w, *rest, **options, selective=function is selective).splitlines()[0]
    product(x, w, bias=rest[0] if rest else None, **options, out=Bare(out), kernel=kernel)
    assert_equal(out, expected)


@on(*MUTABLE)
def test_views_whose_rows_no_one_stride_spans(place):
    wide, w = activations(3, 5, 272), in_blocks(3, 136, 272)
    x, view = wide[:, :4], place.put(wide)[:, :4]
    assert_same(fp8mm.sparsify(view), reference.sparsify(x), place.get)
    assert_same(fp8mm.quantize(view, block=(3, 64)), reference.quantize(x, block=(3, 64)), place.get)
    out, expected = place.put(floats(3, 5, 136)), floats(3, 5, 136)
    fp8mm.linear(view, put(place, w), out=out[:, 1:])
    expected[:, 1:] = reference.linear(x, w)
    assert_equal(place.get(out), expected)
    with pytest.raises(fp8mm.Unsupported, match="contiguous arrays"):
        fp8mm.linear(fp8mm.sparsify(view), put(place, quantized(136, 272)), out=out[:, 1:])


@on(*ALL)
@pytest.mark.parametrize(
    ("g", "m", "n", "k"), [(0, 2, 3, 4), (2, 0, 3, 4), (2, 2, 0, 4), (2, 2, 3, 0), (1, 1, 1, 1)]
)
def test_empty_and_single_dimensions(place, g, m, n, k):
    x, bias = floats(g, m, k), floats(g, n)
    calls = [(linear, x, in_blocks(g, n, k), bias), (linear, x, quantized(g, n, k), bias)]
    if g:
        calls += [
            (grouped, x[0], in_blocks(g, n, k), np.ones(g, np.int32), bias),
            (selective, x, quantized(n, k).column_major(), bias[0]),
            (lambda m, x, w, bias: linear(m, m.sparsify(x), w, bias), x, quantized(n, k), bias[0]),
            (lambda m, x, w, bias: linear(m, x, m.sparsify(w), bias), x, floats(n, k), bias[0]),
        ]
    calls += [(lambda m, x: m.quantize(x, block=(2, 2)), x), (lambda m, x: m.dequantize(m.sparsify(x)), x)]
    for function, *operands in calls:
        result = function(fp8mm, *(put(place, operand) for operand in operands))
        assert_same(result, function(reference, *operands), place.get)


@on(*ALL)
def test_selective_keeps_a_float_x_and_its_type(place):
    x, w = np.float16([[1 + 2**-10, 0, 0]]), fp8mm.Quantized(quantized(2, 3).data, 1 / 7, input_scale=1e6)
    assert_equal(place.get(fp8mm.selective_linear(place.put(x), put(place, w).column_major())), x[:, [0, 0]])


@on(*ALL)
def test_sparsity(place):
    x = np.float32([[[1, 2, 3, 4, 1, 0, 0], [0, -0.0, 1, 0, 0, 0, 0]], [[1, 1, 0, 1, 5, 0, 6], [0] * 7]])
    shares = fp8mm.sparsity(place.put(x))
    assert shares == (17 / 28, 3 / 11, 6 / 7) and {type(share) for share in shares} == {float}
    assert fp8mm.sparsity(place.put(np.ones(7, np.float16)))._asdict() == {
        "zeros": 0,
        "dropped": 3 / 7,
        "columns": 1,
    }
    assert fp8mm.sparsity(place.put(np.zeros((2, 3), np.float32))) == (1, 0, 0)
    assert fp8mm.sparsity(place.put(floats(0, 8))) == (0, 0, 0)


@on("torch-cuda", "cupy-cuda")
@pytest.mark.parametrize("make", [quantized, in_blocks])
def test_a_captured_graph_replays_with_new_group_sizes(place, make):
    gpu, x, w = streams_of(place), activations(200, 256), make(4, 128, 256)
    operands = place.put(x), put(place, w), place.put(np.int32([50, 50, 50, 50]))
    gpu.synchronize()
    replay, y = gpu.capture(lambda: fp8mm.grouped_linear(*operands))
    for sizes in np.int32([[0, 130, 1, 69], [3, 0, 0, 40], [-5, 150, 150, 7]]):
        source = place.put(sizes)
        gpu.copy(operands[2], source)
        replay()
        gpu.synchronize()
        assert_equal(place.get(y), reference.grouped_linear(x, w, sizes))
