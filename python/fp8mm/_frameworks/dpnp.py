"""dpnp, and dpctl.tensor, whose arrays it wraps. uint8 stands for every FP8 format, and there is no bfloat16.

Their queues run tasks out of order. To keep order, each task waits for the events that dpctl's order manager
holds for its queue, and adds its own event there. fp8mm's calls do the same.
"""

import importlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import dpctl
from dpctl.utils import SequentialOrderManager

from fp8mm._bindings import INSPECTIONS, Array, Arrays, Options, input_of
from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._frameworks.base import Arithmetic, Framework, in_plain_types
from fp8mm._frameworks.streams import stream_elsewhere
from fp8mm._options import DTYPE_NAMES, FLOATS, FORMAT_NAMES

_KEEPER = ThreadPoolExecutor(1, "fp8mm-dpnp")


class Dpnp(Framework):
    """The adapter. Each call makes its own instance, which holds that call's queue and allocations."""

    name = "dpnp"
    default_type = FLOATS["float32"]

    def __init__(self, queue: Any = None) -> None:
        self._queue = queue
        self._allocated: list[Array] = []

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        return array.__dlpack__(max_version=(1, 0)), None

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        if type_code == FLOATS["bfloat16"]:
            raise Unsupported("the result's type is bfloat16, which dpnp lacks; ask for float16 or float32")
        dtype = "uint8" if type_code in FORMAT_NAMES else DTYPE_NAMES[type_code]
        array = _module(like).empty(shape, dtype=dtype, **self._placement(like))
        self._allocated.append(array)
        return array, array.__sycl_usm_array_interface__["data"][0]

    def current_stream(self, like: Array) -> int:
        return int(self._queue.addressof_ref())

    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager[Framework]:
        if not isinstance(stream, dpctl.SyclQueue):
            raise InvalidArgument(f"stream is {stream!r}, but the arrays are dpnp's; pass a dpctl.SyclQueue")
        if stream.sycl_device != like.sycl_device:
            raise stream_elsewhere(stream.sycl_device.filter_string, like.sycl_device.filter_string)
        if stream.sycl_context != like.sycl_context:
            raise stream_elsewhere("another SYCL context", "their device's default one")
        return nullcontext(Dpnp(stream))

    def scalar(self, like: Array, value: float) -> Array:
        return _module(like).full((), value, dtype="float32", **self._placement(like))

    def arithmetic(self, like: Array) -> AbstractContextManager[Arithmetic]:
        module = _module(like)
        return nullcontext(
            Arithmetic(
                module,
                concatenate=module.concat,
                contiguous=lambda array: module.asarray(array, order="C"),
                float32=lambda array: module.astype(array, "float32", copy=False),
            )
        )

    def place(self, array: Array) -> str:
        return f"{_module(array).__name__} on the queue {hash(array.sycl_queue):#x}"

    def beside(self, array: Array, like: Array) -> Array:
        return _module(like).asarray(array, **self._placement(like))

    def to_numpy(self, array: Array) -> Array:
        return _module(array).asnumpy(array)

    def from_numpy(self, array: Array, like: Array) -> Array:
        return _module(like).asarray(in_plain_types(array), order="C", **self._placement(like))

    def call(self, operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        if operation in INSPECTIONS:
            return super().call(operation, arrays, options)
        queue = input_of(arrays).sycl_queue if self._queue is None else self._queue
        # An array of another context is refused below, and its events mean nothing to this queue.
        queues = {queue, *(array.sycl_queue for array in arrays.values() if array is not None)}
        managers = [
            SequentialOrderManager[each] for each in queues if each.sycl_context == queue.sycl_context
        ]
        if earlier := [event for manager in managers for event in manager.submitted_events]:
            queue.submit_barrier(earlier)
        this_call = Dpnp(queue)
        try:
            return Framework.call(this_call, operation, arrays, options)
        finally:
            # This is needed after an error too, as the first of a call's kernels may be running.
            done = queue.submit_barrier()
            for manager in managers:
                manager.add_event_pair(done, done)
            _hold_until(done, (arrays, this_call._allocated))

    def _placement(self, like: Array) -> dict[str, Any]:
        queue = like.sycl_queue if self._queue is None else self._queue
        return {"sycl_queue": queue, "usm_type": like.usm_type}


def _hold_until(event: Any, arrays: object) -> None:
    """Keeps `arrays` alive on a thread until `event`, as dpctl frees memory even while a kernel uses it.

    A SYCL host task could hold them only with the GIL, and a barrier behind such a task deadlocks.
    """
    try:
        _KEEPER.submit(lambda held: event.wait(), arrays)
    except RuntimeError:  # The interpreter is shutting down.
        event.wait()


def _module(array: Array) -> Any:
    """The array's own module. `__array_namespace__` changes for a dpctl array once dpnp has wrapped it."""
    return importlib.import_module("dpnp" if hasattr(array, "get_array") else "dpctl.tensor")


FRAMEWORK = Dpnp()
