"""What `fp8mm convert` writes reopens in transformers as the same model, or convert says that it won't.

These are a seeded sample and the hard cases. sweep.py runs every architecture.
"""

import pytest

import fp8mm
from checkpoints import sweep
from support import tiny_models

pytest.importorskip("compressed_tensors")


@pytest.mark.parametrize("model_type", tiny_models.sample(10))
def test_it_reopens_or_convert_says_so(model_type):
    found = list(sweep.outcomes(model_type))
    if all(result == "unbuildable" for _, result, _ in found):
        pytest.skip(found[0][2])
    assert [message for _, result, message in found if result == "wrong"] == []


@pytest.mark.parametrize(
    ("model_type", "flags", "stacked", "expected"),
    [
        ("roberta", [], False, "opens"),  # Its head is tied.
        ("phimoe", [], False, "opens"),  # Its router is renamed.
        ("nomic_bert", [], False, "opens"),  # Every layer is renamed, and some are split.
        ("llama4_text", [], False, "opens"),
        ("llama4_text", ["--block", "32x32"], False, "opens"),
        ("mixtral", ["--block", "tensor"], True, "opens"),
        ("qwen3_moe", ["--keep", "*.0.*"], True, "opens"),
        ("gemma3", ["--keep", "vision_tower.*"], False, "opens"),
        ("mixtral", ["--block", "32x32"], False, "flagged"),
        ("mixtral", ["--keep", "*.experts.1.*"], False, "flagged"),
        ("llama", ["--block", "128x128"], False, "flagged"),
        ("gpt2", [], False, "flagged"),
        ("nomic_bert", ["--block", "tensor"], False, "flagged"),
        ("nomic_bert", ["--block", "48x32"], False, "flagged"),
        ("bart", [], False, "opens"),  # Its encoder runs alone.
    ],
)
def test_a_hard_case(model_type, flags, stacked, expected, tmp_path):
    result, message = sweep.outcome(tiny_models.build(model_type), tmp_path, *flags, stacked=stacked)
    assert result == expected, message
    assert result == "flagged" or not message or '"dequantize": true' in message


# Ergo's shared experts stay floats too, and loading gives them the names of its other, FP8 layers.
@pytest.mark.parametrize("model_type", ["gpt_oss", "ergo"])
def test_experts_without_an_fp8_form_stay_floats_with_a_note(model_type, tmp_path):
    result, message = sweep.outcome(tiny_models.build(model_type), tmp_path)
    assert result == "opens" and "stacks of experts" in message, message


def test_a_model_of_sentence_transformers_runs_when_its_forward_is_called_directly(tmp_path):
    model = tiny_models.build("bert")
    model.save_pretrained(tmp_path / "float")
    (tmp_path / "float" / "modules.json").write_text("[]")
    assert sweep.convert(tmp_path / "float", tmp_path / "fp8")[0] == 0
    logits = tiny_models.reopen(model, tmp_path / "fp8")[0].forward(**tiny_models.inputs(model)).logits
    assert 0 < tiny_models.difference(logits, tiny_models.logits(model)) < sweep.WEIGHT_BOUND
    assert fp8mm.load(tmp_path / "fp8")["bert.encoder.layer.0.output.dense.weight"].block == "row"


@pytest.mark.parametrize("model_type", ["nomic_bert", "qwen4"])
def test_widening_on_loading_is_left_out_where_it_loses_scales(model_type, tmp_path):
    (tmp_path / "float").mkdir()
    (tmp_path / "float" / "modules.json").write_text("[]")
    result, message = sweep.outcome(tiny_models.build(model_type), tmp_path)
    assert result == "opens" and "call the whole model once" in message, message


def test_a_tower_runs_alone(tmp_path):
    model = tiny_models.build("gemma3")
    model.save_pretrained(tmp_path / "float")
    assert sweep.convert(tmp_path / "float", tmp_path / "fp8")[0] == 0
    size = model.config.vision_config.image_size
    image = tiny_models.torch.linspace(-1, 1, 3 * size * size).reshape(1, 3, size, size)
    reopened = tiny_models.reopen(model, tmp_path / "fp8")[0]
    actual, expected = (each.model.vision_tower(image).last_hidden_state for each in (reopened, model))
    assert 0 < tiny_models.difference(actual, expected) < sweep.LOGIT_BOUND


def test_the_sweep_sees_a_layer_that_the_configuration_misses(tmp_path):
    model = tiny_models.build("llama")
    assert sweep.outcome(model, tmp_path)[0] == "opens"
    config = tmp_path / "fp8" / "config.json"
    config.write_text(config.read_text().replace("up_proj", "other"))
    assert "up_proj" in sweep.fault_on_reopening(model, tmp_path / "fp8")
