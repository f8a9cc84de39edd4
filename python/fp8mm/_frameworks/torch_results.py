"""What a call gives, worked out from shapes and types alone.

torch's compiler traces with symbolic sizes, which the bindings can't read. Nothing is checked here: the
bindings do that when the graph runs.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fp8mm import _blocks, _options
from fp8mm._bindings import ACTIVATIONS, Arrays, Form, Options, input_of
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib

DTYPES = {code: getattr(torch, name) for code, name in _options.DTYPE_NAMES.items()}
_FORMAT_CODES = {DTYPES[code]: code for code in _options.FORMAT_NAMES}
_PADDING: int = lib.FP8MM_SPARSE_PADDING
_META_BYTES = 16
_PLAIN = (0, 0, 0, 0)


def empty(operation: str, arrays: Arrays, options: Options) -> list[Tensor]:
    """Tensors like the results of an operation that computes."""
    x, form = input_of(arrays), options.get("x_form", _PLAIN)
    *leading, cols = _dense_shape(x, form)
    if operation == "dequantize":
        return [x.new_empty((*leading, cols), dtype=DTYPES[options["out_type"]])]
    if operation not in ("quantize", "sparsify"):
        return [x.new_empty((*leading, _result_cols(arrays, options)), dtype=_result_type(x, options))]

    cols = cols if "gradient" in arrays else _options.activated_cols(cols, options)
    if operation == "sparsify":
        rows, slabs = math.prod(leading), (cols + _PADDING - 1) // _PADDING
        padded_rows = (rows + _PADDING - 1) // _PADDING * _PADDING
        return [
            x.new_empty((rows, slabs * _PADDING // 2), dtype=DTYPES[form[0]]),
            x.new_empty((slabs, padded_rows, _META_BYTES), dtype=torch.uint8),
            x.new_empty((rows, 1), dtype=torch.float32),
        ]
    data = x.new_empty((*leading, cols), dtype=DTYPES[form[0]])
    if "scale" in arrays:
        return [data]
    if options.get("per_tensor"):
        return [data, x.new_empty((), dtype=torch.float32)]
    results = []
    for codes in (data, data.new_empty((cols, *leading))) if options.get("both") else (data,):
        grid = _blocks.grid((form[1], form[2]), codes.shape) if form[1] else (*codes.shape[:-1], 1)
        results += [codes, x.new_empty(grid, dtype=torch.float32)]
    return results


def inspect(operation: str, arrays: Arrays, options: Options) -> tuple[Any, ...]:
    """The results of "describe", "shape" and "float_shape"."""
    data = input_of(arrays)
    if operation != "describe":
        return tuple(data.shape)
    format_code = options["x_form"][0] or _FORMAT_CODES.get(data.dtype)
    if not format_code:
        name = next(iter(arrays))
        raise InvalidArgument(f"{name} is {data.dtype}; pass FP8, or uint8 together with format")
    scale, leading = tuple(arrays["scale"].shape), tuple(data.shape[:-1])
    fits_rows = scale == (*leading, 1) or (len(leading) > 0 and scale == leading)
    return format_code, fits_rows, math.prod(scale) == 1 or scale == (*leading[:-1], 1, 1)


def _dense_shape(values: Tensor, form: Form) -> tuple[int, ...]:
    shape = form[len(_PLAIN) :] or tuple(values.shape)
    if not shape:
        raise InvalidArgument("an operand has no dimensions; pass a tensor [..., K]")
    return (*shape[:-2], *shape[-2:][::-1]) if form[3] else shape


def _result_cols(arrays: Arrays, options: Options) -> int:
    name = next(name for name in ("down", "w", "b") if name in arrays)
    form = options.get("down_form" if name == "down" else "w_form", _PLAIN)
    rows = (1, *_dense_shape(arrays[name], form))[-2]
    _, is_gated = ACTIVATIONS[options.get("output_activation", 0)]
    return rows // 2 if is_gated else rows


def _result_type(x: Tensor, options: Options) -> torch.dtype:
    if "out_type" in options:
        dtype: torch.dtype = DTYPES[options["out_type"]]
        return dtype
    return torch.bfloat16 if x.element_size() == 1 else torch.float32 if x.dtype == torch.float64 else x.dtype
