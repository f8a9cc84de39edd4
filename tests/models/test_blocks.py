"""Which blocks run in one call, and that the others keep their own formula."""

import copy
import io
import operator

import pytest

from models import exact
from support import tiny_models

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from fp8mm.torch import Linear, convert  # noqa: E402
from fp8mm.transformers import Fp8mmConfig  # noqa: E402


def weight_only(model, device="cpu"):
    options = {"state_dict": model.state_dict(), "quantization_config": Fp8mmConfig(weight_only=True)}
    return type(model).from_pretrained(None, config=model.config, **options).to(device)


@pytest.mark.parametrize(
    ("model_type", "settings", "calls"),
    [
        ("llama", {}, {"linear": 2, "feed_forward": 2}),
        ("llama", {"attention_bias": True, "mlp_bias": True}, {"linear": 2, "feed_forward": 2}),
        ("llama", {"hidden_act": "tanh"}, {"linear": 2}),
        ("qwen3_moe", {}, {"linear": 2, "moe": 2}),
        ("qwen3_moe", {"hidden_act": "relu"}, {"linear": 2, "grouped_linear": 4}),
        ("gemma", {}, {"feed_forward": 2}),  # Its norm adds one to its weight.
        ("granite", {"residual_multiplier": 0.5}, {"feed_forward": 2}),
        ("phi3", {}, {"feed_forward": 2}),  # Its gate and up are one layer.
        ("gpt_oss", {}, {"grouped_linear": 4}),  # Its gate is interleaved and clamped.
        (
            "nemotron_h",
            {"layers_block_type": ["attention", "moe"]},
            {"moe": 1, "feed_forward": 1},
        ),  # It has no gate.
    ],
)
def test_a_model_makes_these_calls_and_keeps_its_logits(model_type, settings, calls, device):
    model = exact.build(model_type, **settings)
    loaded = weight_only(model, device)
    with exact.counting_calls() as counts:
        assert exact.error(loaded, model) < exact.CLOSE
    assert counts == calls


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(32, 64), nn.Linear(32, 64), nn.Linear(64, 32)


@pytest.mark.parametrize(
    ("forward", "calls"),
    [
        (lambda m, x: m.c(functional.silu(m.a(x)) * m.b(x)), 1),
        (lambda m, x: m.c(m.a(x) * functional.gelu(m.b(x), approximate="tanh")), 1),
        (lambda m, x: m.c(functional.gelu(m.a(x)) * m.b(x)), 0),
        (lambda m, x: m.c(functional.silu(m.a(x).clamp(max=7)) * m.b(x)), 0),
        (lambda m, x: m.c(functional.silu(m.a(x)) * m.b(x)) * (1 if len(x) == 1 else 2), 0),
        (lambda m, x: m.c(functional.silu(m.a(x)) * (m.b(x) if m.training else m.a(x))), 0),
    ],
)
@torch.no_grad()
def test_a_block_is_judged_by_what_it_computes(forward, calls):
    torch.manual_seed(0)
    block, x = type("Own", (Block,), {"forward": forward})(), torch.randn(8, 32)
    expected = block(x)
    with exact.counting_calls() as counts:
        y = convert(block, extended=True)(x)
    assert counts["feed_forward"] == calls and (y - expected).norm() < 0.08 * expected.norm()


def doubled(module, arguments, result):
    return result * 2


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.self_attn.k_proj.register_forward_hook(doubled),
        lambda layer: layer.self_attn.o_proj.register_forward_hook(doubled),
        lambda layer: layer.self_attn.register_forward_hook(lambda module, x, y: (2 * y[0], y[1])),
        lambda layer: layer.input_layernorm.register_forward_hook(doubled),
        lambda layer: layer.mlp.register_forward_hook(doubled),
        lambda layer: layer.mlp.act_fn.register_forward_hook(doubled),
        lambda layer: setattr(layer.mlp, "act_fn", nn.Tanh()),
        lambda layer: setattr(layer.mlp, "up_proj", nn.Sequential(layer.mlp.up_proj, nn.ReLU())),
        lambda layer: setattr(layer.self_attn, "v_proj", copy.deepcopy(layer.self_attn.q_proj)),
        lambda layer: setattr(layer.self_attn.v_proj, "bias", nn.Parameter(torch.ones(64))),
        lambda layer: layer.post_attention_layernorm.weight.data.mul_(2),
    ],
)
def test_later_changes_to_a_layer_count(change):
    model = exact.build("llama")
    loaded, before = weight_only(model), tiny_models.logits(model)
    for each in model, loaded:
        change(each.model.layers[0])
    assert exact.error(loaded, model) < exact.CLOSE < exact.error(model, before)


