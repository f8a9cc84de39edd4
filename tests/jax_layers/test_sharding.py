"""Sharded arrays under a plain jit, on four CPU devices, along automatic and explicit axes."""

import functools
import json
import math
import re

import numpy as np
import pytest

import fp8mm
from fp8mm import reference
from jax_layers import blocks
from jax_layers.expected import assert_product, normal, rounded

jax = pytest.importorskip("jax")

from jax.sharding import AxisType  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402

import fp8mm.jax  # noqa: E402
from jax_layers.test_blocks import both_passes  # noqa: E402

X, WEIGHT, BIAS, DY = normal(256, 512), normal(256, 512, seed=1), normal(256), normal(256, 256)
# The axes that M, N and K are split over. Splitting N is column-parallel, and K row-parallel.
SPLITS = [("data", "model", None), ("data", None, "model"), (None, None, ("data", "model"))]


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=str)
def mesh(request, jax_cpus):
    mesh = jax.make_mesh((2, 2), ("data", "model"), (request.param,) * 2, devices=jax_cpus)
    with jax.set_mesh(mesh):
        yield mesh


def run(function, arrays, specs, out_specs=None):
    """The results, and each collective's kind with the shapes that it moves."""
    placed = jax.device_put(arrays, specs)
    options = {} if out_specs is None else {"out_shardings": out_specs}
    compiled = jax.jit(function, **options).lower(*placed).compile()
    lines = re.findall(r"= (.*?) (all-\w+|reduce-scatter|collective-permute)[\w-]*\(", compiled.as_text())
    moved = [(kind, shape) for shapes, kind in lines for shape in re.findall(r"\w+\[[\d,]*\]", shapes)]
    return compiled(*placed), sorted(moved)


def parts(axes):
    return 1 if axes is None else 2 if isinstance(axes, str) else 4


def side_by_side(array, axes, block="row"):
    """A sum of products is one product of the operands side by side, each with its own scales."""
    return np.hstack([rounded(part, block) for part in np.hsplit(array, parts(axes))])


def step(layer, x, weight, bias, dy):
    y, backward = jax.vjp(layer, x, weight, bias)
    return y, *backward(dy)


def floats(x, weight, bias, out_sharding=None):
    return jax.numpy.einsum("mk,nk->mn", x, weight, out_sharding=out_sharding) + bias


@pytest.mark.parametrize(
    ("recipe", "split"), [*(("row", split) for split in SPLITS), ("block", SPLITS[1])], ids=str
)
def test_training_quantises_each_shard_and_communicates_as_floats_do(mesh, recipe, split):
    (m, n, k), (weights, rows) = split, blocks.BLOCKS[recipe]
    specs = P(m, k), P(n, k), P(n), P(m, n)
    arguments = (X, WEIGHT, BIAS, DY), specs, (specs[3], *specs[:3])
    results, moved = run(
        functools.partial(step, functools.partial(fp8mm.jax.linear, recipe=recipe)), *arguments
    )
    y, dx, dweight, dbias = map(np.asarray, results)
    assert_product(y, side_by_side(X, k, rows), side_by_side(WEIGHT, k, weights), BIAS, what="y")
    assert_product(dx, side_by_side(DY, n, rows), side_by_side(WEIGHT.T, n, weights), what="dx")
    assert_product(dweight, side_by_side(DY.T, m, rows), side_by_side(X.T, m, rows), what="dweight")
    assert_product(dbias, np.ones(len(DY)), DY.T, what="dbias")
    plain = functools.partial(floats, out_sharding=specs[3] if mesh.explicit_axes else None)
    assert moved == run(functools.partial(step, plain), *arguments)[1]


@pytest.mark.parametrize("recipe", ["row", "block"])
def test_a_sequence_that_is_split_beside_its_batch_stays_so(mesh, recipe):
    x, weight, dy = normal(4, 256, 128), normal(256, 128), normal(4, 256, 256)
    specs = P("data", "model"), P(), P(), P("data", "model")
    arguments = (x, weight, BIAS, dy), specs, (specs[3], *specs[:3])
    layer, (weights, rows) = functools.partial(fp8mm.jax.linear, recipe=recipe), blocks.BLOCKS[recipe]
    results, moved = run(functools.partial(step, layer), *arguments)
    y, dx, dweight, _ = map(np.asarray, results)
    assert_product(y, rounded(x.reshape(-1, 128), rows), rounded(weight, weights), BIAS, what="y")
    assert_product(dx, rounded(dy.reshape(-1, 256), rows), rounded(weight.T, weights), what="dx")
    by_device = (each.reshape(2, 2, 2, 128, -1).swapaxes(1, 2).reshape(1024, -1).T for each in (dy, x))
    assert_product(dweight, *(side_by_side(each, ("data", "model"), rows) for each in by_device))
    assert set(moved) == {("all-reduce", "f32[256,128]"), ("all-reduce", "f32[256]")}


