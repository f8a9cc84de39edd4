"""Views are read and written where they lie."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fp8mm
from fp8mm import reference
from frameworks.examples import assert_equal, assert_same_quantized, floats, quantized
from frameworks.places import MUTABLE, ONE_API, on


@on(*MUTABLE)
def test_out_may_be_a_slice(place):
    x, w = floats(2, 3, 48), quantized(24, 48)
    expected = np.full((2, 5, 40), -1, np.float32)
    whole = place.put(expected)
    out = whole[:, 1:4, 8:32]
    assert fp8mm.linear(place.put(x), place.put_quantized(w), out=out) is out
    expected[:, 1:4, 8:32] = reference.linear(x, w)
    assert_equal(place.get(whole), expected)


@on(*MUTABLE)
def test_leading_dimensions_that_no_stride_spans(place):
    x, w = floats(3, 4, 5, 48), quantized(24, 48)
    x[2, 1, 3, 7] = 14
    view, expected = place.permute(place.put(x), (1, 0, 2, 3))[:, :, 1:4], x.transpose(1, 0, 2, 3)[:, :, 1:4]
    assert_equal(place.get(fp8mm.linear(view, place.put_quantized(w))), reference.linear(expected, w))
    for block in ("row", "tensor"):
        assert_same_quantized(
            place, fp8mm.quantize(view, block=block), reference.quantize(expected, block=block)
        )


@on(*MUTABLE)
def test_a_sliced_quantized_x_and_a_column_major_weight(place):
    x, w = quantized(3, 5, 48), quantized(24, 48)
    view = fp8mm.Quantized(place.put(x.data)[:, :2], place.put(x.scale)[:, :2], format="e4m3")
    weight = fp8mm.Quantized(place.put(w.data.T).T, place.put(w.scale), format="e4m3")
    expected = fp8mm.Quantized(x.data[:, :2], x.scale[:, :2])
    assert_equal(
        place.get(fp8mm.linear(view, weight)), reference.linear(expected, w, out_dtype=place.default_type)
    )
    assert_equal(place.get(fp8mm.dequantize(view)), reference.dequantize(expected))
    assert "first of 2 such calls" in fp8mm.explain(view, weight)


@on("numpy-cpu", "cupy-cuda", *ONE_API)
def test_negative_strides(place):
    x, w = floats(5, 48), quantized(24, 48)
    y = fp8mm.linear(place.put(x)[::-1, ::-1], place.put_quantized(w))
    assert_equal(place.get(y), reference.linear(x[::-1, ::-1], w))


def scatter(data, array):
    """The same values, with the dimensions stored in any order, spaced out or reversed."""
    order = data.draw(st.permutations(range(array.ndim)))
    steps = [data.draw(st.sampled_from([1, 1, 2, -1])) for _ in order]
    sizes = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    view = np.zeros(sizes, array.dtype)[tuple(slice(None, None, step) for step in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


@settings(max_examples=150)
@given(st.lists(st.integers(0, 4), max_size=4), st.data())
def test_any_layout_of_any_rank(leading, data):
    x, q, w = floats(*leading, 6), quantized(*leading, 6), quantized(3, 6)
    for value, view in [
        (x, scatter(data, x)),
        (q, fp8mm.Quantized(scatter(data, q.data), scatter(data, q.scale))),
    ]:
        out = scatter(data, np.full((*leading, 3), np.nan, np.float32))
        assert_equal(fp8mm.linear(view, w, out=out), reference.linear(value, w, out_dtype="float32"))


def test_rows_that_one_stride_spans_take_one_call():
    x = floats(2, 1, 3, 96)[..., :48]
    assert "such calls" not in fp8mm.explain(
        fp8mm.Quantized(x.astype("float8_e4m3fn"), 1.0), quantized(8, 48)
    )


def test_x_and_out_may_be_columns_of_one_array():
    whole, w = floats(2, 3, 72), quantized(24, 48)
    expected = reference.linear(whole[..., :48], w)
    assert_equal(fp8mm.linear(whole[..., :48], w, out=whole[..., 48:]), expected)


def test_overlaps_that_span_several_calls_are_refused():
    w, whole = quantized(48, 48), floats(2, 5, 48)
    repeated = np.lib.stride_tricks.as_strided(whole, (2, 5, 48), (0, 192, 4))
    with pytest.raises(fp8mm.InvalidArgument, match="out overlaps itself"):
        fp8mm.linear(floats(2, 5, 48), w, out=repeated)
    with pytest.raises(fp8mm.InvalidArgument, match="out overlaps bias"):
        fp8mm.linear(floats(2, 3, 48), w, whole[1, 0], out=whole[:, :3])
    with pytest.raises(fp8mm.InvalidArgument, match="out overlaps x"):
        fp8mm.linear(whole[:, :3], w, out=whole[:, 1:4])
    assert_equal(whole, floats(2, 5, 48))


def test_numpy_inputs_are_not_copied():
    x, w = floats(8, 6, 4096)[:, :4], quantized(4096, 256)
    weight = fp8mm.Quantized(w.data.T, 1.0)
    out = np.empty((8, 4, 256), np.float32)
    fp8mm.linear(x, weight, out=out)
    tracemalloc.start()
    try:
        fp8mm.linear(x, weight, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.size <= peak < 1.2 * x.size, "only x's FP8 form takes memory"


@on("torch-cpu", "torch-cuda")
def test_torch_runs_no_operator_but_allocation(place):
    from torch.profiler import ProfilerActivity, profile

    x, w = place.put(floats(4, 3, 48))[:, :2], quantized(48, 24)
    weight = fp8mm.Quantized(place.put(w.data).T, 1.0)
    with profile(activities=[ProfilerActivity.CPU]) as recorded:
        fp8mm.linear(x, weight)
    assert [event.name for event in recorded.events() if event.name.startswith("aten::")] == ["aten::empty"]
