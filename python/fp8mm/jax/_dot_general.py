"""A stand-in for jax.lax.dot_general."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fp8mm import InvalidArgument, _options
from fp8mm._frameworks.jax_sharding import Names, Rule, over_explicit_axes
from fp8mm._training.layers import Options
from fp8mm._training.recipes import check_recipe
from fp8mm.jax._contraction import Contraction
from fp8mm.jax._layers import LAYERS
from fp8mm.jax._product import product

Array = jax.Array
Axes = tuple[int, ...]


def dot_general(
    lhs: jax.typing.ArrayLike,
    rhs: jax.typing.ArrayLike,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: Any = None,
    recipe: str = "row",
    fast_accum: bool = False,
) -> Array:
    """`jax.lax.dot_general` in FP8, with gradients, for Flax's `dot_general=`.

    It computes `fp8mm.jax.linear` with `rhs` as the weight, once for each element of a batch. `lhs` and `rhs`
    are floats, and `precision` is ignored. `recipe` and `fast_accum` are those of `linear`; the other
    arguments and the result's shape are those of `jax.lax.dot_general`.
    """
    a, b = LAYERS.floats(lhs, "lhs"), LAYERS.floats(rhs, "rhs")
    (a_summed, b_summed), (a_batch, b_batch) = _checked(dimension_numbers, a, b)
    dtype = jnp.result_type(a, b) if preferred_element_type is None else preferred_element_type
    dtype = jnp.dtype(_options.DTYPE_NAMES[_options.float_code(dtype, "preferred_element_type")])
    options = Options(dtype, check_recipe(recipe), bool(fast_accum))
    a_free = tuple(axis for axis in range(a.ndim) if axis not in a_batch + a_summed)
    b_free = tuple(axis for axis in range(b.ndim) if axis not in b_batch + b_summed)
    # Flax's kernels are [K, N]. The quantiser reads either layout, where XLA would make a copy.
    is_transposed = bool(b_summed and b_free) and b_summed[0] < b_free[0]
    axes = Contraction(len(a_batch), len(a_free), len(b_free), len(a_summed), is_transposed)
    a_order = a_batch + a_free + a_summed
    b_order = b_batch + (b_summed + b_free if is_transposed else b_free + b_summed)

    def multiply(a: Array, b: Array) -> list[Array]:
        return [product(a.transpose(a_order), b.transpose(b_order), None, None, options, axes)]

    operands = [_untransposed(axes.names("gmk"), a_order), _untransposed(axes.names(axes.weight), b_order)]
    rule = Rule(operands, [axes.names("gmn")], axes.names("k"))
    y: Array = over_explicit_axes(multiply, rule, a, b)[0]
    if out_sharding is not None:
        y = jax.sharding.reshard(y, out_sharding)  # type: ignore[no-untyped-call]
    return y


def _checked(numbers: Any, a: Array, b: Array) -> tuple[tuple[Axes, Axes], tuple[Axes, Axes]]:
    try:
        (a_summed, b_summed), (a_batch, b_batch) = (
            (tuple(map(int, axes)) for axes in pair) for pair in numbers
        )
        shapes = [jax.ShapeDtypeStruct(each.shape, jnp.float32) for each in (a, b)]  # type: ignore[no-untyped-call]
        jax.eval_shape(
            lambda a, b: jax.lax.dot_general(a, b, ((a_summed, b_summed), (a_batch, b_batch))), *shapes
        )
    except (TypeError, ValueError) as error:
        raise InvalidArgument(
            f"dimension_numbers is {numbers!r} for lhs {list(a.shape)} and rhs {list(b.shape)}; "
            f"pass what jax.lax.dot_general takes: {error}"
        ) from None
    return (a_summed, b_summed), (a_batch, b_batch)


def _untransposed(names: Names, order: Axes) -> Names:
    """The names of an array's dimensions, from those of `array.transpose(order)`."""
    return tuple(names[order.index(axis)] for axis in range(len(order)))
