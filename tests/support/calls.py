"""The C ABI's operations on rows, from numpy arrays to numpy arrays, on any device.

Each takes `layouts`, a Layout for any of its arrays by name; the others are contiguous.
"""

from collections import defaultdict

import numpy as np

from fp8mm._library import check, lib
from support import abi
from support.memory import round_up
from support.placement import Input, Layout, Output


def _scale_matrix(scale, block):
    """A scale of shape () is the tensor's, and one without a block has a value for each row."""
    if isinstance(block, tuple):
        return scale, block
    return scale.reshape(scale.size, 1), "row" if scale.ndim else "tensor"


def _columns(x, activation):
    return x.shape[1] // (2 if activation == "swiglu" else 1)


def quantize(
    device,
    x,
    *,
    layouts=None,
    block="row",
    format="e4m3",
    scale=None,
    amax_limit=None,
    power_of_two=False,
    activation=None,
):
    """Returns the codes and the scale, shaped as the reference's."""
    layouts = defaultdict(Layout, layouts or {})
    rows, cols = len(x), _columns(x, activation)
    fixed = scale is not None
    source, q = Input(device, x, layouts["x"]), Output(device, (rows, cols), format, layouts["q"])
    if fixed:
        scale, block = _scale_matrix(scale, block)
        scales = Input(device, scale, layouts["scale"])
    else:
        scales = Output(device, abi.scale_shape(rows, cols, block), "float32", layouts["scale"])
    arguments = abi.arguments(
        "fp8mm_quantize_args",
        device,
        rows=rows,
        cols=cols,
        x=abi.matrix(source),
        q=abi.matrix(q),
        scale=abi.scale(scales, block),
        flags=abi.flags(fixed_scale=fixed, power_of_two=power_of_two),
        activation=abi.constant(activation or "no_activation"),
        amax_limit=amax_limit or 0,
    )
    check(lib.fp8mm_quantize(arguments))
    if fixed:
        scales.assert_unchanged()
    written = scale.astype(np.float32) if fixed else scales.fetch()
    return q.fetch(), written.reshape(()) if block == "tensor" else written


def sparsify(device, x, *, layouts=None, format="e4m3", activation=None):
    """Returns the values, the metadata and the scales."""
    layouts = defaultdict(Layout, layouts or {})
    rows, cols = len(x), _columns(x, activation)
    width = round_up(cols, 128)
    source = Input(device, x, layouts["x"])
    values = Output(device, (rows, width // 2), format, layouts["values"])
    meta = Output(device, (width // 128, round_up(rows, 128), 16), "uint8", layouts["meta"])
    scales = Output(device, (rows, 1), "float32", layouts["scale"])
    arguments = abi.arguments(
        "fp8mm_sparsify_args",
        device,
        rows=rows,
        cols=cols,
        x=abi.matrix(source),
        values=abi.matrix(values),
        meta=abi.matrix(meta),
        scale=abi.scale(scales, "row"),
        activation=abi.constant(activation or "no_activation"),
    )
    check(lib.fp8mm_sparsify(arguments))
    return values.fetch(), meta.fetch(), scales.fetch()


def dequantize(device, codes, scale, dtype, layouts=None, *, block=None, meta=None, cols=None):
    """With `meta`, `codes` are the values of a 2:4 matrix that is `cols` wide."""
    layouts = defaultdict(Layout, layouts or {})
    rows, cols = len(codes), codes.shape[1] if meta is None else cols
    scale, block = _scale_matrix(scale, block)
    q, scales = Input(device, codes, layouts["q"]), Input(device, scale, layouts["scale"])
    x = Output(device, (rows, cols), dtype, layouts["x"])
    fields = {"q": abi.matrix(q), "scale": abi.scale(scales, block), "x": abi.matrix(x)}
    if meta is not None:
        nibbles = Input(device, meta, layouts["meta"])
        fields["meta"] = abi.matrix(nibbles)
    arguments = abi.arguments("fp8mm_dequantize_args", device, rows=rows, cols=cols, **fields)
    check(lib.fp8mm_dequantize(arguments))
    return x.fetch()
