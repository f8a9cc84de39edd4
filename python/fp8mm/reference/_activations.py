"""The norm and the activations, exactly, on float64 values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm.reference._types import Array, on_host, read_floats


def _relu(x: Array) -> Array:
    return np.where(x <= 0, 0.0, x)


def _silu(x: Array) -> Array:
    return np.asarray(x / (1 + np.exp(-x)))


def _gelu(x: Array) -> Array:
    return np.asarray(x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2)


def _gelu_tanh(x: Array) -> Array:
    """Uses the identity (1 + tanh(u)) / 2 = sigmoid(2u), whose right side doesn't cancel for negative u."""
    return np.asarray(x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


GATED: dict[str, Callable[[Array], Array]] = {"swiglu": _silu, "geglu": _gelu_tanh}
CURVES: dict[str, Callable[[Array], Array]] = {
    "relu": _relu,
    "relu2": lambda x: _relu(x) ** 2,
    "silu": _silu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    **GATED,
}


def activate(x: Array, activation: str | None, argument: str = "activation") -> Array:
    if activation is None:
        return x
    if activation not in CURVES:
        raise InvalidArgument(f"{argument} is {activation!r}; pass one of {', '.join(CURVES)}, or None")
    if activation not in GATED:
        return CURVES[activation](x)
    if x.shape[-1] % 2:
        raise InvalidArgument(
            f"{argument} is {activation!r} on {x.shape[-1]} columns; pass the gates and then as many ups"
        )
    gate, up = np.split(x, 2, axis=-1)
    return np.asarray(CURVES[activation](gate) * up)


def prepare(x: Any, norm: Any, activation: str | None) -> Array:
    """`norm(x)` or `activation(x)`, rounded to float32."""
    if norm is None:
        y = on_host(x) if activation is None else activate(read_floats(x), activation)
        return y.astype(np.float32)
    if activation is not None:
        raise InvalidArgument(f"activation is {activation!r}, but norm is set too; drop one")
    y = read_floats(x)
    y = y / np.sqrt((y * y).sum(axis=-1, keepdims=True) / y.shape[-1] + read_floats(norm.eps))
    if norm.weight is not None:
        weight = read_floats(norm.weight)
        if weight.size != y.shape[-1]:
            raise InvalidArgument(
                f"norm.weight has {weight.size} elements, but x has {y.shape[-1]} columns; pass one for each"
            )
        y = y * weight.reshape(-1)
    return np.asarray(y, np.float32)
