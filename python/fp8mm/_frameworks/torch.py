"""PyTorch. Its ROCm builds call an AMD GPU "cuda", except to DLPack."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from fp8mm import _bindings, _frameworks
from fp8mm._bindings import INSPECTIONS, Array, Arrays, Options, any_array
from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._frameworks import torch_operator, torch_results
from fp8mm._frameworks.base import Arithmetic, Framework
from fp8mm._frameworks.streams import NO_STREAM, stream_elsewhere, stream_handle, stream_on_cpu
from fp8mm._frameworks.torch_results import DTYPES

GPUS = ("cuda", "xpu")
# These private functions are used because their public forms would add much to a call's host time.
_increment_versions, _is_grad_enabled = torch._C._increment_version, torch._C.is_grad_enabled
_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_is_neg, _requires_grad = torch.Tensor.is_neg, operator.attrgetter("requires_grad")
_guards: Any = torch._C._dynamo.guards
_empty_on_cpu, _empty_on_current_gpu = _guards._empty_strided_cpu, _guards._empty_strided_cuda
_ARITHMETIC = Arithmetic(torch, torch.cat, lambda tensor: tensor.contiguous(), lambda tensor: tensor.float())
# The tensor classes that torch traces with.
_STAND_INS = (FakeTensor, FunctionalTensor)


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
        # The allocators of torch's compiled code skip its dispatcher, and so are faster than torch.empty.
        is_plain = type(like) is torch.Tensor
        if is_plain and like.is_cuda and like.get_device() == torch._C._cuda_getDevice():
            tensor = _empty_on_current_gpu(shape, _strides(shape), DTYPES[type_code])
        elif is_plain and like.is_cpu:
            tensor = _empty_on_cpu(shape, _strides(shape), DTYPES[type_code])
        else:
            tensor = like.new_empty(size=shape, dtype=DTYPES[type_code])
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
        return not (is_dynamo_compiling() or array.is_meta or _is_tracing() or _dispatch_modes())

    def on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def rocm_index(self, array: Array) -> int | None:
        return array.device.index if torch.version.hip and array.is_cuda else None

    def place(self, array: Array) -> str:
        return f"torch on {array.device}"

    def beside(self, array: Array, like: Array) -> Array:
        return array.to(like.device)

    def to_numpy(self, array: Array) -> Array:
        import ml_dtypes  # Imported late, as it can take seconds to load and only this method needs it.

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
        if cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and cls not in _STAND_INS:
            raise Unsupported(
                f"{name} is a {cls.__name__}, which may have no memory of its own; pass a plain tensor"
            )

    def check_arrays(self, operation: str, arrays: Arrays) -> None:
        if operation not in INSPECTIONS:
            if _is_tracing() or _is_making_a_graph():
                raise Unsupported(
                    f"{operation} is being traced, but not all its arrays are tensors; convert the others"
                )
            _refuse_derivatives(operation, arrays)
        _refuse_negated(arrays)

    def mark_written(self, out: Array) -> None:
        _increment_versions((out,))

    def call(self, operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        if _dispatch_modes() or _is_tracing():
            return self.record(operation, arrays, options)
        if (
            any_array(arrays, _is_neg)
            or (_is_grad_enabled() and any_array(arrays, _requires_grad))
            or forward_ad._current_level >= 0
        ):
            self.check_arrays(operation, arrays)
        results = _bindings.call(self, operation, arrays, options)
        if (out := arrays.get("out")) is not None and operation not in INSPECTIONS:
            _increment_versions((out,))
        return results

    is_compiling = staticmethod(is_dynamo_compiling)

    def owns(self, array: Array) -> bool:
        return isinstance(array, torch.Tensor)

    def record(self, operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        """Replaces `call` where a compiler, a tracer or a dispatch mode has to see the call."""
        if operation in INSPECTIONS:
            is_real = not is_dynamo_compiling() and not any(type(a) in _STAND_INS for a in arrays.values())
            if is_real or operation == "explain":
                return _bindings.call(self, operation, arrays, options)
            return torch_results.inspect(operation, arrays, options)
        # A program may be exported in grad mode and run outside it. The operator refuses a backward pass.
        if not torch.compiler.is_exporting() or arrays.get("out") is not None:
            _refuse_derivatives(operation, arrays)
        return torch_operator.record(operation, arrays, options)


@functools.lru_cache(maxsize=4096)
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a contiguous tensor."""
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def _is_making_a_graph() -> bool:
    if not _dispatch_modes():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def _refuse_derivatives(operation: str, arrays: Arrays) -> None:
    unpack: Any = forward_ad.unpack_dual
    for name, tensor in arrays.items():
        if tensor is None:
            continue
        if tensor.requires_grad and torch.is_grad_enabled():
            raise torch_operator.no_gradient(operation, name)
        if forward_ad._current_level >= 0 and unpack(tensor).tangent is not None:
            raise Unsupported(f"{name} has a tangent, but {operation} has no gradient; detach the tensor")


def _refuse_negated(arrays: Arrays) -> None:
    """Refuses lazily negated views, for which DLPack would give the values without the negation."""
    for name, tensor in arrays.items():
        if tensor is not None and tensor.is_neg():
            raise InvalidArgument(f"{name} is a lazily negated view; pass {name}.resolve_neg()")


def _default(device: Any) -> Any:
    if device.type == "xpu":
        raise InvalidArgument(f"stream is 0, but {device} has no default queue; pass one, or leave it out")
    return torch.cuda.default_stream(device)


FRAMEWORK = _frameworks.compiled = Torch()
torch_operator.register(FRAMEWORK)
