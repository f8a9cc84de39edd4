"""Uses the hosts' entry points of an installed fp8mm. The argument is a folder that holds transformers."""

import importlib.metadata
import logging.handlers
import os
import sys
from pathlib import Path

FRAMEWORKS = {"jax", "torch", "transformers", "vllm"}


def use_vllm_entry_point():
    """vLLM itself is too large to install here, so its metadata stands in for it."""
    (entry,) = importlib.metadata.entry_points(group="vllm.general_plugins")
    Path("vllm-0.dist-info").mkdir(exist_ok=True)
    Path("vllm-0.dist-info", "METADATA").write_text("Name: vllm\nVersion: 0.1.0\n")
    sys.path.append(os.getcwd())
    logging.getLogger("vllm").addHandler(log := logging.handlers.BufferingHandler(10))
    for switch in "01":
        os.environ["FP8MM_VLLM"] = switch
        entry.load()()
    (record,) = log.buffer
    assert "vLLM is 0.1.0" in record.getMessage()
    assert not FRAMEWORKS & sys.modules.keys()
    print("vllm")


def use_transformers():
    sys.path.append(sys.argv[1])
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    import fp8mm.torch
    import fp8mm.transformers

    assert Path(fp8mm.transformers.__file__).is_relative_to(sys.prefix)
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "vocab_size": 99}
    floats = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=1, **sizes))
    floats.save_pretrained("floats")
    fp8mm.transformers.enable()
    model = AutoModelForCausalLM.from_pretrained(
        "floats", quantization_config=fp8mm.transformers.Fp8mmConfig()
    )
    assert isinstance(model.model.layers[0].self_attn.o_proj, fp8mm.torch.Linear)
    exact, ours = (each(torch.arange(8)[None]).logits for each in (floats, model))
    assert 0 < (ours - exact).norm() / exact.norm() < 0.1
    print("transformers")


use_vllm_entry_point()
use_transformers()
