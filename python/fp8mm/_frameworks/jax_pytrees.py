"""Quantized and Sparse24 as pytrees. JAX rebuilds them around placeholders, so nothing here checks a leaf."""

from typing import Any

from jax import tree_util

from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24


def _register(cls: type[Any], leaves: tuple[str, ...]) -> None:
    static = tuple(name for name in cls.__slots__ if name not in leaves)
    keys = tuple(map(tree_util.GetAttrKey, leaves))

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, name) for name in leaves], tuple([getattr(node, name) for name in static])

    def flatten_with_keys(node: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        arrays, values = flatten(node)
        return list(zip(keys, arrays, strict=True)), values

    def unflatten(values: tuple[Any, ...], arrays: Any) -> Any:
        node = object.__new__(cls)
        for name, value in zip(static + leaves, (*values, *arrays), strict=True):
            setattr(node, name, value)
        return node

    tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


_register(Quantized, ("data", "scale", "input_scale"))
_register(Sparse24, ("values", "meta", "scale", "input_scale"))