@pytest.mark.parametrize(
    ("shapes", "numbers", "specs"),
    [
        # q, k and v in one kernel, split by heads.
        (
            [(4, 8, 32), (32, 3, 4, 16), (4, 8, 3, 4, 16)],
            (((2,), (0,)), ((), ())),
            [P("data"), P(None, None, "model"), P("data", None, None, "model")],
        ),
        # Attention's scores, split by batches and heads.
        (
            [(4, 6, 8, 16), (4, 6, 12, 16), (4, 6, 8, 12)],
            (((3,), (3,)), ((0, 1), (0, 1))),
            [P("data", "model")] * 3,
        ),
        # A sum that is split along its second dimension.
        (
            [(8, 3, 32), (3, 32, 16), (8, 16)],
            (((1, 2), (0, 1)), ((), ())),
            [P("data", None, "model"), P(None, "model"), P("data")],
        ),
    ],
    ids=["fused", "scores", "sum"],
)
def test_any_dimension_of_a_contraction_stays_split(mesh, shapes, numbers, specs):
    def both_passes_of(dot):
        def function(a, b, dy):
            placed = {"out_sharding": specs[2]} if mesh.explicit_axes else {}
            y, backward = jax.vjp(functools.partial(dot, dimension_numbers=numbers, **placed), a, b)
            return y, *backward(dy)

        return run(function, [normal(*shape) for shape in shapes], specs, (specs[2], *specs[:2]))

    def elements(moved):
        return sorted((kind, math.prod(json.loads(shape.removeprefix("f32")))) for kind, shape in moved)

    (ours, moved), (theirs, moved_by_floats) = map(
        both_passes_of, (fp8mm.jax.dot_general, jax.lax.dot_general)
    )
    for actual, expected in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        assert 0 < np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
    assert elements(moved) == elements(moved_by_floats)


def test_fully_sharded_weights_are_gathered_and_rows_stay_apart(mesh):
    specs = P("data"), P(None, "data"), P(), P("data")
    arguments = (X, WEIGHT, BIAS, DY), specs, (specs[3], *specs[:3])
    (y, _, dweight, _), moved = run(functools.partial(step, fp8mm.jax.linear), *arguments)
    assert_product(np.asarray(y), rounded(X), rounded(WEIGHT), BIAS)
    assert_product(np.asarray(dweight), side_by_side(DY.T, "data"), side_by_side(X.T, "data"))
    assert {shape for _, shape in moved} <= {"f32[256,512]", "f32[256]"}


