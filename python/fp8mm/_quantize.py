"""From floats to FP8 and back."""

import math
from typing import Any

from fp8mm import _blocks, _frameworks, _options
from fp8mm._bindings import Array, Arrays, Options
from fp8mm._blocks import Block
from fp8mm._errors import InvalidArgument
from fp8mm._norm import RMSNorm, add_preparation
from fp8mm._quantized import Quantized, assemble, check_divisors, dense_form, settled, shape_of
from fp8mm._sparse import Sparse24, sparse_form


def quantize(
    x: Array,
    *,
    block: Block = "row",
    format: Any = "e4m3",
    scale: Array | float | None = None,
    amax_limit: float | None = None,
    power_of_two: bool = False,
    activation: str | None = None,
    norm: RMSNorm | None = None,
) -> Quantized:
    """Quantises floats `x` [..., K] to FP8, and returns a `Quantized` with float32 scales.

    Each block gets the scale that maps its largest finite magnitude to the format's largest value.

    block: what one scale covers, which is "row", "tensor", or (rows, cols) of the last two dimensions.
    format: "e4m3", "e5m2", "e4m3fnuz" or "e5m2fnuz", or the framework's dtype.
    scale: fixed scales to use instead, in a shape that `Quantized` takes. They must be finite and not zero,
        and can't be combined with `amax_limit` or `power_of_two`.
    amax_limit: caps the magnitude that a scale is computed from. Larger values saturate.
    power_of_two: rounds each scale up to a power of two.
    activation: one of the activations of `linear`, applied to `x` first. A gated one halves K.
    norm: an `RMSNorm`, applied to `x` first. It can't be combined with `activation`.
    """
    format_code = _options.format_code(format)
    arrays = {"x": x}
    options: Options = {}
    add_preparation(arrays, options, norm, activation)
    limit = 0.0 if amax_limit is None else _options.amax_limit(amax_limit, "amax_limit")
    if scale is not None and (limit or power_of_two):
        other = f"amax_limit is {amax_limit}" if limit else "power_of_two is set"
        raise InvalidArgument(f"{other}, but scale is fixed; pass one of them")
    block = _blocks.check(block)
    if scale is None:
        rules = {"amax_limit": limit, "power_of_two": bool(power_of_two), "per_tensor": block == "tensor"}
        form = (format_code, *_blocks.sizes(block), 0)
        data, scale = _frameworks.run("quantize", arrays, {**options, **rules, "x_form": form})
        if block != "tensor" or scale.ndim == 0:
            return assemble(data, scale, block, _options.FORMAT_NAMES[format_code])
        # No one stride spans x's rows, so each got its own scale. The tensor's is exactly the largest.
        with _frameworks.framework_of(scale).arithmetic(scale) as xp:
            scale = xp.max(scale)
    _options.check_divisor(scale, "scale")
    q = _with_fixed_scale({**arrays, "scale": scale}, options, block, format_code)
    check_divisors(scale, "scale")
    return q


def quantize_transposed(x: Array, format: str = "e4m3", block: Block = "row") -> Quantized:
    """`quantize` of `x` with its last two dimensions swapped. JAX has no views, so `x.T` would be a copy."""
    form = (_options.FORMATS[format], *_blocks.sizes(block), 1)
    data, scale = _frameworks.run("quantize", {"x": x}, {"x_form": form})
    return assemble(data, scale, block, format)


def quantize_both(
    x: Array, format: str, block: Block, swiglu: bool = False, gradient: Array | None = None
) -> tuple[Quantized, Quantized]:
    """Quantises a matrix and its transpose in one call, by rows or in blocks of 1x128 or 128x128.

    The matrix is `x`, or with `swiglu` it is swiglu(x). If the `gradient` of swiglu(x) is given too, the
    matrix is the gradient of `x`.
    """
    options: Options = {"x_form": (_options.FORMATS[format], *_blocks.sizes(block), 0), "both": True}
    if swiglu:
        options["activation"] = _options.activation_code("swiglu", "activation")
    data, scale, other_data, other_scale = _frameworks.run(
        "quantize", {"x": x, "gradient": gradient}, options
    )
    return assemble(data, scale, block, format), assemble(other_data, other_scale, block, format)


def dequantize(q: Quantized | Sparse24, dtype: Any = "float32") -> Array:
    """The values of `q` as a dense float array of `q.shape`, in the framework and on the device of `q`.

    They are multiplied by their scales in float32, and rounded to `dtype`, which is "float32", "bfloat16" or
    "float16".
    """
    if isinstance(q, Quantized):
        q = settled(q)
        form, arrays = dense_form(q, "q"), {"q": q.data, "q.scale": q.scale}
    elif isinstance(q, Sparse24):
        form, arrays = sparse_form(q, "q"), {"q.values": q.values, "q.scale": q.scale, "q.meta": q.meta}
    else:
        raise InvalidArgument(
            f"q is a {type(q).__name__}; pass a Quantized, such as Quantized(data, scale), or a Sparse24"
        )
    options = {"x_form": form, "out_type": _options.float_code(dtype, "dtype")}
    return _frameworks.run("dequantize", arrays, options)[0]


def _with_fixed_scale(arrays: Arrays, options: Options, block: Block, format_code: int) -> Quantized:
    arrays = _frameworks.without_numbers(arrays)
    scale = arrays["scale"]
    *leading, cols = shape_of(arrays["x"]) or (1,)
    shape, given = (*leading, _options.activated_cols(cols, options)), shape_of(scale)
    if isinstance(block, tuple) and given != _blocks.grid(block, shape):
        block = "tensor" if math.prod(given) == 1 else _blocks.named_to_fit(block, shape, given)
    form = (format_code, *_blocks.sizes(block), 0)
    (data,) = _frameworks.run("quantize", arrays, {**options, "x_form": form})

    if isinstance(block, str):
        block = "row" if given and math.prod(given) == math.prod(leading) else "tensor"
        given = (*leading, 1) if block == "row" else () if math.prod(given) == 1 else given
    with _frameworks.framework_of(data).arithmetic(data) as xp:
        scale = xp.reshape(xp.float32(scale), given)
    return assemble(data, scale, block, _options.FORMAT_NAMES[format_code])
