"""torch's side of the trainable grouped_linear, feed_forward and moe."""

from typing import Any

import torch
from torch import Tensor

from fp8mm import InvalidArgument, Quantized, Unsupported
from fp8mm._training.layers import Layer, Layers, Options
from fp8mm._training.recipes import RECIPES
from fp8mm._training.routing import Routing
from fp8mm.torch import _operators, _rows, _sharded, _small_experts, _steps, _swiglu


class _TorchLayers(Layers):
    xp = torch
    activate = staticmethod(_steps.activate)
    normalize = staticmethod(_steps.normalize)
    spread = staticmethod(_rows.spread)
    combine = staticmethod(_rows.combine)
    shaped_like = staticmethod(_operators.shaped_like)

    def array(self, value: Any, name: str) -> Tensor:
        if not isinstance(value, Tensor):
            raise InvalidArgument(f"{name} is a {type(value).__name__}; pass a torch tensor")
        return value

    def result_type(self, x: Tensor) -> torch.dtype:
        return _operators.result_type(x)

    def product(self, x: Tensor, layer: Layer, sizes: Tensor | None, options: Options) -> Tensor:
        (w, bias), (dtype, recipe, fast_accum) = layer, options
        if not isinstance(w, Quantized):
            block = _operators.block_sizes(RECIPES[recipe].weights)
            return _sharded.product(x, w, None, bias, dtype, fast_accum, block, group_sizes=sizes)
        data, block = _operators.weight_data(w), _operators.block_sizes(w.block)
        rules = w.input_scale, w.input_amax_limit, w.input_power_of_two, w.weight_only
        return _sharded.product(x, data, w.scale, bias, dtype, fast_accum, block, *rules, group_sizes=sizes)

    def groups(self, x: Tensor, sizes: Tensor, *others: Any) -> Tensor:
        _expect_local(x=x, group_sizes=sizes)
        y: Tensor = super().groups(x, sizes, *others)
        return y

    def mixture(self, x: Tensor, ids: Tensor, weights: Tensor, *others: Any) -> Tensor:
        _expect_local(x=x, expert_ids=ids, expert_weights=weights)
        y: Tensor = super().mixture(x, ids, weights, *others)
        return y

    def through_experts(
        self, x: Tensor, ids: Tensor, up: Layer, down: Layer, activation: str | None, options: Options
    ) -> tuple[Tensor, Routing]:
        if activation == "swiglu" and _small_experts.takes(x, ids, up, down, options.recipe):
            return _small_experts.run(x, ids, up, down, options)
        return super().through_experts(x, ids, up, down, activation, options)

    def block(
        self,
        x: Tensor,
        up: Layer,
        down: Layer,
        activation: str | None,
        sizes: Tensor | None,
        options: Options,
    ) -> Tensor:
        if activation == "swiglu" and _swiglu.takes(x, [up], down, sizes, options.recipe):
            return _swiglu.block(x, [up], down, sizes, options)
        y: Tensor = super().block(x, up, down, activation, sizes, options)
        return y


def _expect_local(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if _sharded.has_dtensor(tensor):
            raise Unsupported(
                f"{name} is a DTensor, but each process routes its own rows; pass its to_local()"
            )


_LAYERS = _TorchLayers()
grouped_linear, feed_forward, moe = _LAYERS.grouped_linear, _LAYERS.feed_forward, _LAYERS.moe