@pytest.mark.parametrize("block", ["row", (128, 128)], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), SPLITS[:2], ids=str)
def test_quantised_weights(mesh, block, m, n, k):
    w, rows = reference.quantize(WEIGHT, block=block), "row" if block == "row" else (1, 128)
    w_specs = jax.tree.structure(w).unflatten([P(n, k), P(n, None if block == "row" else k)])

    def layer(x, w, bias, residual):
        (dx,) = jax.vjp(lambda x: fp8mm.jax.linear(x, w, bias), x)[1](residual)
        return fp8mm.linear(x, w, bias, residual=residual), dx

    (y, dx), moved = run(layer, (X, w, BIAS, DY), (P(m, k), w_specs, P(n), P(m, n)))
    assert_product(np.asarray(y), side_by_side(X, k, rows), rounded(WEIGHT, block), BIAS + DY)
    folded = w.scale.T if block == "row" else np.float32(1)
    assert_product(np.asarray(dx), side_by_side(DY * folded, n, rows) / folded, rounded(WEIGHT, block).T)
    assert y.addressable_shards[0].data.shape == (128, 256 // parts(n))
    assert [kind for kind, _ in moved] == ["all-reduce"]


NORM = fp8mm.RMSNorm(X[0])
BLOCKED, ROWS = reference.quantize(WEIGHT[:192, :384], block=(128, 128)), reference.quantize(WEIGHT)
UNSPLITTABLE = {
    "a norm": lambda module, x: module.linear(x, ROWS, norm=NORM),
    "an activation": lambda module, x: module.linear(x, ROWS, output_activation="swiglu"),
    "a cut block": lambda module, x: module.linear(x[:, :384], BLOCKED),
    "row scales": lambda module, x: module.dequantize(module.quantize(x)),
    "a tensor scale": lambda module, x: module.dequantize(module.quantize(x, block="tensor")),
    "groups": lambda module, x: module.grouped_linear(
        x, reference.quantize(blocks.small(2, 8, 512)), np.int32([9, 200]), output_activation="relu"
    ),
}


def test_what_a_split_would_change_is_gathered(mesh):
    def calls(x):
        return {name: call(Placed(), x) for name, call in UNSPLITTABLE.items()}

    class Placed:
        def __getattr__(self, name):
            def call(*arrays, norm=None, **options):
                arrays, norm = jax.tree.map(jax.numpy.asarray, (arrays, norm))
                return getattr(fp8mm, name)(*arrays, **options, **({"norm": norm} if norm else {}))

            return call

    results, _ = run(calls, (X,), (P("data", "model"),))
    for name, call in UNSPLITTABLE.items():
        expected = call(reference, X)
        assert np.linalg.norm(results[name] - expected) <= 2e-3 * np.linalg.norm(expected), name


def test_quantising_in_blocks_and_under_vmap_moves_nothing(mesh):
    def calls(x):
        return fp8mm.quantize(x, block=(1, 128)), jax.vmap(functools.partial(fp8mm.quantize, block=(1, 128)))(
            x
        )

    results, moved = run(calls, (X,), (P("data", "model"),))
    expected = reference.quantize(X, block=(1, 128))
    assert not moved and all(
        np.array_equal(q.data, expected.data) and np.array_equal(q.scale, expected.scale) for q in results
    )


def test_experts_stay_on_their_devices(mesh):
    arrays = {"up": blocks.UP[:2], "down": blocks.DOWN[:2], "down_bias": blocks.DOWN_BIAS[:2]}
    arrays |= {"x": blocks.X, "residual": blocks.RESIDUAL, "expert_weights": blocks.WEIGHTS}
    specs = {name: P("model" if len(array) == 2 else "data") for name, array in arrays.items()}
    frozen = arrays | {name: reference.quantize(arrays[name]) for name in ("up", "down")}
    ids = {"expert_ids": blocks.IDS}
    y, moved = run(lambda arrays: fp8mm.moe(**arrays), (frozen | ids,), (specs | {"expert_ids": P("data")},))
    with jax.set_mesh(jax.make_mesh((), ())):
        expected = jax.jit(functools.partial(both_passes, fp8mm.jax.moe))(arrays, ids, blocks.DY)
    blocks.assert_close(np.asarray(y), np.asarray(expected["y"]), "y")
    assert moved == [("all-reduce", "f32[75,144]")]

    results, moved = run(
        functools.partial(both_passes, fp8mm.jax.moe), (arrays, ids, blocks.DY), (specs, P("data"), P("data"))
    )
    for name, result in jax.tree.map(np.asarray, results).items():
        # The scales of a stack's gradient span the rows of a device, so they differ from one device's.
        share = 0.08 if name in ("up", "down") else 0.012
        assert np.linalg.norm(result - np.asarray(expected[name])) < share * np.linalg.norm(expected[name]), (
            name
        )
    assert not mesh.explicit_axes or {kind for kind, _ in moved} == {"all-reduce"}


@pytest.mark.parametrize(("rows", "spec"), [((256,), P("data")), ((2, 128), P(None, "data"))], ids=str)
def test_rows_that_were_apart_in_the_forward_pass_may_be_joined_for_the_backward_one(jax_cpus, rows, spec):
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,), devices=jax_cpus)
    x = X * np.repeat(np.float32([1, 3, 0.1, 10]), 64)[:, None]
    with jax.set_mesh(mesh):
        split = jax.device_put(x.reshape(*rows, -1), spec)
        _, backward = jax.vjp(lambda weight: fp8mm.jax.linear(split, weight), WEIGHT)
        (dweight,) = jax.device_put(backward, P())(DY.reshape(*rows, -1))
    assert np.linalg.norm(dweight - DY.T @ x) < 0.06 * np.linalg.norm(DY.T @ x)


