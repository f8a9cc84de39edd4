"""The two sides of a product as float64 values, and their exact product."""

from typing import Any, NamedTuple

import numpy as np

from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24
from fp8mm.reference._activations import prepare
from fp8mm.reference._rows import quantize, values_and_scale
from fp8mm.reference._types import FLOATS, Array, on_host, read_floats

Weight = Quantized | Sparse24


class Operand(NamedTuple):
    """Float64 values [..., rows, K], and the scales [..., rows, 1] that apply after the sum."""

    values: Array
    scale: Array

    def part(self, index: Any) -> "Operand":
        return Operand(self.values[index], self.scale[index])


def operand(values: Array, scale: Array | float = 1.0) -> Operand:
    if np.shape(scale)[-1:] not in ((), (1,)):
        values, scale = values * scale, 1.0
    return Operand(values, np.broadcast_to(scale, (*values.shape[:-1], 1)))


def decoded(q: Weight, argument: str) -> Operand:
    return operand(*values_and_scale(q, argument))


def prepared(
    x: Any, w: Weight, norm: Any = None, activation: str | None = None, weight_only: bool | None = None
) -> Operand:
    """`x` as the product with `w` reads it."""
    if isinstance(x, Weight):
        for name, value in (("norm", norm), ("activation", activation)):
            if value is not None:
                raise InvalidArgument(f"{name} is {value!r}, but x is already quantised; pass a float x")
        return decoded(x, "x")
    if is_weight_only(w) if weight_only is None else weight_only:
        return operand(prepare(x, norm, activation).astype(float_type(x)).astype(np.float64))
    return decoded(quantize(x, norm=norm, activation=activation, **input_scaling(w)), "x")


def is_weight_only(w: Weight) -> bool:
    return getattr(w, "weight_only", False)


def input_scaling(w: Weight) -> dict[str, Any]:
    """The options with which a float input is quantised for `w`."""
    options: dict[str, Any] = {"format": "e4m3fnuz" if w.format.endswith("fnuz") else "e4m3"}
    if w.input_scale is not None:
        return options | {"scale": w.input_scale}
    if isinstance(w, Sparse24):
        return options
    block = "row" if isinstance(w.block, str) else (1, w.block[1])
    return options | {"block": block, "amax_limit": w.input_amax_limit, "power_of_two": w.input_power_of_two}


def float_type(x: Any) -> np.dtype[Any]:
    """The type that a float `x` is computed in, which is also its result's."""
    dtype = on_host(x).dtype
    return dtype if dtype.name in ("bfloat16", "float16") else FLOATS["float32"]


def result_type(x: Any, out_dtype: Any) -> Any:
    return float_type(x) if out_dtype is None and not isinstance(x, Weight) else out_dtype


def product(a: Operand, b: Operand, bias: Any) -> Array:
    check_shapes(a, b)
    biases, b_scale = bias_for(b, bias), b.scale[..., 0]
    if b.values.ndim == 3:
        biases, b_scale = biases[:, None], b_scale[:, None]
    sums = a.values @ b.values.swapaxes(-1, -2)
    return np.asarray((sums * a.scale * b_scale if a.values.shape[-1] else sums) + biases)


def check_shapes(a: Operand, b: Operand) -> None:
    left, right = a.values.shape, b.values.shape
    paired = len(right) == 2 or (len(left) == len(right) == 3 and left[0] == right[0])
    if not paired or left[-1:] != right[-1:]:
        raise InvalidArgument(
            f"a is {list(left)} and b is {list(right)}; pass [M, K] and [N, K], or [G, M, K] and [G, N, K]"
        )


def bias_for(b: Operand, bias: Any, argument: str = "bias") -> Array:
    shape = b.values.shape[:-1]
    if bias is None:
        return np.zeros(shape)
    values = read_floats(bias)
    if values.size != b.scale.size:
        raise InvalidArgument(
            f"{argument} has {values.size} elements, but the weights have {b.scale.size} rows; "
            "pass one for each"
        )
    return values.reshape(shape)


def plus_residual(d: Array, residual: Any) -> Array:
    if residual is None:
        return d
    if np.shape(residual) != d.shape:
        raise InvalidArgument(f"residual is {list(np.shape(residual))}; pass the result's {list(d.shape)}")
    return np.asarray(d + read_floats(residual))
