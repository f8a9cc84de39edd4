"""Each mistake gets an error that names the argument."""

import numpy as np
import pytest

import fp8mm
from fp8mm import (
    InvalidArgument,
    Quantized,
    Sparse24,
    concatenate,
    dequantize,
    gemm,
    grouped_linear,
    linear,
    quantize,
    selective_linear,
    sparsify,
    stack,
)
from frameworks.examples import assert_equal, floats, quantized
from frameworks.operations import put
from frameworks.places import ALL, MUTABLE, dtype, on

X, A, W = floats(5, 48), quantized(5, 48), quantized(24, 48)
EXPERTS, SIZES, S = quantized(2, 24, 48), np.int32([2, 3]), fp8mm.reference.sparsify(X)
BLOCKS = Quantized(W.data, floats(2, 3), block=(16, 16))

INVALID = {
    "x is a list": lambda: linear([1.0], W),
    "x is None": lambda: linear(None, W),
    "x is int16": lambda: linear(X.astype(np.int16), W),
    "out is int64": lambda: linear(X, W, out=np.zeros((5, 24), int)),
    "x is float8_e4m3fn.*Quantized": lambda: linear(A.data, W),
    "x has no dimensions": lambda: quantize(np.float32(1)),
    "x can't be read through DLPack": lambda: linear(X.astype(">f4"), W),
    "x is a masked array": lambda: quantize(np.ma.array(X)),
    "x is .*2147483648.*at most": lambda: linear(np.broadcast_to(X[0], (2**31, 48)), W),
    "x is .*65536, 65536.*at most": lambda: quantize(np.broadcast_to(X[0], (2**16, 2**16, 48))),
    "x has 47 columns": lambda: linear(X[:, :47], W, activation="swiglu"),
    "w is a ndarray": lambda: linear(X, W.data),
    r"w is \[24, 48\].*K = 24": lambda: linear(X, W, activation="swiglu"),
    r"w is \[48\]": lambda: linear(X, quantized(48)),
    r"bias is \[5\]": lambda: linear(X, W, floats(5)),
    r"bias is \[24, 1\]": lambda: linear(X, W, floats(24, 1)),
    "bias is a float": lambda: linear(X, W, 1.0),
    r"out is \[24, 5\].*\[5, 24\]": lambda: linear(X, W, out=floats(24, 5)),
    "out is read-only": lambda: linear(X, W, out=np.broadcast_to(floats(5, 24), (5, 24))),
    "out_dtype is float16, but out is float32": lambda: linear(X, W, out=floats(5, 24), out_dtype="float16"),
    "out_dtype is 'e4m3'": lambda: linear(X, W, out_dtype="e4m3"),
    r"out_dtype is \[\]": lambda: linear(X, W, out_dtype=[]),
    "activation is 'tanh'": lambda: linear(X, W, activation="tanh"),
    "activation is 'relu', but x is already": lambda: linear(A, W, activation="relu"),
    "max_sms is 0": lambda: linear(X, W, max_sms=0),
    "max_sms is 1.5": lambda: linear(X, W, max_sms=1.5),
    "kernel is 3": lambda: linear(X, W, kernel=3),
    "kernel is 'none'": lambda: linear(X, W, kernel="none"),
    "stream is 0": lambda: linear(X, W, stream=0),
    "a is a Quantized": lambda: gemm(A, W.data, 1.0, 1.0),
    r"a is \[48\].*linear": lambda: gemm(A.data[0], W.data, 1.0, 1.0),
    "b is None": lambda: gemm(A.data, None, 1.0, 1.0),
    "a_scale is None": lambda: gemm(A.data, W.data, None, 1.0),
    r"a_scale has 5 elements, as \[1, 5\]": lambda: gemm(A.data, W.data, A.scale.T, 1.0),
    "format is 'e3m4'": lambda: quantize(X, format="e3m4"),
    "format is .*float8_e4m3'": lambda: quantize(X, format=np.dtype("float8_e4m3").type),
    "block is 'column'": lambda: quantize(X, block="column"),
    r"block is \(0, 48\)": lambda: quantize(X, block=(0, 48)),
    "amax_limit is 0": lambda: quantize(X, amax_limit=0),
    "amax_limit is nan": lambda: quantize(X, amax_limit=np.nan),
    "power_of_two is set, but scale": lambda: quantize(X, scale=1.0, power_of_two=True),
    "scale is 0": lambda: quantize(X, scale=0),
    "input_scale is inf": lambda: Quantized(A.data, 1.0, input_scale=np.inf),
    "scale has 48 elements": lambda: quantize(X, scale=floats(48)),
    "q is a ndarray": lambda: dequantize(A.data),
    "dtype is 'float64'": lambda: dequantize(A, "float64"),
    "data is float32": lambda: Quantized(X, 1.0),
    "data is uint8.*format=": lambda: Quantized(A.data.view(np.uint8), 1.0),
    "format is float8_e5m2, but data is float8_e4m3fn": lambda: Quantized(A.data, 1.0, format="e5m2"),
    r"scale has 48 elements, as \[1, 48\]": lambda: Quantized(quantized(48, 48).data, floats(1, 48)),
    "block is 'row', but scale": lambda: Quantized(A.data, 1.0, block="row"),
    "block is 'tensor', but scale": lambda: Quantized(A.data, A.scale, block="tensor"),
    r"input_scale is \[5, 1\]": lambda: Quantized(A.data, 1.0, input_scale=A.scale),
    "input_amax_limit is -1": lambda: Quantized(A.data, 1.0, input_amax_limit=-1),
    "input_scale fixes": lambda: Quantized(A.data, 1.0, input_scale=1.0, input_amax_limit=1),
    r"scale is \[3, 2\].*16x16.*\[2, 3\]": lambda: Quantized(W.data, floats(3, 2), block=(16, 16)),
    r"scale is \[5, 1\].*1x16.*\[5, 3\]": lambda: quantize(X, block=(1, 16), scale=A.scale),
    r"scale has 6 elements.*block=\(rows, cols\)": lambda: Quantized(W.data, BLOCKS.scale),
    "input_power_of_two is set": lambda: Quantized(A.data, 1.0, input_scale=1.0, input_power_of_two=True),
    r"w is a batch \[2, 24, 48\], but x is \[5, 48\]": lambda: linear(X, EXPERTS),
    r"w is a batch.*x is \[3, 5, 48\]": lambda: linear(floats(3, 5, 48), EXPERTS),
    r"bias is \[24\].*\[2, 24\]": lambda: linear(floats(2, 5, 48), EXPERTS, floats(24)),
    r"w is \[1, 2, 24, 48\]": lambda: linear(X, quantized(1, 2, 24, 48)),
    r"w is \[24, 48\].*stack": lambda: grouped_linear(X, W, SIZES),
    r"w is \[0, 24, 48\]": lambda: grouped_linear(X, quantized(0, 24, 48), SIZES[:0]),
    r"x is \[1, 5, 48\].*sorted by expert": lambda: grouped_linear(X[None], EXPERTS, SIZES),
    "group_sizes is int16": lambda: grouped_linear(X, EXPERTS, np.int16([2, 3])),
    "group_sizes is a list": lambda: grouped_linear(X, EXPERTS, [2, 3]),
    "group_sizes is None": lambda: grouped_linear(X, EXPERTS, None),
    r"group_sizes is \[1\].*2 experts": lambda: grouped_linear(X, EXPERTS, SIZES[:1]),
    "x is a Sparse24, which grouped_linear": lambda: grouped_linear(S, EXPERTS, SIZES),
    "x and w are both Sparse24": lambda: linear(S, S),
    "w is a Sparse24, which selective_linear": lambda: selective_linear(X, S),
    "activation is 'relu'.*sparsify": lambda: linear(S, W, activation="relu"),
    r"w is \[24, 44\], but x is \[5, 48\]": lambda: linear(S, quantized(24, 44)),
    r"meta is \[1, 5, 16\].*\[1, 128, 16\]": lambda: Sparse24(S.values, S.meta[:, :5], S.scale, S.shape),
    "meta is int8": lambda: Sparse24(S.values, S.meta.view(np.int8), S.scale, S.shape),
    r"values is \[5, 64\].*\[5, 128\]": lambda: Sparse24(S.values, S.meta, S.scale, (5, 129)),
    r"shape is \(5, -1\)": lambda: Sparse24(S.values, S.meta, S.scale, (5, -1)),
    "scale has 4 elements": lambda: Sparse24(S.values, S.meta, S.scale[:4], S.shape),
    r"w is row-major.*column_major\(\)": lambda: selective_linear(X, W),
    "w is .*takes no batch": lambda: selective_linear(X, EXPERTS.column_major()),
    r"w.scale has blocks of \(16, 16\)": lambda: selective_linear(X, BLOCKS.column_major()),
    r"w.scale has blocks.*2:4": lambda: linear(S, BLOCKS),
    "x is int32": lambda: fp8mm.sparsity(SIZES),
    "x is a Quantized": lambda: sparsify(A),
    "group_sizes and selective": lambda: fp8mm.explain(X, EXPERTS, group_sizes=SIZES, selective=True),
    "only a matrix": lambda: quantized(48).column_major(),
    "like is a str": lambda: W.to("cuda"),
    "weights is empty": lambda: stack([]),
    "weights is a Quantized": lambda: stack(W),
    r"weights\[1\] is a Sparse24": lambda: concatenate([W, S]),
    r"weights\[1\] is \[5, 48\]": lambda: stack([W, A]),
    r"weights\[1\] is \[24, 32\]": lambda: concatenate([W, quantized(24, 32)]),
    "the format e5m2": lambda: stack([W, quantized(24, 48, format="float8_e5m2")]),
    r"the block \(16, 16\).*can't be joined": lambda: stack([W, BLOCKS]),
    "24 rows, which end inside a block of 16": lambda: concatenate([BLOCKS, BLOCKS]),
    "transposed True": lambda: stack([W, W.column_major()]),
    "input_scale set": lambda: stack([W, Quantized(W.data, W.scale, input_scale=1.0)]),
    "device is 'gpu'": lambda: fp8mm.kernels("gpu"),
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid(message):
    with pytest.raises(InvalidArgument, match=message):
        INVALID[message]()


@on(*ALL)
def test_gemm_on_bytes_points_to_quantized(place):
    a, b = place.put(A.data.view(np.uint8)), place.put(W.data.view(np.uint8))
    with pytest.raises(InvalidArgument, match=r"a is uint8.*Quantized\(data, scale, format="):
        gemm(a, b, place.put(A.scale), place.put(W.scale))


@on("numpy-cpu", "torch-cpu", "jax-cpu")
@pytest.mark.parametrize("value", [0.0, -0.0, np.inf, np.nan])
def test_a_fixed_scale_in_a_host_array_is_checked_like_a_number(place, value):
    x, w, s = place.put(X), put(place, W), put(place, S)
    one, rows = (place.put(np.array(each, dtype("bfloat16"))) for each in (value, [1, 1, 1, value, 1]))
    for name, call in [
        ("scale", lambda: quantize(x, scale=rows)),
        ("scale", lambda: quantize(x, scale=one, block=(8, 16))),
        ("input_scale", lambda: Quantized(w.data, w.scale, input_scale=one)),
        ("input_scale", lambda: Sparse24(s.values, s.meta, s.scale, s.shape, input_scale=one)),
    ]:
        with pytest.raises(InvalidArgument, match=f"an element of {name} is {value}.*not zero"):
            call()


@on(*MUTABLE)
def test_a_refused_call_leaves_out_alone(place):
    x, w, out = place.put(X), place.put_quantized(W), place.put(floats(5, 24))
    for options in ({"kernel": "none"}, {"bias": out[0]}, {"bias": place.put(floats(23))}):
        with pytest.raises(InvalidArgument, match=next(iter(options))):
            linear(x, w, out=out, **options)
    assert_equal(place.get(out), floats(5, 24))
