"""PEFT's LoRA on frozen layers."""

import copy
import importlib

import pytest

import fp8mm
from fp8mm import Unsupported

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")

from torch import nn  # noqa: E402

import fp8mm.torch  # noqa: E402


def converted(place, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 144), nn.Tanh(), nn.Linear(144, 32)).to(place.torch_device)
    return fp8mm.torch.convert(model, **options), torch.randn(64, 256, device=place.torch_device)


def adapted(model, **options):
    return peft.get_peft_model(
        model, peft.LoraConfig(r=4, lora_alpha=8, target_modules=["0", "2"], **options)
    )


def values_of(layer):
    return fp8mm.dequantize(fp8mm.Quantized(layer.weight, layer.weight_scale, block=layer.block))


def distance(actual, expected):
    return (actual - expected).norm() / expected.norm()


@pytest.mark.parametrize("options", [{}, {"block": (128, 128)}, {"trainable": True}])
def test_adapters_get_the_gradients_that_floats_give(place, options):
    model, x = converted(place, **options)
    floats = nn.Sequential(nn.Linear(256, 144), nn.Tanh(), nn.Linear(144, 32)).to(x.device)
    for ours, theirs in zip(model[::2], floats[::2], strict=True):
        weight = ours.weight if ours.weight_scale is None else values_of(ours)
        theirs.load_state_dict({"weight": weight, "bias": ours.bias})
    gradients = []
    for each in model, floats:
        torch.manual_seed(1)
        each = adapted(each, init_lora_weights=False)
        trained = [parameter for parameter in each.parameters() if parameter.requires_grad]
        assert [parameter.dtype for parameter in trained] == [torch.float32] * 4
        gradients.append(torch.autograd.grad(each(x).square().sum(), trained))
    assert all(distance(*pair) < 0.08 for pair in zip(*gradients, strict=True))


@torch.no_grad()
@pytest.mark.parametrize("block", ["row", "tensor", (128, 128)])
def test_merging_and_unmerging(place, block):
    model, x = converted(place, block=block)
    before, plain = copy.deepcopy(model), model(x)
    model = adapted(model, init_lora_weights=False)
    y, wanted = model(x), values_of(before[0]) + model.base_model.model[0].get_delta_weight("default")
    model.merge_adapter()
    assert distance(model(x), y) < 0.1 < distance(plain, y)
    model.unmerge_adapter()
    assert torch.equal(model(x), y)

    layer = model.merge_and_unload()[0]
    assert type(layer) is fp8mm.torch.Linear and layer.weight.dtype == before[0].weight.dtype
    assert ((values_of(layer) - wanted).abs() <= wanted.abs() / 8 + 1e-5).all()


@torch.no_grad()
def test_merging_keeps_changes_far_below_a_step_of_fp8_on_average(place):
    model, _ = converted(place)
    before, model = values_of(model[0]), adapted(model)
    lora = model.base_model.model[0]
    model.merge_adapter()
    assert torch.equal(values_of(lora.base_layer), before)
    model.unmerge_adapter()

    lora.lora_B["default"].weight.normal_(std=1e-3)
    delta = lora.get_delta_weight("default")
    assert delta.norm() < 0.01 * before.norm()
    moved = values_of(model.merge_and_unload()[0]) - before
    assert abs((moved * delta).sum() / delta.square().sum() - 1) < 0.1


@torch.no_grad()
def test_a_saved_adapter_loads(place, tmp_path):
    model, x = converted(place)
    model = adapted(model, init_lora_weights=False)
    model.save_pretrained(tmp_path)
    assert torch.equal(peft.PeftModel.from_pretrained(converted(place)[0], tmp_path)(x), model(x))


@pytest.mark.parametrize("options", [{"use_dora": True}, {"init_lora_weights": "pissa"}])
def test_what_would_take_codes_for_values_is_refused(place, options):
    model = nn.Sequential(nn.Sequential(converted(place)[0]))
    with pytest.raises(Unsupported, match=r"layer '0\.0\.0' is FP8"):
        peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", **options))
    config = peft.IA3Config(target_modules=["2"], feedforward_modules=[])
    with pytest.raises(Unsupported, match="only plain LoRA"):
        peft.get_peft_model(model, config)
    with pytest.raises(Unsupported, match="only plain LoRA"):
        adapted(converted(place)[0]).add_adapter("other", peft.LoraConfig(target_modules=["2"], **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modules_to_save": ["2"]}, "modules_to_save would train Linear"),
        ({"target_parameters": ["2.weight"]}, "targets the parameter '2.weight'"),
    ],
)
def test_what_would_never_be_trained_is_refused(place, options, message):
    with pytest.raises(Unsupported, match=message):
        peft.get_peft_model(converted(place)[0], peft.LoraConfig(target_modules=["0"], **options))


def language_model(kind, **options):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.08, **sizes, **tokens, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def logits(model):
    return model(input_ids=torch.arange(18).view(2, 9)).logits


def test_an_adapter_for_frozen_experts_is_refused():
    model = language_model("mixtral", intermediate_size=32, num_local_experts=2, num_key_value_heads=2)
    fp8mm.torch.convert(model, extended=True)
    with pytest.raises(Unsupported, match=r"experts.gate_up_proj', which is FP8"):
        peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Input and output embeddings are no longer tied")
@pytest.mark.filterwarnings("ignore:4 FP8 weights are saved as floats")
@pytest.mark.parametrize("order", ["convert first", "adapt first", "merge first"])
def test_gpt2_merges_and_reloads_with_its_transposed_weights_and_tied_head(order, tmp_path):
    config = peft.LoraConfig(r=4, target_modules=["attn.c_proj"], fan_in_fan_out=True)
    floats, model = language_model("gpt2"), language_model("gpt2")
    plain = logits(floats)
    if order == "convert first":
        fp8mm.torch.convert(model, extended=True)
    floats, model = (peft.get_peft_model(each, copy.deepcopy(config)).eval() for each in (floats, model))
    for each in floats, model:
        torch.manual_seed(1)
        for parameter in filter(lambda parameter: parameter.requires_grad, each.parameters()):
            parameter.normal_(std=0.2)
    wanted = logits(floats)
    assert distance(plain, wanted) > 0.4
    if order == "merge first":
        model.merge_adapter()
    fp8mm.torch.convert(model, lambda name, layer: "lora_" not in name, extended=True)
    with model.disable_adapter():
        assert distance(logits(model), plain) < 0.12

    model = model.merge_and_unload()
    assert distance(logits(model), wanted) < 0.12
    model.save_pretrained(tmp_path)
    with importlib.import_module("fp8mm.transformers").enable():
        assert distance(logits(type(model).from_pretrained(tmp_path)), wanted) < 0.12
