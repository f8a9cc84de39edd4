"""Prints seeded random problems for time_kernels, one to a line: python problems.py COUNT [SEED]."""

import math
import random
import sys

# Each kind of product, and how often it comes. problem.hpp explains the words.
KINDS = {
    "fast": 22,
    "fast constant": 5,
    "fast layer": 4,
    "blocks layer": 2,
    "fast residual": 4,
    "fast swiglu": 6,
    "fast relu2": 2,
    "fast swiglu fp8": 3,
    "fast relu2 fp8": 1,
    "fast floats": 1,
    "fast floats norm": 2,
    "fast sparse_a": 3,
    "fast sparse_a hidden": 2,
    "fast relu2 sparse_d": 2,
    "fast sparse_b": 3,
    "blocks": 20,
    "blocks swiglu": 3,
    "blocks swiglu fp8": 2,
    "a_blocks residual": 5,
    "row_blocks": 2,
    "fast grouped": 6,
    "fast grouped swiglu": 2,
    "fast grouped gathered swiglu": 2,
    "fast grouped gathered swiglu fp8": 2,
    "blocks grouped": 4,
    "blocks grouped swiglu fp8": 1,
    "blocks grouped gathered swiglu fp8": 2,
    "a_blocks grouped": 2,
    "bfloat16": 8,
    "bfloat16 constant": 4,
    "bfloat16 grouped": 4,
    "bfloat16 blocks": 4,
    "bfloat16 blocks64": 2,
    "bfloat16 blocks32": 3,
    "bfloat16 e5m2": 1,
    "bfloat16 swiglu": 2,
    "bfloat16 columns": 2,
    "bfloat16 unaligned": 2,
    "float16": 4,
    "blocks64": 2,
    "blocks32": 3,
    "columns": 4,
    "columns blocks": 2,
    "columns swiglu": 1,
    "unaligned": 2,
    "columns unaligned": 2,
}
MOST_PRODUCTS = 2e11
MOST_WEIGHTS = 5e8


def draw(generator: random.Random, words: list[str]) -> tuple[int, int, int, int]:
    def size(low: int, high: int, step: int = 1) -> int:
        return step * round(math.exp(generator.uniform(math.log(low), math.log(high))) / step)

    step = generator.choice((16, 128, 128, 512, 512)) * (1 + ("swiglu" in words))
    n, k = size(max(step, 512), 32768, step), size(max(step, 512), 16384, step)
    if "grouped" in words:
        return size(8, 65536), n, k, size(4, 256)
    if "floats" in words:
        return 1, n, k, 0
    is_large = {"fp8", "sparse_a", "sparse_d"} & set(words) or generator.random() < 0.75
    return size(48, 8192, generator.choice((1, 64))) if is_large else size(1, 64), n, k, 0


def main(count: int, seed: int = 0) -> None:
    generator = random.Random(seed)
    for kind in generator.choices(list(KINDS), list(KINDS.values()), k=count):
        words = kind.split()
        while True:
            m, n, k, groups = draw(generator, words)
            if m * n * k <= MOST_PRODUCTS and groups * n * k <= MOST_WEIGHTS:
                break
        print(m, n, k, groups, *(word for word in words if word != "grouped"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
