"""Finds the device that a call on JAX's arrays will run on, and fp8mm's name for it."""

import functools
from typing import Any

import jax

from fp8mm._bindings import Array, Arrays
from fp8mm._errors import InvalidArgument, Unsupported

_GPU_BACKENDS = {"cuda": "cuda", "rocm": "hip"}


def candidates(arrays: Arrays) -> tuple[str, ...]:
    """Where the call may run, likeliest first. A tracer doesn't say where its array will be."""
    concrete = [
        (name, array)
        for name, array in arrays.items()
        if array is not None and not isinstance(array, jax.core.Tracer)
    ]
    committed = [(name, array.devices()) for name, array in concrete if array.committed]
    for name, places in committed[1:]:
        if places != committed[0][1]:
            raise InvalidArgument(
                f"{name} is on {_listed(places)}, but {committed[0][0]} is on {_listed(committed[0][1])}; "
                "move them together with jax.device_put"
            )
    device = next(iter(committed[0][1])) if committed else _default_device()
    likeliest = name_of(device)
    if likeliest is None:
        raise Unsupported(f"the arrays are on {device}; with JAX, fp8mm runs on the CPU, CUDA and ROCm")
    traced = len(concrete) < sum(array is not None for array in arrays.values())
    return (likeliest, "cpu") if traced and not committed and likeliest != "cpu" else (likeliest,)


def device_of(array: Array) -> Any:
    """One of the array's devices, or the likeliest for a tracer."""
    return _default_device() if isinstance(array, jax.core.Tracer) else next(iter(array.devices()))


def _default_device() -> Any:
    device = jax.default_device.value or jax.default_backend()
    return _first_device(device) if isinstance(device, str) else device


@functools.cache
def _first_device(platform: str) -> Any:
    return jax.local_devices(backend=platform)[0]


def _listed(devices: Any) -> str:
    return ", ".join(sorted(map(str, devices)))


@functools.cache
def name_of(device: Any) -> str | None:
    """fp8mm's name for a device, if it has one. JAX calls every vendor's platform "gpu"."""
    if device.platform == "cpu":
        return "cpu"
    described = f"{device!r} {device.client.platform_version}".lower()
    backend = next((ours for theirs, ours in _GPU_BACKENDS.items() if theirs in described), None)
    return backend and f"{backend}:{device.local_hardware_id or 0}"
