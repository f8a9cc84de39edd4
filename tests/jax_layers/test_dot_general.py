"""The stand-in for jax.lax.dot_general, alone and in Flax's layers."""

import functools

import numpy as np
import pytest

from fp8mm import InvalidArgument
from jax_layers.expected import assert_layer, normal

jax = pytest.importorskip("jax")

from fp8mm.jax import dot_general  # noqa: E402


def distance(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = (np.asarray(each, np.float64) for each in (actual, expected))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def both_passes(function, lhs, rhs, dy):
    y, backward = jax.vjp(function, lhs, rhs)
    return y, *backward(dy)


def test_a_kernel_is_read_where_it_lies(place):
    x, weight, dy = normal(2, 8, 32), normal(48, 32), normal(2, 8, 48)
    function = functools.partial(dot_general, dimension_numbers=(((2,), (0,)), ((), ())))
    arrays = list(map(place.put, (x, weight.T.copy(), dy)))
    compiled = jax.jit(functools.partial(both_passes, function)).lower(*arrays).compile()
    y, dx, dkernel = map(place.get, compiled(*arrays))
    results = y, dx, dkernel.T, dy.sum((0, 1))
    assert_layer(results, x, weight, np.zeros(48, np.float32), dy, place.device)
    assert " transpose(" not in compiled.as_text()


@pytest.mark.parametrize(
    ("lhs", "rhs", "numbers"),
    [
        ((5, 4, 8), (4, 8, 6), (((1, 2), (0, 1)), ((), ()))),
        ((8, 5, 4), (3, 4, 2, 8), (((0, 2), (3, 1)), ((), ()))),
        ((5, 3, 16), (16, 6, 3), (((2,), (0,)), ((1,), (2,)))),
        ((9,), (7,), (((), ()), ((), ()))),
    ],
)
def test_any_contraction(place, lhs, rhs, numbers):
    arrays = normal(*lhs), normal(*rhs, seed=1)
    ours, theirs = (
        functools.partial(f, dimension_numbers=numbers, precision="highest")
        for f in (dot_general, jax.lax.dot_general)
    )
    arrays = list(map(place.put, (*arrays, normal(*jax.eval_shape(theirs, *arrays).shape, seed=2))))
    results = (jax.jit(functools.partial(both_passes, function))(*arrays) for function in (ours, theirs))
    assert all(distance(*pair) < 0.07 for pair in zip(*results, strict=True))


def test_types_and_bad_input():
    x, numbers = normal(4, 4, type="bfloat16"), (((1,), (0,)), ((), ()))
    assert jax.eval_shape(lambda: dot_general(x, x, numbers)).dtype == x.dtype
    assert jax.eval_shape(lambda: dot_general(x, x, numbers, None, np.float32)).dtype == np.float32
    for arguments, message in [
        ((x, x[:3], numbers), r"dimension_numbers is .* rhs \[3, 4\]"),
        ((x, x, 1), "dimension_numbers is 1"),
        ((x, np.ones((4, 4), np.int32), numbers), "rhs is int32"),
        ((x, x, numbers, None, np.int32), "preferred_element_type is"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            dot_general(*arguments)


@pytest.mark.parametrize("api", ["nnx", "linen"])
def test_flax(api):
    flax, x = pytest.importorskip(f"flax.{api}"), normal(2, 6, 32)
    options = {"kernel_init": lambda key, shape, dtype: jax.numpy.asarray(normal(*shape) / 6)}

    def gradients(dot_general):
        if api == "nnx":
            options["rngs"] = flax.Rngs(0)
            first = flax.Linear(32, 24, dot_general=dot_general, **options)
            model = flax.Sequential(
                first, flax.LinearGeneral((6, 24), (3, 5), axis=(1, 2), dot_general=dot_general, **options)
            )
            return jax.jit(flax.grad(lambda model: (model(x) ** 2).sum()))(model)
        first = flax.Dense(24, dot_general=dot_general, **options)
        model = flax.Sequential(
            [first, flax.DenseGeneral((3, 5), (1, 2), dot_general=dot_general, **options)]
        )
        return jax.jit(
            lambda: jax.grad(lambda state: (model.apply(state, x) ** 2).sum())(
                model.init(jax.random.key(0), x)
            )
        )()

    ours, theirs = (jax.tree.leaves(gradients(each)) for each in (dot_general, jax.lax.dot_general))
    assert len(ours) == 4 and all(0 < distance(*pair) < 0.12 for pair in zip(ours, theirs, strict=True))


def test_heads_that_are_sharded_stay_so(jax_cpus):
    x, kernel, numbers = normal(4, 6, 4, 16), normal(4, 16, 32), (((2, 3), (0, 1)), ((), ()))
    with jax.set_mesh(jax.make_mesh((2, 2), ("data", "model"), devices=jax_cpus)):
        arrays = jax.device_put((x, kernel), (jax.P("data", None, "model"), jax.P("model")))
        function = functools.partial(
            dot_general, dimension_numbers=numbers, out_sharding=jax.P("data", "model")
        )
        compiled = jax.jit(function).lower(*arrays).compile()
        y = compiled(*arrays)
    assert y.addressable_shards[0].data.shape == (2, 3, 32) and "all-gather" not in compiled.as_text()
    assert distance(y, np.tensordot(x, kernel, 2)) < 0.05
