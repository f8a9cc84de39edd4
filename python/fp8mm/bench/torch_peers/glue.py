"""The steps between a peer's products, each fused by torch.compile as in a serving engine.

A `scaling` is "row", "block" for 1x128 scales, "columns" for those scales stored column-major, or None for
bfloat16.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fp8mm.bench.torch_peers.tensors import Tensor, torch

_BLOCK = 128
_LEAST_AMAX = 1e-12
_TUNED_ROWS = 2048
_MOST_GRAPHS = 64
# Timings that were taken while other processes compiled must not choose a kernel's configuration.
_INDUCTOR_OPTIONS = {"split_reductions": False, "autotune_local_cache": False}


class _Fused:
    """A function under torch.compile, with the first dimension of each positional argument dynamic.

    One kernel thus serves every M. The compiler tunes it for the first input that it sees, so that is made a
    large one, as in an engine. The CPU runs the function uncompiled, as compiling for it takes a C++ compiler
    and minutes.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._seen: set[str] = set()

    @functools.cached_property
    def _compiled(self) -> Any:
        importlib.import_module("torch._inductor.compile_fx")
        torch._inductor.config.compile_threads = 1  # A pool is slow to start.
        torch._dynamo.config.cache_size_limit = _MOST_GRAPHS
        return torch.compile(self._function, fullgraph=True, dynamic=False, options=_INDUCTOR_OPTIONS)

    def __call__(self, *rows: Tensor, **fixed: Any) -> Any:
        return self._function(*rows, **fixed) if rows[0].is_cpu else self.compiled(*rows, **fixed)

    def compiled(self, *rows: Tensor, **fixed: Any) -> Any:
        function = self._compiled
        kind = str(
            [*((x.shape[1:], x.dtype) for x in rows), *(getattr(x, "shape", x) for x in fixed.values())]
        )
        if kind not in self._seen:
            large = [torch.cat([x] * math.ceil(_TUNED_ROWS / len(x))) for x in rows]
            for x in large:
                torch._dynamo.mark_dynamic(x, 0)
            # Without this, a single row would be compiled again.
            with importlib.import_module("torch.fx.experimental._config").patch(backed_size_oblivious=True):
                function(*large, **fixed)
            self._seen.add(kind)
        return function(*rows, **fixed)


class Routing(NamedTuple):
    """The choices of experts, sorted by expert into rows. A group may be padded with unused rows."""

    places: Tensor  # [tokens, top]: the row of each choice.
    choices: Tensor  # The choice in each row. An unused row holds the number of choices.
    owners: Tensor  # The expert of every `step` rows, or -1.
    sizes: Tensor
    ends: Tensor


def _quantized(y: Tensor, scaling: str | None, dtype: Any) -> tuple[Tensor, Tensor]:
    if scaling is None:
        return y.to(torch.bfloat16), None
    largest = torch.finfo(dtype).max
    blocks = y if scaling == "row" else y.unflatten(1, (-1, _BLOCK))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=_LEAST_AMAX) / largest
    codes = (blocks * scale.reciprocal()).clamp(-largest, largest).to(dtype).flatten(1)
    scale = scale.flatten(1)
    if scaling == "columns":
        scale = scale.new_empty_strided(scale.shape, (1, scale.shape[0])).copy_(scale)
    return codes, scale


@_Fused
def add_norm(
    stream: Tensor, x: Tensor, *, weight: Tensor, eps: float, scaling: str | None, dtype: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The new residual stream, and its norm with scales."""
    total = stream.float() + x.float()
    normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight.float()
    return total.to(stream.dtype), *_quantized(normed, scaling, dtype)


@_Fused
def activate(x: Tensor, *, activation: str | None, k: int, scaling: str | None, dtype: Any) -> Any:
    y = x[:, :k].float()
    if activation == "swiglu":
        y = torch.nn.functional.silu(y) * x[:, k:].float()
    elif activation == "relu2":
        y = y.relu().square()
    return _quantized(y, scaling, dtype)


@_Fused
def route(ids: Tensor, rows: Tensor, *, experts: int, tile: Tensor, step: Tensor) -> tuple[Tensor, ...]:
    """A counting sort, which gives the fields of Routing for as many rows as `rows` has.

    Groups are padded to a multiple of `tile`. It and `step` are tensors, so that one graph serves them all.
    """
    flat = ids.flatten()
    numbers = torch.arange(flat.shape[0], device=ids.device)
    so_far = (flat == torch.arange(experts, device=ids.device)[:, None]).cumsum(1, dtype=torch.int32)
    sizes = so_far[:, -1].long()
    heights = (sizes + tile - 1) // tile * tile
    ends = heights.cumsum(0)
    # Only the oversized input that `_Fused` compiles with needs this clamp.
    places = ((ends - heights)[flat] + so_far[flat, numbers] - 1).clamp(max=rows.shape[0] - 1)
    choices = torch.full_like(rows, flat.shape[0]).scatter(0, places, numbers.int())
    owners = torch.full_like(rows, -1).scatter(0, places // step, flat)
    return places.view(ids.shape), choices, owners, sizes, ends.int()


@_Fused
def gather(x: Tensor, choices: Tensor, *, top: int, scaling: str | None, dtype: Any) -> Any:
    return _quantized(x[(choices // top).clamp(max=x.shape[0] - 1)].float(), scaling, dtype)


@_Fused
def combine(places: Tensor, weights: Tensor, results: Tensor) -> Tensor:
    terms = [results[places[:, i]].float() * weights[:, i, None] for i in range(places.shape[1])]
    return sum(terms[1:], terms[0]).to(results.dtype)
