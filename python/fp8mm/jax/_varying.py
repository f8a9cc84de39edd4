"""Marks the arrays inside a shard_map as varying along the same mesh axes."""

from typing import Any

import jax

from fp8mm._frameworks.jax_call import vary, varying_axes


def varying_alike(arrays: Any) -> Any:
    """Marks each array of a tree as varying wherever another is.

    The gradient of that mark is the psum that a replicated operand needs: x's in a column-parallel layer, and
    the weight's over a batch axis.
    """
    axes = frozenset[Any]().union(*map(varying_axes, jax.tree.leaves(arrays)))
    return jax.tree.map(lambda array: vary(array, axes), arrays)
