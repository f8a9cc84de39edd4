"""Under vmap, an operation that takes the mapped axis as one more leading dimension stays a single call."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from fp8mm import _bindings
from fp8mm._bindings import BIAS, INDICES, W_SCALE, X_SCALE, Array, Arrays, Operation, Options, W, X

Call = Callable[..., tuple[Any, ...]]


def mappable(call: Call, operation: Operation, options: Options) -> Call:
    """`call` takes the slots, and under vmap runs in a loop."""
    wrapped = jax.custom_batching.custom_vmap(call)

    def rule(size: int, mapped: Sequence[bool | None], *arrays: Array) -> tuple[Any, Any]:
        if _takes_the_axis(operation, options, arrays, mapped):
            results = wrapped(*arrays)
        else:
            results = jax.vmap(call, tuple(0 if each else None for each in mapped), axis_size=size)(*arrays)
        return results, (True,) * len(results)

    wrapped.def_vmap(rule)
    return wrapped


def _takes_the_axis(
    operation: Operation, options: Options, arrays: Arrays, mapped: Sequence[bool | None]
) -> bool:
    """The arrays that are mapped have the axis first."""
    x_form = options[0]
    x, x_scale, w, w_scale, bias, *_ = arrays
    _, block_rows, _, transposed, *sparse_shape = x_form
    # The axis would become the rows of an x that has none, and rows may share scales.
    if not mapped[X] or sparse_shape or (x.ndim == 2 and (block_rows > 1 or transposed)):
        return False
    if operation is _bindings.QUANTIZE:
        return x_scale is None
    is_gemm, is_linear = operation is _bindings.GEMM, operation.code == _bindings.LINEAR.code
    if is_linear and x_form == _bindings.PLAIN:
        x_fits = not mapped[X_SCALE]
    else:
        x_fits = bool(mapped[X_SCALE]) and _lines_up(x_scale, x)
    if not (is_gemm or is_linear):
        return x_fits and operation is _bindings.DEQUANTIZE

    if not any(mapped[W:]):
        return x_fits and is_linear and w.ndim == 2
    is_batch = (
        arrays[INDICES] is None and all(mapped[slot] for slot in (W, W_SCALE)) and x.ndim == w.ndim == 3
    )
    bias_fits = bias is None or (bool(mapped[BIAS]) and bias.ndim == 2)
    return x_fits and is_batch and bias_fits and _lines_up(w_scale, w)


def _lines_up(scale: Array, data: Array) -> bool:
    return bool(scale.ndim == data.ndim and scale.shape[:-2] == data.shape[:-2])
