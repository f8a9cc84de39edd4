"""One rank's share of test_layers.py. All ranks draw the same matrices, and vLLM's loaders cut them."""

import contextlib
import logging
import os
from unittest import mock

import pytest
import torch
from torch.nn import functional
from vllm import distributed, envs
from vllm.config import CompilationConfig, ParallelConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.platforms import current_platform
from vllm.plugins import load_general_plugins

import fp8mm
from vllm_plugin import stand_ins  # noqa: F401
from vllm_plugin.checkpoints import KINDS, Kind

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
K, HIDDEN, EXPERTS = 256, 256, 4
ROWS, BLOCKS = Kind("compressed-tensors", "channel"), Kind("fp8", "block")
ACTIVATIONS = {
    "silu": lambda gate, up: functional.silu(gate) * up,
    "gelu_tanh": lambda gate, up: functional.gelu(gate, approximate="tanh") * up,
    "relu2_no_mul": lambda gate, up: gate.relu().square(),
}


@pytest.fixture(scope="module")
def ranks():
    load_general_plugins()
    parallel = ParallelConfig(tensor_parallel_size=RANKS, distributed_executor_backend="mp")
    # That check is about the engine, and from 0.35 on it wants triton-cpu.
    with mock.patch.object(type(current_platform), "check_and_update_config"):
        config = VllmConfig(
            parallel_config=parallel, compilation_config=CompilationConfig(custom_ops=["none"])
        )
    with set_current_vllm_config(config):
        distributed.init_distributed_environment(RANKS, RANK, f"file://{os.environ['STORE']}", RANK, "gloo")
        distributed.initialize_model_parallel(RANKS)
    return config


@pytest.fixture(autouse=True)
def config(ranks):
    torch.manual_seed(0)
    ranks.compilation_config.static_forward_context.clear()
    ranks.compilation_config.static_all_moe_layers.clear()
    ranks.parallel_config.enable_expert_parallel = False
    with set_current_vllm_config(ranks), torch.no_grad():
        yield ranks


def quantization(kind, fields=None):
    return get_quantization_config(kind.method).from_config(fields or kind.config())


def linear_layer(name, quant_config):
    """The layer, and the rows of each of the checkpoint's matrices by vLLM's name for that part."""
    options = {"bias": True, "quant_config": quant_config, "prefix": "model.layers.0.proj"}
    match name:
        case "replicated":
            return linear.ReplicatedLinear(K, 200, **options), {None: 200}
        case "column":
            return linear.ColumnParallelLinear(K, 256, **options), {None: 256}
        case "row":
            return linear.RowParallelLinear(K, 200, input_is_parallel=False, **options), {None: 200}
        case "merged":
            return linear.MergedColumnParallelLinear(K, [256, 512], **options), {0: 256, 1: 512}
    return linear.QKVParallelLinear(K, 128, 4, 2, **options), {"q": 512, "k": 256, "v": 256}


def load(layer, tensors, part=None):
    for name, tensor in tensors.items():
        parameter = getattr(layer, name)
        parameter.weight_loader(parameter, tensor, *([] if part is None else [part]))


def exact_input(kind):
    """With a 7 in each block, every dynamic scale is a power of two. Only a weight-only layer keeps a 17."""
    x = torch.randint(-3, 4, (5, K)).float()
    x[:, ::128] = 7 if kind.inputs else 17
    x[:, 1::128] = 1 if kind.inputs else 19
    return x


