"""Makes Quantized and Sparse24 pytrees of JAX, whether that is imported before or after the first is made."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar, Self

# None stands for a size that is free to change.
Sizes = tuple[int | None, ...]

_arranged = False


class Tree:
    """JAX may split or join the leaves, as shard_map does. That keeps the values only along whole blocks."""

    __slots__ = ()
    _LEAVES: ClassVar[tuple[str, ...]]
    _SIZES: ClassVar[str]  # The slot that `_restore_sizes` sets.

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        # Unpickling comes here too. A weight made of numpy arrays may be the first thing that jit sees.
        if not _arranged:
            _arrange()
        return super().__new__(cls)

    def _fixed_sizes(self) -> Sizes:
        """The sizes that end inside a block, and so have to stay."""
        raise NotImplementedError

    def _restore_sizes(self, fixed: Sizes) -> None:
        """Takes note of new leaves, which may be placeholders. If they don't fit, using them raises."""
        raise NotImplementedError


def _arrange() -> None:
    global _arranged
    if sys.modules.get("jax"):
        _register()
    else:
        sys.meta_path.insert(0, _AfterJax())
    _arranged = True


def _register() -> None:
    from fp8mm._frameworks.jax_pytrees import register

    for cls in Tree.__subclasses__():
        register(cls)


class _AfterJax:
    """Leaves finding JAX to the other finders, and registers once it has loaded. JAX offers no such hook."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "jax":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterJax))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == "jax":
                    _register()

            loader.exec_module = execute_and_register
        return spec
