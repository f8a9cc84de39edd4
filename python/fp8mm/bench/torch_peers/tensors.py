"""Puts torch on the benchmark's device and stream, and gives it tensors on the benchmark's memory."""

from __future__ import annotations

import importlib
from types import SimpleNamespace
from typing import Any, TypeAlias

from fp8mm._runtime import round_up
from fp8mm._runtime.hip import loaded_runtimes
from fp8mm._runtime.sycl import SyclRuntime
from fp8mm.bench.host_peers import host_bytes
from fp8mm.bench.matrix import Matrix
from fp8mm.bench.rig import Rig

torch: Any = importlib.import_module("torch")
Tensor: TypeAlias = Any

_BUILDS = {"cuda": "CUDA", "hip": "ROCm", "sycl": "XPU"}
_SCALE_ROWS = 4  # Floats in the 16 bytes that TMA needs.


def attach(rig: Rig) -> None:
    """Makes the rig's device and stream torch's current ones."""
    if rig.vendor == "cpu":
        return
    gpus = torch.xpu if rig.vendor == "sycl" else torch.cuda
    if not gpus.is_available() or bool(torch.version.hip) != (rig.vendor == "hip"):
        raise RuntimeError(f"this build of torch can't use {_BUILDS[rig.vendor]}")
    if rig.vendor == "hip" and len(loaded_runtimes()) > 1:
        raise RuntimeError(
            f"torch and the plug-in use different HIP runtimes: {', '.join(loaded_runtimes())}"
        )
    # torch numbers only some of the SYCL devices, so it is asked where this memory is.
    device = _as_bytes(Matrix(rig, (1, 1), "uint8")).device
    gpus.set_device(device)
    wrap = torch.xpu.get_stream_from_external if rig.vendor == "sycl" else torch.cuda.ExternalStream
    gpus.set_stream(wrap(rig.runtime.stream, device=device))


def tensor(matrix: Matrix | None) -> Tensor:
    """The first copy."""
    return matrix and copies(matrix)[0]


def copies(matrix: Matrix) -> list[Tensor]:
    """Tensors on the matrix's own memory, which must outlive them."""
    elements = _as_bytes(matrix).view(getattr(torch, matrix.dtype.name))
    strides = (matrix.pitch // matrix.dtype.itemsize, *matrix.strides)
    return list(elements.as_strided((matrix.copies, *matrix.shape), strides).unbind())


def clones(first: Tensor, like: Matrix) -> list[Tensor]:
    """As many copies of `first` as `like` has, for weights that a peer stores in its own way."""
    return [first.clone() for _ in range(like.copies)]


def padded(rows: Tensor) -> Tensor:
    """Pads to a multiple of four rows by repeating some, as the users of block-scaled kernels have to."""
    index = torch.arange(round_up(len(rows), _SCALE_ROWS), device=rows.device) % len(rows)
    return rows.view(torch.uint8)[index].view(rows.dtype)


def by_column(scales: Tensor) -> Tensor:
    """The scales [..., rows, blocks], stored column-major."""
    *leading, rows, blocks = scales.shape
    return scales.new_empty(*leading, blocks, rows).mT.copy_(scales)


def _as_bytes(matrix: Matrix) -> Tensor:
    rig, shape = matrix.rig, (matrix.copies, matrix.pitch)
    if rig.vendor == "cpu":
        return torch.from_numpy(host_bytes(matrix))
    if isinstance(rig.runtime, SyclRuntime):
        memory = rig.runtime.view(matrix.address, matrix.copies * matrix.pitch)
        return torch.from_dlpack(
            importlib.import_module("dpctl.tensor").usm_ndarray(shape, "u1", buffer=memory)
        )
    interface = {
        "shape": shape,
        "typestr": "|u1",
        "data": (matrix.address, False),
        "strides": None,
        "version": 2,
    }
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=f"cuda:{rig.index}")
