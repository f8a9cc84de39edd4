"""Runs SmolLM2 in FP8 with numpy and fp8mm: generates text, then compares perplexity with the float model.

    pip install tokenizers huggingface_hub
    python examples/smollm2.py

The test text is the Python language reference that ships in the standard library's pydoc_data, copyright the
Python Software Foundation, under the PSF License.
"""

import argparse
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
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        # FP8 weights stay mapped from the file. The rest becomes float32, in which numpy computes.
        self.weights: dict[str, Any] = {
            name.removeprefix("model.").removesuffix(".weight"): (
                weight if isinstance(weight, fp8mm.Quantized) else weight.astype(np.float32)
            )
            for name, weight in fp8mm.load(folder).items()
        }

    def linear(self, x: Array, name: str) -> Array:
        weight = self.weights[name]
        return fp8mm.linear(x, weight) if isinstance(weight, fp8mm.Quantized) else x @ weight.T

    def norm(self, x: Array, name: str) -> Array:
        mean_square = (x * x).mean(-1, keepdims=True)
        return x / np.sqrt(mean_square + self.config["rms_norm_eps"]) * self.weights[name]

    def rotate(self, x: Array, start: int) -> Array:
        first, second = np.split(x, 2, -1)
        speeds = self.config["rope_theta"] ** -np.linspace(0, 1, first.shape[-1], endpoint=False)
        angles = np.outer(start + np.arange(x.shape[-2]), speeds).astype(np.float32)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def attend(self, x: Array, name: str, cache: Cache) -> Array:
        count, size = len(x), x.shape[1] // self.config["num_attention_heads"]
        # [key heads, the query heads that share one, tokens, size]
        heads = (count, self.config["num_key_value_heads"], -1, size)
        q, k, v = (self.linear(x, f"{name}.{c}_proj").reshape(heads).transpose(1, 2, 0, 3) for c in "qkv")
        old_k, old_v = cache.get(name, (k[:, :, :0], v[:, :, :0]))
        start = old_k.shape[2]
        k, v = cache[name] = np.concatenate([old_k, self.rotate(k, start)], 2), np.concatenate([old_v, v], 2)
        scores = self.rotate(q, start) * size**-0.5 @ k.swapaxes(2, 3)
        scores += np.triu(np.full(scores.shape[2:], -np.inf, np.float32), start + 1)
        mixed = softmax(scores) @ v
        return self.linear(mixed.transpose(2, 0, 1, 3).reshape(count, -1), f"{name}.o_proj")

    def feed_forward(self, x: Array, name: str) -> Array:
        gate, up = self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj")
        silu = gate * (1 + np.tanh(gate / 2)) / 2
        return self.linear(silu * up, f"{name}.down_proj")

    def logits(self, tokens: list[int], cache: Cache) -> Array:
        x = self.weights["embed_tokens"][tokens]
        for layer in (f"layers.{i}" for i in range(self.config["num_hidden_layers"])):
            x += self.attend(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", cache)
            x += self.feed_forward(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        return self.linear(self.norm(x, "norm"), "embed_tokens")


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
        chances.append(softmax(model.logits(inputs, {}))[np.arange(len(inputs)), [*inputs[1:], last]])
    return float(np.exp(-np.log(np.concatenate(chances)).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--prompt", default="Why is the sky blue?")
    parser.add_argument("--generate", type=int, default=60, help="the most tokens in the answer")
    parser.add_argument("--tokens", type=int, default=4096, help="how many to measure perplexity on")
    parser.add_argument("--block", default="row", help="as for fp8mm convert")
    args = parser.parse_args()
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")

    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fp8mm", "convert", str(source), folder, "--block", args.block]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(report.rpartition("\n\n")[2])
        model = Llama(Path(folder))

    chat = f"<|im_start|>user\n{args.prompt}<|im_end|>\n<|im_start|>assistant\n"
    answer = generate(model, tokenizer.encode(chat).ids, args.generate)
    print(f"{args.prompt}\n{tokenizer.decode(list(answer))}\n")

    text = "\n".join(topics[name] for name in ("objects", "execmodel", "calls", "types"))
    tokens = tokenizer.encode(text).ids[: args.tokens + 1]
    exact, ours = perplexity(Llama(source), tokens), perplexity(model, tokens)
    print(
        f"Perplexity on {len(tokens) - 1} tokens: float {exact:.3f}, FP8 {ours:.3f} ({ours / exact - 1:+.2%})"
    )


if __name__ == "__main__":
    main()
