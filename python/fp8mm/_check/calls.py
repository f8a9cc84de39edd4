"""The C ABI's operations on rows, from numpy arrays to numpy arrays, on any device.

Each takes `layouts`, a Layout for any of its arrays by name; the others are contiguous.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from fp8mm._blocks import Block
from fp8mm._check import abi
from fp8mm._check.dtypes import Array
from fp8mm._check.placement import Input, Layout, Layouts, Output
from fp8mm._library import check, lib
from fp8mm._runtime import round_up
from fp8mm.reference._activations import GATED


def _scale_matrix(scale: Array, block: Block | None) -> tuple[Array, Block]:
    """A scale of shape () is the tensor's, and one without a block has a value for each row."""
    if isinstance(block, tuple):
        return scale, block
    return scale.reshape(scale.size, 1), "row" if scale.ndim else "tensor"


def _columns(x: Array, activation: str | None) -> int:
    return int(x.shape[1]) // (2 if activation in GATED else 1)


def _norm_weight(device: str, norm: Any, layout: Layout) -> Input | None:
    return None if norm is None or norm.weight is None else Input(device, norm.weight[None], layout)


def quantize(
    device: str,
    x: Array,
    *,
    layouts: Layouts | None = None,
    block: Block = "row",
    format: str = "e4m3",
    scale: Array | None = None,
    amax_limit: float | None = None,
    power_of_two: bool = False,
    activation: str | None = None,
    norm: Any = None,
) -> tuple[Array, Array]:
    """Returns the codes and the scale, shaped as the reference's."""
    layouts = defaultdict(Layout, layouts or {})
    rows, cols, weight = len(x), _columns(x, activation), _norm_weight(device, norm, layouts["norm"])
    source, q = Input(device, x, layouts["x"]), Output(device, (rows, cols), format, layouts["q"])
    scales: Input | Output
    if scale is not None:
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
        flags=abi.flags(fixed_scale=scale is not None, power_of_two=power_of_two),
        activation=abi.activation(activation),
        norm=abi.norm(norm, abi.matrix(weight) if weight else None),
        amax_limit=amax_limit or 0,
    )
    check(lib.fp8mm_quantize(arguments))
    if isinstance(scales, Input):
        scales.assert_unchanged()
    written = scales.fetch() if isinstance(scales, Output) else np.asarray(scale, np.float32)
    return q.fetch(), written.reshape(()) if block == "tensor" else written


def sparsify(
    device: str,
    x: Array,
    *,
    layouts: Layouts | None = None,
    format: str = "e4m3",
    activation: str | None = None,
    norm: Any = None,
) -> tuple[Array, Array, Array]:
    """Returns the values, the metadata and the scales."""
    layouts = defaultdict(Layout, layouts or {})
    rows, cols, weight = len(x), _columns(x, activation), _norm_weight(device, norm, layouts["norm"])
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
        activation=abi.activation(activation),
        norm=abi.norm(norm, abi.matrix(weight) if weight else None),
    )
    check(lib.fp8mm_sparsify(arguments))
    return values.fetch(), meta.fetch(), scales.fetch()


def dequantize(
    device: str,
    codes: Array,
    scale: Array,
    dtype: str,
    layouts: Layouts | None = None,
    *,
    block: Block | None = None,
    meta: Array | None = None,
    cols: int | None = None,
) -> Array:
    """With `meta`, `codes` are the values of a 2:4 matrix that is `cols` wide."""
    layouts = defaultdict(Layout, layouts or {})
    rows, cols = len(codes), codes.shape[1] if cols is None else cols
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
