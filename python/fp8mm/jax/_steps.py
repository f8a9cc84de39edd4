"""The steps between products, in plain JAX. Each computes in float32, and keeps only its inputs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from fp8mm.jax._varying import varying_alike

Array = jax.Array

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "relu2": lambda x: jnp.square(jax.nn.relu(x)),
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
}
_GATES = {"swiglu": "silu", "geglu": "gelu_tanh"}


def activate(x: Array, activation: str) -> Array:
    def compute(x: Array) -> Array:
        values = x.astype(jnp.float32)
        if activation not in _GATES:
            return _FUNCTIONS[activation](values).astype(x.dtype)
        gate, up = jnp.split(values, 2, -1)
        return (_FUNCTIONS[_GATES[activation]](gate) * up).astype(x.dtype)

    y: Array = jax.checkpoint(compute)(x)
    return y


def normalize(x: Array, weight: Array | None, eps: float) -> Array:
    def compute(x: Array, weight: Array | None) -> Array:
        values = x.astype(jnp.float32)
        values *= jax.lax.rsqrt(jnp.square(values).mean(-1, keepdims=True) + eps)
        return (values if weight is None else values * weight).astype(x.dtype)

    if weight is not None and any((sharding := jax.typeof(weight).sharding).spec):
        # JAX refuses to broadcast a weight that is split over an explicit axis which also splits the rows.
        weight = jax.sharding.reshard(weight, sharding.update(spec=jax.P()))  # type: ignore[no-untyped-call]
    y: Array = jax.checkpoint(compute)(x, weight)
    return y


def spread(x: Array, items: Array, slots: Array) -> Array:
    """As `Layers.spread`."""
    rows, top = slots.shape
    return _gather(x, items // top if top else items + rows, slots)


def combine(y: Array, items: Array, slots: Array, weights: Array | None) -> Array:
    """As `Layers.combine`."""
    chosen = _gather(y, slots.reshape(-1), items[:, None])
    result: Array = (
        chosen if weights is None else _weighted_sum(chosen.reshape(*slots.shape, y.shape[1]), weights)
    )
    return result


@jax.checkpoint
def _weighted_sum(x: Array, weights: Array) -> Array:
    return (x.astype(jnp.float32) * weights[..., None]).sum(1).astype(x.dtype)


def _gather(x: Array, index: Array, inverse: Array) -> Array:
    """Rows `index` of `x`, and zeros past its end. Row i of `inverse` lists where row i of `x` goes.

    Its gradient is a gather too, as a scatter adds in no fixed order on a GPU.
    """
    return _take(*varying_alike((x, index, inverse)))


@jax.custom_vjp
def _take(x: Array, index: Array, inverse: Array) -> Array:
    return _rows_or_zeros(x, index)


def _take_backward(inverse: Array, dy: Array) -> tuple[Any, None, None]:
    return _rows_or_zeros(dy, inverse).sum(1, dtype=jnp.float32).astype(dy.dtype), None, None


_take.defvjp(lambda x, index, inverse: (_rows_or_zeros(x, index), inverse), _take_backward)


def _rows_or_zeros(x: Array, index: Array) -> Array:
    # JAX refuses to gather from an array without rows.
    rows = x if x.shape[0] else jnp.pad(x, ((0, 1), (0, 0)))
    return jnp.take(rows, index, axis=0, mode="fill", fill_value=0)
