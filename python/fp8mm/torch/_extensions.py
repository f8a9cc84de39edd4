"""Teaches other libraries about frozen layers, once the user has imported those libraries."""

import importlib

from fp8mm._after_import import after_import

_EXTENSIONS = {"torch.distributed.tensor.parallel": "_parallel_styles", "peft": "_lora"}


def install_when_imported() -> None:
    for library, ours in _EXTENSIONS.items():
        after_import(library, lambda ours=ours: importlib.import_module(f"fp8mm.torch.{ours}").install())  # type: ignore[misc]
