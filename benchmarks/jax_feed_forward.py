"""Times a jitted feed-forward block, relu(x @ up.T) @ down.T, in bfloat16, XLA's own FP8 and fp8mm.

One call runs several blocks with different weights, so the weights come from memory, not from the cache, and
the device has work while the host queues the next call. Results are checked first. The contenders take turns,
and a time is the median of the rounds, for one block.
"""

import argparse
import functools
import math
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import fp8mm
import fp8mm.jax

ROUNDS = 5
E4M3_LARGEST = 448.0
# Rounding both operands of a product to e4m3 moves a row by about 4% of its length. No result is more than
# two products deep, and a wrong row is off by 100% or so.
TOLERANCE = 0.1

Linear = Callable[..., Array]
Contenders = dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]


def bfloat16_linear(x: Array, weight: Array, activation: str | None = None) -> Array:
    return (jax.nn.relu(x) if activation else x) @ weight.T


def xla_linear(x: Array, w: fp8mm.Quantized, activation: str | None = None) -> Array:
    """XLA's own FP8, with x scaled like w.

    It hands tensor scales to cuBLAS; row scales follow the product.
    """
    x = (jax.nn.relu(x) if activation else x).astype(jnp.float32)
    amax = abs(x).max(-1, keepdims=True) if w.block == "row" else abs(x).max()
    scale = jnp.maximum(amax / E4M3_LARGEST, np.finfo(np.float32).tiny)
    a = jnp.clip(x / scale, -E4M3_LARGEST, E4M3_LARGEST).astype(jnp.float8_e4m3fn)
    if w.block == "row":
        sums = jnp.einsum("mk,nk->mn", a, w.data, preferred_element_type=jnp.bfloat16)
        return jnp.asarray(sums * scale * w.scale.T, jnp.bfloat16)
    a, b = (q.astype(jnp.bfloat16) * s.astype(jnp.bfloat16) for q, s in ((a, scale), (w.data, w.scale)))
    return jnp.einsum("mk,nk->mn", a, b)


def chain(linear: Linear, x: Array, layers: list[Any]) -> list[Array]:
    """Each block's result, which is the next one's input."""
    results = [x]
    for up, down in layers:
        results.append(linear(linear(results[-1], up), down, activation="relu"))
    return results[1:]


def both_passes(linear: Linear, x: Array, dy: Array, layer: Any, active: Array | None = None) -> Any:
    """A block's result and its three gradients, and the hidden values. `active` replaces ReLU's choice."""

    def block(x: Array, up: Array, down: Array) -> tuple[Array, Array]:
        hidden = linear(x, up)
        hidden = jax.nn.relu(hidden) if active is None else hidden * active
        return linear(hidden, down), hidden

    y, backward, hidden = jax.vjp(block, x, *layer, has_aux=True)
    return (y, *backward(dy)), hidden


def training(linear: Linear, batches: list[Any], layers: list[Any]) -> list[Any]:
    return [both_passes(linear, x, dy, layer) for (x, dy), layer in zip(batches, layers, strict=True)]


def worst_row(actual: Array, expected: Array) -> Array:
    actual, expected = actual.astype(jnp.float32), expected.astype(jnp.float32)
    return jnp.asarray((jnp.linalg.norm(actual - expected, axis=1) / jnp.linalg.norm(expected, axis=1)).max())


@jax.jit
def block_error(y: Array, x: Array, layer: Any) -> Array:
    return worst_row(y, *chain(bfloat16_linear, x, [layer]))


@jax.jit
def training_error(outputs: Any, batch: Any, layer: Any) -> Array:
    # Rounding flips ReLU's choice near zero, which moves a gradient far more than the rounding itself.
    results, hidden = outputs
    expected, _ = both_passes(bfloat16_linear, batch[0], batch[1], layer, hidden > 0)
    return jnp.stack(list(map(worst_row, results, expected))).max()


