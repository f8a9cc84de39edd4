"""`LLM.generate` on FP8 checkpoints, against the float models in transformers."""

import json
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

if not find_spec("vllm"):
    pytest.skip("needs vLLM; run .ci/vllm", allow_module_level=True)

import torch
import transformers
from safetensors.torch import load_file, save_file

from support.hub import SMOLLM2, model_folder
from vllm_plugin.checkpoints import Kind

TOKENS = 8


def generate(folder, prompts, environment, tmp_path, **options):
    """The new tokens of each prompt, and how many layers each method has on each rank."""
    request, result = tmp_path / "request.json", tmp_path / "result.json"
    options["model"] = str(folder)
    request.write_text(json.dumps({"options": options, "prompts": prompts, "tokens": TOKENS}))
    command = [sys.executable, "-m", "vllm_plugin.generate", request, result]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    answer = json.loads(result.read_text())
    return (
        answer["tokens"],
        [Counter(methods.values()) for methods in answer["methods"]],
        done.stdout + done.stderr,
    )


def shortfalls(model, prompt, tokens):
    """How far each token's logit in `model` is below the best one, in standard deviations of the logits."""
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    return (logits.amax(-1) - logits[range(len(tokens)), tokens]) / logits.std(-1)


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    """Two ranks can't share its 3 groups of heads, so it gets a fourth of zeros, which changes no result."""
    source, folder = model_folder(SMOLLM2), tmp_path_factory.mktemp("smollm2")
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tensors = {name: tensor.bfloat16() for name, tensor in model.named_parameters()}
    for name, tensor in tensors.items():
        if "self_attn" in name:
            axis = int("o_proj" in name)
            tensors[name] = torch.cat([tensor, torch.zeros_like(tensor.chunk(3, axis)[0])], axis)
    heads = {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64}
    (folder / "floats").mkdir()
    (folder / "floats" / "config.json").write_text(json.dumps(model.config.to_dict() | heads))
    save_file(tensors, folder / "floats" / "model.safetensors")
    command = [sys.executable, "-m", "fp8mm", "convert", folder / "floats", folder / "fp8"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return model, transformers.AutoTokenizer.from_pretrained(source), folder / "fp8"


@pytest.mark.parametrize("ranks", [1, 2])
def test_smollm2(smollm2, ranks, environment, tmp_path):
    model, tokenizer, folder = smollm2
    # After these, the float model has no near tie for rounding to decide.
    prompts = tokenizer(["January, February, March, April,", "1, 2, 3, 4, 5, 6,"])["input_ids"]
    options = {"tensor_parallel_size": ranks, "enforce_eager": True}
    tokens, methods, log = generate(folder, prompts, environment, tmp_path, **options)
    assert [each["Fp8mmLinearMethod"] for each in methods] == [4 * 30] * ranks
    assert "fp8mm serves model.layers.*.self_attn.qkv_proj" in log
    assert tokenizer.batch_decode(tokens) == [" May, June, July, August,", " 7, 8, 9"]
    assert not any(shortfalls(model, *pair).any() for pair in zip(prompts, tokens, strict=True))


@pytest.mark.parametrize(
    "options",
    [{}, {"tensor_parallel_size": 2, "enable_expert_parallel": True, "enforce_eager": True}],
    ids=["compiled", "expert_parallel"],
)
def test_a_mixture_of_experts(options, environment, tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 4}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 128}
    config = transformers.Qwen3MoeConfig(vocab_size=512, num_hidden_layers=1, **sizes, **heads)
    torch.manual_seed(0)
    transformers.Qwen3MoeForCausalLM(config).save_pretrained(tmp_path / "floats")

    # Each matrix is replaced by one that FP8 holds exactly, and that is large enough to decide the tokens.
    kind, floats, stored = Kind("fp8", "block"), load_file(tmp_path / "floats" / "model.safetensors"), {}
    for name, tensor in floats.items():
        if name.endswith("proj.weight"):
            tensors, floats[name] = kind.matrix(*tensor.shape, size=1 / 32)
            stored |= {name.removesuffix("weight") + part: value for part, value in tensors.items()}
    save_file(floats, tmp_path / "floats" / "model.safetensors", {"format": "pt"})
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "floats")
    model.config.quantization_config = kind.config(ignored=["model.layers.0.mlp.gate"])
    model.config.save_pretrained(tmp_path / "fp8")
    save_file(floats | stored, tmp_path / "fp8" / "model.safetensors")

    prompts = [[5, 17, 300, 41], [9, 8, 7, 6, 5, 4, 3]]
    tokens, methods, _ = generate(tmp_path / "fp8", prompts, environment, tmp_path, **options)
    assert all((each["Fp8mmLinearMethod"], each["Fp8mmExpertsMethod"]) == (2, 1) for each in methods)
    if not options.get("enforce_eager"):
        inductors_code = Path(environment["VLLM_CACHE_ROOT"]).rglob("*.py")
        assert any("torch.ops.fp8mm" in path.read_text() for path in inductors_code)
    # A token at random would be about three short.
    assert all(shortfalls(model, *pair).max() < 0.3 for pair in zip(prompts, tokens, strict=True))
