"""The steps between products in plain torch, for when autograd has to see them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fp8mm import InvalidArgument
from fp8mm.torch._backward import is_mapped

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
        return _FUNCTIONS[activation](x)
    if x.shape[-1] % 2:
        raise InvalidArgument(
            f"{activation} got {x.shape[-1]} columns, but needs an even number: the gates, then as many ups"
        )
    y: Tensor = _Gated.apply(x, _GATES[activation])  # type: ignore[no-untyped-call]
    return y


def normalize(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    return functional.rms_norm(x, [x.shape[-1]], None if weight is None else weight.to(x.dtype), eps)


class _Gated(torch.autograd.Function):
    """A gated activation that saves only its input. Autograd would save the activated gates too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, function: str) -> Tensor:
        gate, up = x.chunk(2, -1)
        return _FUNCTIONS[function](gate) * up

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.function = inputs[1]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        gate, up = x.chunk(2, -1)
        is_silu, activated = ctx.function == "silu", _FUNCTIONS[ctx.function](gate)
        derivative: Any = torch.ops.aten.silu_backward if is_silu else torch.ops.aten.gelu_backward
        options = {} if is_silu else {"approximate": "tanh"}
        if (
            torch.compiler.is_compiling()
            or torch.is_grad_enabled()
            or type(dy) is not Tensor
            or is_mapped(dy)
        ):
            return torch.cat([derivative(dy * up, gate, **options), dy * activated], -1), None
        # Writing the halves in place saves a pass over the largest array of a block.
        dx = torch.empty_like(x)
        dgate, dup = dx.chunk(2, -1)
        torch.mul(dy, activated, out=dup)
        derivative.grad_input(torch.mul(dy, up, out=activated), gate, **options, grad_input=dgate)
        return dx, None
