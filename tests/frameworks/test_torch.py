"""What is particular to torch: autograd, subclasses and tensors without plain memory."""

import pytest

import fp8mm
from fp8mm import InvalidArgument, Unsupported, reference
from frameworks.examples import assert_equal, floats, quantized
from frameworks.places import on

torch = pytest.importorskip("torch")
pytestmark = on("torch-cpu", "torch-cuda")

X, W, BIAS = floats(5, 48), quantized(24, 48), floats(24)


def test_requires_grad_is_never_dropped(place):
    x, w, bias = place.put(X), place.put_quantized(W), torch.nn.Parameter(place.put(BIAS))
    with pytest.raises(Unsupported, match=r"bias requires grad.*no_grad"):
        fp8mm.linear(x, w, bias)
    with pytest.raises(Unsupported, match="x requires grad, but quantize"):
        fp8mm.quantize(torch.nn.Parameter(x))
    with pytest.raises(Unsupported, match="out requires grad"):
        fp8mm.linear(x, w, out=place.put(floats(5, 24)).requires_grad_())
    assert fp8mm.explain(x, w, bias)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            y = fp8mm.linear(torch.nn.Parameter(x), w, bias)
            assert_equal(place.get(fp8mm.linear(x, w, bias, out=y)), reference.linear(X, W, BIAS))


def test_autograd_notices_that_out_changed(place):
    x, w, out = place.put(X), place.put_quantized(W), place.put(floats(5, 24))
    loss = (torch.ones_like(out, requires_grad=True) * out).sum()
    version = out._version
    fp8mm.explain(x, w, out=out)
    with pytest.raises(InvalidArgument):
        fp8mm.linear(x[:2], w, out=out)
    assert out._version == version
    fp8mm.linear(x, w, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_without_plain_memory_are_refused(place):
    from torch._subclasses.fake_tensor import FakeTensorMode

    x, w = place.put(X), place.put_quantized(W)
    negated = torch.view_as_complex(place.put(floats(5, 48, 2))).conj().imag
    for tensor in (x.to("meta"), x.cpu().to_sparse(), negated, FakeTensorMode().from_tensor(x.cpu())):
        with pytest.raises((InvalidArgument, Unsupported), match=r"^x "):
            fp8mm.linear(tensor, w)


def test_a_torch_without_the_c_interface(place, monkeypatch):
    monkeypatch.setattr("fp8mm._frameworks.torch.Torch.exchange", None)
    assert_equal(place.get(fp8mm.linear(place.put(X), place.put_quantized(W))), reference.linear(X, W))


def test_host_and_gpu_memory(place):
    if place.device == "cpu":
        with pytest.raises(InvalidArgument, match=r"stream is 0.*on the CPU"):
            fp8mm.linear(place.put(X), place.put_quantized(W), stream=0)
        return
    pinned = place.put(X).cpu().pin_memory()
    assert fp8mm.quantize(pinned).data.device.type == "cpu"
    with pytest.raises(InvalidArgument, match=f"w is on {place.device}, but x is on cpu"):
        fp8mm.linear(pinned, place.put_quantized(W))


def test_a_tangent_or_a_trace_is_never_dropped_silently(place):
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    x = place.put(floats(2, 16))
    w = fp8mm.quantize(x)
    with forward_ad.dual_level():
        assert fp8mm.linear(x, w).shape == (2, 2)
        with pytest.raises(fp8mm.Unsupported, match="x has a tangent"):
            fp8mm.linear(forward_ad.make_dual(x, x), w)
    assert torch.equal(make_fx(lambda x: fp8mm.linear(x, w))(x)(-x), fp8mm.linear(-x, w))
