"""A wrong call through Python, on numpy arrays: the error names the argument, and nothing is written."""

import ctypes

import numpy as np
import pytest

import fp8mm
from fp8mm._check.dtypes import cast
from fp8mm._check.problems import make_problem

M, N, K = 3, 5, 16
UNWRITTEN = 77.0


def ones(*shape, dtype="float32"):
    return cast(np.ones(shape), dtype)


def assert_refused(name, error=fp8mm.InvalidArgument, **changes):
    problem = make_problem(M, N, K)
    call = {key: getattr(problem, key) for key in ("a", "b", "a_scale", "b_scale", "bias")}
    call["out"] = ones(M, N) * UNWRITTEN
    call |= changes
    before = call["out"].tobytes()
    with pytest.raises(error, match=rf"\b{name}\b"):
        fp8mm.gemm(**call)
    assert call["out"].tobytes() == before


def test_the_call_that_the_others_spoil_is_right():
    p, out = make_problem(M, N, K), ones(M, N)
    assert fp8mm.gemm(p.a, p.b, p.a_scale, p.b_scale, bias=p.bias, out=out) is out
    assert np.array_equal(out, p.expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a", ones(M, K, dtype="float16")),
        ("a", np.ones((M, K), np.int8)),
        ("a", [[1.0] * K] * M),
        ("b", ones(K, N, dtype="e4m3")),
        ("b", ones(N, K + 1, dtype="e4m3")),
        ("b", ones(K, dtype="e4m3")),
        ("b", ones(N, K, dtype="bfloat16")),
        ("a_scale", ones(K)),
        ("a_scale", ones(1, K)),
        ("a_scale", ones(0)),
        ("a_scale", ones(M, dtype="e4m3")),
        ("a_scale", None),
        ("b_scale", ones(K)),
        ("b_scale", ones(N, 2)),
        ("b_scale", np.ones(N, np.int32)),
        ("bias", ones(M)),
        ("bias", ones(M, N)),
        ("bias", ones(N, dtype="e5m2")),
        ("out", ones(N, M)),
        ("out", ones(M, N, dtype="e4m3")),
        ("out", np.lib.stride_tricks.as_strided(ones(N), (M, N), (0, 4))),
        ("out", np.lib.stride_tricks.as_strided(ones(M * N), (M, N), (8, 4))),
        ("out_dtype", "bfloat16"),
        ("out_dtype", "int8"),
        ("max_sms", -1),
        ("max_sms", 1.5),
        ("kernel", "no_such_kernel"),
        ("kernel", f"{fp8mm.kernels('cpu')[0]}/no_such_schedule"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gemm(name, value):
    assert_refused(name, **{name: value})


@pytest.mark.parametrize("name", ["a", "b", "a_scale", "b_scale", "bias"])
def test_an_output_that_overlaps_an_input(name):
    out = ones(M, N)
    like = getattr(make_problem(M, N, K), name)
    alias = np.broadcast_to(out.reshape(-1).view(like.dtype)[: like.shape[-1]], like.shape)
    assert_refused(name, out=out, **{name: alias})


def test_a_dimension_beyond_the_limit():
    a, b = (np.broadcast_to(ones(1, 1, dtype="e4m3"), (rows, 2**31)) for rows in (M, N))
    assert_refused(str(2**31), (fp8mm.InvalidArgument, fp8mm.Unsupported), a=a, b=b)


class OnAGpu:
    """Exports host memory as if it were on cuda:0. The call has to fail before it reads any."""

    CUDA = 2

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.CUDA, 0

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        # A DLTensor's device follows its data pointer.
        device = get_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        ctypes.c_int32.from_address(device).value = self.CUDA
        return capsule


@pytest.mark.parametrize(("name", "size"), [("a_scale", M), ("b_scale", N), ("bias", N)])
def test_arrays_on_two_devices(name, size):
    assert_refused(f"{name}.*cuda", **{name: OnAGpu(ones(size))})


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("x", {"x": ones(M, K, dtype="e4m3")}),
        ("x", {"x": np.ones((M, K), np.int32)}),
        ("x", {"x": ones(M, K + 1), "activation": "swiglu"}),
        ("activation", {"activation": "tanh"}),
        ("format", {"format": "e3m4"}),
        ("format", {"format": "float16"}),
        ("block", {"block": "column"}),
        ("block", {"block": (0, K)}),
        ("amax_limit", {"amax_limit": -1.0}),
        ("amax_limit", {"amax_limit": float("nan")}),
        ("amax_limit", {"amax_limit": 1.0, "scale": ones()}),
        ("power_of_two", {"power_of_two": True, "scale": ones()}),
        ("scale", {"scale": ones(K)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quantize(name, call):
    with pytest.raises(fp8mm.InvalidArgument, match=rf"\b{name}\b"):
        fp8mm.quantize(**{"x": ones(M, K)} | call)


def test_linear():
    x, w = ones(M, K), fp8mm.quantize(ones(N, K))
    out = ones(M, N) * UNWRITTEN
    for name, call in [
        ("x", {"x": ones(M, K + 1)}),
        ("x", {"activation": "swiglu"}),
        ("w", {"w": ones(N, K)}),
        ("bias", {"bias": ones(K)}),
        ("activation", {"x": fp8mm.quantize(x), "activation": "relu"}),
    ]:
        with pytest.raises(fp8mm.InvalidArgument, match=rf"\b{name}\b"):
            fp8mm.linear(**{"x": x, "w": w, "out": out} | call)
    assert (out == UNWRITTEN).all()
