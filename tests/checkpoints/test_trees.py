"""Checkpoints and weights as pytrees of JAX and flax."""

import collections
import dataclasses

import numpy as np
import pytest

import fp8mm
from checkpoints.files import floats
from checkpoints.kinds import assert_same, kinds_of_version_2
from frameworks.examples import run_python

jax = pytest.importorskip("jax")


def test_a_loaded_checkpoint_goes_to_a_device_and_into_jit(tmp_path, jax_cpus):
    w, x = fp8mm.quantize(floats(8, 16)), floats(2, 16)
    fp8mm.save(tmp_path / "w", {"fc.weight": w, "fc.bias": floats(8)})
    moved = jax.device_put(fp8mm.load(tmp_path / "w"))
    assert isinstance(moved["fc.weight"].data, jax.Array)
    layer = jax.jit(lambda params, x: fp8mm.linear(x, params["fc.weight"], params["fc.bias"]))
    for params in (moved, fp8mm.load(tmp_path / "w")):
        np.testing.assert_allclose(layer(params, x), fp8mm.linear(x, w, floats(8)), rtol=1e-5)


def test_a_nested_tree_is_saved_under_dotted_names(tmp_path):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        kernel: object
        bias: object

    w, pair = fp8mm.quantize(floats(8, 16)), collections.namedtuple("Pair", "mean var")
    tree = {"params": {"layers": [Layer(w, None), {7: floats(2)}]}, "norm": pair(floats(3), floats(4))}
    fp8mm.save(tmp_path / "w", tree)
    loaded = fp8mm.load(tmp_path / "w")
    assert sorted(loaded) == ["norm.mean", "norm.var", "params.layers.0.kernel", "params.layers.1.7"]
    assert_same(loaded["params.layers.0.kernel"], w)
    tree["params"]["loop"] = tree
    with pytest.raises(fp8mm.InvalidArgument, match="holds itself"):
        fp8mm.save(tmp_path / "w", tree)


def test_leaves_without_values_are_named(tmp_path):
    def save(leaf):
        with pytest.raises(fp8mm.InvalidArgument, match=r"tensors\['state'\]\['a'\] has no values"):
            fp8mm.save(tmp_path / "w", {"state": {"a": leaf}})

    save(jax.random.key(0))
    jax.make_jaxpr(save)(floats(2))
    assert not list(tmp_path.iterdir())


def test_tensor_scales_that_vmap_gave_are_dequantised_and_saved(tmp_path, jax_cpus):
    batch = floats(3, 3, 16)
    mapped = jax.vmap(lambda a: fp8mm.quantize(a, block="tensor"))(batch)
    fp8mm.save(tmp_path / "w", {"w": mapped})
    expected = [fp8mm.dequantize(fp8mm.quantize(a, block="tensor")) for a in batch]
    for w in (mapped, fp8mm.load(tmp_path / "w")["w"]):
        np.testing.assert_array_equal(fp8mm.dequantize(w), expected)


def test_flax_serialises_every_kind(tmp_path):
    serialization = pytest.importorskip("flax.serialization")
    fp8mm.save(tmp_path / "w", kinds_of_version_2())
    blank = jax.tree.map(np.zeros_like, kinds_of_version_2())
    for source in (kinds_of_version_2(), fp8mm.load(tmp_path / "w")):
        restored = serialization.from_bytes(blank, serialization.to_bytes(source))
        for name, expected in kinds_of_version_2().items():
            assert_same(restored[name], expected)
    with pytest.raises(fp8mm.InvalidArgument, match=r"scale \[5, 1\].*scale \[3, 2\]"):
        serialization.from_bytes(blank["block"], serialization.to_bytes(blank["row"]))


def test_frameworks_that_are_imported_later(tmp_path):
    pytest.importorskip("flax")
    fp8mm.save(tmp_path / "w", {"w": fp8mm.quantize(floats(8, 16))})
    run_python(f"""
        import fp8mm
        loaded = fp8mm.load({str(tmp_path / "w")!r})
        import flax, jax
        assert len(jax.tree.leaves(loaded)) == 2 and len(flax.serialization.to_bytes(loaded)) > 128
    """)


@pytest.mark.parametrize("shape", [(4, 16), (1, 16), (3, 3, 16)])
@pytest.mark.parametrize("ones", [0, 1, 2, 3])
def test_concatenate_of_tensor_scaled_weights_under_and_after_vmap(shape, ones, jax_cpus):
    def make(a):
        scale = abs(a).max()
        return fp8mm.Quantized(a.astype("float8_e4m3fn"), scale.reshape((1,) * ones), input_scale=scale)

    batch = jax.numpy.asarray(floats(3, *shape))
    each = [fp8mm.concatenate([make(a), make(2 * a)]) for a in batch]
    under = jax.vmap(lambda a: fp8mm.concatenate([make(a), make(2 * a)]))(batch)
    after = fp8mm.concatenate([jax.vmap(make)(batch), jax.vmap(make)(2 * batch)])
    for joined in (under, after):
        np.testing.assert_array_equal(fp8mm.dequantize(joined), [fp8mm.dequantize(w) for w in each])
        np.testing.assert_array_equal(joined.input_scale, [w.input_scale for w in each])
