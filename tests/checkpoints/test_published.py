"""Each writer's layout loads as stored value times scale, with the activations that it asks for."""

import dataclasses
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import fp8mm
from checkpoints.files import (
    BF16,
    E4M3,
    assert_unreadable,
    codes,
    floats,
    scales,
    two_of_four,
    values,
    write_model,
)

G, N, K = 3, 256, 384
E8M0 = ml_dtypes.float8_e8m0fnu
QUARTER = np.array(0.25, BF16)
FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
MX = FP8 | {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
STATIC = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
V4 = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "scale_fmt": "ue8m0"}
FBGEMM = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0}
MISTRAL_BLOCKS = {
    **{"qformat_weight": "fp8_e4m3", "qscheme_weight": "BLOCK", "qscheme_act": "BLOCK", "qdynamic_act": True},
    **{"block_size_out": 128, "block_size_in": 128, "use_ue8m0_for_qscales": True, "quantize_kv_a": False},
}
DYNAMIC = {"input_scale": None, "input_amax_limit": None, "input_power_of_two": False, "weight_only": False}
FIXED, POWERS, WEIGHT_ONLY = {"input_scale": 0.25}, {"input_power_of_two": True}, {"weight_only": True}


def exponents(*shape, dtype=np.uint8):
    return np.random.default_rng(3).integers(118, 126, shape, np.uint8).view(dtype)


def as_bytes(**settings):
    return np.frombuffer(json.dumps(settings).encode(), np.uint8)


def groups(weights, inputs, format="float-quantized"):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"group_0": group}}


@dataclasses.dataclass
class Case:
    """`parts` lie beside "fc.weight", the scale first."""

    parts: dict
    block: object
    activations: dict = dataclasses.field(default_factory=dict)
    config: dict | None = None
    files: dict = dataclasses.field(default_factory=dict)
    marker: np.ndarray | None = None
    metadata: dict | None = None


