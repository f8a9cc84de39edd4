"""fp8mm in JAX: layers that can be trained.

>>> y = fp8mm.jax.linear(x, weight, bias)  # float weights; jax.grad multiplies in FP8 too
"""

from fp8mm.jax._dot_general import dot_general
from fp8mm.jax._layers import feed_forward, grouped_linear, linear, moe

__all__ = ["dot_general", "feed_forward", "grouped_linear", "linear", "moe"]
