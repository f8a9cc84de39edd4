"""The CPU figures of docs/performance.md: products at N = K = 4096 beside other libraries, and quantising.

Every library takes its number of threads from the affinity mask, so choose them with taskset:

    taskset -c 0 python benchmarks/cpu.py --growth --weight-only
    FP8MM_CPU_ISA=avx512 taskset -c 0,1 python benchmarks/cpu.py --frameworks
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import fp8mm

SIZE = 4096
ROWS = (1, 16, 512)
ROUNDS = 7
LARGEST = 448
# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.15

Calls = dict[str, Callable[[], object]]


def race(calls: Calls) -> dict[str, float]:
    """Median milliseconds, with the contenders taking turns and the first call of each turn left out."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            call()
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def report(label: str, times: dict[str, float]) -> None:
    """Prints the times. Each but the first is followed by its ratio to the first."""
    (first, base), *others = times.items()
    cells = [f"{name} {each:.3g} ms ({each / base:.2f})" for name, each in others]
    print(f"{label}: {first} {base:.3g} ms", *cells, sep="; ", flush=True)


def random_rows(rows: int, cols: int) -> Any:
    return np.random.default_rng(rows + cols).standard_normal((rows, cols), np.float32)


def product(m: int, n: int, k: int) -> Callable[[], object]:
    a, b = fp8mm.quantize(random_rows(m, k)), fp8mm.quantize(random_rows(n, k))
    out = np.empty((m, n), np.float32)
    return lambda: fp8mm.linear(a, b, out=out)


def layers(m: int) -> Calls:
    x, w = random_rows(m, SIZE), fp8mm.quantize(random_rows(SIZE, SIZE))
    halves, out = x.astype(ml_dtypes.bfloat16), np.empty((m, SIZE), np.float32)
    return {
        "quantised input": lambda: fp8mm.linear(x, w, out=out),
        "weight-only bfloat16": lambda: fp8mm.linear(halves, w, out=out, weight_only=True),
        "weight-only float32": lambda: fp8mm.linear(x, w, out=out, weight_only=True),
    }


def numpy_product(m: int) -> Callable[[], object]:
    a, b = (fp8mm.dequantize(fp8mm.quantize(random_rows(rows, SIZE))) for rows in (m, SIZE))
    out = np.empty((m, SIZE), np.float32)
    return lambda: np.matmul(a, b.T, out=out)


def framework_products(m: int) -> Calls:
    import jax
    import torch

    a, b = random_rows(m, SIZE), random_rows(SIZE, SIZE)
    a8, b8, a16, b16 = (
        torch.from_numpy(x).to(t) for t in (torch.float8_e4m3fn, torch.bfloat16) for x in (a, b)
    )
    one = torch.ones(())
    cpu = jax.devices("cpu")[0]
    dot = jax.jit(lambda x, y: jax.lax.dot_general(x, y, (((1,), (1,)), ((), ())), None, np.float32))
    codes, halves = (
        jax.device_put([a.astype(dtype), b.astype(dtype)], cpu)
        for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16)
    )
    return {
        "torch FP8": lambda: torch._scaled_mm(a8, b8.T, one, one, out_dtype=torch.float32),
        "torch bfloat16": lambda: a16 @ b16.T,
        "JAX FP8": lambda: dot(*codes).block_until_ready(),
        "JAX bfloat16": lambda: dot(*halves).block_until_ready(),
    }


def numpy_quantize(x: Any) -> Any:
    scale = np.abs(x).max(axis=1, keepdims=True) / LARGEST
    return np.clip(x / scale, -LARGEST, LARGEST).astype(ml_dtypes.float8_e4m3fn), scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frameworks", action="store_true", help="also time torch and JAX")
    parser.add_argument("--growth", action="store_true", help="also time M, N and K ten times as large")
    parser.add_argument("--weight-only", action="store_true", help="also time linear with weight_only")
    options = parser.parse_args()
    for m in ROWS:
        calls = {"fp8mm": product(m, SIZE, SIZE), "numpy": numpy_product(m)}
        report(f"M = {m}", race(calls | (framework_products(m) if options.frameworks else {})))
    x = random_rows(SIZE, SIZE)
    report("Quantising", race({"fp8mm": lambda: fp8mm.quantize(x), "numpy": lambda: numpy_quantize(x)}))
    for m in ROWS if options.weight_only else ():
        report(f"M = {m}", race(layers(m)))
    for m in ROWS if options.growth else ():
        shapes = {"as it is": (m, SIZE, SIZE), "10 N": (m, 10 * SIZE, SIZE), "10 K": (m, SIZE, 10 * SIZE)}
        shapes["10 M"] = (10 * m, SIZE, SIZE)
        report(f"M = {m}", race({name: product(*shape) for name, shape in shapes.items()}))


if __name__ == "__main__":
    main()
