"""The shapes of each suite. A CPU gets smaller ones, or a run would take hours."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

SUITES = ("gemm", "random", "layouts", "quantize", "linear")
REGIMES = ("decode", "mid", "large")

_LAYERS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (1280, 8192))
_TOKENS = (1, 16, 64, 128, 256, 1024, 4096)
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
    if suite == "random":
        return _random_shapes(8192, (512, 32768)) if gpu else _random_shapes(512, (256, 4096))
    if suite == "layouts":
        size = 4096 if gpu else 512
        return [Shape(size, size + n, size + k) for n, k in ((1, 3), (1, 0), (0, 3), (0, 0))]
    if suite == "quantize":
        return [Shape(8192, 1, 8192) if gpu else Shape(2048, 1, 4096), Shape(16, 1, 4096)]
    if gpu:
        return [Shape(m, n, k) for m in _TOKENS for n, k in _LAYERS] + [Shape(8192, 8192, 8192)]
    return [Shape(1, 4096, 4096), Shape(16, 4096, 4096), Shape(256, 1024, 2048), Shape(2048, 512, 1024)]


def _random_shapes(largest_m: int, sides: tuple[int, int]) -> list[Shape]:
    # Python keeps the sequence of Random.random() the same across versions, which numpy doesn't promise.
    generator = random.Random(0)

    def log_uniform(low: int, high: int) -> int:
        return round(low * math.pow(high / low, generator.random()))

    return sorted(
        Shape(log_uniform(1, largest_m), log_uniform(*sides), log_uniform(*sides)).aligned()
        for _ in range(_RANDOM_SHAPES)
    )
