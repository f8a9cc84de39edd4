"""grouped_linear, feed_forward and moe with gradients, made of steps that each framework differentiates."""

import abc
import math
from typing import Any, NamedTuple

from fp8mm import _options
from fp8mm._bindings import ACTIVATIONS, Array
from fp8mm._errors import InvalidArgument
from fp8mm._norm import RMSNorm, add_preparation
from fp8mm._quantized import Quantized
from fp8mm._training import routing
from fp8mm._training.arrays import arange, cast, count_up_to
from fp8mm._training.recipes import BLOCK, check_recipe

# A float array, which gets a gradient, or a frozen weight.
Weight = Array | Quantized


class Layer(NamedTuple):
    w: Weight
    bias: Array | None


class Options(NamedTuple):
    dtype: Any  # The type of a product's result.
    recipe: str
    fast_accum: bool


class Layers(abc.ABC):
    xp: Any  # torch or jax.numpy.

    @abc.abstractmethod
    def array(self, value: Any, name: str) -> Array:
        """Returns `value` as an array of the framework, or raises an error that names the argument."""

    def result_type(self, x: Array) -> Any:
        return x.dtype

    def shaped_like(self, y: Array, x: Array) -> Array:
        """The rows `y` with the leading dimensions of `x`."""
        return y.reshape(*x.shape[:-1], y.shape[-1])

    @abc.abstractmethod
    def product(self, x: Array, layer: Layer, sizes: Array | None, options: Options) -> Array:
        """`x @ w.T + bias`.

        With `sizes`, `x` has the rows of a `Routing`, `w` is a stack, and has no bias.
        """

    @abc.abstractmethod
    def activate(self, x: Array, activation: str) -> Array: ...

    @abc.abstractmethod
    def normalize(self, x: Array, weight: Array | None, eps: float) -> Array: ...

    @abc.abstractmethod
    def spread(self, x: Array, items: Array, slots: Array) -> Array:
        """Copies each row of `x` to its slots, and zeros the empty slots.

        `items` and `slots` are those of a `Routing`, with `slots` as [M, top].
        """

    @abc.abstractmethod
    def combine(self, y: Array, items: Array, slots: Array, weights: Array | None) -> Array:
        """Sums each row's slots of `y`, weighted by `weights` [M, top]. Without weights, top is 1.

        Items without an expert read the last slot. So the last row of `y` must be zero, and so must the last
        row of the gradient of `spread`'s result.
        """

    def grouped_linear(
        self,
        x: Array,
        w: Weight,
        group_sizes: Array,
        bias: Array | None = None,
        *,
        activation: str | None = None,
        output_activation: str | None = None,
        recipe: str = "row",
        fast_accum: bool = False,
    ) -> Array:
        """`fp8mm.grouped_linear` with gradients, for a float `x` [M, K] or [G, M, K].

        w: [G, N, K], as floats, or as a `Quantized`, which gets no gradient.
        recipe: "row" gives each row a scale. "block" gives float weights 128x128 blocks, and activations and
            gradients 1x128 blocks.
        fast_accum: applies to the forward product only.

        The other arguments are those of `fp8mm.grouped_linear`. The result has the type of `x`, or of torch's
        autocast.
        """
        x = self.floats(x, "x")
        layer = self.layer(w, "w", bias, "bias", 3, _activated(x.shape[-1], activation, "activation", "x"))
        experts = layer.w.shape[0]
        _activated(layer.w.shape[1], output_activation, "output_activation", "w")
        if x.ndim != 2 and (x.ndim != 3 or x.shape[0] != experts):
            raise InvalidArgument(f"x is {list(x.shape)}; pass [M, K], or masked groups [{experts}, M, K]")
        sizes = self._integers(group_sizes, "group_sizes")
        _expect_shape(sizes, "group_sizes", (experts,))
        return self.groups(
            x, sizes, layer, activation, output_activation, self.options(x, recipe, fast_accum)
        )

    def feed_forward(
        self,
        x: Array,
        up: Weight,
        down: Weight,
        *,
        activation: str | None,
        up_bias: Array | None = None,
        down_bias: Array | None = None,
        norm: RMSNorm | None = None,
        residual: Array | None = None,
        recipe: str = "row",
        fast_accum: bool = False,
    ) -> Array:
        """`fp8mm.feed_forward` with gradients, which reach every float array, the norm's weight too.

        `up` and `down` are each floats, or a `Quantized`, which gets no gradient. `recipe`, `fast_accum` and
        the result's type are as for `grouped_linear`, and the other arguments as for `fp8mm.feed_forward`.
        """
        x = self.floats(x, "x")
        up, down = self._two(x, up, up_bias, down, down_bias, activation, 2)
        options = self.options(x, recipe, fast_accum)
        return self._plus(
            self.block(self._normalized(x, norm), up, down, activation, None, options), residual
        )

    def moe(
        self,
        x: Array,
        up: Weight,
        down: Weight,
        expert_ids: Array,
        expert_weights: Array,
        *,
        activation: str | None = "swiglu",
        up_bias: Array | None = None,
        down_bias: Array | None = None,
        norm: RMSNorm | None = None,
        residual: Array | None = None,
        recipe: str = "row",
        fast_accum: bool = False,
    ) -> Array:
        """`fp8mm.moe` with gradients, which reach every float array, `expert_weights` too.

        `up` and `down` are each floats, or a `Quantized`, which gets no gradient. `recipe`, `fast_accum` and
        the result's type are as for `grouped_linear`, and the other arguments as for `fp8mm.moe`.
        """
        x = self.floats(x, "x")
        up, down = self._two(x, up, up_bias, down, down_bias, activation, 3)
        ids, weights = self._integers(expert_ids, "expert_ids"), self.floats(expert_weights, "expert_weights")
        _expect_shape(weights, "expert_weights", (*x.shape[:-1], weights.shape[-1]))
        _expect_shape(ids, "expert_ids", tuple(weights.shape))
        options = self.options(x, recipe, fast_accum)
        y = self.mixture(self._normalized(x, norm), ids, weights, up, down, activation, options)
        return self._plus(y, residual)

    def groups(
        self,
        x: Array,
        sizes: Array,
        layer: Layer,
        activation: str | None,
        output_activation: str | None,
        options: Options,
    ) -> Array:
        xp, experts = self.xp, sizes.shape[0]
        rows, sizes = arange(xp, x.shape[-2], x), xp.clip(sizes, 0, x.shape[-2])
        if x.ndim == 3:
            ids = xp.where(rows < sizes[:, None], arange(xp, experts, x)[:, None], experts).reshape(-1)
        else:
            ids = count_up_to(xp, xp.cumsum(sizes, 0), rows)
        sizes, slots, items = routing.route(xp, ids, experts)
        y = self.spread(as_rows(x), items, slots[:, None])
        if activation is not None:
            y = self.activate(cast(y, xp.float32), activation)
        if output_activation is None:
            y = self._with_bias(y, layer, sizes, options)
        else:
            y = self._with_bias(y, layer, sizes, Options(xp.float32, options.recipe, options.fast_accum))
            y = cast(self.activate(y, output_activation), options.dtype)
        return self.shaped_like(self.combine(y, items, slots[:, None], None), x)

    def block(
        self, x: Array, up: Layer, down: Layer, activation: str | None, sizes: Array | None, options: Options
    ) -> Array:
        hidden = self._with_bias(x, up, sizes, options)
        if activation is not None:
            hidden = self.activate(hidden, activation)
        return self._with_bias(hidden, down, sizes, options)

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
        rows, top, experts = math.prod(x.shape[:-1]), ids.shape[-1], up.w.shape[0]
        y, (_, slots, items) = self.through_experts(
            as_rows(x), ids.reshape(rows, top), up, down, activation, options
        )
        weights = self.xp.where((ids >= 0) & (ids < experts), weights, 0).reshape(rows, top)
        return self.shaped_like(self.combine(y, items, slots.reshape(rows, top), weights), x)

    def through_experts(
        self, x: Array, ids: Array, up: Layer, down: Layer, activation: str | None, options: Options
    ) -> tuple[Array, routing.Routing]:
        """The result in each slot, for rows `x` that go to the experts `ids` [M, top], and their routing."""
        found = routing.route(self.xp, ids.reshape(-1), up.w.shape[0])
        spread = self.spread(x, found.items, found.slots.reshape(ids.shape))
        return self.block(spread, up, down, activation, found.sizes, options), found

    def options(self, x: Array, recipe: Any, fast_accum: Any) -> Options:
        return Options(self.result_type(x), check_recipe(recipe), bool(fast_accum))

    def floats(self, value: Any, name: str) -> Array:
        array = self.array(value, name)
        if array.dtype not in (self.xp.bfloat16, self.xp.float16, self.xp.float32):
            raise InvalidArgument(f"{name} is {array.dtype}; pass bfloat16, float16 or float32")
        if array.ndim == 0:
            raise InvalidArgument(f"{name} is []; pass an array with at least one dimension")
        return array

    def layer(self, w: Any, name: str, bias: Any, bias_name: str, rank: int, cols: int) -> Layer:
        """Checks a weight of `rank` dimensions whose input has `cols` columns, and its bias."""
        if isinstance(w, Quantized):
            self.array(w.data, f"{name}.data")
        else:
            w = self.floats(w, name)
        if len(w.shape) != rank or w.shape[-1] != cols or (rank == 3 and w.shape[0] == 0):
            wanted = f"[N, {cols}]" if rank == 2 else f"one or more experts [G, N, {cols}]"
            raise InvalidArgument(
                f"{name} is {list(w.shape)}, but its input has {cols} columns; pass {wanted}"
            )
        if bias is not None:
            bias = self.floats(bias, bias_name)
            _expect_shape(bias, bias_name, tuple(w.shape[:-1]))
        return Layer(w, bias)

    def _two(
        self, x: Array, up: Any, up_bias: Any, down: Any, down_bias: Any, activation: str | None, rank: int
    ) -> tuple[Layer, Layer]:
        first = self.layer(up, "up", up_bias, "up_bias", rank, x.shape[-1])
        hidden = _activated(first.w.shape[-2], activation, "activation", "up")
        second = self.layer(down, "down", down_bias, "down_bias", rank, hidden)
        if up.shape[:-2] != down.shape[:-2]:
            raise InvalidArgument(
                f"up is {list(up.shape)} and down is {list(down.shape)}; pass as many experts"
            )
        return first, second

    def _integers(self, value: Any, name: str) -> Array:
        array = self.array(value, name)
        if array.dtype not in (self.xp.int32, self.xp.int64):
            raise InvalidArgument(f"{name} is {array.dtype}; pass int32 or int64")
        return array

    def _with_bias(self, x: Array, layer: Layer, sizes: Array | None, options: Options) -> Array:
        if sizes is None or layer.bias is None:
            return self.product(x, layer, sizes, options)
        y = self.product(
            x, Layer(layer.w, None), sizes, Options(self.xp.float32, options.recipe, options.fast_accum)
        )
        owners = routing.experts_of_blocks(self.xp, sizes, x.shape[0])
        is_used = arange(self.xp, owners.shape[0], owners) * BLOCK < sizes.sum()
        bias = self.xp.where(is_used[:, None], cast(layer.bias, y.dtype)[owners], 0)
        blocks = y.reshape(owners.shape[0], BLOCK, y.shape[1]) + bias[:, None]
        return cast(blocks.reshape(y.shape), options.dtype)

    def _normalized(self, x: Array, norm: RMSNorm | None) -> Array:
        if norm is None:
            return x
        add_preparation({}, {}, norm, None)
        weight = None if norm.weight is None else self.floats(norm.weight, "norm.weight")
        if weight is not None:
            _expect_shape(weight, "norm.weight", (x.shape[-1],))
        return self.normalize(x, weight, norm.eps)

    def _plus(self, y: Array, residual: Array | None) -> Array:
        if residual is None:
            return y
        residual = self.floats(residual, "residual")
        _expect_shape(residual, "residual", tuple(y.shape))
        return cast(y + residual, y.dtype)


def _activated(size: int, activation: str | None, argument: str, name: str) -> int:
    """The number of values after `activation` of `size` values. `name` is the argument that gives them."""
    if activation is None or not ACTIVATIONS[_options.activation_code(activation, argument)][1]:
        return size
    if size % 2:
        raise InvalidArgument(
            f"{name} gives {size} values, but the {argument} {activation} needs an even number; "
            "pass the gates and then as many ups"
        )
    return size // 2


def _expect_shape(array: Array, name: str, shape: tuple[int, ...]) -> None:
    if tuple(array.shape) != shape:
        raise InvalidArgument(f"{name} is {list(array.shape)}; pass it as {list(shape)}")


def as_rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
