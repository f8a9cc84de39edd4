"""`fp8mm.torch.load_checkpoint`."""

import copy

import pytest

import fp8mm
from checkpoints import sweep
from models import exact
from support import tiny_models

torch = pytest.importorskip("torch")

from safetensors.torch import save_file  # noqa: E402
from torch import nn  # noqa: E402

from fp8mm.torch import Linear, convert, load_checkpoint  # noqa: E402


@pytest.mark.parametrize("layout", ["comfyui", "plain casts"])
@torch.no_grad()
def test_a_diffusion_transformer(layout, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    sizes = {"in_channels": 16, "num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16}
    sizes |= {"num_attention_heads": 2, "joint_attention_dim": 32, "pooled_projection_dim": 32}
    torch.manual_seed(0)
    model = diffusers.FluxTransformer2DModel(**sizes, axes_dims_rope=(4, 4, 8)).eval()
    state = model.state_dict()
    layers = [
        name for name, each in model.named_modules() if isinstance(each, nn.Linear) and "blocks" in name
    ]
    for name in layers:
        weight = state[f"{name}.weight"]
        scale = weight.abs().max() / 448 if layout == "comfyui" else torch.ones(())
        state[f"{name}.weight"] = (weight / scale).to(torch.float8_e4m3fn)
        weight.copy_(state[f"{name}.weight"].float() * scale)
        if layout == "comfyui":
            state |= {f"{name}.scale_weight": scale, "scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)}
    save_file(state, tmp_path / "flux.safetensors")

    with torch.device("meta"):
        empty = diffusers.FluxTransformer2DModel.from_config(model.config).eval()
    loaded = load_checkpoint(empty, tmp_path / "flux.safetensors")
    assert exact.fp8_weights(loaded) == {f"{name}.weight" for name in layers}
    shapes = {
        "hidden_states": (1, 16, 16),
        "encoder_hidden_states": (1, 8, 32),
        "pooled_projections": (1, 32),
    }
    shapes |= {"timestep": (1,), "img_ids": (16, 3), "txt_ids": (8, 3)}
    inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
    assert 0 < tiny_models.difference(loaded(**inputs).sample, model(**inputs).sample) < 0.05


@pytest.mark.parametrize("start", ["meta", "floats", "converted"])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_what_the_command_wrote(model_type, start, tmp_path):
    model = exact.build(model_type, tied=True)
    model.save_pretrained(tmp_path / "float")
    assert sweep.convert(tmp_path / "float", tmp_path / "fp8")[0] == 0
    with torch.device("meta" if start == "meta" else "cpu"):
        other = type(model)(model.config).eval()
    if start == "converted":
        convert(other, lambda name, layer: name != "lm_head", block="tensor", extended=True)
    load_checkpoint(other, tmp_path / "fp8")
    assert other.lm_head.weight is other.get_input_embeddings().weight
    assert exact.error(other, convert(model, lambda name, layer: name != "lm_head", extended=True)) < 1e-3


def test_stacks_of_experts_from_a_saved_tree(tmp_path):
    model = exact.build("gpt_oss")
    state = model.state_dict()
    stacks = [name for name in state if name.endswith(("gate_up_proj", "down_proj"))]
    for name in stacks:
        state[name] = fp8mm.quantize(state[name].mT.contiguous())
        state[name].weight_only = True
    fp8mm.save(tmp_path / "model.safetensors", state)
    loaded = load_checkpoint(type(model)(model.config).eval(), tmp_path)
    assert exact.fp8_weights(loaded) == set(stacks) and exact.error(loaded, model) < exact.CLOSE


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Linear(16, 8), nn.Linear(8, 8)), "lacks the model's '1.weight' and 1 more"),
        (nn.Sequential(nn.Linear(16, 8, bias=False)), "has, but the model lacks, '0.bias'"),
        (nn.Sequential(nn.Linear(32, 8)), r"0.weight is \[8, 16\] in the checkpoint, but \[8, 32\]"),
    ],
)
def test_a_mismatch_changes_nothing(model, message, tmp_path):
    path, w = tmp_path / "w.safetensors", fp8mm.quantize(torch.randn(8, 16))
    fp8mm.save(path, {"0.weight": w, "0.bias": torch.ones(8)})
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(fp8mm.InvalidArgument, match=message):
        load_checkpoint(model, path)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    if "lacks" in message:
        assert isinstance(load_checkpoint(model, path, strict=False)[0], Linear)
        assert torch.equal(model[0].weight_scale, w.scale)


@pytest.mark.parametrize("model_type", ["gpt2", "gpt_oss", "mamba"])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_floats_into_a_converted_model(model_type, device, tmp_path):
    """The weights of these are [K, N], or are read by the model itself. The file lacks the tied head."""
    model = exact.build(model_type, tied=True)
    model.save_pretrained(tmp_path)
    with torch.device(device):
        other = convert(type(model)(model.config).eval(), extended=True)
    load_checkpoint(other, tmp_path)
    assert exact.error(other, convert(model, extended=True)) == 0


def test_a_model_that_was_loaded_twice_saves_its_weights_in_their_own_order(tmp_path):
    model = exact.build("gpt2", tied=True)
    model.save_pretrained(tmp_path / "float")
    assert sweep.convert(tmp_path / "float", tmp_path / "fp8")[0] == 0
    other = load_checkpoint(load_checkpoint(copy.deepcopy(model), tmp_path / "fp8"), tmp_path / "fp8")
    with pytest.warns(UserWarning, match="saved as floats"):
        other.save_pretrained(tmp_path / "again")
    assert exact.error(tiny_models.reopen(model, tmp_path / "again")[0], model) < exact.CLOSE


def test_floats_leave_the_layers_settings_alone(tmp_path):
    model = exact.build("gpt_oss")
    model.save_pretrained(tmp_path / "float")
    config = pytest.importorskip("fp8mm.transformers").Fp8mmConfig(weight_only=True)
    loaded = tiny_models.reopen(model, tmp_path / "float", quantization_config=config)[0]
    assert exact.error(load_checkpoint(loaded, tmp_path / "float"), model) < exact.CLOSE


@pytest.mark.parametrize("is_frozen", [False, True])
@torch.no_grad()
def test_an_fp8mm_layer_keeps_its_options_and_hooks(is_frozen, tmp_path):
    def build():
        layer = Linear(32, 16, norm=fp8mm.RMSNorm(torch.rand(32)), output_activation="relu")
        layer.register_forward_hook(lambda layer, inputs, y: 2 * y)
        return nn.Sequential(layer)

    model, other, x = build(), build(), torch.randn(4, 32)
    state = model.state_dict() | {"0.weight": fp8mm.quantize(model[0].weight.detach())}
    fp8mm.save(tmp_path / "model.safetensors", state)
    if is_frozen:
        other[0].freeze("tensor")
        other(x)
    load_checkpoint(other, tmp_path)
    assert exact.fp8_weights(other) == {"0.weight"}
    torch.testing.assert_close(other(x), model(x))


def test_a_layer_that_would_lose_its_hooks_is_refused(tmp_path):
    model = nn.Sequential(nn.Linear(16, 8))
    model[0].register_forward_hook(lambda layer, inputs, y: 2 * y)
    state = {"0.weight": fp8mm.quantize(torch.randn(8, 16)), "0.bias": torch.full((8,), 7.0)}
    fp8mm.save(tmp_path / "model.safetensors", state)
    with pytest.raises(fp8mm.Unsupported, match=r"layer '0' has hooks.*add them after loading"):
        load_checkpoint(model, tmp_path)
    assert not (model[0].bias == 7).any()
