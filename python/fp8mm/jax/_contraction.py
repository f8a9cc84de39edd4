"""Views arrays of any rank as the matrices of a product.

Only a device's own shards are flattened. XLA can keep a flattened array split along just the first of the
joined dimensions, so flattening any earlier would gather a sequence that is split beside its batch.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax

Array = jax.Array


class Contraction(NamedTuple):
    """How many dimensions play each role in [*G, *M, *K] by [*G, *N, *K], which gives [*G, *M, *N]."""

    g: int = 0
    m: int = 1
    n: int = 1
    k: int = 1
    is_transposed: bool = False  # Whether the weight is [*G, *K, *N].

    def backward(self) -> "Contraction":
        """That of the result's gradient by the same weight, which gives the gradient of x."""
        return self._replace(n=self.k, k=self.n, is_transposed=not self.is_transposed)

    @property
    def weight(self) -> str:
        """The roles of the weight's dimensions, in their order."""
        return "gkn" if self.is_transposed else "gnk"

    def names(self, roles: str) -> tuple[str, ...]:
        """A name for each dimension that plays one of these roles."""
        return tuple(f"{role}{index}" for role in roles for index in range(getattr(self, role)))

    def sizes(self, array: Array, roles: str) -> dict[str, tuple[int, ...]]:
        """The sizes for each role, of an array whose dimensions play these roles in this order."""
        rest = iter(array.shape)
        return {role: tuple(next(rest) for _ in range(getattr(self, role))) for role in roles}

    def on_matrices(self, function: Callable[..., list[Array]], *arrays: tuple[Array, str]) -> list[Array]:
        """Calls `function` on the matrices of each batch. Each array comes with its roles, "g" first."""
        matrices = [
            array.reshape([math.prod(sizes) for sizes in self.sizes(array, roles).values()][not self.g :])
            for array, roles in arrays
        ]
        return (jax.vmap(function) if self.g else function)(*matrices)
