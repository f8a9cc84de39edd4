"""Puts t5-small's feed-forward layers through fp8mm's sparse paths, and compares with the float model.

    pip install torch transformers
    python examples/t5_sparse.py

The float model translates some sentences. Each path then predicts every token of those translations from the
tokens before it. transformers runs the rest of the model, in float32.
"""

import argparse
from statistics import fmean
from typing import Any

import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

import fp8mm

MODEL = "google-t5/t5-small"
SENTENCES = [
    "The library closes early on Sundays, so please return your books before noon.",
    "My neighbour grows tomatoes on her balcony and gives most of them away.",
    "After three days of rain, the river had covered the lower part of the road.",
    "The committee will publish its report when all the figures have been checked.",
    "We missed the last train and had to walk home through the old town.",
    "Children learn a second language faster when they hear it every day.",
    "The new bridge is longer than the old one, but it cost much less to build.",
    "If the weather stays dry, the farmers will begin the harvest next week.",
    "She opened the letter slowly, because she already knew what it would say.",
    "Prices rose sharply last winter, and many small shops did not survive.",
    "The doctor told him to drink more water and to sleep at least seven hours.",
    "Nobody in the village could remember who had planted the great oak.",
]


class FeedForward:
    """down(relu(up(x))), in each way that fp8mm offers."""

    def __init__(self, layer: Any) -> None:
        self.up = fp8mm.quantize(layer.wi.weight)
        # One copy serves both the 2:4 and the selective path.
        self.down = fp8mm.quantize(layer.wo.weight).column_major()
        self.pruned_down = fp8mm.sparsify(layer.wo.weight)
        self.activations: list[torch.Tensor] = []

    def dense(self, x: torch.Tensor) -> Any:
        hidden = fp8mm.linear(x, self.up).relu()
        self.activations.append(hidden[0])
        return fp8mm.linear(hidden, self.down)

    def sparse_activations(self, x: torch.Tensor) -> Any:
        hidden = fp8mm.sparsify(fp8mm.linear(x, self.up), activation="relu")
        return fp8mm.linear(hidden, self.down, out_dtype=x.dtype)

    def selective(self, x: torch.Tensor) -> Any:
        hidden = fp8mm.linear(x, self.up).relu()
        # One token at a time, as in decoding.
        return torch.cat(
            [fp8mm.selective_linear(token, self.down) for token in hidden.split(1, dim=1)], dim=1
        )

    def sparse_weights(self, x: torch.Tensor) -> Any:
        return fp8mm.linear(fp8mm.linear(x, self.up), self.pruned_down, activation="relu")


def print_sparsity(blocks: dict[str, FeedForward]) -> None:
    print(f"{'layer':18}{'zeros':>8}{'2:4 drops':>11}{'columns for 1 token':>21}{'for 8':>8}{'for 32':>8}")
    for name, block in blocks.items():
        rows = torch.cat(block.activations).numpy()
        whole = fp8mm.sparsity(rows)
        one, eight, many = (
            fmean(fp8mm.sparsity(rows[end - size : end]).columns for end in range(size, len(rows) + 1, size))
            for size in (1, 8, 32)
        )
        print(f"{name:18}{whole.zeros:8.1%}{whole.dropped:11.2%}{one:21.1%}{eight:8.1%}{many:8.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--languages", nargs="+", choices=["German", "French"], default=["German", "French"])
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = T5ForConditionalGeneration.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    prompts = [
        f"translate English to {language}: {text}" for language in args.languages for text in SENTENCES
    ]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    translations = model.generate(**batch, max_new_tokens=48, do_sample=False, num_beams=1)
    # Padding is dropped, as it would count as activations. That also drops each translation's start token,
    # which is the pad token.
    pairs = [
        (source[source != tokenizer.pad_token_id][None], target[target != tokenizer.pad_token_id][None])
        for source, target in zip(batch.input_ids, translations, strict=True)
    ]

    def predict() -> torch.Tensor:
        return torch.cat([model(source, labels=target).logits[0].argmax(-1) for source, target in pairs])

    expected = predict()
    layers = {
        name.partition(".layer")[0]: layer
        for name, layer in model.named_modules()
        if name.endswith("DenseReluDense")
    }
    blocks = {name: FeedForward(layer) for name, layer in layers.items()}
    print(f"Agreement with the float model's next token, over {len(expected)} positions")
    for path in ("dense", "sparse_activations", "selective", "sparse_weights"):
        for name, layer in layers.items():
            layer.forward = getattr(blocks[name], path)
        print(f"{path:18}{(predict() == expected).float().mean():8.1%}")
    print()
    print_sparsity(blocks)


if __name__ == "__main__":
    main()