@pytest.mark.parametrize("block", ["row", "tensor", (32, 32)])
@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
def test_copies_casts_and_loads_keep_the_blocks_fused(model_type, block):
    model, other = tiny_models.build(model_type), tiny_models.build(model_type, initializer_range=0.05)
    for each in model, other:
        convert(each, block=block, extended=True)
    file = io.BytesIO()
    torch.save(other, file)
    file.seek(0)
    model.load_state_dict(other.state_dict())
    with exact.counting_calls() as expected:
        logits = tiny_models.logits(other)
    for each in model, copy.deepcopy(other).double().float(), torch.load(file, weights_only=False):
        with exact.counting_calls() as counts:
            assert torch.equal(tiny_models.logits(each), logits)
        assert counts == expected and counts["linear"] == 2


def test_joined_layers_share_their_memory():
    model = convert(tiny_models.build("llama"), extended=True)
    layer = model.model.layers[0]
    joined = layer.fp8_projections.weight().data
    assert isinstance(layer.self_attn.v_proj, Linear)
    assert layer.self_attn.v_proj.weight.untyped_storage().data_ptr() == joined.data_ptr()
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert layer.fp8_projections.weight().data is joined


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("block", ["row", "tensor"])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight_scale.mul_(8),
        lambda layer: layer.weight_scale.data.mul_(8),
        lambda layer: setattr(layer.weight_scale, "data", layer.weight_scale * 8),
        lambda layer: setattr(layer.weight, "data", torch.zeros_like(layer.weight)),
        lambda layer: layer.load_state_dict({"weight": torch.eye(*layer.weight.shape)}),
    ],
)
def test_writing_to_a_joined_layer_counts(change, block, mode, device):
    with mode():
        models = [
            convert(tiny_models.build("llama").to(device), block=block, extended=each)
            for each in (True, False)
        ]
        before = tiny_models.logits(models[0])
        for model in models:
            change(model.model.layers[0].self_attn.v_proj)
        assert exact.error(*models) < 0.05 and exact.error(models[0], before) > 0.2


class Gated(Block):
    def forward(self, x):
        return self.c(functional.silu(self.a(x)) * self.b(x))


class Adjustable(Gated):
    def __init__(self):
        super().__init__()
        self.dropout, self.gain = torch.nn.Dropout(0), None

    def forward(self, x):
        y = self.dropout(super().forward(x))
        return y if self.gain is None else y * self.gain


@pytest.mark.parametrize(
    "change", [lambda block: setattr(block, "gain", 2), lambda block: setattr(block.dropout, "p", 1)]
)
@torch.no_grad()
def test_changing_what_a_blocks_formula_read_counts(change):
    model, x = convert(Adjustable(), extended=True), torch.randn(8, 32)
    model.gain = None
    with exact.counting_calls() as counts:
        before = model(x)
    change(model)
    assert counts["feed_forward"] == 1
    assert torch.equal(model(x), Adjustable.forward(model, x)) and not torch.equal(model(x), before)


