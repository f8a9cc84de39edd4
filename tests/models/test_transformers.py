"""`fp8mm.transformers`: loading FP8 checkpoints, quantising while loading, and saving."""

import copy
import json
import subprocess
import sys

import pytest

import fp8mm
from checkpoints import sweep
from models import exact
from support import hub, tiny_models

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from safetensors.torch import load_file, save_file  # noqa: E402

from fp8mm.torch import Linear, convert  # noqa: E402
from fp8mm.transformers import Fp8mmConfig, enable  # noqa: E402

FP8 = {"num_bits": 8, "type": "float", "symmetric": True}
WEIGHT_ONLY = {"targets": ["Linear"], "weights": FP8 | {"strategy": "channel"}, "input_activations": None}
# The name and the block of each method's scales, and its configuration.
METHODS = {
    "fp8": ("weight_scale_inv", (32, 32), {"activation_scheme": "dynamic", "weight_block_size": [32, 32]}),
    "fp8 static": ("weight_scale_inv", "tensor", {"activation_scheme": "static", "weight_block_size": None}),
    "fbgemm_fp8": ("weight_scale", "row", {"activation_scale_ub": 1200.0}),
    "compressed-tensors": (
        "weight_scale",
        "row",
        {"config_groups": {"g": WEIGHT_ONLY}, "ignore": ["lm_head"]},
    ),
}


def publish(model_type, method, folder, **settings):
    """Writes a checkpoint as other libraries do. Returns the float model with the same values."""
    scale_name, block, config = METHODS[method]
    model = tiny_models.build(model_type)
    model.save_pretrained(folder)
    floats, tensors = load_file(folder / "model.safetensors"), {}
    for name, tensor in floats.items():
        tensors[name] = tensor
        if ".layers." in name and tensor.ndim == 2 and not name.endswith("gate.weight"):
            w, layer = fp8mm.quantize(tensor, block=block), name.removesuffix("weight")
            tensors[name], tensors[layer + scale_name], floats[name] = w.data, w.scale, fp8mm.dequantize(w)
            if "static" in method:
                tensors[layer + "activation_scale"] = torch.tensor(8 / 448)
    model = type(model).from_pretrained(None, config=model.config, state_dict=floats)
    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = config | {"quant_method": method.split()[0]} | settings
    (folder / "config.json").write_text(json.dumps(model.config.to_dict() | {"quantization_config": config}))
    return model


def on_fp8mm(model, folder, **options):
    with enable():
        reopened, report = tiny_models.reopen(model, folder, **options)
    assert not any(report.values()), report
    return reopened


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("model_type", "count"), [("llama", 14), ("mixtral", 12)])
def test_a_published_checkpoint_stays_fp8_and_saves_again(model_type, count, method, device, tmp_path):
    model = publish(model_type, method, tmp_path)
    loaded = on_fp8mm(model, tmp_path, device_map=device)
    assert len(exact.fp8_weights(loaded)) == count and loaded.device.type == device.type
    assert exact.error(loaded, model) < (exact.CLOSE if method == "compressed-tensors" else 0.06)
    layer = loaded.model.layers[1].self_attn.v_proj
    assert (layer.input_scale is not None) == ("static" in method)
    assert layer.input_amax_limit == (1200 if method == "fbgemm_fp8" else None)

    loaded.save_pretrained(tmp_path / "again", max_shard_size="100KB")
    assert exact.error(on_fp8mm(model, tmp_path / "again", device_map=device), loaded) < exact.CLOSE
    if device.type == "cpu":
        pytest.importorskip("compressed_tensors")
        stock, report = tiny_models.reopen(model, tmp_path / "again")
        # transformers widens experts, and then has no use for their fixed input scales.
        assert all(".experts." in name and "input_scale" in name for name in report["unexpected_keys"])
        assert not report["missing_keys"] and exact.error(stock, model) < 0.06


def test_enable_holds_until_the_end_of_a_with(tmp_path):
    model = publish("llama", "fp8", tmp_path)
    with enable():
        with enable(fast_accum=True):
            assert tiny_models.reopen(model, tmp_path)[0].model.layers[0].mlp.up_proj.fast_accum
        assert not tiny_models.reopen(model, tmp_path)[0].model.layers[0].mlp.up_proj.fast_accum
    assert not any(isinstance(each, Linear) for each in tiny_models.reopen(model, tmp_path)[0].modules())


def test_what_fp8mm_does_not_understand_is_left_to_transformers(tmp_path):
    pytest.importorskip("compressed_tensors")
    group = WEIGHT_ONLY | {"output_activations": FP8 | {"strategy": "token", "dynamic": True}}
    model = publish("llama", "compressed-tensors", tmp_path, config_groups={"g": group})
    with enable(), pytest.warns(UserWarning, match="left to transformers.*output_activations"):
        loaded = tiny_models.reopen(model, tmp_path)[0]
    assert not any(isinstance(each, Linear) for each in loaded.modules())


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
def test_only_the_caller_can_ask_for_floats(tmp_path):
    pytest.importorskip("compressed_tensors")
    model = publish(
        "llama", "compressed-tensors", tmp_path, dequantize=True, quantization_status="compressed"
    )
    assert len(exact.fp8_weights(on_fp8mm(model, tmp_path))) == 14
    config = transformers.CompressedTensorsConfig(dequantize=True)
    assert not exact.fp8_weights(on_fp8mm(model, tmp_path, quantization_config=config))


