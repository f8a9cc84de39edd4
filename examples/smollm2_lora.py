"""Fine-tunes SmolLM2 with LoRA, on bfloat16 weights and on FP8 ones with each kind of scale.

    pip install torch transformers peft
    python examples/smollm2_lora.py [--device cuda]

The text is the Python language reference that ships in the standard library's pydoc_data, copyright the
Python Software Foundation, under the PSF License.
"""

import argparse
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fp8mm.torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 128
BLOCKS: dict[str, Any] = {"row": "row", "block": (128, 128)}
KINDS = ["bfloat16", *BLOCKS]


@torch.no_grad()
def held_out_loss(model: Any, windows: torch.Tensor) -> float:
    losses = [model(batch, labels=batch).loss * len(batch) for batch in torch.split(windows, 4)]
    return float(sum(losses)) / len(windows)


def fine_tune(weights: str, batches: torch.Tensor, held_out: torch.Tensor) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).to(held_out.device)
    if weights in BLOCKS:
        fp8mm.torch.convert(model, lambda name, layer: name != "lm_head", block=BLOCKS[weights])
    before = held_out_loss(model, held_out)

    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for batch in batches:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    after = held_out_loss(model, held_out)

    merged = held_out_loss(model.merge_and_unload(), held_out)
    print(
        f"{weights:<9} before {before:.4f}, after {after:.4f}, merged {merged:.4f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--weights", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--batch", type=int, default=2, help=f"windows of {WINDOW} tokens in a step")
    parser.add_argument("--held-out", type=int, default=12, help="windows")
    args = parser.parse_args()

    # Topics repeat each other, so each paragraph is kept once.
    text = "\n\n".join(dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n")))
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids)
    windows = tokens.unfold(0, WINDOW, WINDOW)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))].to(
        args.device
    )
    held_out, rest = windows[: args.held_out], windows[args.held_out :]
    batches = rest[torch.arange(args.steps * args.batch).view(args.steps, -1) % len(rest)]
    print(f"Loss on {held_out.numel()} held-out tokens, around {args.steps} steps")
    for weights in args.weights:
        fine_tune(weights, batches, held_out)


if __name__ == "__main__":
    main()
