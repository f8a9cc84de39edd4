"""The two array functions that torch and jax.numpy spell differently."""

from typing import Any

from fp8mm._bindings import Array


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype) if hasattr(x, "astype") else x.to(dtype)


def arange(xp: Any, count: int, like: Array) -> Array:
    """`arange` on the device of `like`. JAX moves a new array to where it is used; torch has to be told."""
    return xp.arange(count) if hasattr(like, "astype") else xp.arange(count, device=like.device)