def test_other_meshes_and_transformations(jax_cpus):
    """Axes of both kinds, a batch of products, a stack of experts under shard_map, and no mesh in scope."""
    x, weight = X[:16, :64], WEIGHT[:32, :64]
    mixed = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Explicit, AxisType.Auto), devices=jax_cpus)
    automatic = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Auto,) * 2, devices=jax_cpus)
    explicit = jax.make_mesh((2, 2), ("data", "model"), devices=jax_cpus)

    def gradient(function, *arrays):
        return jax.jit(jax.grad(lambda *arrays: (function(*arrays) ** 2).sum(), (0, 1)))(*arrays)

    def batch(x, weight):
        return jax.vmap(fp8mm.jax.linear)(x.reshape(2, 8, 64), weight.reshape(2, 16, 64))

    def grouped(x, weight):
        return fp8mm.jax.grouped_linear(x, weight.reshape(2, 16, 64), np.int32([0, 16]))

    by_rows = jax.shard_map(grouped, mesh=automatic, in_specs=(P("data"), P()), out_specs=P("data"))
    for mesh, ours, alone in [
        (mixed, fp8mm.jax.linear, fp8mm.jax.linear),
        (automatic, batch, batch),
        (explicit, batch, batch),
        (automatic, by_rows, grouped),
    ]:
        arrays = [jax.device_put(each, jax.NamedSharding(mesh, P("data"))) for each in (x, weight)]
        for actual, expected in zip(gradient(ours, *arrays), gradient(alone, x, weight), strict=True):
            assert np.linalg.norm(np.asarray(actual) - np.asarray(expected)) < 0.07 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("second", "is_mapped"), [(AxisType.Explicit, True), (AxisType.Auto, False)], ids=["vmap", "mixed axes"]
)
def test_experts_with_rows_on_an_explicit_axis(jax_cpus, second, is_mapped):
    x, stack = X[:8, :32].reshape(2, 4, 32), blocks.small(2, 32, 32)
    ids = np.resize(np.int32([0, 1, 2]), (2, 4, 1))

    def layer(x, stack, ids):
        return fp8mm.jax.moe(x, stack, stack, ids, x[..., :1], activation=None)

    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Explicit, second), devices=jax_cpus)
    with jax.set_mesh(mesh):
        function = jax.vmap(layer, (0, None, 0)) if is_mapped else layer
        y, _ = run(function, (x, stack, ids), (P("data"), P("model"), P("data")))
    expected = np.einsum("abg,abk,ghk,gnh->abn", (ids == np.arange(2)) * x[..., :1], x, stack, stack)
    assert np.linalg.norm(np.asarray(y) - expected) < 0.07 * np.linalg.norm(expected)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_axis_with_more_devices_than_there_are_blocks(jax_cpus, is_frozen):
    """XLA then spreads the scales over half of the axis, which no PartitionSpec can say."""
    weight = reference.quantize(WEIGHT, block=(128, 128)) if is_frozen else WEIGHT
    weight_spec = jax.tree.structure(weight).unflatten([P("all"), P()]) if is_frozen else P()
    specs = P() if is_frozen else P("all"), weight_spec, P("all"), P()
    with jax.set_mesh(jax.make_mesh((4,), ("all",), (AxisType.Auto,), devices=jax_cpus)):

        def passes(x, weight, bias, dy):
            if is_frozen:
                return step(lambda x, _, bias: fp8mm.jax.linear(x, weight, bias), x, x, bias, dy)
            return step(functools.partial(fp8mm.jax.linear, recipe="block"), x, weight, bias, dy)

        (y, dx, dweight, _), _ = run(passes, (X, weight, BIAS, DY), specs)
    assert_product(np.asarray(y), rounded(X, (1, 128)), rounded(WEIGHT, (128, 128)), BIAS)
    assert_product(np.asarray(dx), rounded(DY, (1, 128)), rounded(WEIGHT.T, (128, 128)))
    if not is_frozen:
        assert_product(np.asarray(dweight), rounded(DY.T, (1, 128)), rounded(X.T, (1, 128)))


def test_a_norm_whose_weight_is_split_over_the_axis_of_the_rows(mesh):
    def layer(x, weight):
        norm = fp8mm.RMSNorm(weight)
        return fp8mm.jax.feed_forward(x, WEIGHT, WEIGHT.T, activation=None, norm=norm)

    y, _ = run(layer, (X, X[0]), (P("data"), P("data")))
    expected = (X / np.sqrt(np.mean(X**2, 1, keepdims=True)) * X[0]) @ WEIGHT.T @ WEIGHT
    assert np.linalg.norm(np.asarray(y) - expected) < 0.07 * np.linalg.norm(expected)


def test_a_frozen_weight_that_is_split_over_the_axis_of_the_rows(mesh):
    def gradient(x, w, dy):
        return jax.vjp(lambda x: fp8mm.jax.linear(x, w), x)[1](dy)[0]

    w = reference.quantize(WEIGHT)
    dx, _ = run(gradient, (X, w, DY), (P("data"),) * 3)
    assert_product(np.asarray(dx), rounded(DY * w.scale.T) / w.scale.T, rounded(WEIGHT).T)
