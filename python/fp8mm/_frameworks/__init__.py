"""Finds the framework of a call's arrays, and runs the call through its adapter."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from fp8mm import _options
from fp8mm._bindings import Array, Arrays, Options, input_of, shared_entry
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.base import Framework
from fp8mm._frameworks.mixed import Mixed
from fp8mm._frameworks.producer import Producer

if TYPE_CHECKING:
    from fp8mm._frameworks.torch import Torch

# By module and class. An adapter is imported only once the user has imported its framework.
_ADAPTERS = {
    ("numpy", "ndarray"): "numpy",
    ("numpy", "generic"): "numpy",
    ("torch", "Tensor"): "torch",
    ("jax", "Array"): "jax",
    ("cupy", "ndarray"): "cupy",
    ("dpnp", "ndarray"): "dpnp",
    ("dpctl.tensor", "usm_ndarray"): "dpnp",
}
_NUMBERS = (int, float, np.integer, np.floating)

# torch's adapter, once it is imported. Under torch.compile it is found without the tables below.
compiled: "Torch | None" = None
_by_type: dict[type, Framework] = {}
# `_by_type` without numpy's scalars, which may stand for numbers.
_by_array_type: dict[type, Framework] = {}


def run(operation: str, arrays: Arrays, options: Options, stream: Any = None) -> tuple[Any, ...]:
    """Runs an operation through the adapter of its arrays' framework, and returns its results."""
    if compiled is not None and compiled.is_compiling() and stream is None and _are_tensors(compiled, arrays):
        return compiled.record(operation, _fill_numbers(compiled, arrays), options)
    framework: Framework | None = shared_entry(arrays, _by_array_type)
    if framework is not None and stream is None:
        return framework.call(operation, arrays, options)
    framework = _choose(arrays)
    if stream is None:
        return framework.call(operation, _fill_numbers(framework, arrays), options)
    with framework.on_stream(stream, input_of(arrays)) as framework:
        return framework.call(operation, _fill_numbers(framework, arrays), options)


def without_numbers(arrays: Arrays) -> Arrays:
    """Turns scales that are numbers into arrays on the input's device."""
    if compiled is not None and compiled.is_compiling() and _are_tensors(compiled, arrays):
        return _fill_numbers(compiled, arrays)
    return _fill_numbers(_choose(arrays), arrays)


def move(array: Array, like: Array, format_code: int = 0) -> Array:
    """`array` in the framework of `like` and on its device. `format_code` names the FP8 type of bytes."""
    source, target = framework_of(array), framework_of(like, "like")
    if source is target:
        return target.beside(array, like)
    # Imported late, like the adapters: ml_dtypes can take seconds to load.
    from fp8mm._frameworks.numpy import DTYPES

    host = source.to_numpy(array)
    return target.from_numpy(host.view(DTYPES[format_code]) if format_code else host, like)


def host_values(array: Array) -> Array | None:
    """The array's values in numpy, or None if reading them would wait for a GPU or break a trace."""
    framework = framework_of(array)
    return framework.to_numpy(array) if framework.has_values(array) and framework.on_host(array) else None


def framework_of(array: Array, name: str = "the array") -> Framework:
    if compiled is not None and compiled.is_compiling() and compiled.owns(array):
        return compiled
    if type(array) not in _by_type:
        _by_type[type(array)] = _identify(array, name)
    return _by_type[type(array)]


def _identify(array: Array, name: str) -> Framework:
    for (module, cls), adapter in _ADAPTERS.items():
        if isinstance(array, getattr(sys.modules.get(module), cls, ())):
            framework: Framework = importlib.import_module(f"{__name__}.{adapter}").FRAMEWORK
            framework.check_class(type(array), name)
            return framework
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return Producer(type(array))
    if type(array).__name__ in ("Quantized", "Sparse24"):
        raise InvalidArgument(f"{name} is a {type(array).__name__}; pass an array here, or call linear(x, w)")
    what = "None" if array is None else f"a {type(array).__name__}"
    raise InvalidArgument(
        f"{name} is {what}; pass an array of numpy, JAX, torch, CuPy, dpnp or another DLPack producer"
    )


def _choose(arrays: Arrays) -> Framework:
    first = next(iter(arrays))
    present = {name: array for name, array in arrays.items() if array is not None or name == first}
    members = {
        name: framework_of(array, name) for name, array in present.items() if not _is_number(name, array)
    }
    if any(member is not members[first] for member in members.values()):
        return Mixed(arrays, members)
    for name, member in members.items():
        if not isinstance(arrays[name], _NUMBERS):
            _by_array_type[type(arrays[name])] = member
    return members[first]


def _are_tensors(torch: "Torch", arrays: Arrays) -> bool:
    return torch.owns(input_of(arrays)) and all(
        array is None or torch.owns(array) or _is_number(name, array) for name, array in arrays.items()
    )


def _is_number(name: str, array: Array) -> bool:
    return name.endswith("scale") and isinstance(array, _NUMBERS)


def _fill_numbers(framework: Framework, arrays: Arrays) -> Arrays:
    like = input_of(arrays)
    return {
        name: framework.scalar(like, _options.scale(array, name)) if _is_number(name, array) else array
        for name, array in arrays.items()
    }
