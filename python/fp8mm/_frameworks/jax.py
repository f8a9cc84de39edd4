"""JAX. Its arrays never reach the bindings through DLPack: see jax_call.py."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fp8mm._bindings import INSPECTIONS, Array, Arrays, Options
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks import jax_call
from fp8mm._frameworks.base import Arithmetic, Framework
from fp8mm._frameworks.jax_devices import candidates, device_of, name_of


class Jax(Framework):
    name = "JAX"

    def on_stream(self, stream: Any, like: Array) -> AbstractContextManager[Framework]:
        raise InvalidArgument(f"stream is {stream!r}, but JAX chooses its own streams; leave it out")

    def scalar(self, like: Array, value: float) -> Array:
        return self.beside(np.float32(value), like)

    def arithmetic(self, like: Array) -> AbstractContextManager[Arithmetic]:
        return nullcontext(Arithmetic.like_numpy(jnp, lambda array: array))

    def as_matrix(self, array: Array) -> Array:
        return array

    def number(self, array: Array) -> Any:
        return array if isinstance(array, jax.core.Tracer) else float(array)

    def has_values(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer) and array.is_fully_addressable

    def on_host(self, array: Array) -> bool:
        return bool(device_of(array).platform == "cpu")

    def rocm_index(self, array: Array) -> int | None:
        backend, _, index = (name_of(device_of(array)) or "").partition(":")
        return int(index) if backend == "hip" else None

    def beside(self, array: Array, like: Array) -> Array:
        """If `like` is spread over a mesh, `array` is replicated on each of its devices."""
        if isinstance(like, jax.core.Tracer) or not like.committed:
            return jax.device_put(array)
        if isinstance(like.sharding, jax.NamedSharding):
            whole = jax.P()  # type: ignore[no-untyped-call]
            return jax.device_put(array, jax.NamedSharding(like.sharding.mesh, whole))
        return jax.device_put(array, like.device if len(like.devices()) == 1 else None)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def from_numpy(self, array: Array, like: Array) -> Array:
        return self.beside(array, like)

    def call(self, operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
        if arrays.get("out") is not None:
            raise InvalidArgument(
                "out is given, but JAX arrays are immutable; leave it out and use the result"
            )
        if operation in INSPECTIONS:
            return jax_call.trace(operation, arrays, options, candidates(arrays))[0]
        return jax_call.compute(operation, arrays, options, candidates(arrays))


FRAMEWORK = Jax()