def test_replacing_the_experts_activation_counts():
    model = exact.build("qwen3_moe")
    loaded, before = weight_only(model), tiny_models.logits(model)
    for each in model, loaded:
        for layer in each.model.layers:
            layer.mlp.experts.act_fn = torch.nn.Tanh()
    assert exact.error(loaded, model) < exact.CLOSE and exact.error(loaded, before) > 5 * exact.CLOSE


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("block", ["row", "tensor"])
@pytest.mark.parametrize(
    "change",
    [
        lambda block: block.b.input_scale.mul_(0.01),
        lambda block: [layer.input_scale.data.mul_(0.01) for layer in (block.a, block.b)],
    ],
)
def test_writing_to_a_joined_layers_input_scale_counts(change, block, mode):
    torch.manual_seed(0)
    with mode():
        model, x = convert(Gated(), block=block, extended=True), torch.randn(8, 32)
        model.a.input_scale, model.b.input_scale = torch.tensor(0.01), torch.tensor(0.01)
        model = copy.deepcopy(model)
        with exact.counting_calls() as counts:
            before = model(x)
        change(model)
        expected = Gated.forward(model, x)
        assert counts["feed_forward"] == 1
        assert (model(x) - expected).norm() < 0.05 * expected.norm() < 0.2 * (before - expected).norm()


@torch.no_grad()
def test_a_compiled_block_reads_its_layers_present_tensor_scales(fresh_compiler, device):
    torch.manual_seed(0)
    model, x = convert(Gated().to(device), block="tensor", extended=True), torch.randn(8, 32, device=device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    before = compiled(x)
    model.b.weight_scale.mul_(4)
    assert torch.equal(compiled(x), model(x)) and not torch.equal(model(x), before)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: setattr(block.b, "output_activation", "relu"),
        lambda block: setattr(block.c, "input_amax_limit", 0.01),
        lambda block: setattr(block, "b", copy.deepcopy(block.a)),
        lambda block: block.b._buffers.update(weight_scale=block.b.weight_scale * 4),
        lambda block: operator.setitem(block.b._buffers, "weight", block.a.weight),
        lambda block: setattr(block.c, "_buffers", block.c._buffers | {"input_scale": torch.tensor(1e-5)}),
        lambda block: block._modules.update(a=block.b, b=block.a),
        lambda block: block.c._parameters.update(bias=None),
        lambda block: setattr(block.c, "forward", lambda x: x[:, :32]),
        lambda block: setattr(block.c.weight, "data", block.a.weight.view(32, 64).clone()),
        lambda block: block.c.weight_scale.set_(block.c.weight_scale * 4),
        # Only an eager call can see that a part of a joined weight has other memory.
        lambda block: (setattr(block.b.weight, "data", block.a.weight.clone()), block(torch.ones(1, 32))),
    ],
)
@torch.no_grad()
def test_a_change_after_compiling_counts(change, fresh_compiler):
    torch.manual_seed(0)
    model, x = convert(Gated(), extended=True), torch.randn(8, 32)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    before = compiled(x)
    change(model)
    expected = Gated.forward(model, x)
    assert torch.equal(compiled(x), expected) and (before - expected).norm() > 0.2 * expected.norm()


@pytest.mark.parametrize("name", ["bias", "weight_scale"])
@pytest.mark.parametrize("layer", ["b", "c"])
@torch.no_grad()
def test_a_parametrized_layer_keeps_its_block_apart(layer, name):
    torch.manual_seed(0)
    model, x = convert(Gated(), extended=True), torch.randn(8, 32)
    before = model(x)
    nn.utils.parametrize.register_parametrization(getattr(model, layer), name, nn.Sigmoid())
    expected = Gated.forward(model, x)
    assert torch.equal(model(x), expected) and (before - expected).norm() > 0.2 * expected.norm()
    assert torch.equal(model.to("cpu")(x), expected)


@pytest.mark.parametrize("strict", [False, True])
@torch.no_grad()
def test_a_block_can_be_exported(strict, fresh_compiler):
    torch.manual_seed(0)
    model, x = convert(Gated(), extended=True), torch.randn(8, 32)
    torch.testing.assert_close(torch.export.export(model, (x,), strict=strict).module()(x), model(x))


