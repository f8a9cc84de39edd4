"""The C ABI's structs, filled in from placed arrays."""

from fp8mm._library import ffi, lib, parse_device


def constant(name):
    return getattr(lib, f"FP8MM_{name.upper()}")


def flags(**wanted):
    return sum(constant(name) for name, value in wanted.items() if value)


def matrix(placed):
    strides = dict(zip(("col_stride", "row_stride", "batch_stride"), placed.strides[::-1], strict=False))
    return {"data": ffi.cast("void*", placed.address), "type": constant(placed.dtype), **strides}


def scale(placed, block):
    """`block` is "row", "tensor" or (rows, cols)."""
    rows, cols = {"row": (1, lib.FP8MM_WHOLE), "tensor": (lib.FP8MM_WHOLE,) * 2}.get(block, block)
    return {"values": matrix(placed), "block_rows": rows, "block_cols": cols}


def scale_shape(rows, cols, block):
    if isinstance(block, str):
        return rows if block == "row" else 1, 1
    return -(-rows // block[0]), -(-cols // block[1])


def arguments(struct, device, **fields):
    return ffi.new(
        f"{struct}*", {"struct_size": ffi.sizeof(struct), "device": parse_device(device), **fields}
    )
