"""The gradient of a stack of experts: one product for each expert, which sums over that expert's rows.

Shapes are static, so each product takes the narrowest of a few windows that holds its rows, and zeros the
rest.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

import fp8mm
from fp8mm import Quantized
from fp8mm._quantized import assemble
from fp8mm._training.recipes import BLOCK


def sum_by_groups(dy: Quantized, x: Quantized, sizes: jax.Array, dtype: Any) -> jax.Array:
    """`dy.T @ x` for each expert. Both are given transposed; their columns are the rows of a `Routing`."""
    slots = x.shape[1]
    widths = [min(BLOCK << power, slots) for power in range((slots // BLOCK - 1).bit_length() + 1)]

    def multiply(width: int, first: jax.Array, end: jax.Array) -> Any:
        start = jnp.minimum(first, slots - width)
        places = start + jnp.arange(width, dtype=start.dtype)
        is_own = (places >= first) & (places < end)

        def window(q: Quantized) -> Quantized:
            data, scale = jax.lax.dynamic_slice_in_dim(q.data, start, width, 1), q.scale
            if q.block != "row":
                scale = jax.lax.dynamic_slice_in_dim(scale, start // BLOCK, width // BLOCK, 1)
            codes = jnp.where(is_own, data.view(jnp.uint8), 0)
            return assemble(codes.view(data.dtype), scale, q.block, q.format)

        return fp8mm.linear(window(dy), window(x), out_dtype=dtype)

    def one_expert(bounds: tuple[jax.Array, jax.Array]) -> Any:
        narrower = sum((bounds[1] - bounds[0] > width).astype(jnp.int32) for width in widths)
        return jax.lax.switch(narrower, [functools.partial(multiply, width) for width in widths], *bounds)

    ends = jnp.cumsum(sizes)
    stack: jax.Array = jax.lax.map(one_expert, (ends - sizes, ends))
    return stack
