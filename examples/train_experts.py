"""Trains a small mixture of experts from scratch, in bfloat16 and with each FP8 recipe.

    python examples/train_experts.py [--device cuda]

The model predicts a byte from the eight before it. The text is the Python language reference that ships in
the standard library's pydoc_data, copyright the Python Software Foundation, under the PSF License.
"""

import argparse
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import fp8mm.torch

CONTEXT, WIDTH, HIDDEN, EXPERTS, TOP, LAYERS = 8, 256, 128, 4, 2, 2
BATCH, HELD_OUT = 256, 8192


class Experts(nn.Module):
    def __init__(self, recipe: str) -> None:
        super().__init__()
        self.recipe, self.norm, self.router = recipe, nn.RMSNorm(WIDTH), nn.Linear(WIDTH, EXPERTS, bias=False)
        self.up = nn.Parameter(torch.randn(EXPERTS, 2 * HIDDEN, WIDTH) / WIDTH**0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, WIDTH, HIDDEN) / HIDDEN**0.5)

    def forward(self, x: Tensor) -> Any:
        normed = self.norm(x)
        scores, ids = self.router(normed).topk(TOP)
        weights, normed = scores.softmax(-1), normed.bfloat16()
        if self.recipe != "bfloat16":
            return x + fp8mm.torch.moe(normed, self.up, self.down, ids, weights, recipe=self.recipe)
        for expert, (up, down) in enumerate(zip(self.up.bfloat16(), self.down.bfloat16(), strict=True)):
            rows, ranks = torch.where(ids == expert)
            gate, rest = (normed[rows] @ up.T).chunk(2, -1)
            x = x.index_add(0, rows, (functional.silu(gate) * rest) @ down.T * weights[rows, ranks, None])
        return x


def loss_of(model: nn.Module, windows: Tensor) -> Any:
    return functional.cross_entropy(model(windows[:, :-1]), windows[:, -1])


def train(recipe: str, batches: Tensor, held_out: Tensor) -> None:
    torch.manual_seed(0)
    layers = [Experts(recipe) for _ in range(LAYERS)]
    embedding = nn.Embedding(256, WIDTH // CONTEXT), nn.Flatten()
    model = nn.Sequential(*embedding, *layers, nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 256)).to(held_out.device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    with torch.no_grad():
        before = loss_of(model, held_out)
    for batch in batches:
        loss_of(model, batch).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    with torch.no_grad():
        print(f"{recipe:<9} before {before:.4f}, after {loss_of(model, held_out):.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    # Topics repeat each other, so each paragraph is kept once. Every tenth is held out.
    paragraphs = list(dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n")))
    generator = torch.Generator().manual_seed(0)

    def sample(held_out: bool, *shape: int) -> Tensor:
        text = "\n\n".join(part for index, part in enumerate(paragraphs) if (index % 10 == 0) == held_out)
        windows = torch.tensor(list(text.encode())).unfold(0, CONTEXT + 1, 1)
        return windows[torch.randint(len(windows), shape, generator=generator)].to(args.device)

    held_out, batches = sample(True, HELD_OUT), sample(False, args.steps, BATCH)
    print(f"Loss on {HELD_OUT} held-out bytes, around {args.steps} steps")
    for recipe in "bfloat16", "row", "block":
        train(recipe, batches, held_out)


if __name__ == "__main__":
    main()
