"""Makes Quantized and Sparse24 pytrees of JAX, whether that is imported before or after the first is made."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_arranged = False


def arrange() -> None:
    global _arranged
    if _arranged:
        return
    if sys.modules.get("jax"):
        _register()
    else:
        sys.meta_path.insert(0, _AfterJax())
    _arranged = True


def _register() -> None:
    importlib.import_module("fp8mm._frameworks.jax_pytrees")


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