def test_a_missing_scale_is_an_error(tmp_path):
    model = publish("llama", "fp8", tmp_path)
    tensors = {name: each.clone() for name, each in load_file(tmp_path / "model.safetensors").items()}
    del tensors["model.layers.1.mlp.up_proj.weight_scale_inv"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(fp8mm.InvalidArgument, match=r"model\.layers\.1\.mlp\.up_proj\.weight"):
        on_fp8mm(model, tmp_path)


@pytest.mark.parametrize("matrix", ["0.w1", "1.w2", "last.w3"])
@pytest.mark.parametrize("lost", ["floats", "weight", "weight and scale"])
def test_a_missing_matrix_of_an_expert_is_named(lost, matrix, tmp_path):
    if lost == "floats":
        model, options = tiny_models.build("mixtral"), {"quantization_config": Fp8mmConfig()}
        model.save_pretrained(tmp_path)
    else:
        model, options = publish("mixtral", "fp8", tmp_path), {}
    matrix = matrix.replace("last", str(model.config.num_local_experts - 1))
    name = f"model.layers.1.block_sparse_moe.experts.{matrix}.weight"
    tensors = {key: each.clone() for key, each in load_file(tmp_path / "model.safetensors").items()}
    del tensors[name]
    if lost == "weight and scale":
        del tensors[f"{name}_scale_inv"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(fp8mm.InvalidArgument, match=f"lacks {name}, |{name}', which is missing"):
        on_fp8mm(model, tmp_path, **options)


@pytest.mark.parametrize("layer", ["w1", "w2"])
@pytest.mark.parametrize("change", ["floats", "fixed input scale"])
def test_an_expert_unlike_the_others_widens_only_its_module(change, layer, tmp_path):
    method = "compressed-tensors" if change == "floats" else "fbgemm_fp8"
    model = publish("mixtral", method, tmp_path)
    tensors = {name: each.clone() for name, each in load_file(tmp_path / "model.safetensors").items()}
    name = f"model.layers.0.block_sparse_moe.experts.1.{layer}"
    if change == "floats":
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"].float() * tensors.pop(f"{name}.weight_scale")
    else:
        tensors[f"{name}.input_scale"] = torch.tensor([8 / 448])
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.warns(UserWarning, match="2 FP8 weights were widened.*experts of another form"):
        loaded = on_fp8mm(model, tmp_path)
    assert len(exact.fp8_weights(loaded)) == 10
    assert exact.error(loaded, model) < (exact.CLOSE if change == "floats" else 0.06)


def test_saving_experts_whose_conversion_asks_for_their_shape(tmp_path):
    pytest.importorskip("compressed_tensors")
    text = {"hidden_size": 64, "moe_intermediate_size": 48, "num_experts": 2, "num_experts_per_tok": 2}
    text |= {"vocab_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.Qwen3VLMoeConfig(text_config=text | {"head_dim": 128}, vision_config=vision)
    model = exact.round_weights(transformers.Qwen3VLMoeForConditionalGeneration(config).eval())
    model.save_pretrained(tmp_path / "float")
    loaded = on_fp8mm(model, tmp_path / "float", quantization_config=Fp8mmConfig(weight_only=True))
    with pytest.warns(UserWarning, match="2 FP8 weights are saved as floats"):
        loaded.save_pretrained(tmp_path / "fp8")
    assert exact.error(tiny_models.reopen(model, tmp_path / "fp8")[0], model) < exact.CLOSE


def test_saving_warns_where_it_cannot_keep_weight_only(tmp_path):
    model = tiny_models.build("mixtral")
    model.save_pretrained(tmp_path / "float")
    loaded = on_fp8mm(model, tmp_path / "float", quantization_config=Fp8mmConfig((32, 32), weight_only=True))
    with pytest.warns(UserWarning, match="can't record weight_only.*use row scales"):
        loaded.save_pretrained(tmp_path / "fp8")


def test_layers_that_transformers_keeps_in_float32_do_not_overflow_float16(tmp_path):
    model = exact.build("t5")
    model.encoder.block[1].layer[1].DenseReluDense.wo.weight.mul_(2**20)
    model.save_pretrained(tmp_path / "float")
    config = Fp8mmConfig(weight_only=True)
    loaded = on_fp8mm(model, tmp_path / "float", dtype=torch.float16, quantization_config=config)
    loaded.save_pretrained(tmp_path / "fp8")
    for each in loaded, on_fp8mm(model, tmp_path / "fp8", dtype=torch.float16):
        assert "encoder.block.1.layer.1.DenseReluDense.wo.weight" in exact.fp8_weights(each)
        assert exact.error(each, model) < 0.01


def test_another_version_gets_one_message_and_stays_as_it_is(monkeypatch):
    registry = transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING
    before = dict(registry)
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.1")
    with pytest.warns(UserWarning, match=r"transformers is 4\.57\.1, but .* needs 5\.17") as messages:
        enable()
    assert len(messages) == 1 and registry == before


def test_the_config_leaves_the_head_routers_and_named_modules(tmp_path):
    model = tiny_models.build("phimoe")
    model.save_pretrained(tmp_path)
    config = Fp8mmConfig((32, 32), modules_to_not_convert=["layers.0", "*.[qk]_proj"])
    loaded = on_fp8mm(model, tmp_path, quantization_config=config)
    names = [
        "self_attn.v_proj.weight",
        "self_attn.o_proj.weight",
        "mlp.experts.gate_up_proj",
        "mlp.experts.down_proj",
    ]
    assert exact.fp8_weights(loaded) == {f"model.layers.1.{name}" for name in names}
    assert loaded.model.layers[1].self_attn.v_proj.block == (32, 32)
    with pytest.raises(fp8mm.InvalidArgument, match="modules_to_not_convert is 'lm_head'; pass a list"):
        Fp8mmConfig(modules_to_not_convert="lm_head")


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_a_device_map_that_offloads_a_layer(model_type, device, tmp_path):
    pytest.importorskip("accelerate")
    model = publish(model_type, "compressed-tensors", tmp_path)
    modules = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"]
    places = dict.fromkeys(modules, 0 if device.type == "cuda" else "cpu") | {"model.layers.1": "disk"}
    loaded = on_fp8mm(model, tmp_path, device_map=places, offload_folder=tmp_path / "offload")
    assert loaded.model.layers[1].self_attn.q_proj.weight.is_meta
    assert exact.error(loaded, model) < exact.CLOSE
    loaded.save_pretrained(tmp_path / "again")
    assert exact.error(on_fp8mm(model, tmp_path / "again"), model) < exact.CLOSE


def test_an_automatic_device_map_counts_a_byte_for_each_weight(tmp_path):
    pytest.importorskip("accelerate")
    model = publish("mixtral", "fbgemm_fp8", tmp_path)
    memory = {"cpu": model.get_memory_footprint() * 2 // 3}
    loaded = on_fp8mm(model, tmp_path, device_map="auto", max_memory=memory)
    assert not any(each.is_meta for each in loaded.state_dict().values())


@pytest.mark.filterwarnings("ignore:.*stayed in floats")
@pytest.mark.parametrize(
    ("model_type", "options", "part"),
    [
        ("llama", {}, ""),
        ("llama", {}, "model"),
        ("llama", {"block": (128, 128), "extended": True}, ""),
        ("mixtral", {}, ""),
        ("mixtral", {"block": (32, 32), "extended": True}, ""),
        ("qwen3_moe", {"block": "tensor", "extended": True}, ""),
    ],
)
def test_a_converted_model_saves_and_reopens_with_or_without_fp8mm(model_type, options, part, tmp_path):
    pytest.importorskip("compressed_tensors")
    model = tiny_models.build(model_type)
    converted = copy.deepcopy(model)
    convert(converted.get_submodule(part), **options)
    converted.save_pretrained(tmp_path)
    assert sweep.fault_on_reopening(model, tmp_path) is None
    reopened = on_fp8mm(model, tmp_path)
    assert exact.fp8_weights(reopened) == exact.fp8_weights(converted)
    assert exact.error(reopened, converted) < 0.05


# Mapped files are left out: how many of their pages a process holds is the kernel's choice.
PEAK = """
import sys, threading, time, torch, transformers, fp8mm.transformers

def watch():
    while True:
        samples.append(int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) * 1024)
        time.sleep(0.002)

def load(folder):
    config = fp8mm.transformers.Fp8mmConfig()
    return transformers.LlamaForCausalLM.from_pretrained(folder, quantization_config=config)

load(sys.argv[1])
samples = []
threading.Thread(target=watch, daemon=True).start()
model = load(sys.argv[2])
print((max(samples) - samples[0]) / sum(each.nbytes for each in model.buffers()))
"""


def test_smollm2_loads_near_its_fp8_size_and_answers(tmp_path):
    folder = hub.model_folder(hub.SMOLLM2)
    tiny_models.build("llama").save_pretrained(tmp_path / "tiny")
    peak = subprocess.run([sys.executable, "-c", PEAK, tmp_path / "tiny", folder], stdout=subprocess.PIPE)
    assert 0.9 < float(peak.stdout) < 1.3

    assert sweep.convert(folder, tmp_path / "fp8")[0] == 0
    with enable():
        chat = transformers.pipeline("text-generation", tmp_path / "fp8", device="cpu")
    reply = chat(
        [{"role": "user", "content": "What is the capital of France?"}], max_new_tokens=8, do_sample=False
    )
    assert len(exact.fp8_weights(chat.model)) == 210 and "Paris" in reply[0]["generated_text"][-1]["content"]