@torch.no_grad()
def test_blocks_share_compiled_code_and_take_borrowed_tensors(fresh_compiler):
    torch.manual_seed(0)
    first, second = (convert(Gated(), extended=True) for _ in range(2))
    x, graphs = torch.randn(8, 32), []
    compiled = torch.compile(lambda block: block(x), backend=lambda graph, _: graphs.append(graph) or graph)
    assert torch.equal(compiled(first), first(x)) and torch.equal(compiled(second), second(x))
    assert len(graphs) == 1
    assert torch.equal(torch.func.functional_call(first, second.state_dict(), x), Gated.forward(second, x))
    with exact.counting_calls() as counts:
        assert torch.equal(first(x), compiled(first))
    assert counts["feed_forward"] >= 1


@torch.no_grad()
def test_a_projections_tensors_and_options_are_checked_at_each_compiled_call_only_once_one_was_set(
    fresh_compiler,
):
    model = weight_only(exact.build("llama"))
    prompt, checked = tiny_models.inputs(model)["input_ids"], []
    parts = {"_buffers", "output_activation"}

    def keep(guards):
        checked.append({part for part in parts for guard in guards if f"['v_proj'].{part}" in guard.name})
        return [True] * len(guards)

    compiled = torch.compile(model, fullgraph=True, backend="eager", options={"guard_filter_fn": keep})
    before = compiled(prompt, use_cache=False).logits
    model.model.layers[0].self_attn.v_proj.output_activation = "relu"
    after = compiled(prompt, use_cache=False).logits
    assert checked == [set(), parts]
    assert torch.allclose(after, model(prompt).logits, atol=1e-5) and not torch.allclose(
        after, before, atol=1e-3
    )


@pytest.mark.parametrize("block", ["row", (128, 128)])
@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_bfloat16_at_sizes_that_the_fast_kernels_take(model_type, block, device):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 128}
    sizes |= {"moe_intermediate_size": 128, "num_experts": 8} if "moe" in model_type else {}
    model = exact.build(model_type, block, **sizes)
    converted = convert(copy.deepcopy(model).to(device, torch.bfloat16), block=block, extended=True)
    assert exact.error(converted, model) < 0.1


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "gpt_oss"])
def test_gradients_reach_the_input(model_type):
    model = exact.build(model_type)
    gradients = []
    for each in model, weight_only(model):
        x = torch.randn(2, 8, 64, generator=torch.Generator().manual_seed(0), requires_grad=True)
        each(inputs_embeds=x * 0.02).logits[..., 0].sum().backward()
        gradients.append(x.grad)
    assert tiny_models.difference(*gradients) < 0.15


def test_lora_adapters_count_and_merge():
    peft = pytest.importorskip("peft")
    model = exact.build("llama")
    loaded, before = weight_only(model), tiny_models.logits(model)
    config = peft.LoraConfig(r=4, lora_alpha=2, target_modules=["v_proj", "up_proj"], init_lora_weights=False)
    tuned = []
    for each in model, loaded:
        torch.manual_seed(0)
        tuned.append(peft.get_peft_model(each, config))
    assert exact.error(*tuned) < exact.CLOSE and exact.error(tuned[0], before) > 0.2
    merged = tuned[1].merge_and_unload()
    assert exact.error(merged, tuned[0]) < 0.05
    with exact.counting_calls() as counts:
        assert exact.error(merged.to(merged.device), tuned[0]) < 0.05
    assert counts == {"linear": 2, "feed_forward": 2}


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_generating_eagerly_and_compiled_with_a_static_cache(model_type, device, fresh_compiler):
    model = exact.build(model_type)
    loaded, prompt = weight_only(model, device), tiny_models.inputs(model)["input_ids"]
    options = {
        "max_new_tokens": 4,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    expected = torch.stack(model.generate(prompt, **options).logits)
    # Inductor takes most of a minute on the CPU, where tracing alone shows that nothing breaks the graph.
    backend = {"backend": "aot_eager", "mode": None} if device.type == "cpu" else {}
    config = tiny_models.transformers.CompileConfig(fullgraph=True, **backend)
    config._compile_all_devices = True
    for cache in {}, {"cache_implementation": "static", "compile_config": config}:
        logits = torch.stack(loaded.generate(prompt.to(device), **options, **cache).logits)
        assert tiny_models.difference(logits.cpu(), expected) < exact.CLOSE
    assert hasattr(loaded, "_compiled_call")
