"""scaled_mm and f8f8bf16_rowwise, against the reference and the originals."""

import pytest

import fp8mm
from fp8mm import InvalidArgument, Unsupported
from fp8mm._library import device_info
from frameworks.examples import floats
from jax_layers.expected import assert_product, normal, rounded

torch = pytest.importorskip("torch")

from fp8mm.torch import f8f8bf16_rowwise, scaled_mm  # noqa: E402

STRIP, TILE = (1, 128), (128, 128)


def exact_operands(place, m, n, k, a_block="row", b_block="row"):
    """Small integers and power-of-two scales: every order of summing gives the same bits."""

    def scale(rows, block):
        shapes = {"tensor": (), "row": (rows, 1), STRIP: (rows, k // 128), TILE: (rows // 128, k // 128)}
        return torch.randint(-1, 2, shapes[block], device=place.torch_device).float().exp2()

    a, b = (place.put(floats(rows, k, type=place.fp8, seed=i)) for i, rows in enumerate((m, n)))
    return a, b.t(), scale(m, a_block), scale(n, b_block).t()


@pytest.mark.parametrize(
    ("a_block", "b_block"),
    [("tensor", "tensor"), ("row", "row"), ("row", "tensor"), (STRIP, TILE), (STRIP, STRIP), (TILE, STRIP)],
)
def test_scaled_mm_tells_blocks_from_shapes(place, a_block, b_block):
    x, weight, bias = normal(131, 300), normal(135, 300), normal(135)
    a, b = fp8mm.quantize(place.put(x), block=a_block), fp8mm.quantize(place.put(weight), block=b_block)
    d = scaled_mm(a.data, b.data.t(), a.scale, b.scale.t(), place.put(bias), None, torch.float32)
    assert_product(place.get(d), rounded(x, a_block), rounded(weight, b_block), bias, place.device)


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    ("block", "dtype"), [("tensor", "float32"), ("tensor", "float16"), ("tensor", None), ("row", "bfloat16")]
)
def test_scaled_mm_equals_torchs(place, block, dtype, fast, monkeypatch):
    if block == "row" and place.device == "cpu" and torch.__version__ < "2.13":
        pytest.skip("this torch has no row scales on the CPU")
    # On a CPU with AMX torch would go to oneDNN, which has no row scales in some releases.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    operands = exact_operands(place, 32, 48, 16 if dtype is None else 256, block, block)
    options = {"out_dtype": dtype and getattr(torch, dtype), "use_fast_accum": fast}
    if dtype in ("float16", "bfloat16"):
        options["bias"] = place.put(floats(48, type=dtype))
    ours, theirs = scaled_mm(*operands, **options), torch._scaled_mm(*operands, **options)
    assert ours.dtype == theirs.dtype and torch.equal(ours.float(), theirs.float())


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
def test_block_scales_equal_torchs(place):
    if device_info(place.device).architecture != "sm90":
        pytest.skip("torch has these block scales only on Hopper")
    a, b, a_scale, b_scale = exact_operands(place, 128, 256, 512, STRIP, TILE)
    operands = a, b, a_scale.t().contiguous().t(), b_scale, None, None, torch.bfloat16
    assert torch.equal(scaled_mm(*operands), torch._scaled_mm(*operands))


def test_scale_result_applies_to_fp8_and_saturates(place):
    operands, scale = exact_operands(place, 5, 7, 32), torch.full((1,), 8.0, device=place.torch_device)
    d = scaled_mm(*operands, scale_result=scale, out_dtype=torch.float32)
    assert torch.equal(d, scaled_mm(*operands, out_dtype=torch.float32)) and (d * 8).max() > 500
    expected = fp8mm.quantize(d, scale=1 / 8, format=place.format).data
    assert torch.equal(scaled_mm(*operands, scale_result=scale).float(), expected.float())


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
@pytest.mark.parametrize("blocks", [("row", "row"), (STRIP, TILE)], ids=["rows", "blocks"])
@pytest.mark.parametrize("m", [3, 200])
def test_an_fp8_result_is_the_float_result_rounded(place, dtype, blocks, m):
    operands, dtype = exact_operands(place, m, 256, 256, *blocks), getattr(torch, dtype)
    bias = torch.zeros(256, device=place.torch_device)
    bias[:3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    d, largest = scaled_mm(*operands, bias, out_dtype=torch.float32), torch.finfo(dtype).max
    compiled = torch.compile(scaled_mm, backend="aot_eager", fullgraph=True)
    for call, factor in ((scaled_mm, None), (scaled_mm, torch.tensor(-0.3)), (compiled, torch.tensor(700.0))):
        expected = (d if factor is None else d * factor).clamp(-largest, largest).to(dtype).float()
        result = call(*operands, bias, factor, dtype)
        assert result.dtype == dtype
        torch.testing.assert_close(result.float(), expected, rtol=0, atol=0, equal_nan=True)
    torch.compiler.reset()


def test_an_fp8_result_may_overwrite_the_input(place):
    a, *others = exact_operands(place, 40, 32, 32)
    expected = scaled_mm(a, *others)
    assert scaled_mm(a, *others, out=a) is a
    assert torch.equal(a.float(), expected.float())


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("shape", [(5, 7), (0,)])
def test_out(place, dtype, shape):
    operands = exact_operands(place, 5, 7, 32)
    out = torch.empty(shape, dtype=getattr(torch, dtype), device=place.torch_device)
    assert scaled_mm(*operands, out=out) is out
    assert torch.equal(out.float(), scaled_mm(*operands, out_dtype=out.dtype).float())


@pytest.mark.parametrize("scale_shape", [(6,), (2, 3), (2, 3, 1)])
def test_rowwise_keeps_leading_dimensions(place, scale_shape):
    x, weight, bias = normal(2, 3, 50), normal(9, 50), normal(9, type="bfloat16")
    a, b = fp8mm.quantize(place.put(x)), fp8mm.quantize(place.put(weight))
    d = f8f8bf16_rowwise(a.data, b.data, a.scale.view(scale_shape), b.scale.view(-1), place.put(bias))
    assert (d.shape, d.dtype) == ((2, 3, 9), torch.bfloat16)
    assert_product(place.get(d), rounded(x), rounded(weight), bias, place.device, fast_accum=True)


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("with_bias", [False, True])
def test_rowwise_equals_mslks(place, fast, with_bias):
    pytest.importorskip("mslk", exc_type=ImportError)
    a, b, a_scale, b_scale = exact_operands(place, 34, 48, 256)
    arguments = {"XQ": a.view(2, 17, -1), "WQ": b.t(), "x_scale": a_scale[:, 0], "w_scale": b_scale[0]}
    arguments |= {"bias": place.put(floats(48)) if with_bias else None, "use_fast_accum": fast}
    assert torch.equal(f8f8bf16_rowwise(**arguments), torch.ops.mslk.f8f8bf16_rowwise(**arguments))


def test_backward_says_that_there_is_no_gradient(place):
    a, b, a_scale, b_scale = exact_operands(place, 5, 7, 32)
    bias = torch.ones(7, device=place.torch_device, requires_grad=True)
    for d in (
        scaled_mm(a, b, a_scale, b_scale, bias, out_dtype=torch.float32),
        f8f8bf16_rowwise(a, b.t(), a_scale, b_scale, bias),
    ):
        with pytest.raises(Unsupported, match="no gradient"):
            d.float().sum().backward()


def test_bad_input(place):
    a, b, a_scale, b_scale = exact_operands(place, 5, 7, 32)
    out = torch.ones(5, 6, device=place.torch_device)
    for call, message in [
        (lambda: scaled_mm(a, b.t(), a_scale, b_scale), r"mat2 is \[7, 32\]"),
        (lambda: scaled_mm(a, b, b_scale, b_scale), r"scale_a is \[1, 7\]; pass one element, \[5, 1\]"),
        (lambda: scaled_mm(a, b, a_scale, b_scale.t()), r"scale_b is \[7, 1\]; pass one element, \[1, 7\]"),
        (lambda: scaled_mm(a, b, a_scale, b_scale, scale_result=out), r"scale_result is \[5, 6\]"),
        (lambda: scaled_mm(a, b, a_scale, b_scale, out=out), r"out is torch.float32 \[5, 6\]"),
        (lambda: scaled_mm(a, b, a_scale, b_scale, scale_result=2.0), "scale_result is a float"),
        (lambda: scaled_mm(a, b, a_scale, b_scale, out=normal(5, 7)), "out is a ndarray"),
        (lambda: scaled_mm(a, b, 1.0, b_scale), "scale_a is a float"),
        (lambda: f8f8bf16_rowwise(a, b.t(), a_scale, 1.0), "w_scale is a float"),
        (lambda: scaled_mm(a.half(), b, a_scale, b_scale), "float16"),
        (lambda: f8f8bf16_rowwise(a, b, a_scale, b_scale), r"WQ is \[32, 7\]"),
        (lambda: f8f8bf16_rowwise(a, b.t(), b_scale, b_scale), "scale"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            call()
    assert out.shape == (5, 6) and (out == 1).all()
