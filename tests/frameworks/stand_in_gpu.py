"""Runs against the stand-in plug-in, whose kernels only write their names into the output."""

import ctypes
import warnings

import numpy as np
import pytest

import fp8mm
from fp8mm import _library
from fp8mm._frameworks.producer import Producer
from frameworks.examples import floats, quantized
from frameworks.producer import CUDA, ONE_API, ROCM, Bare, FastBare


def on_gpu(kind, array, device_type=CUDA):
    return kind(array, device_type=device_type, device_id=1)


def last_stream(backend):
    function = ctypes.CDLL(f"{_library.FOLDER}/libfp8mm_{backend}.so").stand_in_last_stream
    function.restype = ctypes.c_void_p
    return function() or 0


def launch(kind=Bare, k=32, device_type=CUDA, **options):
    """The kernel that ran, and the streams that `a` was asked to get ready for."""
    a, b = quantized(32, k), quantized(64, k)
    arrays = a.data, b.data, a.scale, b.scale, floats(32, 64)
    *inputs, out = (on_gpu(kind, array, device_type) for array in arrays)
    fp8mm.gemm(*inputs, out=out, **options)
    return out.array.tobytes().split(b"\0")[0].decode(), inputs[0].streams


def check_rocm():
    # Unlike CUDA's, ROCm's handshake calls the default stream 0, and refuses 1.
    for stream, handle in (None, 0), (0, 0), (0x1234, 0x1234):
        assert launch(device_type=ROCM, stream=stream) == ("wide", [handle]) and last_stream("hip") == handle
    assert launch(FastBare, device_type=ROCM) == ("wide", []) and (ROCM, 1) in FastBare.events


def check_one_api():
    for kind in Bare, FastBare:
        assert launch(kind, device_type=ONE_API, stream=0x1234) == ("wide", [None])
        assert last_stream("sycl") == 0x1234
        with pytest.raises(fp8mm.InvalidArgument, match="pass that sycl::queue as stream="):
            launch(kind, device_type=ONE_API)


def check_cuda():
    assert launch() == ("wide", [1])
    assert launch(stream=0) == ("wide", [1])
    assert launch(stream=0x1234) == ("wide", [0x1234])
    assert launch(FastBare, stream=0x1234) == ("wide", [0x1234])
    assert launch(FastBare) == ("wide", [])
    assert (CUDA, 1) in FastBare.events

    assert launch(fast_accum=True)[0] == "fast"
    assert launch(max_sms=8)[0] == "narrow/whole"
    assert launch(kernel="narrow/split")[0] == "narrow/split"

    w = fp8mm.Quantized(on_gpu(Bare, quantized(64, 33).data), on_gpu(Bare, floats(1)))
    with pytest.raises(fp8mm.Unsupported, match="no memory on cuda:1"):
        fp8mm.linear(on_gpu(Bare, floats(32, 33)), w, out=on_gpu(Bare, floats(32, 64)))
    assert launch(k=33)[0] == "general"

    def workspace(self, like, size):
        arenas.append(np.zeros(size + 64, np.uint8))
        return arenas[-1], arenas[-1].ctypes.data

    arenas = []
    Producer.workspace = workspace
    assert launch()[0] == "wide" and not arenas
    assert launch(k=33)[0] == "repack"
    assert arenas[0].any() and not arenas[0][-64:].any()


def check_slow_path_warning():
    def said(n, k, format="e4m3", **options):
        a, b = (fp8mm.quantize(np.ones((rows, k), np.float32), format=format) for rows in (2, n))
        *inputs, out = (on_gpu(Bare, array) for array in (a.data, b.data, a.scale, b.scale, floats(2, n)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fp8mm.gemm(*inputs, out=out, **options)
        return [(each.category, str(each.message)) for each in caught]

    k = 1 << 17
    assert said(32, k) == said(32, 64, "e5m2") == said(32, k, "e5m2", kernel="general") == []
    [(category, text)] = said(32, k, "e5m2")
    assert category is RuntimeWarning
    assert f"2x32x{k} on cuda:1" in text and "because a is not e4m3" in text and "quantize()" in text
    assert said(32, k, "e5m2") == said(48, k + 1) == []
