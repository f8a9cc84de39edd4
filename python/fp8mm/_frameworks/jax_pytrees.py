"""Registers weights as JAX pytrees. JAX rebuilds them around placeholders, so no leaf is ever refused."""

import threading
from collections.abc import Mapping
from typing import Any

from jax import tree_util

_registered: set[type[Any]] = set()
_lock = threading.Lock()


def register(cls: type[Any]) -> None:
    """`cls` is a `_pytrees.Tree`."""
    leaves = cls._LEAVES
    static = tuple(name for name in cls.__slots__ if name not in (*leaves, cls._SIZES))
    keys = tuple(map(tree_util.GetAttrKey, leaves))

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = [getattr(node, name) for name in static]
        return [getattr(node, name) for name in leaves], (*values, node._fixed_sizes())

    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        arrays, values = flatten(node)
        return list(zip(keys, arrays, strict=True)), values

    def unflatten(values: tuple[Any, ...], arrays: Any) -> Any:
        node = object.__new__(cls)
        for name, value in zip(leaves + static, (*arrays, *values[:-1]), strict=True):
            setattr(node, name, value)
        node._restore_sizes(values[-1])
        return node

    with _lock:
        if cls not in _registered:
            tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
            _registered.add(cls)


def register_mapping(cls: type[Mapping[str, Any]]) -> None:
    """Registers a read-only mapping, which comes back from JAX as a dict."""

    def flatten_with_keys(mapping: Any) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        names = tuple(sorted(mapping))
        return [(tree_util.DictKey(name), mapping[name]) for name in names], names

    def unflatten(names: tuple[str, ...], values: Any) -> Any:
        return dict(zip(names, values, strict=True))

    tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten)
