"""Norms and activations in plain torch, for when autograd has to see them. They compute in float32."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fp8mm import InvalidArgument

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x).square(),
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
_GATES = {"swiglu": "silu", "geglu": "gelu_tanh"}


def activate(x: Tensor, activation: str) -> Tensor:
    if activation not in _GATES:
        return _FUNCTIONS[activation](x.float())
    if x.shape[-1] % 2:
        raise InvalidArgument(
            f"{activation} got {x.shape[-1]} columns, but needs an even number: the gates, then as many ups"
        )
    gate, up = x.float().chunk(2, -1)
    return _FUNCTIONS[_GATES[activation]](gate) * up


def normalize(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    x = x.float()
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    return x if weight is None else x * weight.float()
