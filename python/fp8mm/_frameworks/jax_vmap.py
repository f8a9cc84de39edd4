"""Under vmap, an operation that takes the mapped axis as one more leading dimension stays a single call."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from fp8mm._bindings import Array, Arrays, Options, input_of

Call = Callable[..., tuple[Any, ...]]

_INPUT_SCALES = {"x.scale", "a_scale", "q.scale"}
# The arrays that have a row for each row of the input.
_ROW_WISE = {"x", "a", "q", "residual", "expert_ids", "expert_weights", *_INPUT_SCALES}
_ROW_WISE_OPERATIONS = ("quantize", "dequantize", "linear", "feed_forward", "moe")
# In a batch, these have one matrix or row for each product: the weight, its scale and the bias.
_BATCHED = {"gemm": ("b", "b_scale", "bias"), "linear": ("w", "w.scale", "bias")}


def mappable(call: Call, operation: str, names: tuple[str, ...], options: Options) -> Call:
    """Gives `call`, a function of the arrays `names`, a vmap rule that avoids a loop where it can."""
    wrapped = jax.custom_batching.custom_vmap(call)

    def rule(size: int, mapped: Sequence[bool | None], *values: Array) -> tuple[Any, Any]:
        arrays = {name: array for name, array in zip(names, values, strict=True) if array is not None}
        mapped_names = {name for name, is_mapped in zip(names, mapped, strict=True) if is_mapped}
        if _takes_the_axis(operation, options, arrays, mapped_names):
            results = wrapped(*values)
        else:
            results = jax.vmap(call, tuple(0 if each else None for each in mapped), axis_size=size)(*values)
        return results, (True,) * len(results)

    wrapped.def_vmap(rule)
    return wrapped


def _takes_the_axis(operation: str, options: Options, arrays: Arrays, mapped: set[str]) -> bool:
    """Whether one call can treat vmap's axis, which comes first in the `mapped` arrays, as its own."""
    x, row_wise = input_of(arrays), arrays.keys() & _ROW_WISE
    _, block_rows, _, transposed, *sparse_shape = options.get("x_form", (0, 0, 0, 0))
    # If x is a vector under vmap, the axis becomes its rows, and those must not share a block of scales.
    if sparse_shape or (x.ndim == 2 and (block_rows > 1 or transposed)):
        return False
    if options.get("per_tensor") or "scale" in arrays:
        return False
    if not all(_lines_up(arrays[name], x) for name in arrays.keys() & _INPUT_SCALES):
        return False
    if mapped == row_wise:
        return operation in _ROW_WISE_OPERATIONS and ("w" not in arrays or arrays["w"].ndim == 2)

    if operation not in _BATCHED or mapped != row_wise | (arrays.keys() & _BATCHED[operation]):
        return False
    w, w_scale, bias = (arrays.get(name) for name in _BATCHED[operation])
    return (
        w is not None
        and x.ndim == w.ndim == 3
        and "w.meta" not in arrays
        and _lines_up(w_scale, w)
        and (bias is None or bias.ndim == 2)
    )


def _lines_up(scale: Array, data: Array) -> bool:
    return bool(scale.ndim == data.ndim and scale.shape[:-2] == data.shape[:-2])
