"""The C ABI's structs, filled in from placed arrays."""

from collections.abc import Sequence
from typing import Any, Protocol

from fp8mm._blocks import Block
from fp8mm._library import check, ffi, lib, parse_device, text
from fp8mm._runtime import open_runtime

Fields = dict[str, Any]


class Strided(Protocol):
    address: int
    dtype: str
    strides: Sequence[int]


def constant(name: str) -> int:
    return int(getattr(lib, f"FP8MM_{name.upper()}"))


def flags(**wanted: bool) -> int:
    return sum(constant(name) for name, value in wanted.items() if value)


def activation(name: str | None) -> int:
    return constant(name or "no_activation")


def strided(address: int, dtype: str, *strides: int) -> Fields:
    """The strides are those of the batch, if there is one, of the rows and of the columns."""
    named = dict(zip(("col_stride", "row_stride", "batch_stride"), strides[::-1], strict=False))
    return {"data": ffi.cast("void*", address), "type": constant(dtype), **named}


def matrix(placed: Strided) -> Fields:
    return strided(placed.address, placed.dtype, *placed.strides)


def scale(placed: Strided, block: Block) -> Fields:
    return {"values": matrix(placed), **covering(block)}


def covering(block: Block) -> Fields:
    whole = lib.FP8MM_WHOLE
    rows, cols = (1 if block == "row" else whole, whole) if isinstance(block, str) else block
    return {"block_rows": rows, "block_cols": cols}


def norm(given: Any, weight: Fields | None) -> Fields:
    return {} if given is None else {"kind": lib.FP8MM_RMS_NORM, "eps": given.eps, "weight": weight or {}}


def scale_shape(rows: int, cols: int, block: Block) -> tuple[int, int]:
    if isinstance(block, str):
        return rows if block == "row" else 1, 1
    return -(-rows // block[0]), -(-cols // block[1])


def query(struct: str, device: str, **fields: Any) -> Any:
    return ffi.new(
        f"{struct}*", {"struct_size": ffi.sizeof(struct), "device": parse_device(device), **fields}
    )


def arguments(struct: str, device: str, **fields: Any) -> Any:
    """The struct of a call that will run, on the stream that also copies to and from its arrays."""
    return query(struct, device, stream=ffi.cast("void*", open_runtime(device).stream), **fields)


def struct_of(operation: str) -> str:
    """The name of the C struct for an operation: "gemm", "linear", "feed_forward" or "moe"."""
    return f"fp8mm_{'feed_forward' if operation == 'moe' else operation}_args"


def scratch_bytes(operation: str, arguments: Any) -> int:
    size = ffi.new("size_t*")
    check(getattr(lib, f"fp8mm_{operation}_scratch_bytes")(arguments, size))
    return int(size[0])


def chosen_kernel(operation: str, arguments: Any) -> str:
    explanation = ffi.new("const char**")
    check(getattr(lib, f"fp8mm_{operation}_explain")(arguments, explanation))
    return text(explanation[0]).splitlines()[0]
