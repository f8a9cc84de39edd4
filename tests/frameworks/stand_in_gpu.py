"""Runs against the stand-in plug-in, whose kernels only write their names into the output."""

import numpy as np
import pytest

import fp8mm
from fp8mm._frameworks.producer import Producer
from frameworks.examples import floats, quantized
from frameworks.producer import CUDA, Bare, FastBare


def on_gpu(kind, array):
    return kind(array, device_type=CUDA, device_id=1)


def launch(kind=Bare, k=32, **options):
    """The kernel that ran, and the streams that `a` was asked to get ready for."""
    a, b = quantized(32, k), quantized(64, k)
    *inputs, out = (on_gpu(kind, array) for array in (a.data, b.data, a.scale, b.scale, floats(32, 64)))
    fp8mm.gemm(*inputs, out=out, **options)
    return out.array.tobytes().split(b"\0")[0].decode(), inputs[0].streams


def check():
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
