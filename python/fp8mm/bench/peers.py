"""Finds the other libraries that are installed, and makes contenders of them."""

from __future__ import annotations

import importlib
import importlib.metadata
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

from fp8mm.bench import host_peers
from fp8mm.bench.errors import one_line
from fp8mm.bench.layers import Layers
from fp8mm.bench.quantizers import Quantize
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import PEERS
from fp8mm.bench.timing import Contender
from fp8mm.bench.workload import Workload

Subject = Workload | Layers | Quantize

_BEHIND_TORCH = {"cuda": "cuBLAS", "hip": "hipBLASLt", "sycl": "oneDNN"}
_NVIDIA_ONLY = ("MSLK", "DeepGEMM", "Humming", "FlashInfer", "torchao")


def load_rocm_torch_first() -> None:
    """torch for ROCm brings its own HIP runtime, which the plug-in shares only if torch is loaded first."""
    with suppress(Exception):  # The peers report a broken installation.
        if "rocm" in importlib.metadata.version("torch"):
            importlib.import_module("torch")


class Peers:
    """Imports a package when it is first needed. `software` gives its version, or why it is absent."""

    def __init__(self, rig: Rig, chosen: Collection[str] = PEERS) -> None:
        self._rig, self._chosen = rig, chosen
        self._modules: dict[str, Any] = {}
        self.software: dict[str, str] = {}

    def row_scaled(self, problem: Workload) -> list[Contender]:
        if self._rig.vendor != "cpu":
            return self.on_gpu(problem, "torch", "MSLK", "Humming")
        found = []
        if "numpy" in self._chosen and self._load("numpy"):
            found.append(Contender("numpy", "peer", "accurate", partial(host_peers.numpy_float32, problem)))
        found += self.on(problem, "torch")
        if "JAX" in self._chosen and (jax := self._load("jax")):
            found.append(Contender("JAX", "peer", "accurate", partial(host_peers.jax_fp8, jax, problem)))
        return found

    def on_gpu(self, subject: Subject, *names: str, role: str = "peer") -> list[Contender]:
        return self.on(subject, *names, role=role) if self._rig.is_gpu else []

    def on(self, subject: Subject, *names: str, role: str = "peer") -> list[Contender]:
        """Contenders for the named libraries that take torch's tensors, one for each mode of accumulation."""
        found = []
        for name in filter(self._has, names):
            prepare = partial(importlib.import_module("fp8mm.bench.torch_peers").work, name, subject)
            is_vendors = name == "torch" and isinstance(subject, Workload) and subject.b_block != "row"
            shown = _BEHIND_TORCH.get(self._rig.vendor, name) if is_vendors else name
            found += [
                Contender(shown, role, x, partial(prepare, x == "fast")) for x in self._modes(name, subject)
            ]
        return found

    def _modes(self, name: str, subject: Subject) -> tuple[str, ...]:
        first = subject.calls[0] if isinstance(subject, Layers) else subject
        if (
            isinstance(first, Quantize)
            or name == "bfloat16"
            or first.weight_only
            or isinstance(first.b_block, tuple)
        ):
            return ("any",)
        only_fast = name in ("Humming", "torchao") or (name == "MSLK" and first.batch)
        return ("fast",) if only_fast else self._rig.modes

    def _has(self, name: str) -> bool:
        usable = self._rig.vendor == "cuda" or (
            name not in _NVIDIA_ONLY and (self._rig.is_gpu or self._rig.vendor == "cpu")
        )
        return usable and name in self._chosen and all(map(self._load, ("torch", PEERS[name])))

    def _load(self, package: str) -> Any:
        """The imported package, or None if it can't be used."""
        if package in self.software:
            return self._modules.get(package)
        try:
            module = importlib.import_module(package)
            if package == "torch":
                importlib.import_module("fp8mm.bench.torch_peers.tensors").attach(self._rig)
            elif package == "jax":
                module.config.update("jax_platforms", "cpu")  # Otherwise JAX claims most of a GPU's memory.
        except Exception as error:  # A broken installation can raise anything.
            absent = isinstance(error, ModuleNotFoundError) and error.name == package
            self.software[package] = "not installed" if absent else f"failed to load ({one_line(error)})"
            return None
        self._modules[package], self.software[package] = (
            module,
            str(getattr(module, "__version__", "installed")),
        )
        return module
