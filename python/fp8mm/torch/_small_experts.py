"""Trainable SwiGLU experts with row scales, where passes over the rows take as long as the products.

Each row is quantised once, before it is copied for its experts, and the backward pass keeps only the rows as
they were before that copy. Each expert is padded to a multiple of `ALIGNMENT` rows instead of `BLOCK`.
"""

from typing import Any

import torch
from torch import Tensor

from fp8mm._training.layers import Layer, Options
from fp8mm._training.routing import Routing, route
from fp8mm.torch import _operators, _swiglu, _weights
from fp8mm.torch._sum_by_groups import ALIGNMENT


def takes(x: Tensor, ids: Tensor, up: Layer, down: Layer, recipe: str) -> bool:
    """Whether `run` can take these layers, and would be quicker.

    It takes only row scales. A block of scales covers several of an expert's rows, which only routing finds.
    """
    if recipe != "row" or not _swiglu.takes(x, [up], down, ids, recipe):
        return False
    weights: list[Any] = [up.w, down.w]
    return _weights.has_small_experts(weights[0]) and _operators.needs_rules(x, *weights)


def run(x: Tensor, ids: Tensor, up: Layer, down: Layer, options: Options) -> tuple[Tensor, Routing]:
    """As `Layers.through_experts`."""
    routing = route(torch, ids.flatten(), up.w.shape[0], ALIGNMENT)
    return _swiglu.spreading_block(x, up, down, routing, ids.shape[1], options), routing
