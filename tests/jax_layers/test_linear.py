"""fp8mm.jax.linear's results and gradients, under JAX's transformations."""

import re

import numpy as np
import pytest

from fp8mm import InvalidArgument, Unsupported, _encodings, reference
from jax_layers.expected import assert_layer, normal, shapes_and_types

jax = pytest.importorskip("jax")

from fp8mm.jax import linear  # noqa: E402

X, WEIGHT, BIAS, DY = normal(3, 16, 32), normal(3, 48, 32), normal(3, 48), normal(3, 16, 48)


def both_passes(x, weight, bias, dy, function=linear):
    y, backward = jax.vjp(function, x, weight, bias)
    return y, *backward(dy)


@shapes_and_types
def test_all_three_products_are_fp8(place, leading, n, k, x_type, weight_type):
    x, dy = normal(*leading, k, type=x_type), normal(*leading, n, type=x_type, seed=1)
    arrays = x, normal(n, k, type=weight_type, seed=2), normal(n, type=weight_type, seed=3), dy
    results = jax.jit(both_passes)(*map(place.put, arrays))
    assert_layer([place.get(result) for result in results], *arrays, place.device)


@pytest.mark.parametrize("how", ["eager", "vmap", "scan", "checkpoint"])
def test_transformations(place, how):
    def scanned(*arrays):
        return jax.lax.scan(lambda _, layer: (None, linear(*layer)), None, arrays)[1]

    def looped(*arrays):
        return jax.numpy.stack([linear(*layer) for layer in zip(*arrays, strict=True)])

    functions = {"eager": looped, "vmap": jax.vmap(linear), "scan": scanned}
    function = functions.get(how) or jax.jit(jax.checkpoint(looped))
    results = both_passes(*map(place.put, (X, WEIGHT, BIAS, DY)), function)
    for i in range(len(X)):
        assert_layer([place.get(r)[i] for r in results], X[i], WEIGHT[i], BIAS[i], DY[i], place.device)


def test_xla_adds_no_product_or_transpose_and_drops_unused_gradients(place):
    def calls(wanted):
        gradient = jax.jit(jax.grad(lambda x, weight: linear(x, weight).sum(), wanted))
        text = gradient.lower(place.put(X[0]), place.put(WEIGHT[0])).compile().as_text()
        assert not re.search(r" (dot|transpose)\(", text)
        return len(re.findall(r'custom_call_target="fp8mm_', text))

    assert (calls(0), calls(1), calls((0, 1))) == (2, 3, 5)


def test_a_gfx942_multiplies_in_fnuz(monkeypatch):
    monkeypatch.setattr(_encodings, "_architecture", lambda array, name: "gfx942")
    arrays = X[0], WEIGHT[0], BIAS[0], DY[0]
    assert_layer([np.asarray(result) for result in both_passes(*arrays)], *arrays, format="e4m3fnuz")


FORWARD_MODE = {
    "jvp": lambda f, x: jax.jvp(f, (x,), (x,)),
    "jit": lambda f, x: jax.jit(lambda x: jax.jvp(f, (x,), (x,)))(x),
    "jacfwd": lambda f, x: jax.jacfwd(f)(x),
    "linearize": lambda f, x: jax.linearize(f, x)[1](x),
    "hessian": lambda f, x: jax.hessian(lambda x: (f(x) ** 2).sum())(x),
}


@pytest.mark.parametrize("how", FORWARD_MODE)
def test_forward_mode_says_that_it_is_missing(how):
    with pytest.raises(Unsupported, match=r"no (forward-mode|gradient)"):
        FORWARD_MODE[how](lambda x: linear(x, WEIGHT[0]), X[0, :2])


def test_what_has_no_derivative_says_so():
    with pytest.raises(Unsupported, match="forward-mode"):
        jax.jvp(lambda bias: linear(X, WEIGHT[0], bias), (BIAS[0],), (BIAS[0],))
    with pytest.raises(Unsupported, match="no gradient"):
        jax.grad(lambda w: jax.grad(lambda x: linear(x, w).sum())(X).sum())(WEIGHT[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, WEIGHT[0].T), r"weight is \[32, 48\], but its input has 32 columns"),
        ((X, WEIGHT), r"weight is \[3, 48, 32\]"),
        ((X[0, 0, 0], WEIGHT[0]), r"x is \[\]"),
        ((X, WEIGHT[0], BIAS), r"bias is \[3, 48\]"),
        ((X.astype(np.int32), WEIGHT[0]), "x is int32"),
        ((reference.quantize(X), WEIGHT[0]), "x is a Quantized"),
    ],
)
def test_bad_input_is_refused_while_tracing(arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        jax.eval_shape(linear, *arguments)


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
def test_xla_puts_the_calls_in_its_cuda_graphs(place, tmp_path):
    layers = list(zip(X, WEIGHT, BIAS, DY, strict=True))
    arrays = [list(map(place.put, layer)) for layer in layers]
    compiled = jax.jit(both_passes).lower(*arrays[0]).compile({"xla_dump_to": str(tmp_path)})
    # XLA writes this list of launches only if it made a graph. What the graph holds is indented.
    (dump,) = tmp_path.glob("*both_passes*thunk_sequence_after_thunk_passes.txt")
    launches = dump.read_text()
    indents = re.findall(r"^([ \t]*)\d+: kCustomCall", launches, re.MULTILINE)
    assert "kCommandBuffer" in launches and len(indents) == 7 and all(indents), launches
    for placed, layer in zip(arrays, layers, strict=True):
        assert_layer([place.get(result) for result in compiled(*placed)], *layer, place.device)
