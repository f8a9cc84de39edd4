"""What is particular to JAX: tracing, pytrees and transformations."""

import numpy as np
import pytest

import fp8mm
from fp8mm import InvalidArgument, Unsupported, reference
from fp8mm._quantize import quantize_transposed
from frameworks.examples import assert_equal, assert_same_quantized, floats, quantized, run_python
from frameworks.places import on

jax = pytest.importorskip("jax")
Mesh, NamedSharding, P = jax.sharding.Mesh, jax.NamedSharding, jax.P
everywhere = on("jax-cpu", "jax-cuda")

X, W = floats(5, 48), quantized(24, 48)


@everywhere
def test_quantized_passes_into_and_out_of_jit(place):
    w = place.put_quantized(W, input_scale=2.0**-8)
    q, y = jax.jit(lambda x, w: (fp8mm.quantize(x), fp8mm.linear(x, w)))(place.put(X), w)
    assert_same_quantized(place, q, reference.quantize(X))
    assert_equal(place.get(y), reference.linear(np.clip(X, -1.75, 1.75), W))


@everywhere
def test_device_put_moves_a_numpy_weight(place):
    w = jax.device_put(fp8mm.Quantized(W.data, W.scale, input_amax_limit=1.75), place.jax_device)
    assert (w.shape, w.block, w.input_amax_limit) == ((24, 48), "row", 1.75)
    y = jax.jit(lambda x: fp8mm.linear(x, w))(place.put(X))
    assert_equal(place.get(y), reference.linear(np.clip(X, -1.75, 1.75), W))


@everywhere
def test_a_chain_of_layers_sees_new_values_on_every_run(place):
    # On a GPU, XLA turns a chain this long into a CUDA graph.
    weights = [quantized(24, 48, seed=seed) for seed in range(8)]
    function = jax.jit(lambda x, weights: [fp8mm.linear(x, w) for w in weights])
    placed = [place.put_quantized(w) for w in weights]
    for seed in range(4):
        x = floats(5, 48, seed=seed)
        for y, w in zip(function(place.put(x), placed), weights, strict=True):
            assert_equal(place.get(y), reference.linear(x, w))


@everywhere
def test_a_call_is_one_custom_call_and_is_compiled_once(place):
    from fp8mm._frameworks.jax_call import _compiled

    x, w = place.put(X), place.put_quantized(W)
    assert jax.jit(fp8mm.linear).lower(x, w).as_text().count("custom_call @fp8mm_linear") == 1
    misses = _compiled.cache_info().misses
    fp8mm.linear(x, w)
    fp8mm.linear(x + 1, w)
    assert _compiled.cache_info().misses <= misses + 1


@everywhere
def test_a_forced_kernel_under_jit(place):
    x, w = place.put(X), place.put_quantized(W)
    kernel = fp8mm.explain(x, w).splitlines()[0]
    y = jax.jit(lambda x, w: fp8mm.linear(x, w, kernel=kernel))(x, w)
    assert_equal(place.get(y), reference.linear(X, W))


@everywhere
def test_vmap(place):
    x = floats(3, 5, 48) * np.float32([1, 2, 4]).reshape(3, 1, 1)
    y = jax.vmap(fp8mm.linear, (1, None))(place.put(x), place.put_quantized(W))
    assert_equal(place.get(y), reference.linear(x.transpose(1, 0, 2), W))
    q = jax.vmap(lambda x: fp8mm.quantize(x, block="tensor"))(place.put(x))
    assert_equal(place.get(q.scale), np.float32([1, 2, 4]) / 64)


@pytest.mark.parametrize("first", ["jax", "fp8mm", "weights"])
def test_pytrees_in_any_order_of_imports(first):
    run_python(f"""
        import importlib.util
        if {first!r} == "jax":
            import jax
        import fp8mm, numpy as np
        if {first!r} == "fp8mm":
            assert fp8mm.jax.linear  # This imports it.
        x = np.ones((2, 8), np.float32)
        weights = fp8mm.quantize(x), fp8mm.sparsify(x)
        assert ("jax" in sys.modules) == ({first!r} != "weights") and importlib.util.find_spec("jax")
        import jax
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(weights)]
        assert names == ["[0].data", "[0].scale", "[1].values", "[1].meta", "[1].scale"]
    """)


@everywhere
def test_quantizing_the_transpose_copies_nothing(place):
    x, function = floats(48, 5).T.copy(), jax.jit(quantize_transposed)
    assert_same_quantized(place, function(place.put(x)), reference.quantize(x.T))
    assert "stablehlo.transpose" not in function.lower(place.put(x)).as_text()


@on("jax-cpu")
def test_gradients_are_refused(place):
    x, w = place.put(X), place.put_quantized(W)
    with pytest.raises(Unsupported, match="linear has no gradient"):
        jax.grad(lambda x: fp8mm.linear(x, w).sum())(x)
    gradient = jax.grad(lambda x: x[0, 0] * fp8mm.linear(jax.lax.stop_gradient(x), w)[0, 0])(x)
    assert gradient[0, 0] == reference.linear(X, W)[0, 0]


@on("jax-cpu")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w: fp8mm.linear(x.T, w), InvalidArgument, r"w is \[24, 48\], but x is \[48, 5\]"),
        (lambda x, w: fp8mm.linear(x.astype("int32"), w), InvalidArgument, "x is int32"),
        (lambda x, w: fp8mm.linear(x, w, kernel="none"), InvalidArgument, "kernel is 'none'"),
        (lambda x, w: fp8mm.linear(x, w, out=x), InvalidArgument, "out is given"),
        (lambda x, w: fp8mm.linear(x, w, stream=0), InvalidArgument, "stream is 0"),
        (lambda x, w: fp8mm.linear(x, W), InvalidArgument, "w is a numpy array.*device_put"),
        (lambda x, w: fp8mm.quantize(x[:, :5], activation="swiglu"), InvalidArgument, "x has 5 columns"),
        (lambda x, w: fp8mm.linear(x, fp8mm.Quantized(w.data[None], 1.0)), InvalidArgument, "w is a batch"),
        (lambda x, w: fp8mm.selective_linear(x, w), InvalidArgument, "column_major"),
        (lambda x, w: fp8mm.linear(fp8mm.sparsify(x[:, :44]), w), InvalidArgument, "K = 44"),
        (
            lambda x, w: fp8mm.grouped_linear(x, fp8mm.stack([w]), x[0]),
            InvalidArgument,
            "group_sizes is float32",
        ),
    ],
)
def test_errors_come_while_tracing(place, call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, place.put(X), place.put_quantized(W))


def test_sharded_and_misplaced_arrays(jax_cpus):
    x, w = floats(4, 48), quantized(24, 48)
    mesh = Mesh(np.array(jax_cpus[:2]), "i")
    for spec in (P("i"), P(None, "i")):
        sharded = jax.device_put(x, NamedSharding(mesh, spec))
        y = fp8mm.linear(sharded, jax.device_put(w, NamedSharding(mesh, P("i"))))
        assert_equal(np.asarray(y), fp8mm.reference.linear(x, w))
    first, second = jax_cpus[:2]
    assert fp8mm.linear(jax.device_put(x, second), jax.device_put(w)).devices() == {second}
    assert fp8mm.quantize(jax.device_put(x, second), scale=2).scale.devices() == {second}
    with pytest.raises(fp8mm.InvalidArgument, match=r"w is on .*0, but x is on .*1"):
        fp8mm.linear(jax.device_put(x, second), jax.device_put(w, first))
