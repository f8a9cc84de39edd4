"""The suites, their shapes and the peers. A CPU gets smaller shapes, or a run would take hours."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

SPARSE_SUITES = (
    "sparse-activations",
    "sparse-columns",
    "sparsify",
    "sparse-weights",
    "selective",
    "feed-forward",
)
LAYER_SUITES = ("layer", "experts")
RANDOM_SUITES = ("random", "random-blocks")
SUITES = (
    *("gemm", "random", "layouts", "quantize", "linear", *SPARSE_SUITES),
    *("blocks", "random-blocks", "grouped", "grouped-blocks", "formats", *LAYER_SUITES),
)
# Each peer's package.
PEERS = {
    "torch": "torch",
    "bfloat16": "torch",
    "MSLK": "mslk",
    "DeepGEMM": "deep_gemm",
    "Humming": "humming",
    "FlashInfer": "flashinfer",
    "torchao": "torchao",
    "numpy": "numpy",
    "JAX": "jax",
}
REGIMES = ("decode", "mid", "large")

_LAYERS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (1280, 8192))
_TOKENS = (1, 16, 64, 128, 256, 1024, 4096)
_MODEL, _HIDDEN = 4096, 14336
_EXPERT_LAYERS = ((3072, 4096), (4096, 1536), (_MODEL, _HIDDEN))
_EXPERTS = (8, 128)
_ROUTED_TOKENS = (64, 512, 2048, 8192)
_RANDOM_SHAPES = 30
_ALIGNMENT = 16


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def regime(self) -> str:
        return "decode" if self.m <= 64 else "mid" if self.m <= 1024 else "large"

    def aligned(self) -> Shape:
        """With N and K at the nearest multiples of 16."""
        n, k = (max(1, round(size / _ALIGNMENT)) * _ALIGNMENT for size in (self.n, self.k))
        return Shape(self.m, n, k)


def default_shapes(suite: str, gpu: bool) -> list[Shape]:
    if suite in RANDOM_SUITES:
        return _random_shapes(8192, (512, 32768)) if gpu else _random_shapes(512, (256, 4096))
    if suite == "layouts":
        size = 4096 if gpu else 512
        return [Shape(size, size + n, size + k) for n, k in ((1, 3), (1, 0), (0, 3), (0, 0))]
    if suite == "quantize":
        return [Shape(8192, 1, 8192) if gpu else Shape(2048, 1, 4096), Shape(16, 1, 4096)]
    if suite == "selective":
        return [Shape(m, _MODEL, _HIDDEN) for m in ((1, 8, 32) if gpu else (1, 8))]
    if suite == "feed-forward":
        sides = (_HIDDEN, _MODEL) if gpu else (4096, 1024)
        return [Shape(m, *sides) for m in ((1, 8, 32, 256, 1024, 4096) if gpu else (1, 8, 256))]
    if suite == "layer":
        return (
            [Shape(m, _HIDDEN, _MODEL) for m in _TOKENS] if gpu else [Shape(m, 3584, 1024) for m in (1, 128)]
        )
    if suite == "experts":
        models = ((768, 2048), (_HIDDEN, _MODEL)) if gpu else ((256, 512),)
        return [Shape(m, n, k) for n, k in models for m in (_TOKENS if gpu else (1, 128))]
    if suite == "formats":
        return [Shape(m, _MODEL, _MODEL) for m in (16, 256, 2048)] if gpu else [Shape(16, 1024, 2048)]
    if suite.startswith("grouped"):
        tokens, layers = (_ROUTED_TOKENS, _EXPERT_LAYERS) if gpu else ((64, 512), ((768, 1024),))
        return [Shape(m, n, k) for m in tokens for n, k in layers]
    if gpu:
        fewest = 1024 if suite in SPARSE_SUITES[:3] else 1
        return [Shape(m, n, k) for m in _TOKENS if m >= fewest for n, k in _LAYERS] + [
            Shape(8192, 8192, 8192)
        ]
    return [Shape(1, 4096, 4096), Shape(16, 4096, 4096), Shape(256, 1024, 2048), Shape(2048, 512, 1024)]


def expert_counts(shape: Shape) -> list[int]:
    """The numbers of experts to measure.

    No model has many large ones, and some peers can't index 2^31 weights.
    """
    return [count for count in _EXPERTS if count == _EXPERTS[0] or count * shape.n * shape.k < 2**31]


def chosen_experts(shape: Shape) -> tuple[int, int]:
    """How many a token chooses, and of how many. Models have many narrow experts, or a few wide ones."""
    return (8, 128) if shape.n < shape.k else (2, 8)


def _random_shapes(largest_m: int, sides: tuple[int, int]) -> list[Shape]:
    # Python keeps the sequence of Random.random() the same across versions, which numpy doesn't promise.
    generator = random.Random(0)

    def log_uniform(low: int, high: int) -> int:
        return round(low * math.pow(high / low, generator.random()))

    return sorted(
        Shape(log_uniform(1, largest_m), log_uniform(*sides), log_uniform(*sides)).aligned()
        for _ in range(_RANDOM_SHAPES)
    )
