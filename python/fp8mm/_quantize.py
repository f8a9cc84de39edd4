"""From floats to FP8 and back."""

import math
from typing import Any

from fp8mm import _bindings, _frameworks, _options
from fp8mm._bindings import Array
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib
from fp8mm._quantized import Quantized, assemble, shape_of


def quantize(
    x: Array,
    *,
    block: str | tuple[int, int] = "row",
    format: Any = "e4m3",
    scale: Array | float | None = None,
    amax_limit: float | None = None,
    power_of_two: bool = False,
    activation: str | None = None,
) -> Quantized:
    """Quantises `activation(x)`, for a float `x` of shape [..., K].

    Each block, a "row" or the "tensor", gets the scale that takes its largest finite magnitude, at most
    `amax_limit`, to the format's largest value. `power_of_two` rounds the scales up. A fixed `scale`, one in
    all or one for each row, replaces all that. `activation` is "relu", "relu2" or "swiglu", which halves K.
    """
    format_code = _options.format_code(format)
    activation_code = 0 if activation is None else _options.activation_code(activation)
    limit = 0.0 if amax_limit is None else _options.amax_limit(amax_limit, "amax_limit")
    if scale is not None and (limit or power_of_two):
        other = f"amax_limit is {amax_limit}" if limit else "power_of_two is set"
        raise InvalidArgument(f"{other}, but scale is fixed; pass one of them")
    if scale is not None:
        _options.check_divisor(scale, "scale")
    *leading, cols = (1,) if isinstance(block, str) else shape_of(x) or (1,)
    block = _options.block(block, math.prod(leading), cols // 2 if activation == "swiglu" else cols)

    if scale is None:
        operation = _bindings.QUANTIZE_ROWS if block == "row" else _bindings.QUANTIZE_TENSOR
        flags = lib.FP8MM_POWER_OF_TWO if power_of_two else 0
        options = _bindings.options(format_code, activation=activation_code, amax_limit=limit, flags=flags)
        data, scale = _frameworks.run(operation, (x, None, None, None, None, None), options)
        if block == "row" or scale.ndim == 0:
            return assemble(data, scale, None, block, _options.FORMAT_NAMES[format_code], None)
        # No one stride spans x's rows, so each got its own scale. The tensor's is exactly the largest.
        scale = scale.max()

    arrays = _frameworks.without_numbers(_bindings.QUANTIZE_ROWS, (x, scale, None, None, None, None))
    options = _bindings.options(format_code, activation=activation_code)
    (data,) = _frameworks.run(_bindings.QUANTIZE_ROWS, arrays, options)
    scale = arrays[_bindings.X_SCALE]
    by_row = scale.ndim > 0 and math.prod(scale.shape) == math.prod(data.shape[:-1])
    scale = _frameworks.framework_of(data).as_float32(scale, (*data.shape[:-1], 1) if by_row else ())
    return assemble(
        data, scale, None, "row" if by_row else "tensor", _options.FORMAT_NAMES[format_code], None
    )


def dequantize(q: Quantized, dtype: Any = "float32") -> Array:
    """`q.data * q.scale` in float32, rounded to `dtype`."""
    if not isinstance(q, Quantized):
        raise InvalidArgument(f"q is a {type(q).__name__}; pass a Quantized, such as Quantized(data, scale)")
    options = _bindings.options(_options.FORMATS[q.format], out_type=_options.float_code(dtype, "dtype"))
    return _frameworks.run(_bindings.DEQUANTIZE, (q.data, q.scale, None, None, None, None), options)[0]
