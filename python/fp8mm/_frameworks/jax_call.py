"""Runs an operation as a custom call inside jit, on XLA's buffers and stream.

While tracing, the bindings run the operation on shapes alone. That checks the arguments and tells which
results and how much workspace to ask of XLA. The handler then runs the same operation on the buffers.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fp8mm import _bindings, _library
from fp8mm._bindings import Array, Arrays, Options
from fp8mm._errors import Error, Unsupported
from fp8mm._frameworks.jax_rules import rule_for
from fp8mm._frameworks.jax_sharding import is_on_shards, over_any_axes
from fp8mm._frameworks.jax_vmap import mappable
from fp8mm._frameworks.numpy import DTYPES
from fp8mm._options import BYTES, FLOATS

# The custom call's handlers, by XLA's name for the platform. JAX defers registering one until that platform's
# plug-in has loaded.
_HANDLERS = {
    name: getattr(_bindings.library, f"fp8mm_xla_{name.lower()}") for name in ("cpu", "CUDA", "ROCM")
}


class _Shapes:
    """Takes the place of a framework in the bindings during one trace, and records what they allocate."""

    exchange = None
    default_type = FLOATS["bfloat16"]

    def __init__(self, device: str) -> None:
        self._device = _library.parse_device(device)
        self.buffers: list[jax.ShapeDtypeStruct] = []

    def export(self, array: Array) -> tuple[object, str]:
        return (*self._device, *array.shape), array.dtype.name

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        buffer = jax.ShapeDtypeStruct(shape, DTYPES[type_code])  # type: ignore[no-untyped-call]
        self.buffers.append(buffer)
        return buffer, 0

    def workspace(self, like: Array, size: int) -> tuple[Array, int]:
        return self.allocate(like, (size,), BYTES)

    def current_stream(self, like: Array) -> int:
        return 0


def trace(
    operation: str, arrays: Arrays, options: Options, devices: tuple[str, ...]
) -> tuple[tuple[Any, ...], list[jax.ShapeDtypeStruct]]:
    """The results, and every buffer to ask for, on the first of the devices that takes the call."""
    errors = []
    for device in devices:
        shapes = _Shapes(device)
        try:
            return _bindings.call(shapes, operation, arrays, options), shapes.buffers
        except Error as error:
            errors.append(error)
    raise errors[0]


def compute(operation: str, arrays: Arrays, options: Options, devices: tuple[str, ...]) -> tuple[Any, ...]:
    names, items = tuple(arrays), tuple(options.items())
    return _compiled(operation, names, items, devices, is_on_shards())(*arrays.values())


@functools.lru_cache(maxsize=1024)
def _compiled(
    operation: str,
    names: tuple[str, ...],
    items: tuple[tuple[str, Any], ...],
    devices: tuple[str, ...],
    on_shards: bool,
) -> Callable[..., tuple[Any, ...]]:
    """The operation as a jitted function, whose arguments are the arrays that `names` lists."""
    options = dict(items)
    attributes = {
        name: value if isinstance(value, str) else np.array(value, np.float64, ndmin=1)
        for name, value in items
    }

    def custom_call(*values: Array) -> tuple[Any, ...]:
        arrays = dict(zip(names, values, strict=True))
        results, buffers = trace(operation, arrays, options, devices)
        operands = {name: array for name, array in arrays.items() if array is not None}
        # Inside shard_map a result differs between devices if any operand does. Marking it so lets JAX notice
        # a forgotten psum.
        axes = frozenset().union(*map(varying_axes, operands.values()))
        outputs = jax.ffi.ffi_call(_target(operation), buffers, vmap_method="sequential")(
            *(vary(operand, axes) for operand in operands.values()),
            operation=operation,
            arrays=",".join(operands),
            **attributes,
        )
        return tuple(vary(output, axes) for output in outputs[: len(results)])

    batching = mappable(custom_call, operation, names, options)

    @jax.custom_jvp
    def call(*values: Array) -> tuple[Any, ...]:
        if on_shards or jax.device_count() == 1:
            return batching(*values)
        arrays = {name: array for name, array in zip(names, values, strict=True) if array is not None}
        rule = rule_for(operation, arrays, options, trace(operation, arrays, options, devices)[0])
        if rule is None:
            return batching(*values)

        def on_present(*shards: Array) -> tuple[Any, ...]:
            return batching(*map(dict(zip(arrays, shards, strict=True)).get, names))

        return tuple(over_any_axes(on_present, rule, *arrays.values()))

    @call.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise Unsupported(
            f"{operation} has no gradient; pass its inputs through jax.lax.stop_gradient, "
            "or train with the layers of fp8mm.jax"
        )

    return jax.jit(call)


def varying_axes(array: Array) -> frozenset[Any]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


def vary(array: Array, axes: frozenset[Any]) -> Array:
    missing = tuple(sorted(axes - varying_axes(array), key=str))
    return jax.lax.pcast(array, missing, to="varying") if missing else array


@functools.cache
def _target(operation: str) -> str:
    """Registers the handlers under a name that identifies the operation in a profile, and returns it."""
    for platform, handler in _HANDLERS.items():
        capsule = jax.ffi.pycapsule(handler)  # type: ignore[no-untyped-call]
        jax.ffi.register_ffi_target(f"fp8mm_{operation}", capsule, platform=platform)
    return f"fp8mm_{operation}"
