"""The matrix products."""

from typing import Any

from fp8mm import _bindings, _frameworks, _options
from fp8mm._bindings import Array, Arrays
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib
from fp8mm._quantized import Quantized

# The first half of Options for arrays that carry their own formats.
_RAW = (0, 0, 0, 0.0)


def gemm(
    a: Array,
    b: Array,
    a_scale: Array | float,
    b_scale: Array | float,
    *,
    bias: Array | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """`(a * a_scale) @ (b * b_scale).T + bias`, for FP8 arrays `a` [M, K] and `b` [N, K].

    A scale has one element, or one for each row: [rows] or [rows, 1], and for `b_scale` also [1, N].

    out: an array [M, N] to write and return.
    out_dtype: "bfloat16", "float16" or "float32"; by default that of `out`, else bfloat16.
    fast_accum: lets sums stay in the tensor cores, which may keep fewer bits than float32.
    batch_invariant: gives a row the same bits whatever the other rows are, and however many.
    constant_weights: promises that no work in flight writes the weights, so loading them may start early.
    max_sms: keeps to this many of a GPU's multiprocessors.
    kernel: forces a kernel, by a name from `kernels` or the first line of `explain`.
    stream: the stream that is current during the call.
    """
    options = _RAW + _product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    return _frameworks.run(_bindings.GEMM, (a, a_scale, b, b_scale, bias, out), options, stream)[0]


def linear(
    x: Array | Quantized,
    w: Quantized,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """`activation(x) @ w.T + bias`, for `x` [..., K] and `w` [N, K]. The result is [..., N].

    A float `x` is quantised by rows, or as `w.input_scale` and `w.input_amax_limit` say, and by default gives
    the result its type. The other options are those of `gemm`.
    """
    arrays, layer = _layer(x, w, bias, out, activation)
    options = layer + _product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    operation = _bindings.LINEAR_QUANTIZED if isinstance(x, Quantized) else _bindings.LINEAR
    return _frameworks.run(operation, arrays, options, stream)[0]


def explain(
    x: Array | Quantized,
    w: Quantized,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> str:
    """Says which kernel `linear` takes for these arguments, and why. It computes nothing.

    The first line is a value for `kernel=`; the rest is for people.
    """
    arrays, layer = _layer(x, w, bias, out, activation)
    options = layer + _product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    operation = _bindings.EXPLAIN_QUANTIZED if isinstance(x, Quantized) else _bindings.EXPLAIN
    return str(_frameworks.run(operation, arrays, options, stream)[0])


def _layer(
    x: Array | Quantized, w: Quantized, bias: Array | None, out: Array | None, activation: str | None
) -> tuple[Arrays, tuple[int, int, int, float]]:
    """A layer's arrays, and the first half of its Options."""
    if not isinstance(w, Quantized):
        raise InvalidArgument(
            f"w is a {type(w).__name__}; pass fp8mm.quantize(w) for floats, or Quantized(w, scale) for FP8"
        )
    w_format = _options.FORMATS[w.format]
    if not isinstance(x, Quantized):
        activation_code = 0 if activation is None else _options.activation_code(activation)
        layer = (0, w_format, activation_code, w.input_amax_limit or 0.0)
        return (x, w.input_scale, w.data, w.scale, bias, out), layer
    if activation is not None:
        raise InvalidArgument(
            f"activation is {activation!r}, but x is already quantised; pass it to quantize instead"
        )
    return (x.data, x.scale, w.data, w.scale, bias, out), (_options.FORMATS[x.format], w_format, 0, 0.0)


def _product(
    out_dtype: Any,
    fast_accum: bool,
    batch_invariant: bool,
    constant_weights: bool,
    max_sms: int | None,
    kernel: str | None,
) -> tuple[int, int, int, str]:
    """The second half of a product's Options."""
    return (
        0 if out_dtype is None else _options.float_code(out_dtype, "out_dtype"),
        (lib.FP8MM_FAST_ACCUM if fast_accum else 0)
        | (lib.FP8MM_BATCH_INVARIANT if batch_invariant else 0)
        | (lib.FP8MM_CONSTANT_WEIGHTS if constant_weights else 0),
        0 if max_sms is None else _options.max_sms(max_sms),
        "" if kernel is None else _options.kernel(kernel),
    )
