"""The gradients of grouped_linear, feed_forward and moe, and of frozen weights."""

import functools

import numpy as np
import pytest

import fp8mm
from fp8mm import reference
from jax_layers import blocks
from jax_layers.blocks import DOWN, IDS, UP, WEIGHTS, X, assert_all_close, case, function_of
from jax_layers.expected import assert_product, rounded

jax = pytest.importorskip("jax")

import fp8mm.jax  # noqa: E402


def both_passes(function, arrays, fixed, dy):
    y, backward = jax.vjp(lambda arrays: function(**arrays, **fixed), arrays)
    return {"y": y, **backward(dy)[0]}


@pytest.mark.parametrize(
    ("call", "recipe", "biases", "frozen"),
    [
        ("consecutive", "block", True, False),
        ("masked", "row", False, False),
        ("feed_forward", "row", True, False),
        ("feed_forward", "block", False, False),
        ("feed_forward", "block", True, True),
        ("moe", "row", True, False),
        ("moe", "block", False, False),
        ("moe", "row", True, True),
    ],
)
def test_results_and_gradients(place, call, recipe, biases, frozen):
    arrays, fixed, options, dy, expected = case(place.device, call, recipe, biases, frozen)
    step = functools.partial(both_passes, functools.partial(function_of(fp8mm.jax, call), **options))
    results = jax.jit(step)(*jax.tree.map(place.put, (arrays, fixed, dy)))
    assert_all_close(jax.tree.map(place.get, results), expected)


@pytest.mark.parametrize("block", ["tensor", (16, 32), (1, 32)])
def test_a_frozen_weight_passes_a_gradient_to_x(place, block):
    w, dy = reference.quantize(DOWN[0].T, block=block), blocks.DY[:, : blocks.HIDDEN]
    placed = jax.tree.map(place.put, w).column_major()
    (dx,) = jax.vjp(lambda x: fp8mm.jax.linear(x, placed), place.put(X))[1](place.put(dy))
    values = reference.dequantize(w).T
    operands = (
        rounded(dy, (1, 16) if block == (16, 32) else "row"),
        rounded(values) if block == (1, 32) else values,
    )
    assert_product(place.get(dx), *operands, None, place.device)


@pytest.mark.parametrize("activation", [None, "relu2", "gelu", "geglu"])
def test_a_norm_and_other_activations_are_those_of_the_reference(place, activation):
    up, down, norm = (
        UP[0, : blocks.HIDDEN * (2 if activation == "geglu" else 1)],
        DOWN[0],
        fp8mm.RMSNorm(X[0], 0.1),
    )
    hidden = reference.linear(X, reference.quantize(up), norm=norm, output_activation=activation)
    expected = reference.linear(hidden.astype(np.float32), reference.quantize(down))
    function = functools.partial(fp8mm.jax.feed_forward, activation=activation, norm=norm)
    blocks.assert_close(place.get(jax.jit(function)(*map(place.put, (X, up, down)))), expected, "y")


@pytest.mark.parametrize(("rows", "top"), [(0, 2), (3, 0)])
def test_no_rows_and_no_choices(place, rows, top):
    arrays = {"x": X[:rows], "up": UP, "down": DOWN, "expert_weights": WEIGHTS[:rows, :top]}
    arguments = jax.tree.map(place.put, (arrays, {"expert_ids": IDS[:rows, :top]}, X[:rows]))
    results = jax.jit(functools.partial(both_passes, fp8mm.jax.moe))(*arguments)
    assert results["y"].shape == (rows, blocks.WIDTH) and not any(
        place.get(each).any() for each in results.values()
    )


def test_numpy_ids_beyond_int32_name_no_expert():
    ids = np.int64([[2**32, np.iinfo(np.int64).min]])
    assert not np.asarray(fp8mm.jax.moe(X[:1], UP, DOWN, ids, WEIGHTS[:1])).any()
