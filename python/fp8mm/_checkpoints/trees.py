"""Flattens nested tensors, such as a JAX model's parameters, to the dotted names of a checkpoint."""

import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.tensor_file import METADATA
from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24

_MAX_DEPTH = 100


class Leaf(NamedTuple):
    value: Any
    # How the caller would write it, such as "tensors['layers'][0]".
    argument: str


def flatten(tensors: Any) -> dict[str, Leaf]:
    if _is_list(tensors) or _children(tensors) is None:
        raise InvalidArgument(f"tensors is a {type(tensors).__name__}; pass a mapping from name to tensor")
    leaves: dict[str, Leaf] = {}
    for keys, leaf in _leaves(tensors, (), "tensors"):
        name = ".".join(keys)
        if name == METADATA:
            raise InvalidArgument(f"tensors has the key {name!r}, which safetensors reserves; rename it")
        if name in leaves:
            raise InvalidArgument(
                f"{leaves[name].argument} and {leaf.argument} would both be saved as {name!r}; rename one"
            )
        leaves[name] = leaf
    return leaves


def _leaves(node: Any, keys: tuple[str, ...], argument: str) -> Iterator[tuple[tuple[str, ...], Leaf]]:
    children = _children(node)
    if children is None:
        yield keys, Leaf(node, argument)
        return
    if len(keys) > _MAX_DEPTH:
        raise InvalidArgument(f"tensors[{keys[0]!r}] holds itself, or is over {_MAX_DEPTH} levels deep")
    for key, child in children:
        is_text = isinstance(key, str) and key.encode(errors="replace").decode() == key
        if not is_text and not (keys and isinstance(key, int)):
            raise InvalidArgument(f"{argument} has the key {brief(key)}; a name is text")
        # As in JAX, None is a tree without leaves, such as the bias of a layer that has none.
        if child is not None:
            yield from _leaves(child, (*keys, str(key)), f"{argument}[{key!r}]")


def _children(node: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(node, Mapping):
        return list(node.items())
    if isinstance(node, Quantized | Sparse24) or hasattr(type(node), "__dlpack__"):
        return None
    if _is_list(node):
        # A list of numbers was meant as an array.
        return None if any(isinstance(each, numbers.Number) for each in node) else list(enumerate(node))
    if isinstance(node, tuple):
        return list(zip(node._fields, node, strict=True))  # type: ignore[attr-defined]
    jax = sys.modules.get("jax")
    if jax is None:
        return None
    found = jax.tree_util.tree_leaves_with_path(node, is_leaf=lambda each: each is not node)
    if any(child is node for _, child in found):
        return None
    return [(jax.tree_util.keystr(path, simple=True), child) for path, child in found]


def _is_list(node: Any) -> bool:
    return isinstance(node, list | tuple) and not hasattr(node, "_fields")
