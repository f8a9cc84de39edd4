"""Times the forward and backward pass of a SwiGLU block and of a layer of experts, in bfloat16 and in FP8.

    pip install torchao    # optional
    python benchmarks/torch_training.py [--compile]

Results and gradients are checked first. The contenders take turns, and a time is the median of the rounds.
"""

import argparse
import copy
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import fp8mm.torch

ROUNDS, CALLS = 5, 4
RECIPES = ("row", "block")
# FP8 moves a product by about 4% of its norm, and a gradient here is three products deep.
TOLERANCE = 0.12


class Contender(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    parameters: list[Tensor]


class SwiGLU(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)
        self.down = nn.Linear(hidden, width, False)

    def forward(self, x: Tensor) -> Any:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


def blocks(width: int, hidden: int, fast_accum: bool) -> dict[str, Contender]:
    block = SwiGLU(width, hidden).bfloat16()
    models: dict[str, nn.Module] = {"bfloat16": block}
    for recipe in RECIPES:
        options: Any = {"trainable": True, "recipe": recipe, "fast_accum": fast_accum}
        models[f"convert, {recipe}"] = fp8mm.torch.convert(copy.deepcopy(block), **options)
        models[f"convert, extended, {recipe}"] = fp8mm.torch.convert(
            copy.deepcopy(block), extended=True, **options
        )
    if importlib.util.find_spec("torchao"):
        from torchao import float8

        for recipe in "rowwise", "tensorwise":
            config = float8.Float8LinearConfig.from_recipe_name(recipe)
            models[f"torchao, {recipe}"] = float8.convert_to_float8_training(
                copy.deepcopy(block), config=config
            )
    contenders = {name: Contender(model, list(model.parameters())) for name, model in models.items()}
    up, down = nn.Parameter(torch.cat([block.gate.weight, block.up.weight])), block.down.weight
    for recipe in RECIPES:
        options = {"activation": "swiglu", "recipe": recipe, "fast_accum": fast_accum}
        forward = functools.partial(fp8mm.torch.feed_forward, up=up, down=down, **options)
        contenders[f"feed_forward, {recipe}"] = Contender(forward, [up, down])
    return contenders


def grouped_bfloat16(
    x: Tensor, up: Tensor, down: Tensor, expert_ids: Tensor, expert_weights: Tensor
) -> Tensor:
    experts, order = expert_ids.flatten().sort(stable=True)
    ends = torch.searchsorted(experts, torch.arange(len(up), device=x.device), right=True, out_int32=True)
    gate, rest = torch._grouped_mm(x[order // expert_ids.shape[1]], up.mT, ends).chunk(2, -1)
    y = torch._grouped_mm(functional.silu(gate) * rest, down.mT, ends)
    y = y[order.argsort()].view(*expert_ids.shape, -1)
    return (y.float() * expert_weights[..., None]).sum(1).to(x.dtype)


def mixtures(
    tokens: int, width: int, hidden: int, experts: int, top: int, fast_accum: bool
) -> dict[str, Contender]:
    """The contenders for a layer of experts. The bfloat16 baseline is compiled even without --compile."""
    shapes = (2 * hidden, width), (width, hidden)
    up, down = (nn.Parameter(torch.randn(experts, n, k, dtype=torch.bfloat16) / k**0.5) for n, k in shapes)
    scores, ids = torch.randn(tokens, experts).topk(top)
    weights = nn.Parameter(scores.softmax(1))
    functions: dict[str, Any] = {"bfloat16": torch.compile(grouped_bfloat16, fullgraph=True, dynamic=False)}
    for recipe in RECIPES:
        functions[f"moe, {recipe}"] = functools.partial(fp8mm.torch.moe, recipe=recipe, fast_accum=fast_accum)
    arrays = {"up": up, "down": down, "expert_ids": ids, "expert_weights": weights}
    return {
        name: Contender(functools.partial(each, **arrays), [up, down, weights])
        for name, each in functions.items()
    }


def compiled(contenders: dict[str, Contender]) -> dict[str, Contender]:
    torch._dynamo.config.recompile_limit = 64
    return {
        name: each._replace(forward=torch.compile(each.forward, fullgraph=True, dynamic=False))
        for name, each in contenders.items()
    }


def step(contender: Contender, x: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
    y = contender.forward(x)
    return y.detach(), *torch.autograd.grad(y, [x, *contender.parameters], dy)


def kept_bytes(contender: Contender, x: Tensor) -> int:
    """What autograd holds for the backward pass, besides the parameters."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        contender.forward(x)
    parameters = {parameter.data_ptr() for parameter in contender.parameters}
    return sum(size for address, size in storages.items() if address not in parameters)


def milliseconds(contender: Contender, x: Tensor, dy: Tensor) -> float:
    wait = getattr(torch, x.device.type).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(CALLS):
        step(contender, x, dy)
    wait()
    return (time.perf_counter() - start) * 1000 / CALLS


def compare(title: str, contenders: dict[str, Contender], x: Tensor) -> None:
    dy = torch.randn_like(x)
    expected = step(contenders["bfloat16"], x, dy)
    for name, contender in contenders.items():
        results = step(contender, x, dy)
        # Every contender gives the result first, then the gradient of x, and ends with the same parameter's
        # gradient.
        for index in 0, 1, -1:
            error = (results[index] - expected[index]).float().norm() / expected[index].float().norm()
            if not error < TOLERANCE:
                raise SystemExit(f"{name} is off by {error:.0%} in result {index}")
    rounds = [[milliseconds(each, x, dy) for each in contenders.values()] for _ in range(ROUNDS)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    kept = [kept_bytes(each, x) for each in contenders.values()]
    print(f"{title:<44} {'ms':>8} {'speed-up':>9} {'memory kept':>12}")
    for name, spent, size in zip(contenders, times, kept, strict=True):
        print(f"  {name:<42} {spent:8.2f} {times[0] / spent:9.2f} {size / kept[0]:12.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--hidden", type=int, default=14336)
    parser.add_argument("--experts", type=int, default=8)
    parser.add_argument("--top", type=int, default=2)
    parser.add_argument("--compile", action="store_true", help="runs every contender under torch.compile")
    parser.add_argument(
        "--fast-accum", action="store_true", help="for fp8mm's forward products; torchao's have it"
    )
    args = parser.parse_args()
    torch.manual_seed(0)
    prepare = compiled if args.compile else dict
    with torch.device(args.device):
        x = torch.randn(args.tokens, args.width, dtype=torch.bfloat16, requires_grad=True)
        dense = blocks(args.width, args.hidden, args.fast_accum)
        routed = mixtures(args.tokens, args.width, args.hidden, args.experts, args.top, args.fast_accum)
    compare("A SwiGLU block", prepare(dense), x)
    compare(f"{args.top} of {args.experts} experts", prepare(routed), x)


if __name__ == "__main__":
    main()
