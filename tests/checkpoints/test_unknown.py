"""What `load` doesn't understand is never ignored, and never costs more than the weights that it concerns."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import fp8mm
from checkpoints.files import INDEX, assert_unreadable, codes, compressed_tensors, floats, scales, write_model
from fp8mm._checkpoints.configuration import scheme_of

ROWS = {"fc.weight": codes(8, 16), "fc.weight_scale": scales(8, 1)}
GOOD = {"good.weight": codes(4, 8), "good.weight_scale": scales(4, 1)}
CAST = {"blocks.0.fc.weight": codes(8, 16)}


def changed(part=None, **settings):
    config = compressed_tensors({"strategy": "channel"})
    group = config["config_groups"]["group_0"]
    (config if part is None else group.get(part, group)).update(settings)
    return config


@pytest.mark.parametrize(
    "name",
    ["weight_g_idx", "pre_quant_scale", "weight_scale_2", "weight_global_scale", "lora_A.weight", "weight.u"],
)
def test_a_tensor_beside_the_weight(name, tmp_path):
    write_model(tmp_path, ROWS | GOOD | {f"fc.{name}": floats(16)})
    loaded = assert_unreadable(tmp_path, "fc.weight", f"'fc.{name}'", kind=fp8mm.Unsupported)
    assert loaded["good.weight"].block == "row" and loaded[f"fc.{name}"].shape == (16,)


@pytest.mark.parametrize(
    ("quantization", "named"),
    [
        (changed(transform_config={"config_groups": {"v": {"type": "hadamard"}}}), "transform_config"),
        (changed(smoothing=True), "smoothing"),
        (changed(format="marlin-24"), "marlin-24"),
        (changed(sparsity_config={"format": "new"}), "'new'"),
        (changed("group", output_activations={"num_bits": 8}), "output_activations"),
        (changed("weights", actorder="group"), "actorder"),
        (changed("weights", symmetric=False), "symmetric"),
        (changed("weights", strategy="tensor_group"), "tensor_group"),
        (changed("weights", permutation=[1, 0]), "permutation"),
        (changed("weights", type="int"), "no scheme with FP8"),
        (changed("input_activations", type="int"), "'int'"),
        (changed("input_activations", num_bits=4), "num_bits"),
        (changed("input_activations", dynamic="local"), "'local'"),
        ({"quant_method": "fp8", "scale_fmt": "e5m3"}, "scale_fmt"),
        ({"quant_method": "fp8", "rotate": "hadamard"}, "rotate"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        ({"quant_method": "modelopt", "pre_quant_scale": True}, "pre_quant_scale"),
        ({"quant_method": "new"}, "quant_method"),
    ],
)
def test_a_setting(quantization, named, tmp_path):
    write_model(tmp_path, ROWS | {"fc.bias": floats(8)}, quantization=quantization)
    assert assert_unreadable(tmp_path, "fc.weight", named, kind=fp8mm.Unsupported)["fc.bias"].shape == (8,)
    with pytest.raises(fp8mm.Unsupported):
        scheme_of(quantization, "fc")


ROTATED = changed(transform_config={"config_groups": {"v": {"type": "hadamard"}}})


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("params.json", {"dim": 16, "quantization_config": ROTATED}, "transform_config"),
        ("params.json", {"quantization": {"qformat_weight": "fp8_e4m3", "rotate": 1}}, "rotate"),
        ("hf_quant_config.json", {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
    ],
)
def test_a_setting_in_a_writers_own_file(file, content, named, tmp_path):
    (write_model(tmp_path, ROWS) / file).write_text(json.dumps(content))
    assert_unreadable(tmp_path, "fc.weight", file, named, kind=fp8mm.Unsupported)


def test_a_setting_in_the_metadata(tmp_path):
    save_file(ROWS, tmp_path / "model.safetensors", {"quantization_config": json.dumps(ROTATED)})
    assert_unreadable(tmp_path, "fc.weight", "metadata", "transform_config", kind=fp8mm.Unsupported)


def test_comfyuis_marker_hides_no_setting(tmp_path):
    write_model(tmp_path, ROWS | {"scaled_fp8": codes(0)}, quantization=ROTATED)
    assert_unreadable(tmp_path, "fc.weight", "transform_config", kind=fp8mm.Unsupported)


@pytest.mark.parametrize("key", ["model.diffusion_model.fc", "fc.weight"])
def test_comfyuis_settings_under_another_form_of_the_name(key, tmp_path):
    settings = {"layers": {key: {"format": "float8_e4m3fn", "full_precision_matrix_mult": True}}}
    save_file(ROWS | GOOD, tmp_path / "model.safetensors", {"_quantization_metadata": json.dumps(settings)})
    assert {name: w.weight_only for name, w in fp8mm.load(tmp_path).items()} == {
        "fc.weight": True,
        "good.weight": False,
    }


def test_settings_that_change_no_product(tmp_path):
    config = changed(transform_config={}, sparsity_config={}, kv_cache_scheme={"num_bits": 8}, new=None)
    write_model(tmp_path, ROWS | {"fc.k_scale": scales()}, quantization=config)
    assert sorted(dict(fp8mm.load(tmp_path))) == ["fc.k_scale", "fc.weight"]


def test_the_scheme_of_a_module():
    config = changed(ignore=["re:.*gate$", "lm_head"])
    assert scheme_of(config, "up").blocks == ("row",)
    assert [scheme_of(config, name) for name in ("mlp.gate", "lm_head")] == [None, None]
    assert scheme_of(config, "embed", ["Embedding"]) is None
    config = {"quant_method": "fp8", "modules_to_not_convert": ["mlp.gate", "visual", r"h\.[01]"]}
    names = ("m.mlp.gate", "m.mlp.gate_proj", "m.visual.fc", "h.1.fc", "h.10.fc")
    assert [scheme_of(config, name) is None for name in names] == [True, False, True, True, False]


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"w.weight": codes(8, 8), "w.weight_scale": scales(1, 8)}, "either axis"),
        ({"w": codes(2, 8, 8), "w_scale": scales(2, 8, 1)}, "either axis"),
        ({"w": codes(2, 8, 8), "w_scale": scales(2, 1, 8)}, "either axis"),
        ({"w": codes(2, 8, 8), "w_scale_inv": scales(2, 1, 8)}, "either axis"),
        ({"w.weight": codes(12, 8), "w.weight_scale": scales(3)}, "fuses layers"),
        ({"w.weight": codes(320, 64), "w.weight_scale": scales(3)}, "it fuses"),
        ({"w.weight": codes(96, 384), "w.weight_scale": scales(3)}, "it fuses"),
        ({"w.weight": codes(2, 256), "w.weight_scale": scales(2)}, "several schemes"),
        ({"w.weight": codes(4, 8), "w.scale": scales(4)}, "learned factor"),
    ],
)
def test_a_scale_that_could_mean_two_things(tensors, words, tmp_path):
    write_model(tmp_path, tensors | GOOD)
    loaded = assert_unreadable(tmp_path, next(iter(tensors)), words, kind=fp8mm.Unsupported)
    assert loaded["good.weight"].block == "row"


def test_a_plain_cast_has_a_scale_of_one(tmp_path):
    weights = CAST | {"conv.weight": codes(4, 2, 3, 3), "pos": codes(1, 4, 8), "pos_spatial": codes(4, 8)}
    arrays = {"blocks.0.fc.bias": codes(8), "blocks.0.query_norm.scale": codes(8), "logit_scale": scales()}
    save_file(weights | arrays | {"scale_shift_table": floats(2, 8)}, tmp_path / "cast.safetensors")
    # Another edition of the same model is no shard of this one.
    save_file(CAST | {"blocks.0.fc.scale_weight": scales()}, tmp_path / "scaled.safetensors")
    loaded = fp8mm.load(tmp_path / "cast.safetensors")
    for name, data in weights.items():
        np.testing.assert_array_equal(fp8mm.dequantize(loaded[name]), data.astype(np.float32))
    assert all(loaded[name].tobytes() == each.tobytes() for name, each in arrays.items())


def test_a_plain_cast_of_llama_4s_experts_loads_as_their_scaled_form_does(tmp_path):
    stacks = {"experts.gate_up_proj": codes(2, 8, 12), "experts.down_proj": codes(2, 6, 8)}
    loaded = fp8mm.load(write_model(tmp_path, stacks))
    for name, data in stacks.items():
        np.testing.assert_array_equal(fp8mm.dequantize(loaded[name]), data.astype(np.float32).swapaxes(1, 2))


@pytest.mark.parametrize(
    "name",
    [
        *("blocks.0.fc.w_s", "blocks.0.fc_scale", "scales.blocks.0.fc", "blocks.0.fc._extra_state"),
        *("blocks.0.fused.weight_scale", "blocks.0.fc.input_scale", "scales", "scaled_fp8"),
        *("blocks.0.fc_s", "blocks.0.fcScale", "blocks.0.scale_fc"),
    ],
)
def test_no_plain_cast_beside_what_could_be_its_scale(name, tmp_path):
    assert_unreadable(write_model(tmp_path, CAST | {name: scales()}), *CAST, kind=fp8mm.Error)


def test_no_plain_cast_among_scaled_weights_or_with_scales_in_the_metadata(tmp_path):
    assert_unreadable(write_model(tmp_path, CAST | GOOD), *CAST, "'good.weight_scale'")
    save_file(CAST, tmp_path / "model.safetensors", {"weight_scales": "[0.5]"})
    assert_unreadable(tmp_path, *CAST, "'weight_scales'", kind=fp8mm.Unsupported)


def test_no_plain_cast_while_a_sibling_could_hold_its_scale(tmp_path):
    write_model(tmp_path, CAST, {"other": floats(2)})
    first, second = sorted(tmp_path.glob("*.safetensors"))
    assert fp8mm.load(first)["blocks.0.fc.weight"].scale == 1
    save_file({"blocks.0.fc.weight_scale": scales()}, second)
    assert_unreadable(first, *CAST, second.name, "load its folder")
    (tmp_path / INDEX).unlink()
    second.rename(tmp_path / "scales.safetensors")
    assert_unreadable(first, *CAST, "scales.safetensors")
    (tmp_path / "scales.safetensors").unlink()
    assert_unreadable(first, *CAST, second.name, "can't be read")


def test_a_shard_whose_sibling_has_more_of_its_layer(tmp_path):
    write_model(tmp_path, ROWS, {"fc.weight_g_idx": np.arange(16)})
    assert_unreadable(
        min(tmp_path.glob("*.safetensors")), "fc.weight", "'fc.weight_g_idx'", "load its folder"
    )
