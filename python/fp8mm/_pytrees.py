"""Makes weights and norms pytrees of JAX and torch, whether those are imported before or after fp8mm."""

import importlib
from typing import Any, ClassVar, Self

from fp8mm._after_import import after_import

# None stands for a size that is free to change.
Sizes = tuple[int | None, ...]


class Tree:
    """The base of fp8mm's pytrees, whose arrays are the attributes that `_LEAVES` names.

    JAX may split or join those leaves, as shard_map does. That keeps the values only along whole blocks.
    """

    __slots__ = ()
    _LEAVES: ClassVar[tuple[str, ...]]
    _SIZES: ClassVar[str] = ""  # The slot that `_restore_sizes` sets, if there is one.

    def _copy(self) -> Self:
        """`copy.copy`, in a form that torch.compile can trace."""
        copy = object.__new__(type(self))
        names: tuple[str, ...] = type(self).__slots__
        for name in names:
            setattr(copy, name, getattr(self, name))
        return copy

    def _fixed_sizes(self) -> Sizes:
        """The sizes that must not change because they end inside a block, with None for the others."""
        return ()

    def _restore_sizes(self, fixed: Sizes) -> None:
        """Checks new leaves, which may be placeholders, against `fixed`. A misfit raises only when used."""


def leaf_bytes(tree: Tree) -> int:
    return sum(int(leaf.nbytes) for name in tree._LEAVES if (leaf := getattr(tree, name)) is not None)


def restore_pickled(weight: Any, state: tuple[None, dict[str, Any]]) -> None:
    """`__setstate__` for weights. It fills in `weight_only`, which version 0.1 didn't pickle."""
    for name, value in {"weight_only": False, **state[1]}.items():
        setattr(weight, name, value)


def register_when_imported() -> None:
    after_import("jax", _register_with_jax)
    after_import("flax", _register_with_flax)
    # Both torch.compile and torch.export import this, also to load a saved program.
    after_import("torch._dynamo", _register_with_torch)


def _register_with_torch() -> None:
    importlib.import_module("fp8mm._frameworks.torch")
    from fp8mm._frameworks.torch_pytrees import register

    for cls in Tree.__subclasses__():
        register(cls)


def _register_with_jax() -> None:
    from fp8mm._frameworks.jax_pytrees import register

    for cls in Tree.__subclasses__():
        register(cls)


def _register_with_flax() -> None:
    from fp8mm._frameworks.flax_state import register

    for cls in Tree.__subclasses__():
        register(cls)
