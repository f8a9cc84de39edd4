"""JAX's side of the trainable layers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fp8mm import InvalidArgument, Quantized
from fp8mm._frameworks.jax_sharding import Names, Rule, over_explicit_axes
from fp8mm._training.layers import Layer, Layers, Options
from fp8mm.jax import _steps
from fp8mm.jax._product import product

Array = jax.Array


class _JaxLayers(Layers):
    xp = jnp
    activate = staticmethod(_steps.activate)
    normalize = staticmethod(_steps.normalize)
    spread = staticmethod(_steps.spread)
    combine = staticmethod(_steps.combine)

    def array(self, value: Any, name: str) -> Array:
        if isinstance(value, np.ndarray):
            if value.dtype == np.int64:
                # JAX narrows int64 by wrapping, which could turn an id outside the stack into one inside it.
                value = value.clip(np.iinfo(np.int32).min, np.iinfo(np.int32).max)
            return jnp.asarray(value)
        if not isinstance(value, Array):
            raise InvalidArgument(f"{name} is a {type(value).__name__}; pass a JAX array")
        return value

    def product(self, x: Array, layer: Layer, sizes: Array | None, options: Options) -> Array:
        if sizes is not None or isinstance(layer.w, Quantized):
            return product(x, *layer, sizes, options)
        if layer.bias is not None and any(jax.typeof(x).sharding.spec[x.ndim - 1 :]):
            # Inside the sum over devices, the gradient of the bias would need a sum of its own.
            return jnp.asarray(
                self.product(x, Layer(layer.w, None), None, options) + layer.bias, options.dtype
            )

        def multiply(x: Array, w: Array, bias: Array | None = None) -> list[Array]:
            return [product(x, w, bias, None, options)]

        rows, operands = _rows(x), jax.tree.leaves((x, layer))
        names = [(*rows, "k"), ("n", "k"), ("n",)][: len(operands)]
        rule = Rule(names, [(*rows, "n")], ("k",), addends=() if layer.bias is None else (2,))
        y: Array = over_explicit_axes(multiply, rule, *operands)[0]
        return y

    def groups(
        self,
        x: Array,
        sizes: Array,
        layer: Layer,
        activation: str | None,
        output_activation: str | None,
        options: Options,
    ) -> Array:
        """`Layers.groups` on sharded arrays. Only masked groups may be split, along the experts."""
        groups: Callable[..., Array] = super().groups
        first = "g" if x.ndim == 3 else None
        names = (first, *(None,) * (x.ndim - 1))
        return _with_stacks(
            lambda *arrays: groups(*arrays, activation, output_activation, options),
            Rule([names, (first,)], [names]),
            x,
            sizes,
            layer,
        )

    def mixture(
        self,
        x: Array,
        ids: Array,
        weights: Array,
        up: Layer,
        down: Layer,
        activation: str | None,
        options: Options,
    ) -> Array:
        """Each device routes its own rows to its own experts."""
        mixture: Callable[..., Array] = super().mixture
        names = (*_rows(x), None)
        rule = Rule([names] * 3, [names], ("g",), indices=(1, "g"))
        return _with_stacks(
            lambda *arrays: mixture(*arrays, activation, options), rule, x, ids, weights, up, down
        )


def _rows(x: Array) -> Names:
    return tuple(f"m{axis}" for axis in range(x.ndim - 1))


def _with_stacks(function: Callable[..., Array], rule: Rule, *arguments: Any) -> Array:
    """Calls `function` over explicit mesh axes.

    `rule` covers the first arguments. The rest are layers of experts, which may be split along the experts.
    """
    leaves, tree = jax.tree.flatten(arguments)
    experts = arguments[-1].w.shape[0]
    stacks: list[Names] = [
        tuple("g" if axis == 0 and size == experts else None for axis, size in enumerate(leaf.shape))
        for leaf in leaves[len(rule.operands) :]
    ]
    rule = rule._replace(operands=[*rule.operands, *stacks])
    y: Array = over_explicit_axes(
        lambda *leaves: [function(*jax.tree.unflatten(tree, leaves))], rule, *leaves
    )[0]
    return y


LAYERS = _JaxLayers()
grouped_linear, feed_forward, moe = LAYERS.grouped_linear, LAYERS.feed_forward, LAYERS.moe


def linear(
    x: jax.typing.ArrayLike,
    weight: jax.typing.ArrayLike | Quantized,
    bias: jax.typing.ArrayLike | None = None,
    *,
    fast_accum: bool = False,
    recipe: str = "row",
) -> Array:
    """`x @ weight.T + bias` with gradients. Returns [..., N], in the type of `x`.

    The forward product and both backward products quantise their operands to e4m3, or to e4m3fnuz on gfx942.
    Gradients treat that rounding as the identity.

    x: floats [..., K].
    weight: [N, K], as floats, or as a `Quantized`, which gets no gradient.
    bias: floats [N].
    fast_accum: as for `fp8mm.gemm`. It applies to the forward product only.
    recipe: "row" gives each row a scale. "block" gives float weights 128x128 blocks, and activations and
        gradients 1x128 blocks.
    """
    floats = LAYERS.floats(x, "x")
    layer = LAYERS.layer(weight, "weight", bias, "bias", 2, floats.shape[-1])
    return LAYERS.product(floats, layer, None, LAYERS.options(floats, recipe, fast_accum))