@pytest.mark.parametrize("name", ["replicated", "column", "row", "merged", "qkv"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_linear_layers_are_exact(kind, name):
    layer, parts = linear_layer(name, quantization(kind))
    x, expected = exact_input(kind), []
    for part, rows in parts.items():
        (tensors, values), bias = kind.matrix(rows, K), torch.randint(-9, 9, (rows,)).float()
        load(layer, tensors | {"bias": bias}, part)
        y = kind.limited(x) @ values.T + bias
        expected.append(y if name in ("replicated", "row") else y.chunk(RANKS, 1)[RANK])
    layer.quant_method.process_weights_after_loading(layer)
    assert type(layer.quant_method).__name__ == "Fp8mmLinearMethod" and layer.weight.element_size() == 1
    assert torch.equal(layer(x)[0], torch.cat(expected, 1))
    if name == "qkv":
        torch.compiler.reset()
        compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
        assert torch.equal(compiled(x)[0], torch.cat(expected, 1))


def experts_layer(kind, activation="silu", top=2, hidden=HIDDEN, **options):
    names = ("gate_proj", "down_proj", None if activation.endswith("no_mul") else "up_proj")
    options |= {"activation": activation, "ckpt_names": names, "prefix": "model.layers.0.mlp.experts"}
    return FusedMoEFactory(EXPERTS, top, K, hidden, quant_config=quantization(kind), **options)


def load_experts(experts, kind, skipped=None):
    """Returns the values of each expert's gate, down and up."""
    shapes = {"w1": (HIDDEN, K), "w2": (K, HIDDEN), "w3": (HIDDEN, K)}
    stacks = {part: [] for part in shapes}
    for expert in range(EXPERTS):
        for part, shape in shapes.items():
            tensors, values = kind.matrix(*shape, size=1 / 32)
            stacks[part].append(values)
            for name, tensor in tensors.items():
                name = ("w2_" if part == "w2" else "w13_") + name
                if name != skipped and (part != "w3" or experts.activation.is_gated):
                    experts.weight_loader(getattr(experts, name), tensor, name, part, expert)
    experts.quant_method.process_weights_after_loading(experts)
    return [torch.stack(stack) for stack in stacks.values()]


def check_experts(config, kind, activation="silu", top=2, **options):
    layer = experts_layer(kind, activation, top, **options)
    experts = layer.routed_experts
    gate, down, up = load_experts(experts, kind)
    assert type(experts.quant_method).__name__ == "Fp8mmExpertsMethod"
    assert len(experts.w2_weight) == EXPERTS // (
        RANKS if config.parallel_config.enable_expert_parallel else 1
    )

    x, logits = torch.randn(9, K), torch.randn(9, EXPERTS)
    weights, ids = logits.softmax(-1).topk(top)
    weights = weights / weights.sum(-1, keepdim=True) if options.get("renormalize", True) else weights
    before, after = (weights, torch.ones(1, 1)) if experts.apply_router_weight_on_input else (1, weights)
    rows = kind.limited(x * before)[:, None, :, None]
    hidden = kind.limited(ACTIVATIONS[activation](gate[ids] @ rows, up[ids] @ rows))
    expected = ((down[ids] @ hidden)[..., 0] * after[..., None]).sum(1)
    with set_forward_context(None, config):
        y = layer(x.clone(), logits)
    # Rounding to e4m3 adds under 3% of noise at each of three places, and a misplaced scale is a factor of 2.
    assert ((y - expected).norm(dim=1) < (0.1 if kind.inputs else 1e-5) * expected.norm(dim=1)).all()
    return experts


@pytest.mark.parametrize("expert_parallel", [False, True][:RANKS])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_experts(config, kind, expert_parallel):
    config.parallel_config.enable_expert_parallel = expert_parallel
    experts = check_experts(config, kind)
    padding = torch.full((1, 2), -1, dtype=torch.int32)
    assert not experts.forward_modular(torch.ones(1, K), torch.ones(1, 2), padding).any()


@pytest.mark.parametrize("activation", ["gelu_tanh", "relu2_no_mul"])
@pytest.mark.parametrize("strategy", ["tensor", "channel"])
def test_other_activations(config, strategy, activation, monkeypatch):
    # vLLM allows experts without a gate only on a GPU.
    monkeypatch.setattr(current_platform, "is_xpu", lambda: True)
    check_experts(config, Kind("compressed-tensors", strategy, None), activation)


def test_a_router_that_weights_the_input(config):
    check_experts(config, ROWS, top=1, renormalize=False, apply_router_weight_on_input=True)


@pytest.mark.parametrize("kind", [ROWS, BLOCKS], ids=str)
def test_ignored_layers_stay_in_floats(kind):
    layer, _ = linear_layer("column", quantization(kind, kind.config(ignored=["model.layers.0.proj"])))
    assert isinstance(layer.quant_method, linear.UnquantizedLinearMethod)


def test_a_missing_scale_is_an_error():
    layer, _ = linear_layer("merged", quantization(ROWS))
    load(layer, ROWS.matrix(256, K)[0], 0)
    with pytest.raises(fp8mm.InvalidArgument, match=r"lacks weight_scale .* model\.layers\.0\.proj"):
        layer.quant_method.process_weights_after_loading(layer)
    with pytest.raises(fp8mm.InvalidArgument, match="lacks some of w2_weight_scale"):
        load_experts(experts_layer(ROWS).routed_experts, ROWS, skipped="w2_weight_scale")


def int8_layer():
    fields = ROWS.config()
    fields["config_groups"]["group_0"]["weights"]["type"] = "int"
    return linear_layer("column", quantization(ROWS, fields))


def merged_layer(parts, prefix):
    return linear.MergedColumnParallelLinear(K, parts, quant_config=quantization(BLOCKS), prefix=prefix)


class AskedVllm(Exception):
    """vLLM's wheel has no FP8 kernels for a CPU, so these tests end where its own method would begin."""


@pytest.mark.parametrize(
    ("kind", "build", "reason"),
    [
        (ROWS, int8_layer, "its weights are not FP8"),
        (BLOCKS, lambda: merged_layer([192, 192], "mlp.gate_up_proj"), "end inside blocks of 128 rows"),
        (BLOCKS, lambda: merged_layer([256], "attention.kv_b_proj"), "latent attention"),
        (BLOCKS, lambda: experts_layer(BLOCKS, hidden=192), "hidden values on each rank end inside blocks"),
        (ROWS, lambda: experts_layer(ROWS, "gelu"), "its activation is gelu"),
        (ROWS, lambda: experts_layer(ROWS, swiglu_limit=7.0), "its SwiGLU has a limit"),
        (ROWS, lambda: experts_layer(ROWS, has_bias=True), "biases"),
        (ROWS, lambda: experts_layer(ROWS, apply_router_weight_on_input=True), "several experts"),
    ],
)
def test_the_rest_stays_with_vllm_and_is_logged(kind, build, reason, caplog):
    vllms_own, logger = get_quantization_config(kind.method).__base__, logging.getLogger("vllm.fp8mm")
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(vllms_own, "get_quant_method", side_effect=AskedVllm))
        stack.enter_context(mock.patch.object(logger, "handlers", [caplog.handler]))
        stack.enter_context(pytest.raises(AskedVllm))
        build()
    assert RANK > 0 or any("stays with vLLM" in line and reason in line for line in caplog.messages)


def test_compiled_models_are_cached_apart_from_vllms_own():
    assert envs.compile_factors()["FP8MM_VLLM"] == fp8mm.__version__
