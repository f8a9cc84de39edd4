"""The array functions that torch and jax.numpy spell differently."""

from typing import Any

from fp8mm._bindings import Array


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype) if hasattr(x, "astype") else x.to(dtype)


def arange(xp: Any, count: int, like: Array) -> Array:
    """`arange` on the device of `like`. JAX moves a new array to where it is used; torch has to be told."""
    return xp.arange(count) if hasattr(like, "astype") else xp.arange(count, device=like.device)


def count_up_to(xp: Any, ordered: Array, limits: Array) -> Array:
    """For each of `limits`, the number of the sorted integers `ordered` that are at most that."""
    if hasattr(ordered, "astype"):
        # JAX 0.10.2's searchsorted fails under vmap along explicit axes, and in a partly manual mesh.
        return (ordered <= limits[:, None]).sum(1, dtype=xp.int32)
    return xp.searchsorted(ordered, limits, side="right")
