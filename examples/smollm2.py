"""Runs SmolLM2 on fp8mm's layer calls: generates text, then compares perplexity with the float model.

    pip install tokenizers huggingface_hub
    python examples/smollm2.py                 # on the CPU, with numpy
    python examples/smollm2.py --device cuda   # on a GPU, with CuPy

The test text is the Python language reference that ships in the standard library's pydoc_data, copyright the
Python Software Foundation, under the PSF License.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import fp8mm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 512
Array = Any
# Each layer's keys and values so far.
Cache = dict[str, tuple[Array, Array]]


class Llama:
    """The float model, in plain array arithmetic. `xp` is numpy or CuPy."""

    def __init__(self, folder: Path, xp: Any) -> None:
        self.config, self.xp = json.loads((folder / "config.json").read_bytes()), xp
        self.layers = [f"layers.{i}" for i in range(self.config["num_hidden_layers"])]
        self.weights: dict[str, Any] = {
            name.removeprefix("model.").removesuffix(".weight"): (
                weight.to(xp.zeros(1))
                if isinstance(weight, fp8mm.Quantized)
                else xp.asarray(weight.astype("f"))
            )
            for name, weight in fp8mm.load(folder).items()
        }

    def norm(self, x: Array, name: str) -> Array:
        mean_square = (x * x).mean(-1, keepdims=True)
        return x / self.xp.sqrt(mean_square + self.config["rms_norm_eps"]) * self.weights[name]

    def project(self, x: Array, layer: str) -> list[Array]:
        """The queries, keys and values."""
        x = self.norm(x, f"{layer}.input_layernorm")
        return [x @ self.weights[f"{layer}.self_attn.{c}_proj"].T for c in "qkv"]

    def finish(self, x: Array, attended: Array, layer: str) -> Array:
        """All of a layer that follows attention."""
        x = x + attended @ self.weights[f"{layer}.self_attn.o_proj"].T
        normed = self.norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normed @ self.weights[f"{layer}.mlp.{part}_proj"].T for part in ("gate", "up"))
        silu = gate * (1 + self.xp.tanh(gate / 2)) / 2
        return x + (silu * up) @ self.weights[f"{layer}.mlp.down_proj"].T

    def rotate(self, x: Array, start: int) -> Array:
        xp = self.xp
        first, second = xp.split(x, 2, -1)
        speeds = self.config["rope_theta"] ** -xp.linspace(0, 1, first.shape[-1], endpoint=False)
        angles = xp.outer(start + xp.arange(x.shape[-2]), speeds).astype(xp.float32)
        cos, sin = xp.cos(angles), xp.sin(angles)
        return xp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def attend(self, x: Array, layer: str, cache: Cache) -> Array:
        xp, count, size = self.xp, len(x), x.shape[1] // self.config["num_attention_heads"]
        # [key heads, the query heads that share one, tokens, size]
        heads = (count, self.config["num_key_value_heads"], -1, size)
        q, k, v = (each.reshape(heads).transpose(1, 2, 0, 3) for each in self.project(x, layer))
        old_k, old_v = cache.get(layer, (k[:, :, :0], v[:, :, :0]))
        start = old_k.shape[2]
        k, v = cache[layer] = xp.concatenate([old_k, self.rotate(k, start)], 2), xp.concatenate([old_v, v], 2)
        scores = self.rotate(q, start) * size**-0.5 @ k.swapaxes(2, 3)
        scores += xp.triu(xp.full(scores.shape[2:], -xp.inf, xp.float32), start + 1)
        return (softmax(scores) @ v).transpose(2, 0, 1, 3).reshape(count, -1)

    def logits(self, tokens: list[int], cache: Cache) -> Array:
        x = self.weights["embed_tokens"][tokens]
        for layer in self.layers:
            x = self.finish(x, self.attend(x, layer, cache), layer)
        return self.norm(x, "norm") @ self.weights["embed_tokens"].T


class Fp8Llama(Llama):
    """The same model with FP8 weights. Apart from attention, a layer is three calls."""

    def __init__(self, folder: Path, xp: Any, weight_only: bool) -> None:
        super().__init__(folder, xp)
        for layer in self.layers:
            for block, parts in ("self_attn", ("q", "k", "v")), ("mlp", ("gate", "up")):
                weights = [self.weights.pop(f"{layer}.{block}.{part}_proj") for part in parts]
                self.weights[f"{layer}.{block}.joined"] = join(weights)
        for weight in self.weights.values():
            if isinstance(weight, fp8mm.Quantized):
                weight.weight_only = weight_only

    def rms_norm(self, name: str) -> fp8mm.RMSNorm:
        return fp8mm.RMSNorm(self.weights[name], self.config["rms_norm_eps"])

    def project(self, x: Array, layer: str) -> list[Array]:
        norm = self.rms_norm(f"{layer}.input_layernorm")
        qkv = fp8mm.linear(x, self.weights[f"{layer}.self_attn.joined"], norm=norm)
        return list(self.xp.split(qkv, [x.shape[1], (x.shape[1] + qkv.shape[1]) // 2], -1))

    def finish(self, x: Array, attended: Array, layer: str) -> Array:
        x = fp8mm.linear(attended, self.weights[f"{layer}.self_attn.o_proj"], residual=x)
        up, down = self.weights[f"{layer}.mlp.joined"], self.weights[f"{layer}.mlp.down_proj"]
        norm = self.rms_norm(f"{layer}.post_attention_layernorm")
        return fp8mm.feed_forward(x, up, down, activation="swiglu", norm=norm, residual=x)


def join(weights: list[fp8mm.Quantized]) -> fp8mm.Quantized:
    """Concatenates weights even where their rows end inside a block, which `concatenate` refuses.

    Selecting the rows by a list first gives each row its own copy of its scales.
    """
    if isinstance(block := weights[0].block, tuple) and any(w.shape[0] % block[0] for w in weights):
        weights = [w[list(range(w.shape[0]))] for w in weights]
    return fp8mm.concatenate(weights)


def softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def generate(model: Llama, tokens: list[int], limit: int) -> Iterator[int]:
    cache: Cache = {}
    for _ in range(limit):
        tokens = [int(model.logits(tokens, cache)[-1].argmax())]
        if tokens[0] == model.config["eos_token_id"]:
            return
        yield tokens[0]


def perplexity(model: Llama, tokens: list[int]) -> float:
    chances = []
    for start in range(0, len(tokens) - 1, WINDOW):
        *inputs, last = tokens[start : start + WINDOW + 1]
        chances.append(softmax(model.logits(inputs, {}))[list(range(len(inputs))), [*inputs[1:], last]])
    return float(np.exp(-np.log(np.concatenate(chances)).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--model", default=MODEL, help="a Llama's name on the Hugging Face hub, or its folder"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--weight-only", action="store_true", help="leave the activations unquantised")
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--generate", type=int, default=60, help="the most tokens in the answer")
    parser.add_argument("--tokens", type=int, default=4096, help="how many to measure perplexity on")
    parser.add_argument("--block", default="row", help="as for fp8mm convert")
    args = parser.parse_args()
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")

    xp = np if args.device == "cpu" else importlib.import_module("cupy")
    source = Path(args.model)
    if not source.is_dir():
        source = Path(snapshot_download(args.model, allow_patterns=["*.json", "model.safetensors"]))
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fp8mm", "convert", str(source), folder, "--block", args.block]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(report.rpartition("\n\n")[2])
        model = Fp8Llama(Path(folder), xp, args.weight_only)

    chat = f"<|im_start|>user\n{args.prompt}<|im_end|>\n<|im_start|>assistant\n"
    answer = generate(model, tokenizer.encode(chat).ids, args.generate)
    print(f"{args.prompt}\n{tokenizer.decode(list(answer))}\n")

    text = "\n".join(topics[name] for name in ("objects", "execmodel", "calls", "types"))
    tokens = tokenizer.encode(text).ids[: args.tokens + 1]
    exact, ours = perplexity(Llama(source, xp), tokens), perplexity(model, tokens)
    print(
        f"Perplexity on {len(tokens) - 1} tokens: float {exact:.3f}, FP8 {ours:.3f} ({ours / exact - 1:+.2%})"
    )


if __name__ == "__main__":
    main()
