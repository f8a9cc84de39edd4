"""Lets flax.serialization write weights and checkpoints. It has a registry of its own, apart from JAX's."""

import copy
from collections.abc import Mapping
from typing import Any

from flax import serialization

from fp8mm._errors import InvalidArgument


def register(cls: type[Any]) -> None:
    """Registers a `_pytrees.Tree`. As with flax's own classes, all but its arrays come from the target."""
    serialization.register_serialization_state(cls, _arrays, _restored, override=True)


def register_mapping(cls: type[Mapping[str, Any]]) -> None:
    serialization.register_serialization_state(
        cls,
        lambda mapping: serialization.to_state_dict(dict(mapping)),
        lambda mapping, state: serialization.from_state_dict(dict(mapping), state),
        override=True,
    )


def _arrays(node: Any) -> dict[str, Any]:
    return {name: array for name in node._LEAVES if (array := getattr(node, name)) is not None}


def _restored(target: Any, state: Any) -> Any:
    # Scales of another shape would belong to another block, and data of another type to another format.
    wanted, found = (_described(arrays, target._LEAVES[0]) for arrays in (_arrays(target), state))
    if found != wanted:
        raise InvalidArgument(
            f"the stored state at {serialization.current_path()} has {found}, but its target, {target!r}, "
            f"has {wanted}; pass a target that was made as the saved one was"
        )
    node = copy.copy(target)
    for name, array in state.items():
        setattr(node, name, array)
    return node


def _described(arrays: Any, typed: str) -> str:
    if not isinstance(arrays, Mapping):
        return f"a {type(arrays).__name__}"
    shapes = (f"{name} {list(getattr(arrays[name], 'shape', ()))}" for name in sorted(arrays))
    dtype = str(getattr(arrays.get(typed), "dtype", ""))
    return ", ".join(shapes) + (f" in {dtype}" if "8" in dtype else "")
