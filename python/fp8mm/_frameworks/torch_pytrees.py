"""Pytrees of torch, which let weights and norms be the inputs and results of an exported program."""

from typing import Any

import torch
from torch.utils import _pytree


def register(cls: type[Any]) -> None:
    """`cls` is a `_pytrees.Tree`."""
    leaves = cls._LEAVES
    static = tuple(name for name in cls.__slots__ if name not in (*leaves, cls._SIZES))

    def flatten(node: Any) -> tuple[list[Any], list[Any]]:
        values = [getattr(node, name) for name in static]
        return [getattr(node, name) for name in leaves], _as_lists([*values, node._fixed_sizes()])

    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
        arrays, context = flatten(node)
        return list(zip(map(_pytree.GetAttrKey, leaves), arrays, strict=True)), context

    def unflatten(arrays: Any, context: list[Any]) -> Any:
        node = object.__new__(cls)
        *values, sizes = (tuple(value) if isinstance(value, list) else value for value in context)
        for name, value in zip(leaves + static, (*arrays, *values), strict=True):
            setattr(node, name, value)
        node._restore_sizes(sizes)
        return node

    _pytree.register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=f"fp8mm.{cls.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )
    # A saved program holds its example inputs, so torch.load must be allowed to rebuild this class.
    torch.serialization.add_safe_globals([cls])


def _as_lists(values: list[Any]) -> list[Any]:
    """Turns tuples into lists, because a saved program holds the context as JSON, which has no tuples."""
    return [list(value) if isinstance(value, tuple) else value for value in values]
