"""The examples, as a user runs them but shorter. They need the `models` extra, and download their models."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.hub import SMOLLM2, T5, model_folder

EXAMPLES = Path(__file__).parents[2] / "examples"


def needs(*modules):
    missing = [module for module in modules if not importlib.util.find_spec(module)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run(name, *arguments, without=()):
    program = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({without})); del sys.argv[0];"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return subprocess.check_output([sys.executable, "-c", program, EXAMPLES / name, *arguments], text=True)


@needs("tokenizers", "huggingface_hub")
def test_smollm2_answers_and_keeps_its_perplexity():
    model_folder(SMOLLM2)
    question = ["--prompt", "What is the capital of France?", "--generate", "10"]
    out = run("smollm2.py", *question, "--tokens", "1024", without=("torch", "jax", "transformers"))
    assert "Paris" in out
    exact, ours = map(float, re.search(r"on 1024 tokens: float ([\d.]+), FP8 ([\d.]+)", out).groups())
    assert ours != exact
    assert abs(ours / exact - 1) <= 0.03


@needs("torch", "transformers")
def test_t5_agrees_with_the_float_model_on_both_paths():
    model_folder(T5)
    out = run("t5_sparse.py", "--languages", "German")
    assert int(re.search(r"over (\d+) positions", out)[1]) >= 200
    shares = {
        line.split()[0]: [float(cell[:-1]) for cell in line.split()[1:]]
        for line in out.splitlines()
        if line.endswith("%")
    }
    assert shares["sparse_activations"][0] >= 95 and shares["selective"][0] >= 95
    layers = [row for name, row in shares.items() if "block" in name]
    assert len(layers) == 12
    for zeros, dropped, one, eight, many in layers:
        assert zeros > 85 and 0 < dropped < 3
        assert one == pytest.approx(100 - zeros, abs=0.11) and one < eight < many


@needs("torch")
def test_experts_learn_as_well_with_each_recipe_as_in_bfloat16():
    out = run("train_experts.py", "--steps", "40")
    (before, exact), *others = ([*map(float, pair)] for pair in re.findall(r"before (\S+), after (\S+)", out))
    assert exact < 0.6 * before and len(others) == 2
    assert all(after != exact and abs(after / exact - 1) < 0.01 for _, after in others)