def comfy_metadata(**settings):
    layers = {"fc": {"format": "float8_e4m3fn", **settings}}
    return {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": layers})}


MX_SCALES, BLOCK_SCALES = exponents(N, K // 32), scales(2, 1, 3, 1)
CASES = {
    "static fp8": Case({"weight_scale_inv": scales(), "activation_scale": QUARTER}, "tensor", FIXED, STATIC),
    "mistral": Case(
        {"qscale_weight": scales(dtype=BF16), "qscale_act": QUARTER},
        "tensor",
        FIXED,
        files={"params.json": {"quantization": {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}}},
    ),
    "mistral, bare": Case({"qscale_weight": scales(1), "qscale_act": QUARTER}, "tensor", FIXED),
    "mistral, blocks": Case(
        {"qscale_weight": scales(2, 3)},
        (128, 128),
        POWERS,
        files={"params.json": {"quantization": MISTRAL_BLOCKS}},
    ),
    "deepseek v4": Case(
        {"scale": exponents(2, 3, dtype=E8M0)}, (128, 128), POWERS, V4 | {"weight_block_size": [128, 128]}
    ),
    "deepseek v4, bare": Case({"scale": exponents(2, 3, dtype=E8M0)}, (128, 128), POWERS),
    "deepseek v4.1": Case(
        {"scale": exponents(8, 12, dtype=E8M0)},
        (32, 32),
        POWERS,
        V4 | {"weight_block_size": [32, 32], "expert_dtype": "fp4"},
    ),
    "mxfp8, compressed-tensors": Case(
        {"weight_scale": MX_SCALES}, (1, 32), POWERS, groups(MX, MX | {"dynamic": True}, "mxfp8-quantized")
    ),
    "mxfp8, weight-only": Case(
        {"weight_scale": MX_SCALES}, (1, 32), WEIGHT_ONLY, groups(MX, None, "mxfp8-quantized")
    ),
    "mxfp8, modelopt": Case(
        {"weight_scale": MX_SCALES},
        (1, 32),
        POWERS,
        {"quant_method": "modelopt", "quantization": {"quant_algo": "MXFP8", "kv_cache_quant_algo": "FP8"}},
    ),
    "mxfp8, transformers": Case(
        {"weight_scale_inv": MX_SCALES},
        (1, 32),
        POWERS,
        {"quant_method": "mxfp8", "weight_block_size": [1, 32], "moe_quant_algo": "NVFP4", "group_size": 16},
    ),
    "mxfp8, bare": Case({"weight_scale": MX_SCALES}, (1, 32), POWERS),
    "modelopt": Case(
        {"weight_scale": scales(), "input_scale": QUARTER},
        "tensor",
        FIXED,
        files={"hf_quant_config.json": {"producer": {"name": "m"}, "quantization": {"quant_algo": "FP8"}}},
    ),
    "modelopt, blocks": Case(
        {"weight_scale": BLOCK_SCALES},
        (128, 128),
        WEIGHT_ONLY,
        {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"},
    ),
    "modelopt, bare blocks": Case({"weight_scale": BLOCK_SCALES}, (128, 128)),
    "modelopt, mixed": Case(
        {"weight_scale": MX_SCALES},
        (1, 32),
        POWERS,
        {
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {
                "fc": {"quant_algo": "MXFP8", "weight_block_size": [1, 32]},
                "other": {"quant_algo": "NVFP4", "group_size": 16},
            },
        },
    ),
    "older comfyui": Case(
        {"scale_weight": scales(), "scale_input": QUARTER}, "tensor", FIXED, marker=np.zeros(0, E4M3)
    ),
    "older comfyui, weight-only": Case(
        {"scale_weight": scales(1), "scale_input": QUARTER}, "tensor", WEIGHT_ONLY, marker=np.zeros(2, E4M3)
    ),
    "comfyui": Case(
        {"weight_scale": scales(), "input_scale": QUARTER, "comfy_quant": as_bytes(format="float8_e4m3fn")},
        "tensor",
        FIXED,
    ),
    "comfyui, weight-only": Case(
        {"weight_scale": scales(), "comfy_quant": as_bytes(full_precision_matrix_mult=True)},
        "tensor",
        WEIGHT_ONLY,
    ),
    "comfyui metadata": Case({"weight_scale": scales()}, "tensor", metadata=comfy_metadata()),
    "comfyui metadata, weight-only": Case(
        {"weight_scale": scales()},
        "tensor",
        WEIGHT_ONLY,
        metadata=comfy_metadata(full_precision_matrix_mult=True),
    ),
    "weight-only": Case(
        {"weight_scale": scales(N, 1)}, "row", WEIGHT_ONLY, groups(FP8 | {"strategy": "channel"}, None)
    ),
    "flat rows": Case({"weight_scale": scales(N)}, "row"),
    "rows as one row": Case({"weight_scale": scales(1, N)}, "row"),
    "rows with more ones": Case({"weight_scale": scales(1, N, 1, 1)}, "row"),
    "tensor with more ones": Case({"weight_scale": scales(1, 1, 1)}, "tensor"),
}


def meaning(data, scale, block):
    if scale.dtype in (np.uint8, E8M0):
        scale = 2.0 ** (scale.view(np.uint8) - 127.0)
    *stack, rows, cols = data.shape
    block = {"tensor": (rows, cols), "row": (1, cols)}.get(block, block)
    return values(data, scale.reshape(*stack, rows // block[0], cols // block[1]), block)


def assert_means(w, expected, block, activations):
    assert w.block == block
    assert {name: getattr(w, name) for name in DYNAMIC} == DYNAMIC | activations
    np.testing.assert_array_equal(fp8mm.dequantize(w), expected)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_loads_multiplies_and_is_saved(name, tmp_path):
    case, data = CASES[name], codes(N, K)
    tensors = {"fc.weight": data} | {f"fc.{part}": each for part, each in case.parts.items()}
    tensors |= {} if case.marker is None else {"scaled_fp8": case.marker}
    save_file(tensors, tmp_path / "model.safetensors", case.metadata)
    files = case.files | ({"config.json": {"quantization_config": case.config}} if case.config else {})
    for file, content in files.items():
        (tmp_path / file).write_text(json.dumps(content))
    loaded = fp8mm.load(tmp_path)
    assert list(loaded) == ["fc.weight"]
    fp8mm.save(tmp_path / "saved", loaded)
    expected = meaning(data, next(iter(case.parts.values())), case.block)
    # Small integers and a 448 in every 32 columns are exact under each scheme's scale.
    x = np.random.default_rng(0).integers(-4, 5, (2, K)).astype(np.float32) / 4
    x[:, ::32] = 112
    for w in (loaded["fc.weight"], fp8mm.load(tmp_path / "saved")["fc.weight"]):
        assert_means(w, expected, case.block, case.activations)
        bound = 1e-5 * abs(x) @ abs(expected).T
        assert (abs(fp8mm.linear(x, w) - x.astype(np.float64) @ expected.T) <= bound).all()


STACKS = {
    "static fp8": (STATIC, {"scale_inv": scales(G, 1, 1), "activation_scale": np.array([0.125, 0.25, 0.1])}),
    "flat": (STATIC, {"scale_inv": scales(G), "activation_scale": np.full(G, 0.25, BF16)}),
    "modelopt": (None, {"weight_scale": scales(G), "input_scale": np.array([0.25, 0.125, 0.1], np.float32)}),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_with_an_input_scale_for_each_expert_keeps_the_largest(name, tmp_path):
    (config, parts), data = STACKS[name], codes(G, 8, 16)
    tensors = {"experts.down_proj": data} | {
        f"experts.down_proj_{part}": each for part, each in parts.items()
    }
    (w,) = fp8mm.load(write_model(tmp_path, tensors, quantization=config)).values()
    assert_means(w, meaning(data, next(iter(parts.values())), "tensor"), "tensor", FIXED)


def test_gate_and_up_with_a_scale_each(tmp_path):
    data, scale = codes(G, 16, 16), scales(G, 2, 1)
    parts = {"": data, "_scale_inv": scale, "_activation_scale": np.full(G, 0.25, np.float32)}
    tensors = {f"experts.gate_up_proj{part}": each for part, each in parts.items()}
    (w,) = fp8mm.load(write_model(tmp_path, tensors, quantization=STATIC)).values()
    assert_means(w, meaning(data, scale, (8, 16)), "row", FIXED)


@pytest.mark.parametrize(("hidden", "inner"), [(16, 24), (16, 16), (16, 8)])
@pytest.mark.parametrize("config", [FBGEMM, None])
def test_llama_4s_experts_are_stored_k_first(hidden, inner, config, tmp_path):
    stacks = {
        "experts.gate_up_proj": (codes(G, hidden, 2 * inner), scales(G, 1, 2 * inner)),
        "experts.down_proj": (codes(G, inner, hidden), scales(G, hidden, 1)),
    }
    tensors = {
        name + end: part for name in stacks for end, part in zip(("", "_scale"), stacks[name], strict=True)
    }
    loaded = fp8mm.load(write_model(tmp_path, tensors, quantization=config))
    for name, (data, scale) in stacks.items():
        w, expected = loaded[name], meaning(data.swapaxes(1, 2), scale, "row")
        assert_means(w, expected, "row", {"input_amax_limit": config and 1200.0})
        x = np.eye(data.shape[1], dtype=np.float32) * 448
        product = fp8mm.grouped_linear(np.tile(x, (G, 1)), w, np.full(G, len(x), np.int32))
        np.testing.assert_allclose(product, np.concatenate(448 * expected.swapaxes(1, 2)), rtol=1e-6)


def test_the_writer_settles_the_axis_of_a_square_weight(tmp_path):
    data, scale = np.array([[[0, 1], [0, 0]]], E4M3), np.array([[[1], [4]]], np.float32)
    tensors = {"experts.down_proj": data, "experts.down_proj_scale": scale}
    tensors |= {"fc.weight": data[0], "fc.weight_scale": scale.reshape(1, 2)}
    loaded = fp8mm.load(write_model(tmp_path, tensors, quantization=FBGEMM))
    assert fp8mm.dequantize(loaded["experts.down_proj"]).tolist() == [[[0, 0], [4, 0]]]
    assert fp8mm.dequantize(loaded["fc.weight"]).tolist() == [[0, 1], [0, 0]]


def test_a_weight_only_checkpoint_leaves_x_as_it_is(tmp_path):
    tensors = {"fc.weight": np.eye(16, dtype=E4M3), "fc.weight_scale": np.ones((16, 1), np.float32)}
    write_model(tmp_path, tensors, quantization=groups(FP8 | {"strategy": "channel"}, None))
    x = np.array([[448, 17] + [0] * 14], np.float32)
    np.testing.assert_array_equal(fp8mm.linear(x, fp8mm.load(tmp_path)["fc.weight"]), x)


def test_a_weight_only_2_4_weight(tmp_path):
    dense, tensors = two_of_four(8, 16)
    config = groups(FP8 | {"strategy": "channel"}, None)
    (w,) = fp8mm.load(
        write_model(tmp_path, tensors | {"fc.weight_scale": scales(8, 1)}, quantization=config)
    ).values()
    assert isinstance(w, fp8mm.Sparse24) and w.weight_only
    np.testing.assert_array_equal(fp8mm.dequantize(w), values(dense, scales(8, 1)))


@pytest.mark.parametrize("cols", [32, 40, 64])
def test_mx_scales_stay_bytes_in_the_file(cols, tmp_path):
    data, scale = codes(4, cols), exponents(4, -(-cols // 32))
    w = fp8mm.load(write_model(tmp_path, {"fc.weight": data, "fc.weight_scale": scale}))["fc.weight"]
    assert (w.scale.dtype, w.scale.flags.writeable) == (E8M0, False)
    assert_means(w, values(data, 2.0 ** (scale - 127.0), (1, 32)), (1, 32), POWERS)


def test_mx_weights_are_joined_and_moved(tmp_path):
    data, scale = codes(4, 64), exponents(4, 2)
    w = fp8mm.load(write_model(tmp_path, {"fc.weight": data, "fc.weight_scale": scale}))["fc.weight"]
    widened = fp8mm.Quantized(data, w.scale.astype(np.float32), block=w.block, input_power_of_two=True)
    expected = meaning(data, scale, (1, 32))
    for framework in ("numpy", "torch", "jax.numpy"):
        like = pytest.importorskip(framework).ones(1)
        stacked = fp8mm.stack([w.to(like), w.to(like)])
        joined = fp8mm.concatenate([w.to(like), widened.to(like)])
        np.testing.assert_array_equal(fp8mm.dequantize(stacked), [expected, expected])
        np.testing.assert_array_equal(fp8mm.dequantize(joined), np.concatenate([expected, expected]))


@pytest.mark.parametrize(
    "keys", [("text_config",), ("decoder",), ("llm_config",), ("thinker_config", "text_config")]
)
def test_settings_wherever_they_are_nested(keys, tmp_path):
    config = {"quantization_config": groups(FP8 | {"strategy": "block", "block_structure": [4, 8]}, None)}
    for key in reversed(keys):
        config = {key: config, "vision_config": {"depth": 2}}
    write_model(tmp_path, {"fc.weight": codes(8, 16), "fc.weight_scale": scales(2, 2)}, **config)
    w = fp8mm.load(tmp_path)["fc.weight"]
    assert (w.block, w.weight_only) == ((4, 8), True)


def test_each_layer_gets_the_scheme_that_names_it(tmp_path):
    layers = {"a": {"quant_algo": "FP8_PB_WO"}, "mlp.experts": {"quant_algo": "FP8_PB_REAL"}}
    parts = {"weight": codes(N, K), "weight_scale": BLOCK_SCALES}
    tensors = {f"{layer}.{name}": each for layer in ("a", "mlp.experts.0.up") for name, each in parts.items()}
    write_model(tmp_path, tensors, quantization={"quant_algo": "MIXED_PRECISION", "quantized_layers": layers})
    found = {name: w.weight_only for name, w in fp8mm.load(tmp_path).items()}
    assert found == {"a.weight": True, "mlp.experts.0.up.weight": False}


@pytest.mark.parametrize("name", ["experts.g_idx", "experts.pre_quant_scale", "experts.down_proj_g_idx"])
def test_an_unknown_tensor_beside_a_stack(name, tmp_path):
    tensors = {"experts.down_proj": codes(G, 8, 16), "experts.down_proj_scale_inv": scales(G, 1, 1)}
    tensors |= {"experts.up_proj": floats(G, 16, 8), "experts.down_proj_bias": floats(G, 8)}
    assert fp8mm.load(write_model(tmp_path / "known", tensors))["experts.down_proj"].block == "tensor"
    write_model(tmp_path, tensors | {name: floats(16)})
    assert_unreadable(tmp_path, "experts.down_proj", repr(name), kind=fp8mm.Unsupported)


@pytest.mark.parametrize(
    ("parts", "metadata", "named"),
    [
        ({"fc.comfy_quant": as_bytes(format="float8_e4m3fn", convrot=True)}, None, "convrot"),
        ({"fc.comfy_quant": as_bytes(format="mxfp8")}, None, "mxfp8"),
        ({}, comfy_metadata(group_size=64), "group_size"),
        ({}, {"_quantization_metadata": '{"rotation": 4, "layers": {"fc": "float8_e4m3fn"}}'}, "rotation"),
    ],
)
def test_an_unknown_setting_of_comfyui(parts, metadata, named, tmp_path):
    save_file({"fc.weight": codes(4, 8), "fc.weight_scale": scales(), **parts}, tmp_path / "w", metadata)
    assert_unreadable(tmp_path / "w", "fc.weight", named, kind=fp8mm.Unsupported)
