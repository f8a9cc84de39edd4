"""A call on arrays of several frameworks. One of them leads: it gives the stream and the memory."""

import contextlib
from collections.abc import Iterator
from typing import Any

from fp8mm._bindings import Array, Arrays
from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._frameworks.base import Framework
from fp8mm._frameworks.producer import Producer, consumer_stream
from fp8mm._frameworks.streams import ONE_API


class Mixed(Framework):
    name = "mixed"

    def __init__(self, arrays: Arrays, members: dict[str, Framework]) -> None:
        first = next(iter(members))
        other = next(name for name, member in members.items() if member is not members[first])
        self._difference = (
            f"{first} is a {members[first].name} array and {other} is a {members[other].name} array"
        )
        if any(member.name == "JAX" for member in members.values()):
            raise InvalidArgument(
                f"{self._difference}, but JAX takes no out= and no other framework's arrays; "
                "convert the inputs with jax.device_put"
            )
        lead = min(members, key=lambda name: (isinstance(members[name], Producer), name != "out"))
        self._lead = members[lead]
        self._like = arrays[lead]
        self._owners = {type(arrays[name]): member for name, member in members.items()}

    def export(self, array: Array, stream: int | None = None) -> tuple[object, str | None]:
        # An array that no member owns is one that the lead has made.
        owner = self._owners.get(type(array), self._lead)
        if owner is self._lead:
            return owner.export(array)
        return owner.export(array, consumer_stream(self, self._like, array))

    def allocate(self, like: Array, shape: tuple[int, ...], type_code: int) -> tuple[Array, int]:
        raise InvalidArgument(
            f"{self._difference}, so the result has no framework; "
            "pass out= to a product, or use one framework"
        )

    def workspace(self, like: Array, size: int) -> tuple[object, int] | None:
        return self._lead.workspace(self._like, size)

    def current_stream(self, like: Array) -> int:
        if not self._lead.on_host(self._like) and self._like.__dlpack_device__()[0] == ONE_API:
            raise Unsupported(
                f"{self._difference}, but DLPack can't order two frameworks' queues on a oneAPI device; "
                "wait for one, and view its arrays through the other's from_dlpack"
            )
        return self._lead.current_stream(self._like)

    @contextlib.contextmanager
    def on_stream(self, stream: Any, like: Array) -> Iterator[Framework]:
        with self._lead.on_stream(stream, self._like) as self._lead:
            yield self

    def scalar(self, like: Array, value: float) -> Array:
        return self._lead.scalar(self._like, value)

    def check_arrays(self, operation: str, arrays: Arrays) -> None:
        for member in set(self._owners.values()):
            own = {name: array for name, array in arrays.items() if self._owners.get(type(array)) is member}
            member.check_arrays(operation, own)

    def mark_written(self, out: Array) -> None:
        self._owners[type(out)].mark_written(out)
