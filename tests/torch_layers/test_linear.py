"""Linear's results and gradients."""

import functools

import numpy as np
import pytest

import fp8mm
from fp8mm import InvalidArgument, Unsupported, _encodings, reference
from frameworks.places import open_place
from jax_layers.expected import assert_layer, assert_product, normal, rounded, shapes_and_types

torch = pytest.importorskip("torch")

from fp8mm.torch import Linear, f8f8bf16_rowwise  # noqa: E402

X, WEIGHT, BIAS, DY = normal(2, 5, 160), normal(144, 160), normal(144), normal(2, 5, 144)


def layer_of(place, weight=WEIGHT, bias=BIAS, **options):
    layer = Linear(*weight.shape[::-1], device="meta", **options)
    layer.load_state_dict({"weight": place.put(weight), "bias": place.put(bias)}, assign=True)
    return layer


@shapes_and_types
def test_a_float_weight_has_three_fp8_products(place, leading, n, k, x_type, weight_type):
    x, dy = normal(*leading, k, type=x_type), normal(*leading, n, type=x_type, seed=1)
    weight, bias = normal(n, k, type=weight_type, seed=2), normal(n, type=weight_type, seed=3)
    layer, input = layer_of(place, weight, bias), place.put(x).requires_grad_()
    y = layer(input)
    y.backward(place.put(dy))
    results = [place.get(t) for t in (y.detach(), input.grad, layer.weight.grad, layer.bias.grad)]
    assert_layer(results, x, weight, bias, dy, place.device)
    with torch.no_grad():
        assert torch.equal(layer(input), y)


@pytest.mark.parametrize("block", ["row", "tensor", (128, 128), (16, 32)])
def test_a_frozen_weight_passes_gradients_on_without_being_rounded_again(place, block):
    layer, x = layer_of(place).freeze(block), place.put(X).requires_grad_()
    assert layer.weight.dtype == place.dtype(place.fp8) and list(dict(layer.named_parameters())) == ["bias"]
    y = layer(x)
    y.backward(place.put(DY))
    x_block, dy_block = ("row", "row") if isinstance(block, str) else ((1, block[1]), (1, block[0]))
    q = functools.partial(rounded, format=place.format)
    weight, scale = q(WEIGHT, block), reference.quantize(WEIGHT, block=block, format=place.format).scale
    assert_product(place.get(y.detach()), q(X, x_block), weight, BIAS, place.device)
    folded = scale.reshape(-1) if dy_block == "row" else np.float32(1)
    assert_product(place.get(x.grad), q(DY * folded, dy_block) / folded, weight.T, None, place.device)
    assert_product(place.get(layer.bias.grad), np.ones(10), DY.reshape(10, -1).T)


def test_the_gradient_of_a_sum_has_zero_strides(place):
    layer, x = layer_of(place), place.put(X).requires_grad_()
    y = layer(x)
    y.sum().backward()
    results = [place.get(t) for t in (y.detach(), x.grad, layer.weight.grad, layer.bias.grad)]
    assert_layer(results, X, WEIGHT, BIAS, np.ones_like(DY), place.device)


def test_second_derivatives(place):
    layer, x = layer_of(place), place.put(X[0]).requires_grad_()
    (dx,) = torch.autograd.grad(layer(x), x, place.put(DY[0]), create_graph=True)
    dx.backward(place.put(X[1]))
    operands = (rounded(each.T, format=place.format) for each in (X[1], DY[0]))
    assert_product(place.get(layer.weight.grad).T, *operands, None, place.device)


