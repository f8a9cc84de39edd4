"""PyTorch, in eager mode. Its ROCm builds call an AMD GPU "cuda", except to DLPack."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from fp8mm._bindings import INSPECTIONS, Array, Arrays
from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._frameworks.base import Arithmetic, Framework
from fp8mm._frameworks.streams import NO_STREAM, stream_elsewhere, stream_handle, stream_on_cpu
from fp8mm._options import DTYPE_NAMES

GPUS = ("cuda", "xpu")
_DTYPES = {code: getattr(torch, name) for code, name in DTYPE_NAMES.items()}
# The public forms of these cost a good part of a call.
_increment_versions = torch._C._increment_version
_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_ARITHMETIC = Arithmetic(torch, torch.cat, torch.Tensor.contiguous, torch.Tensor.float)


class Torch(Framework):
    name = "torch"
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        if not array.is_cuda:
            return array.detach().__dlpack__(), None
        # torch exports only from its current device.
        with torch.cuda.device(array.device):
            return array.detach().__dlpack__(stream=NO_STREAM if stream is None else stream), None

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        # Naming the size spares torch's argument parser a third of the call.
        tensor = like.new_empty(size=shape, dtype=_DTYPES[type_code])
        return tensor, tensor.data_ptr()

    def current_stream(self, like: Array) -> int:
        if like.device.type not in GPUS:
            return 0
        return stream_handle(getattr(torch, like.device.type).current_stream(like.device))

    @contextlib.contextmanager
    def on_stream(self, stream: Any, like: Array) -> Iterator[Framework]:
        if like.device.type not in GPUS:
            raise stream_on_cpu(stream)
        gpu = getattr(torch, like.device.type)
        if not isinstance(stream, torch.Stream):
            handle = stream_handle(stream)
            stream = gpu.get_stream_from_external(handle, like.device) if handle else _default(like.device)
        if stream.device != like.device:
            raise stream_elsewhere(stream.device, like.device)
        if not isinstance(stream, gpu.Stream):
            stream = gpu.Stream(
                stream_id=stream.stream_id, device_index=stream.device_index, device_type=stream.device_type
            )
        with gpu.stream(stream):
            yield self

    def scalar(self, like: Array, value: float) -> Array:
        return torch.full((), value, dtype=torch.float32, device=like.device)

    def arithmetic(self, like: Array) -> contextlib.AbstractContextManager[Arithmetic]:
        return contextlib.nullcontext(_ARITHMETIC)

    def has_values(self, array: Array) -> bool:
        return not array.is_meta

    def on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def rocm_index(self, array: Array) -> int | None:
        return array.device.index if torch.version.hip and array.is_cuda else None

    def place(self, array: Array) -> str:
        return f"torch on {array.device}"

    def beside(self, array: Array, like: Array) -> Array:
        return array.to(like.device)

    def to_numpy(self, array: Array) -> Array:
        import ml_dtypes  # It can take seconds to load, and nothing else here needs it.

        array = array.detach().resolve_conj().resolve_neg()
        dtype = getattr(ml_dtypes, str(array.dtype).removeprefix("torch."), None)
        if dtype is None:
            return array.cpu().numpy()
        # Integers of the same size carry the types that torch doesn't hand to numpy.
        return array.view(torch.int16 if array.element_size() == 2 else torch.uint8).cpu().numpy().view(dtype)

    def from_numpy(self, array: Array, like: Array) -> Array:
        # torch has no read-only tensors, which a mapped checkpoint would need, and no negative strides.
        integers = np.array(array, order="C").view(f"i{array.itemsize}")
        return torch.from_numpy(integers).to(like.device).view(getattr(torch, array.dtype.name))

    def check_class(self, cls: Any, name: str) -> None:
        if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Unsupported(
                f"{name} is a {cls.__name__}, which may have no memory of its own; pass a plain tensor"
            )

    def check_arrays(self, operation: str, arrays: Arrays) -> None:
        computes = operation not in INSPECTIONS
        if computes and (forward_ad._current_level >= 0 or _is_tracing() or _dispatch_modes()):
            _refuse_what_is_lost(operation, arrays)
        # DLPack carries neither of these two properties.
        for name, tensor in arrays.items():
            if tensor is None:
                continue
            if tensor.requires_grad and computes and torch.is_grad_enabled():
                raise Unsupported(
                    f"{name} requires grad, but {operation} has no gradient; "
                    "call it under torch.no_grad(), detach the tensor, or use fp8mm.torch.Linear"
                )
            if tensor.is_neg():
                raise InvalidArgument(f"{name} is a lazily negated view; pass {name}.resolve_neg()")

    def mark_written(self, out: Array) -> None:
        _increment_versions((out,))


def _refuse_what_is_lost(operation: str, arrays: Arrays) -> None:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if _is_tracing() or get_proxy_mode() is not None:
        raise Unsupported(
            f"{operation} is being traced, but only its allocations would be recorded; "
            "trace the layers of fp8mm.torch instead"
        )
    unpack: Any = forward_ad.unpack_dual
    for name, tensor in arrays.items():
        if tensor is not None and unpack(tensor).tangent is not None:
            raise Unsupported(f"{name} has a tangent, but {operation} has no gradient; detach the tensor")


def _default(device: Any) -> Any:
    if device.type == "xpu":
        raise InvalidArgument(f"stream is 0, but {device} has no default queue; pass one, or leave it out")
    return torch.cuda.default_stream(device)


FRAMEWORK = Torch()
