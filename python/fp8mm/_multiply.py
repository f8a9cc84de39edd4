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

    a_scale, b_scale: a number, an array of one element, or an array with one for each row, as [rows] or
        [rows, 1]. `b_scale` may also be [1, N].
    bias: floats [N].
    out: an array [M, N] to write and return.
    out_dtype: "bfloat16", "float16" or "float32", or the framework's dtype. The default is the type of `out`,
        else bfloat16, or float32 in a framework without bfloat16.
    fast_accum: lets sums stay in the tensor cores, which may keep fewer bits than float32.
    batch_invariant: gives a row the same bits whatever the other rows are, and however many.
    constant_weights: promises that no work in flight writes the weights, so loading them may start early.
    max_sms: uses at most this many of a GPU's multiprocessors.
    kernel: forces a kernel, by a name from `kernels` or the first line of `explain`.
    stream: the torch or CuPy stream, its handle as an integer, or the `dpctl.SyclQueue` to run on. The
        default is the framework's current stream.

    Returns [M, N], in the inputs' framework and on their device. For a batch of G products, put G before
    every shape, that of `bias` too; a scale may then also be [G, 1, 1].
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
    """`output_activation(prepared(x) @ w.T + bias) + residual`, computed in float32 and rounded once.

    A float `x` is prepared by `norm` or `activation`, and then quantised. It gets a scale for each row, or
    for each (1, c) block if `w` has (r, c) blocks. The `input_` attributes of `w` can fix or limit those
    scales.

    x: [..., K], as floats, a `Quantized` or a `Sparse24`.
    w: [N, K], as a `Quantized`, or a `Sparse24` if `x` isn't one.
    bias: floats [N].
    norm: an `RMSNorm` to apply to a float `x`. It can't be combined with `activation`.
    activation: applies to a float `x`. It is "relu", "relu2", "silu", "gelu", "gelu_tanh", or the gated
        "swiglu" or "geglu", for which `x` is [..., 2K], with the gates first.
    output_activation: applies to the product, and takes the same names. If it is gated, `w` and `bias` have
        2N rows, with the gates first.
    residual: floats of the result's shape.
    weight_only: leaves `x` unquantised. None follows `w.weight_only`.
    out: an array to write and return, which may be `x`, `residual` or both.

    The other options are those of `gemm`. Returns [..., N], by default in the type of a float `x`. A `w` of
    [G, N, K] is a batch, with `x` [G, M, K] and `bias` [G, N].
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
    """Multiplies the g-th group of the rows of `x` by expert g of `w`.

    x: floats or a `Quantized` [M, K], with its rows sorted by expert.
    w: a `Quantized` [G, N, K], as `stack` gives.
    group_sizes: int32 or int64 [G], the number of rows in each group. A negative size counts as 0, and groups
        end at row M. The sizes are read on the device, so a captured graph replays with new ones.
    bias: floats [G, N].

    The other options are those of `linear`. Returns [M, N], in which rows past the last group are zero.

    With `x` of [G, M, K] the groups are masked, and the result is [G, M, N]. Only the first `group_sizes[g]`
    rows of matrix g are computed. The other rows of `out` stay as they were; without `out` they are zero.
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
    """`x @ w.T + bias` for decoding: reads only the columns of `w` in which some row of `x` is not zero.

    x: [..., K], as a `Quantized`, or as floats, which are used unquantised.
    w: [N, K], from `Quantized.column_major()`, with row or tensor scales.
    bias: floats [N].

    The other options are those of `gemm`. Returns [..., N], by default in the type of a float `x`.
    """
    options = _options.product(out_dtype, fast_accum, batch_invariant, constant_weights, max_sms, kernel)
    arrays = _layers.one_product("selective_linear", options, x, w, bias, None, None, None, None)
    arrays["out"] = out
    return _frameworks.run("selective_linear", arrays, options, stream)[0]
