"""What `convert` takes with and without `extended`, and what it says of the rest."""

import copy
import warnings

import pytest

import fp8mm
from models import exact
from support import tiny_models

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from fp8mm.torch import Linear, convert  # noqa: E402


@pytest.mark.parametrize(
    ("model_type", "reason"),
    [
        ("qwen3_moe", "stacked experts"),
        ("mixtral", "stacked experts"),
        ("falcon", "FalconLinear"),
        ("gpt2", "Conv1D"),
    ],
)
def test_extended_takes_what_plain_convert_reports(model_type, reason, device):
    model = tiny_models.build(model_type).to(device)
    with pytest.warns(UserWarning, match=rf"stayed in floats: \d+% in {reason}, which only extended=True"):
        convert(copy.deepcopy(model))
    with warnings.catch_warnings(action="error"):
        converted = convert(copy.deepcopy(model), extended=True)
    floats = [name for name, each in converted.named_parameters() if each.ndim > 1]
    assert all(any(part in name for part in ("embed", "wte", "wpe", "gate.weight")) for name in floats)
    assert 0 < exact.error(converted, model) < 0.1


def test_the_warning_names_the_filter_and_unknown_modules():
    model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 64), nn.Conv1d(16, 16, 3))
    with pytest.warns(UserWarning, match="88% .* 50% in layers that filter left out; 38% in Conv1d, which"):
        convert(model, lambda name, layer: name == "0", extended=True)


def test_subclasses_that_do_more_stay():
    class Plain(nn.Linear):
        pass

    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 2

    class WithMethod(nn.Linear):
        def logits(self, x):
            return self(x)

    model = nn.ModuleList([Plain(64, 64), Scaled(8, 8), WithMethod(8, 8), nn.MultiheadAttention(8, 2)])
    convert(model, extended=True)
    assert [name for name, each in model.named_modules() if isinstance(each, Linear)] == ["0"]


def test_weights_that_are_not_aligned():
    layer = nn.Linear(16, 16)
    expected = convert(copy.deepcopy(layer))(torch.ones(16))
    for each in layer.parameters():
        shifted = bytearray(b"\0" + each.detach().numpy().tobytes())
        each.data = torch.frombuffer(shifted, dtype=torch.float32, offset=1).view(each.shape)
    assert layer.weight.data_ptr() % 4 and torch.equal(convert(layer)(torch.ones(16)), expected)


@pytest.mark.parametrize(("model_type", "read"), [("t5", "wo"), ("mamba", "dt_proj")])
def test_models_that_read_a_weight_themselves(model_type, read):
    model = exact.build(model_type)
    converted = convert(copy.deepcopy(model))
    name = next(name for name, _ in model.named_modules() if name.endswith(read))
    layer = converted.get_submodule(name)
    assert f"{name}.weight" in exact.fp8_weights(converted) and exact.error(converted, model) < 0.1
    torch.testing.assert_close(layer.weight + 0, model.get_submodule(name).weight)
    assert converted.bfloat16().get_submodule(name).weight.dtype == torch.bfloat16
    with pytest.raises(fp8mm.Unsupported, match="would write to an FP8 layer's weight"):
        layer.weight.zero_()


def test_writes_through_a_weights_data_are_not_lost():
    layer = convert(tiny_models.build("mamba")).backbone.layers[0].mixer.dt_proj
    before = layer.weight + 0
    with pytest.raises(fp8mm.Unsupported, match="would write to an FP8 layer's weight"):
        layer.weight.data += 1
    with pytest.raises(fp8mm.Unsupported, match="assigning to data would write"):
        layer.weight.data = before + 1
    with pytest.raises(fp8mm.Unsupported, match="assigning to an index would write"):
        layer.weight.data[0] = 1
    layer.weight.data *= 2
    assert torch.equal(layer.weight + 0, 2 * before)


def test_a_model_that_rescales_its_weights():
    model = exact.build("rwkv", rescale_every=1).train()
    tiny_models.logits(model)
    converted, expected = convert(copy.deepcopy(model)).eval(), tiny_models.logits(model.eval())
    assert exact.error(converted, expected) < 0.1
    weights = (each.rwkv.blocks[1].feed_forward.value.weight + 0 for each in (converted, model))
    torch.testing.assert_close(*weights)


def test_a_model_on_meta_is_converted_first_and_loaded_after():
    converted = convert(tiny_models.build("mixtral"), extended=True)
    empty = convert(tiny_models.build("mixtral").to("meta"), extended=True).to_empty(device="cpu")
    empty.load_state_dict(converted.state_dict())
    empty.model.rotary_emb = converted.model.rotary_emb
    assert exact.error(empty, converted) == 0
    with pytest.raises(RuntimeError, match=r"gate_up_proj is torch.float32, but here torch.float8_e4m3fn"):
        empty.load_state_dict(tiny_models.build("mixtral").state_dict())


@pytest.mark.filterwarnings("ignore:.*stayed in floats")
@pytest.mark.parametrize("ending", ["attn.c_proj", ""], ids=["square", "all"])
def test_a_converted_conv1d_loads_floats_and_its_own_state(ending):
    def converted(model):
        return convert(model, lambda name, layer: name.endswith(ending), extended=True)

    model = exact.build("gpt2")
    expected = converted(copy.deepcopy(model))
    for source in model, expected:
        other = converted(type(model)(model.config).eval())
        other.load_state_dict(source.state_dict())
        assert exact.error(other, expected) == 0


@pytest.mark.parametrize("model_type", ["llama", "mamba"])
def test_tying_a_converted_head_again_quantises_the_embedding(model_type):
    model = exact.build(model_type, tied=True)
    converted = convert(copy.deepcopy(model))
    for each in model, converted:
        each.get_input_embeddings().weight.mul_(3)
    converted.tie_weights()
    assert "lm_head.weight" in exact.fp8_weights(converted) and exact.error(converted, convert(model)) == 0


@pytest.mark.parametrize("extended", [False, True])
def test_a_model_in_float64_is_refused(extended):
    model = convert(tiny_models.build("llama"), extended=extended).double()
    with pytest.raises(fp8mm.InvalidArgument, match=r"input is torch\.float64; pass bfloat16"):
        tiny_models.logits(model)