@pytest.mark.parametrize(
    "options", [{}, {"input_scale": 0.004}, {"input_amax_limit": 1.0}, {"input_power_of_two": True}]
)
def test_from_quantized_keeps_how_inputs_are_quantised(place, options):
    q = fp8mm.quantize(place.put(WEIGHT), format="e5m2")
    w = fp8mm.Quantized(q.data.view(torch.uint8), q.scale.flatten().bfloat16(), format="e5m2", **options)
    layer, x = Linear.from_quantized(w, place.put(BIAS)).half().float(), place.put(X)
    expected = fp8mm.linear(x, w, layer.bias)
    assert layer.weight.data_ptr() == q.data.data_ptr()
    assert torch.equal(layer(x), expected) and torch.equal(layer(x.requires_grad_()), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"norm": True, "output_activation": "swiglu"},
        {"activation": "geglu", "weight_only": True, "batch_invariant": True},
        {
            "activation": "relu2",
            "output_activation": "gelu",
            "out_dtype": "float16",
            "constant_weights": True,
        },
    ],
)
@pytest.mark.usefixtures("fresh_compiler")
def test_the_options_of_linear(place, options):
    w, bias, x = fp8mm.quantize(place.put(WEIGHT)), place.put(BIAS), place.put(X)
    if "norm" in options:
        options = {**options, "norm": fp8mm.RMSNorm(place.put(normal(160)), 1e-5)}
    if options.get("activation") == "geglu":
        x = torch.cat([x, x.flip(0)], -1)
    residual = place.put(DY)[..., : fp8mm.linear(x, w, **options).shape[-1]]
    expected = fp8mm.linear(x, w, bias, residual=residual, **options)
    layer = Linear.from_quantized(w, bias, **options)
    for call in layer, layer, torch.compile(layer, fullgraph=True, backend="eager"):
        assert torch.equal(call(x, residual), expected)

    # Under autograd, torch's own norm or activation may round an input to the neighbouring FP8 value.
    y = layer.requires_grad_()(x.requires_grad_(), residual.requires_grad_())
    assert y.dtype == expected.dtype and (y.float() - expected).norm() < 1e-2 * expected.float().norm()
    dresidual, *others = torch.autograd.grad(y.sum(), [residual, x, *layer.parameters()])
    assert (dresidual == 1).all() and len(others) == 2 + ("norm" in options)


@torch.no_grad()
def test_a_layer_that_has_run_sees_every_change(place):
    w, x = fp8mm.quantize(place.put(WEIGHT)), place.put(X)
    layer = Linear.from_quantized(w)

    def check(w, bias=None, **options):
        for _ in range(2):
            assert torch.equal(layer(x), fp8mm.linear(x, w, bias, **options))

    check(w)
    w.scale.mul_(3)
    check(w)
    other = fp8mm.quantize(place.put(WEIGHT[:40]), format="e5m2")
    layer._buffers.update(weight=other.data.clone(), weight_scale=other.scale.clone())
    check(other)
    layer.weight.resize_(8, 160), layer.weight_scale.resize_(8, 1)
    check(other[:8])
    layer.register_parameter("bias", torch.nn.Parameter(x[0, 0, :8]))
    check(other[:8], layer.bias)
    layer.weight_only, layer.output_activation = True, "relu"
    check(other[:8], layer.bias, weight_only=True, output_activation="relu")
    torch.nn.utils.parametrize.register_parametrization(layer, "bias", torch.nn.Tanh())
    check(other[:8], layer.bias, weight_only=True, output_activation="relu")


def test_from_quantized_keeps_weight_only(place):
    q, x = fp8mm.quantize(place.put(WEIGHT)), place.put(X)
    w = fp8mm.Quantized(q.data, q.scale, input_scale=0.01, weight_only=True)
    layer, expected = Linear.from_quantized(w), fp8mm.linear(x, w)
    assert layer.weight_only and not Linear.from_quantized(w, weight_only=False).weight_only
    assert all(torch.equal(layer(each), expected) for each in (x, x, x.clone().requires_grad_()))


def test_from_a_column_major_weight(place):
    w, x = fp8mm.quantize(place.put(WEIGHT)).column_major(), place.put(X)
    assert torch.equal(Linear.from_quantized(w)(x), fp8mm.linear(x, w))