def elapsed(call: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        results = call()
    jax.block_until_ready(results)  # type: ignore[no-untyped-call]
    return time.perf_counter() - start


def compare(title: str, contenders: Contenders, errors: Callable[[Any], Any], seconds: float) -> None:
    with ThreadPoolExecutor() as pool:
        jobs = {
            name: pool.submit(jax.jit(f).lower(*inputs).compile) for name, (f, inputs) in contenders.items()
        }
    calls = {name: functools.partial(job.result(), *contenders[name][1]) for name, job in jobs.items()}
    worst, counts = {}, {}
    for name, call in calls.items():
        by_block = [float(error) for error in errors(call())]
        if not all(error < TOLERANCE for error in by_block):
            sys.exit(f"{title}: {name} is wrong; its worst rows are off by {by_block} of their length")
        worst[name], counts[name] = max(by_block), max(2, math.ceil(seconds / (elapsed(call, 2) / 2)))
    rounds = [{name: elapsed(calls[name], n) / n for name, n in counts.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) / len(by_block) for name in calls}
    xla = min((times[name] for name in times if name.startswith("XLA")), default=None)
    print(f"\n{title}, {len(by_block)} blocks a call")
    for name, each in times.items():
        ratios = f"{times['bfloat16'] / each:5.2f} x bfloat16" + (f"  {xla / each:5.2f} x XLA" if xla else "")
        print(f"  {name:24}{each * 1e6:10.1f} us  {ratios}  worst row {worst[name]:.1%}", flush=True)


@functools.partial(jax.jit, static_argnums=(1, 2))
def normal(seed: int, rows: int, cols: int, deviation: float = 1.0) -> Array:
    return (jax.random.normal(jax.random.key(seed), (rows, cols)) * deviation).astype(jnp.bfloat16)


def compare_inference(x: Array, layers: list[Any], seconds: float) -> None:
    by_row, by_tensor = (
        jax.tree.map(functools.partial(fp8mm.quantize, block=b), layers) for b in ("row", "tensor")
    )
    linears: dict[str, tuple[Linear, Any]] = {
        "bfloat16": (bfloat16_linear, layers),
        "XLA, row scales": (xla_linear, by_row),
        "XLA, tensor scales": (xla_linear, by_tensor),
        "fp8mm": (fp8mm.linear, by_row),
        "fp8mm, fast_accum": (functools.partial(fp8mm.linear, fast_accum=True), by_row),
        "fp8mm, constant_weights": (functools.partial(fp8mm.linear, constant_weights=True), by_row),
    }
    contenders: Contenders = {name: (functools.partial(chain, f), (x, w)) for name, (f, w) in linears.items()}
    compare(f"{len(x)} tokens", contenders, lambda ys: map(block_error, ys, [x, *ys], layers), seconds)


def compare_training(batches: list[Any], layers: list[Any], seconds: float) -> None:
    linears: dict[str, Linear] = {"bfloat16": bfloat16_linear, "fp8mm": fp8mm.jax.linear}
    contenders: Contenders = {
        n: (functools.partial(training, f), (batches, layers)) for n, f in linears.items()
    }
    title = f"Forward and backward, {len(batches[0][0])} tokens"
    compare(title, contenders, lambda outputs: map(training_error, outputs, batches, layers), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--hidden", type=int, default=14336)
    parser.add_argument("--tokens", type=int, nargs="*", default=[16, 4096], help="for inference")
    parser.add_argument("--training-tokens", type=int, nargs="*", default=[8192])
    parser.add_argument("--layers", type=int, default=12, help="blocks in a call for inference")
    parser.add_argument("--seconds", type=float, default=0.04, help="one contender's turn in a round")
    options = parser.parse_args()
    width, hidden = options.width, options.hidden
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {width} by {hidden}")

    # These deviations keep the values' size from block to block.
    layers = [
        (normal(2 * i, hidden, width, width**-0.5), normal(2 * i + 1, width, hidden, (hidden / 2) ** -0.5))
        for i in range(options.layers)
    ]
    for tokens in options.tokens:
        compare_inference(normal(-1, tokens, width), layers, options.seconds)
    trained = layers[:2]
    for tokens in options.training_tokens:
        batches = [[normal(-2 * i - j, tokens, width) for j in (1, 2)] for i in range(len(trained))]
        compare_training(batches, trained, options.seconds)


if __name__ == "__main__":
    main()
