"""The matrix products."""

from typing import Any

from fp8mm import _frameworks, _layers, _options
from fp8mm._bindings import Array
from fp8mm._norm import RMSNorm
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24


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
    A batch puts G before every shape, that of `bias` too; its scales may also be [G, 1, 1].

    out: an array [M, N] to write and return.
    out_dtype: "bfloat16", "float16" or "float32"; by default that of `out`, else bfloat16, or float32 in a
        framework without it.
    fast_accum: lets sums stay in the tensor cores, which may keep fewer bits than float32.
    batch_invariant: gives a row the same bits whatever the other rows are, and however many.
    constant_weights: promises that no work in flight writes the weights, so loading them may start early.
    max_sms: keeps to this many of a GPU's multiprocessors.
    kernel: forces a kernel, by a name from `kernels` or the first line of `explain`.
    stream: the stream that is current during the call.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale, "bias": bias, "out": out}
    return _frameworks.run("gemm", arrays, options, stream)[0]


def linear(
    x: Array | Quantized | Sparse24,
    w: Quantized | Sparse24,
    bias: Array | None = None,
    *,
    norm: RMSNorm | None = None,
    activation: str | None = None,
    output_activation: str | None = None,
    residual: Array | None = None,
    weight_only: bool | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """`output_activation(prepared(x) @ w.T + bias) + residual`, for `x` [..., K] and `w` [N, K].

    The result is [..., N], computed in float32 and rounded once. By default a float `x` gives it its type.
    A `w` of [G, N, K] is a batch, with `x` [G, M, K] and `bias` [G, N]. One of `x` and `w` may be 2:4.

    A float `x` is prepared by `norm` or `activation`, and then quantised: by rows, or in (1, c) blocks beside
    a `w` in (r, c) blocks, and as `w`'s `input_` attributes say.

    activation: "relu", "relu2", "silu", "gelu", "gelu_tanh", or the gated "swiglu" or "geglu", for which `x`
        is [..., 2K], with the gates first.
    output_activation: one of the same. If it is gated, `w` and `bias` have 2N rows, with the gates first.
    residual: floats of the result's shape.
    weight_only: leaves `x` unquantised. None follows `w.weight_only`.
    out: may be `x`, `residual` or both.

    The other options are those of `gemm`.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = _layers.one_product(
        "linear", options, x, w, bias, norm, activation, output_activation, weight_only
    )
    arrays["residual"], arrays["out"] = residual, out
    return _frameworks.run("linear", arrays, options, stream)[0]


def grouped_linear(
    x: Array | Quantized,
    w: Quantized,
    group_sizes: Array,
    bias: Array | None = None,
    *,
    activation: str | None = None,
    output_activation: str | None = None,
    weight_only: bool | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """Multiplies the g-th group of the rows of `x` [M, K] by expert g of `w` [G, N, K].

    `group_sizes` is int32 or int64 [G] and is read on the device, so a captured graph replays with new sizes.
    Rows past the last group become zero, a negative size counts as 0, and groups end at row M.

    With `x` of [G, M, K] the groups are masked: each size counts the rows of its matrix that are in use. The
    other rows of an `out` stay as they were; without `out` they are zero.

    `bias` is [G, N]. The rest is as for `linear`.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = _layers.one_product(
        "grouped_linear", options, x, w, bias, None, activation, output_activation, weight_only
    )
    arrays["group_sizes"], arrays["out"] = group_sizes, out
    return _frameworks.run("grouped_linear", arrays, options, stream)[0]


def selective_linear(
    x: Array | Quantized,
    w: Quantized,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    max_sms: int | None = None,
    kernel: str | None = None,
    stream: Any = None,
) -> Array:
    """`linear` for decoding: reads only the columns of `w` in which some row of `x` is not zero.

    `w` is [N, K] from `column_major()`, with row or tensor scales. A float `x` is used unquantised.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = _layers.one_product("selective_linear", options, x, w, bias, None, None, None, None)
    arrays["out"] = out
    return _frameworks.run("selective_linear", arrays, options, stream)[0]
