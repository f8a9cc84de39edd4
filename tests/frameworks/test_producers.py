"""DLPack producers that fp8mm has no adapter for, and calls that mix frameworks."""

import sys

import numpy as np
import pytest

import fp8mm
from fp8mm import InvalidArgument, Unsupported, reference
from frameworks import producer
from frameworks.examples import assert_equal, floats, quantized
from frameworks.places import on, open_place
from frameworks.producer import Bare, FastBare, OldBare

X, W = floats(5, 48), quantized(24, 48)


def bare_linear(kind=Bare, x=None, out=None, **fields):
    w = fp8mm.Quantized(kind(W.data, **fields), kind(W.scale, **fields))
    assert w.shape == W.shape
    out = out or kind(np.zeros((5, 24), np.float32), **fields)
    assert fp8mm.linear(x or kind(X, **fields), w, out=out) is out
    return out.array


@pytest.mark.parametrize("kind", [Bare, OldBare, FastBare])
@pytest.mark.parametrize(
    "fields", [{}, {"byte_offset": 256}, {"strides": None}, {"device_type": producer.PINNED}]
)
def test_every_form_of_capsule(kind, fields):
    assert_equal(bare_linear(kind, **fields), reference.linear(X, W))


def test_negative_strides_divided_as_unsigned_numbers():
    x = Bare(X[::-1], strides=[(2**64 - 4 * 48) // 4, 1])
    assert_equal(bare_linear(x=x), reference.linear(X[::-1], W))


@pytest.mark.parametrize("kind", [Bare, FastBare])
@pytest.mark.parametrize("flags", [producer.READ_ONLY, producer.COPIED])
def test_such_flags_suit_an_input_but_not_out(kind, flags):
    assert_equal(bare_linear(kind, x=kind(X, flags=flags)), reference.linear(X, W))
    out = kind(np.zeros((5, 24), np.float32), flags=flags)
    with pytest.raises(InvalidArgument, match="out is read-only"):
        bare_linear(kind, out=out)
    assert not out.array.any()


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"device_type": producer.METAL}, Unsupported, "x is on a device of DLPack's type 8"),
        (
            {"device_type": producer.MANAGED, "device_id": 1},
            InvalidArgument,
            "w is on cpu, but x is on cuda:1",
        ),
        ({"major": 2}, Unsupported, "x uses DLPack 2"),
        ({"code": 0}, InvalidArgument, "x is int32"),
        ({"code": 17, "bits": 4}, InvalidArgument, "x is DLPack's type 17 of 4 bits"),
        ({"lanes": 4}, InvalidArgument, "x is float32 in vectors of 4"),
        ({"data": None}, InvalidArgument, "x .* has no memory"),
        ({"shape": (-5, 48)}, InvalidArgument, "x has the size -5"),
        ({"ndim": 17, "shape": (1,) * 17, "strides": None}, Unsupported, "x has 17 dimensions"),
    ],
)
@pytest.mark.parametrize("kind", [Bare, FastBare])
def test_tensors_that_cannot_be_used(kind, fields, error, message):
    with pytest.raises(error, match=message):
        bare_linear(kind, x=kind(X, **fields))


@pytest.mark.parametrize("kind", [Bare, FastBare])
def test_managed_memory_joins_the_gpu_of_x(kind):
    """Each call has an array on the wrong device, and the error shows which were accepted before it."""
    x, out = kind(X, device_type=producer.CUDA, device_id=1), kind(np.empty((5, 24), np.float32))
    data = kind(W.data, device_type=producer.MANAGED, device_id=0)
    for scale_memory, message in (
        (producer.MANAGED, "out is on cpu, but x is on cuda:1"),
        (producer.CUDA, "scale is on cuda:0, but w is on cuda:1"),
    ):
        with pytest.raises(InvalidArgument, match=message):
            fp8mm.linear(x, fp8mm.Quantized(data, kind(W.scale, device_type=scale_memory)), out=out)


@pytest.mark.parametrize("export", [lambda *_, **__: 1 / 0, lambda *_, **__: (0, 0, 5, 48)])
def test_a_broken_producer_is_named(export):
    with pytest.raises(InvalidArgument, match=r"^x (can't be read.*ZeroDivision|gave something)"):
        bare_linear(x=type("Broken", (Bare,), {"__dlpack__": export})(X))


def test_the_c_interface_frees_every_tensor_also_after_an_error():
    FastBare.events.clear()
    bare_linear(FastBare)
    with pytest.raises(InvalidArgument):
        bare_linear(FastBare, out=FastBare(floats(3, 3)))
    assert FastBare.events.count("delete") == FastBare.events.count("export") > 0


def test_no_reference_is_kept():
    x, out = floats(5, 48), floats(5, 24)
    counts = [sys.getrefcount(array) for array in (x, out, W.data, W.scale)]
    for _ in range(10):
        fp8mm.linear(x, W, out=out)
        with pytest.raises(InvalidArgument):
            fp8mm.linear(x, W, out=out, out_dtype="float16")
    assert [sys.getrefcount(array) for array in (x, out, W.data, W.scale)] == counts


def test_results_need_one_framework_that_allocates():
    with pytest.raises(InvalidArgument, match=r"can't make a Bare.*out="):
        fp8mm.linear(Bare(X), fp8mm.Quantized(Bare(W.data), Bare(W.scale)))
    with pytest.raises(InvalidArgument, match=r"x is a Bare array and w is a numpy array.*out="):
        fp8mm.linear(Bare(X), W)


@on("torch-cpu", "torch-cuda", "cupy-cuda")
def test_mixed_frameworks_with_out(place):
    other = open_place(
        {"cpu": "numpy-cpu"}.get(place.device, "torch-cuda" if not place.has_fp8 else "cupy-cuda")
    )
    for inputs, output in [(place, other), (other, place)]:
        out = output.put(np.zeros((5, 24), np.float32))
        assert fp8mm.linear(inputs.put(X), output.put_quantized(W), out=out) is out
        assert_equal(output.get(out), reference.linear(X, W))


@pytest.mark.parametrize("backend", ["torch-cuda", "cupy-cuda"])
def test_a_bare_producer_on_a_gpu(backend):
    class Wrapped:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def wrap(q):
        return fp8mm.Quantized(
            Wrapped(place.put(q.data.view(np.uint8))), Wrapped(place.put(q.scale)), format="e4m3"
        )

    place, x, w = open_place(backend), quantized(70, 131), quantized(72, 131)
    out = place.put(np.zeros((70, 72), np.float32))
    fp8mm.linear(wrap(x), wrap(w), out=Wrapped(out))
    assert_equal(place.get(out), reference.linear(x, w, out_dtype="float32"))
