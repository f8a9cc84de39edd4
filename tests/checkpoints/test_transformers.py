"""Both directions against transformers and compressed-tensors, on SmolLM2. Needs the `models` extra."""

import numpy as np
import pytest

import fp8mm
from fp8mm.cli import main
from support.hub import SMOLLM2, model_folder

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
ct = pytest.importorskip("compressed_tensors")


@pytest.fixture(scope="module")
def source():
    return model_folder(SMOLLM2)


def open_model(folder, **options):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model.requires_grad_(False)


def assert_equal_weights(model, folder, count):
    model.hf_quantizer.compressor.decompress_model(model)
    loaded, state = fp8mm.load(folder), model.state_dict()
    assert sum(isinstance(each, fp8mm.Quantized) for each in loaded.values()) == count
    for name, ours in loaded.items():
        if isinstance(ours, fp8mm.Quantized):
            ours = fp8mm.dequantize(ours, "bfloat16")
        assert np.array_equal(ours.view(np.int16), state[name].view(torch.int16)), name


def test_converted_smollm2_opens_in_transformers(source, tmp_path):
    assert main(["convert", source, str(tmp_path)]) == 0
    model = open_model(tmp_path)
    assert_equal_weights(model, tmp_path, 30 * 7)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    logits = model(**tokenizer("One, two, three, four,", return_tensors="pt")).logits
    assert tokenizer.decode(logits[0, -1].argmax()) == " five"


def first_layers(source):
    model = open_model(source)
    del model.model.layers[2:]
    model.config.num_hidden_layers = 2
    return model


@pytest.mark.parametrize("block", ["tensor", "64x64", "128x128"])
def test_shards_blocks_and_kept_layers_open_in_transformers(block, source, tmp_path):
    first_layers(source).save_pretrained(tmp_path / "float", max_shard_size="10MB")
    arguments = [
        str(tmp_path / "float"),
        str(tmp_path / "fp8"),
        "--block",
        block,
        "--keep",
        "*.1.mlp.down_proj",
    ]
    assert main(["convert", *arguments]) == 0
    assert_equal_weights(open_model(tmp_path / "fp8"), tmp_path / "fp8", 2 * 7 - 1)


@pytest.mark.parametrize(
    ("preset", "block"), [("FP8_DYNAMIC", "row"), ("FP8", "tensor"), ("FP8_BLOCK", (128, 128))]
)
def test_a_checkpoint_of_compressed_tensors_opens_here(preset, block, source, tmp_path):
    model = first_layers(source)
    config = ct.QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    ct.quantization.apply_quantization_config(model, config)
    # Calibration belongs to another package. This stands in for it.
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            layer.weight_scale.uniform_(1, 2).mul_(layer.weight.abs().max() / 448)
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(0.25)
    compressor = ct.ModelCompressor.from_pretrained_model(model, quantization_format="float-quantized")
    compressor.compress_model(model)
    model.save_pretrained(tmp_path, max_shard_size="10MB")
    compressor.update_config(tmp_path)

    assert_equal_weights(open_model(tmp_path), tmp_path, 2 * 7)
    w = fp8mm.load(tmp_path)["model.layers.1.mlp.up_proj.weight"]
    assert (w.block, w.input_scale) == (block, 0.25 if preset == "FP8" else None)
