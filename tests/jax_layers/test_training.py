"""Training in FP8 ends where bfloat16 does, and the timing script runs."""

import itertools
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402

import fp8mm.jax  # noqa: E402

SIZES, STEPS, BATCH, HELD_OUT = (32, 128, 128, 16), 600, 128, 4096
BENCHMARK = str(Path(__file__).parents[2] / "benchmarks" / "jax_feed_forward.py")


def bfloat16_linear(x, weight, bias):
    return x @ weight.astype(jnp.bfloat16).T + bias.astype(jnp.bfloat16)


def task(seed):
    """Labels from a random network, without noise: a loss is all the model's own."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(STEPS * BATCH + HELD_OUT, SIZES[0])).astype(jnp.bfloat16)
    hidden = np.tanh(x.astype(np.float32) @ rng.normal(0, 0.3, (SIZES[0], 64)))
    labels = (hidden @ rng.normal(size=(64, SIZES[-1]))).argmax(1)
    layers = [(rng.normal(0, k**-0.5, (n, k)), np.zeros(n)) for k, n in itertools.pairwise(SIZES)]
    return layers, x, labels


def train(linear, layers, x, labels):
    """The held-out loss before and after gradient descent with momentum, on float32 weights."""

    def loss(layers, x, labels):
        for layer in layers[:-1]:
            x = jax.nn.relu(linear(x, *layer))
        logits = jax.nn.log_softmax(linear(x, *layers[-1]).astype(jnp.float32))
        return -jnp.take_along_axis(logits, labels[:, None], 1).mean()

    def step(state, batch):
        (layers, velocity), (rate, *examples) = state, batch
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, jax.grad(loss)(layers, *examples))
        return (jax.tree.map(lambda p, v: p - rate * v, layers, velocity), velocity), None

    batches = (
        jnp.linspace(0.1, 0, STEPS),
        *(a[HELD_OUT:].reshape(STEPS, BATCH, *a.shape[1:]) for a in (x, labels)),
    )
    (trained, _), _ = jax.lax.scan(step, (layers, jax.tree.map(jnp.zeros_like, layers)), batches)
    return [loss(each, x[:HELD_OUT], labels[:HELD_OUT]) for each in (layers, trained)]


def test_an_mlp_ends_within_five_percent_of_bfloat16(place):
    problem = jax.tree.map(place.put, task(seed=0))
    start, expected = jax.jit(train, static_argnums=0)(bfloat16_linear, *problem)
    _, loss = jax.jit(train, static_argnums=0)(fp8mm.jax.linear, *problem)
    print(f"from {start:.4f} to {expected:.4f} in bfloat16 and {loss:.4f} in FP8")
    assert expected < start / 2 and abs(loss / expected - 1) < 0.05


def run_benchmark(monkeypatch):
    sizes = ["--width", "256", "--hidden", "512", "--tokens", "16", "--training-tokens", "256"]
    monkeypatch.setattr(sys, "argv", [BENCHMARK, *sizes, "--layers", "2", "--seconds", "0"])
    with jax.default_device(jax.devices("cpu")[0]):
        runpy.run_path(BENCHMARK, run_name="__main__")


def test_the_timing_script(monkeypatch, capsys):
    run_benchmark(monkeypatch)
    names = [line.split("  ")[1] for line in capsys.readouterr().out.splitlines() if " us " in line]
    assert names.count("bfloat16") == names.count("fp8mm") == 2 and "XLA, row scales" in names


def test_the_timing_script_refuses_one_wrong_row(monkeypatch):
    linear = fp8mm.linear
    monkeypatch.setattr(
        fp8mm, "linear", lambda *arguments, **options: linear(*arguments, **options).at[3].set(0)
    )
    with pytest.raises(SystemExit, match="fp8mm is wrong"):
        run_benchmark(monkeypatch)
