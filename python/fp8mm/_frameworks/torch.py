"""PyTorch, in eager mode."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from fp8mm._bindings import Array, Arrays, Operation
from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._frameworks.base import (
    NO_STREAM,
    Arithmetic,
    Framework,
    stream_elsewhere,
    stream_handle,
    stream_on_cpu,
)
from fp8mm._options import DTYPE_NAMES

_DTYPES = {code: getattr(torch, name) for code, name in DTYPE_NAMES.items()}
# The public forms of these cost a good part of a call.
_increment_versions = torch._C._increment_version
_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_ARITHMETIC = Arithmetic(
    torch.uint8, torch.cat, torch.broadcast_to, torch.maximum, torch.Tensor.contiguous, torch.Tensor.float
)


class Torch(Framework):
    name = "torch"
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        if not array.is_cuda:
            return array.detach().__dlpack__(), None
        # torch exports only from its current device.
        with torch.cuda.device(array.device):
            return array.detach().__dlpack__(stream=stream or NO_STREAM), None

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        # Naming the size spares torch's argument parser a third of the call.
        tensor = like.new_empty(size=shape, dtype=_DTYPES[type_code])
        return tensor, tensor.data_ptr()

    def current_stream(self, device_index: int) -> int:
        cuda: Any = torch.cuda
        return int(cuda.current_stream(device_index).cuda_stream) if cuda.is_initialized() else 0

    @contextlib.contextmanager
    def on_stream(self, stream: Any, like: Array) -> Iterator[Framework]:
        if not like.is_cuda:
            raise stream_on_cpu(stream)
        if not isinstance(stream, torch.cuda.Stream):
            stream = _adopt(stream, like.device)
        if stream.device != like.device:
            raise stream_elsewhere(stream.device.index, like.device.index)
        with torch.cuda.stream(stream):
            yield self

    def scalar(self, like: Array, value: float) -> Array:
        return torch.full((), value, dtype=torch.float32, device=like.device)

    def as_float32(self, array: Array, shape: tuple[int, ...]) -> Array:
        return array.float().reshape(shape)

    def arithmetic(self, like: Array) -> contextlib.AbstractContextManager[Arithmetic]:
        return contextlib.nullcontext(_ARITHMETIC)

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

    def check_arrays(self, operation: Operation, arrays: Arrays) -> None:
        if operation.computes and (forward_ad._current_level >= 0 or _is_tracing() or _dispatch_modes()):
            _refuse_what_is_lost(operation, arrays)
        # DLPack carries neither of these two properties.
        for tensor in arrays:
            if tensor is None:
                continue
            if tensor.requires_grad and operation.computes and torch.is_grad_enabled():
                raise Unsupported(
                    f"{_name_of(tensor, operation, arrays)} requires grad, but {operation.function} has no "
                    "gradient; call it under torch.no_grad(), detach the tensor, or use fp8mm.torch.Linear"
                )
            if tensor.is_neg():
                name = _name_of(tensor, operation, arrays)
                raise InvalidArgument(f"{name} is a lazily negated view; pass {name}.resolve_neg()")

    def mark_written(self, out: Array) -> None:
        _increment_versions((out,))


def _refuse_what_is_lost(operation: Operation, arrays: Arrays) -> None:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if _is_tracing() or get_proxy_mode() is not None:
        raise Unsupported(
            f"{operation.function} is being traced, but only its allocations would be recorded; "
            "trace the layers of fp8mm.torch instead"
        )
    unpack: Any = forward_ad.unpack_dual
    for tensor in arrays:
        if tensor is not None and unpack(tensor).tangent is not None:
            raise Unsupported(
                f"{_name_of(tensor, operation, arrays)} has a tangent, but {operation.function} has no "
                "gradient; detach the tensor"
            )


def _name_of(tensor: Array, operation: Operation, arrays: Arrays) -> str:
    return next(name for name, array in zip(operation.slots, arrays, strict=False) if array is tensor)


def _adopt(stream: Any, device: Any) -> Any:
    """A torch.cuda.Stream for torch's generic stream, another framework's, or a handle."""
    cuda: Any = torch.cuda
    if isinstance(stream, torch.Stream) and stream.device.type == "cuda":
        return cuda.Stream(
            stream_id=stream.stream_id, device_index=stream.device_index, device_type=stream.device_type
        )
    handle = stream_handle(stream)
    return cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)


FRAMEWORK = Torch()
