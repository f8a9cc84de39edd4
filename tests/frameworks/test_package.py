"""The package as a whole: its public names and its options."""

import copy
import inspect
import pickle
import re
from pathlib import Path

import pytest

import fp8mm
from fp8mm import _bindings, _library
from fp8mm._library import device_info
from frameworks.examples import assert_equal, floats, quantized


def test_names():
    assert all(hasattr(fp8mm, name) and name in dir(fp8mm) for name in fp8mm.__all__)
    assert re.fullmatch(r"\d+\.\d+\.\d+", fp8mm.__version__)
    assert issubclass(fp8mm.InvalidArgument, ValueError) and issubclass(
        fp8mm.Unsupported, NotImplementedError
    )
    assert issubclass(fp8mm.InvalidArgument, fp8mm.Error) and issubclass(fp8mm.Unsupported, fp8mm.Error)
    explained = inspect.signature(fp8mm.explain).parameters
    assert all(explained[name] == each for name, each in inspect.signature(fp8mm.linear).parameters.items())
    assert (Path(fp8mm.__file__).parent / "py.typed").exists()


def test_devices_and_kernels():
    devices = fp8mm.devices()
    on_the_cpu = [name for name in devices if name[:4] == "sycl" and device_info(name).architecture == "cpu"]
    assert devices[devices.index("cpu") :] == ["cpu", *on_the_cpu]
    problems = _library.backend_problems()
    assert {name.partition(":")[0] for name in fp8mm.devices()} == {n for n in problems if not problems[n]}
    assert fp8mm.kernels("cpu") == [kernel.name for kernel in _library.kernel_table("cpu")] != []


@pytest.mark.parametrize(
    ("option", "flag"),
    [(None, 0), ("fast_accum", 1), ("batch_invariant", 2), ("constant_weights", 4)],
)
def test_only_the_caller_sets_flags(monkeypatch, option, flag):
    x, w, flags, call = quantized(2, 16), quantized(3, 16), [], _bindings.call
    monkeypatch.setattr(
        _bindings, "call", lambda *arguments: flags.append(arguments[3].get("flags", 0)) or call(*arguments)
    )
    options = {option: True} if option else {}
    fp8mm.linear(floats(2, 16), w, **options)
    fp8mm.linear(x, w, **options)
    fp8mm.gemm(x.data, w.data, x.scale, w.scale, **options)
    fp8mm.gemm(x.data, w.data, x.scale, w.scale, out_dtype="float32", **options)
    assert flags == [flag] * 4


@pytest.mark.parametrize(
    ("block", "expected"), [((1, 48), "row"), ((1, 128), "row"), ((6, 48), "tensor"), ((128, 128), "tensor")]
)
def test_a_block_that_is_a_row_or_the_tensor(block, expected):
    x = floats(6, 48)
    q, named = fp8mm.quantize(x, block=block), fp8mm.reference.quantize(x, block=expected)
    assert q.block == fp8mm.Quantized(q.data, q.scale, block=block).block == block
    assert_equal(q.scale, named.scale.reshape(-1, 1))
    assert fp8mm.Quantized(q.data, q.scale.squeeze(), block=block).block == expected


def test_one_row_takes_either_block():
    data = quantized(1, 16).data
    for scale in (0.5, floats(1, 1)):
        assert [fp8mm.Quantized(data, scale, block=b).block for b in ("row", "tensor")] == ["row", "tensor"]


def test_quantized_survives_copying():
    w = fp8mm.Quantized(quantized(3, 16).data, 0.5, input_amax_limit=1.75)
    for twin in (pickle.loads(pickle.dumps(w)), copy.deepcopy(w)):
        assert repr(twin) == "Quantized(shape=(3, 16), format='e4m3', block='tensor')"
        assert_equal(fp8mm.linear(floats(2, 16), twin), fp8mm.linear(floats(2, 16), w))