def test_autocast_sets_the_type_of_the_result(place):
    layer, x = layer_of(place), place.put(X).requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16):
        y = layer(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype, layer.weight.grad.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    operands = (rounded(each, format=place.format) for each in (X, WEIGHT))
    assert_product(place.get(y.detach()), *operands, BIAS, place.device)


def test_the_operator_is_used_only_when_needed(place, monkeypatch):
    from fp8mm.torch import _product

    calls, operator = [], _product.product
    monkeypatch.setattr(_product, "product", lambda *a, **k: calls.append(1) or operator(*a, **k))
    layer, x = layer_of(place).freeze(), place.put(X)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            layer(x)
    layer.requires_grad_(False)(x)
    assert not calls
    assert layer(x.requires_grad_()).requires_grad and calls


def test_what_has_no_gradient_says_so(place):
    layer, x = layer_of(place).freeze(), place.put(X)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(Unsupported, match="forward-mode"):
        layer(forward_ad.make_dual(x, x))
    layer.weight_scale.requires_grad_()
    with pytest.raises(Unsupported, match="weight_scale requires grad"):
        layer(x)


@pytest.mark.parametrize("grad", [True, False])
def test_vmap(place, grad):
    layer, x = layer_of(place).freeze(), place.put(X)
    with torch.set_grad_enabled(grad):
        assert torch.equal(torch.vmap(layer)(x), torch.stack([layer(each) for each in x]))


def test_torch_func_gives_the_gradients_of_backward(place):
    layer, x, dy = layer_of(place), place.put(X), place.put(DY)

    def loss(parameters, x, dy):
        return (torch.func.functional_call(layer, parameters, x) * dy).sum()

    parameters, gradient = dict(layer.named_parameters()), torch.func.grad(loss, (0, 1))
    each, dx = torch.vmap(gradient, (None, 0, 0))(parameters, x, dy)
    for i in range(len(x)):
        alone, dx_alone = gradient(parameters, x[i], dy[i])
        results = layer(x[i]), dx_alone, alone["weight"], alone["bias"]
        assert_layer([place.get(t.detach()) for t in results], X[i], WEIGHT, BIAS, DY[i], place.device)
        assert torch.equal(each["weight"][i], alone["weight"]) and torch.equal(dx[i], dx_alone)


def test_torch_func_is_told_what_has_no_derivative(place):
    layer, x = layer_of(place).freeze(), place.put(X[0])
    with pytest.raises(Unsupported, match="forward-mode"):
        torch.func.jvp(layer, (x,), (x,))
    with pytest.raises(Unsupported, match="forward-mode"):
        torch.func.hessian(lambda x: layer(x).sum())(x[0])
    weight, scale = layer.weight, layer.weight_scale
    with pytest.raises(Unsupported, match="have no gradient"):
        torch.func.grad(lambda scale: f8f8bf16_rowwise(weight, weight, scale, scale).sum())(scale)
    with pytest.raises(Unsupported, match="has no gradient"):
        torch.func.grad(lambda x: fp8mm.linear(x, fp8mm.Quantized(weight, scale)).sum())(x)


def test_a_gfx942_multiplies_in_fnuz(monkeypatch):
    monkeypatch.setattr(_encodings, "_architecture", lambda array, name: "gfx942")
    place = open_place("torch-cpu")
    layer, x = layer_of(place), place.put(X).requires_grad_()
    y = layer(x)
    y.backward(place.put(DY))
    results = [place.get(t) for t in (y.detach(), x.grad, layer.weight.grad, layer.bias.grad)]
    assert_layer(results, X, WEIGHT, BIAS, DY, format="e4m3fnuz")
    assert layer.freeze().weight.dtype == torch.float8_e4m3fnuz and torch.equal(layer(x), y)


def test_initialising_after_the_meta_device():
    ours, theirs = Linear(16, 8, device="meta").to_empty(device="cpu"), torch.nn.Linear(16, 8)
    for layer in ours, theirs:
        torch.manual_seed(0)
        layer.reset_parameters()
    assert torch.equal(ours.weight, theirs.weight) and torch.equal(ours.bias, theirs.bias)


def test_bad_input():
    layer = Linear(16, 8)
    w = fp8mm.quantize(layer.weight.detach())
    for call, message in [
        (lambda: layer(torch.ones(2, 15)), r"\[8, 16\].*\[2, 15\]"),
        (lambda: layer(torch.ones(2, 16).double()), "input is torch.float64"),
        (lambda: layer(X), "input is a ndarray"),
        (lambda: Linear(16, 8).freeze().reset_parameters(), "is frozen"),
        (lambda: layer.freeze("column"), "block is 'column'"),
        (lambda: Linear(16, 8).freeze().freeze(), "already frozen"),
        (lambda: Linear.from_quantized(layer.weight), "w is Parameter"),
        (lambda: Linear.from_quantized(reference.quantize(WEIGHT)), "of torch tensors"),
        (lambda: Linear.from_quantized(w, torch.ones(16)), r"bias is \[16\]"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            call()
    assert layer.weight.dtype == torch.float32
