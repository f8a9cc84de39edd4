"""Finds out what a module computes, by running its code on symbols.

A module is replaced only if its formula is, step for step, that of a function written here. Code that looks
at a value or a shape to choose a branch has no formula, and so matches nothing.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn import functional

# The activations, under fp8mm's names.
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "silu": functional.silu,
    "relu": functional.relu,
    "relu2": lambda x: torch.square(functional.relu(x)),
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
GATED = {"silu": "swiglu", "gelu_tanh": "geglu"}


class Symbol:
    """A tensor or a module, as the text of the expression that gave it."""

    def __init__(self, expression: str) -> None:
        self.expression = expression

    def __repr__(self) -> str:
        return self.expression

    def __getattr__(self, name: str) -> "Symbol":
        if name.startswith("__"):
            raise AttributeError(name)
        return Symbol(f"{self}.{name}")

    def __call__(self, *arguments: Any, **options: Any) -> "Symbol":
        # torch's modules pass the options in _DEFAULTS and its functions leave them out, so they are ignored.
        given = {key: value for key, value in options.items() if (key, repr(value)) not in _DEFAULTS}
        return Symbol(f"{self}{(*arguments, *sorted(given.items()))}")

    def __getitem__(self, index: Any) -> "Symbol":
        return Symbol(f"{self}[{index!r}]")

    def __iter__(self) -> Iterator["Symbol"]:
        return iter((self[0], self[1]))

    def __add__(self, other: Any) -> "Symbol":
        return Symbol(f"sum{sorted((repr(self), repr(other)))}")

    def __mul__(self, other: Any) -> "Symbol":
        return Symbol(f"product{sorted((repr(self), repr(other)))}")

    def __matmul__(self, other: Any) -> "Symbol":
        return Symbol("matmul")(self, other)

    def __bool__(self, *_: Any) -> NoReturn:
        raise TypeError("a symbol has no value")

    __radd__, __rmul__, __eq__, __ne__ = __add__, __mul__, __bool__, __bool__

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return Symbol(function.__name__)(*arguments, **(options or {}))


_DEFAULTS = {("inplace", "False"), ("approximate", "'none'")}


def formula(function: Callable[..., Any], *arguments: Any, **options: Any) -> str | None:
    """The expression that `function` gives when called on symbols, or None if it needs real values."""
    try:
        return repr(function(*arguments, **options))
    except Exception:
        return None


def symbolic(module: nn.Module) -> Any:
    """A copy of the module whose tensors and children are symbols. Known activations become functions."""
    copy = object.__new__(type(module))
    members = {**module._parameters, **module._buffers, **module._modules}
    vars(copy).update(vars(module), **{name: _stand_in(name, each) for name, each in members.items()})
    # A formula has to hold in training too.
    vars(copy)["training"] = Symbol("training")
    return copy


def computes(module: nn.Module, expected: Callable[[Any, Any], Any], method: str = "forward") -> bool:
    """Whether `module.method(x)` is `expected(module, x)`."""
    own, x = symbolic(module), Symbol("x")
    found = formula(getattr(type(module), method), own, x)
    return found is not None and found == formula(expected, own, x)


def activation_name(function: Any) -> str | None:
    if isinstance(function, nn.Module):
        if function._modules or function._parameters or function._buffers or has_hooks(function):
            return None
        function = symbolic(function).forward
    found = formula(function, Symbol("x"))
    return next((name for name, each in ACTIVATIONS.items() if found == repr(each(Symbol("x")))), None)


def is_new_setting(module: nn.Module, name: str, value: Any) -> bool:
    """Whether assigning this attribute may change the module's formula.

    Children don't count: they are compared at each call, so that a block is fused again once an adapter is
    merged. transformers reads `gradient_checkpointing` outside `forward`.
    """
    if name.startswith(("_", "fp8_")) or name in ("training", "forward", "gradient_checkpointing"):
        return False
    former = getattr(module, name, value)
    return former is not value and not isinstance(former, nn.Module)


def has_changed(child: nn.Module) -> bool:
    """Whether a child may no longer compute what it did in its parent's formula."""
    return has_hooks(child) or (isinstance(child, nn.Dropout) and child.p != 0)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module may do more than its class's `forward`."""
    return bool(module._forward_hooks or module._forward_pre_hooks) or has_own_forward(module)


def has_own_forward(module: nn.Module) -> bool:
    """Whether the instance replaces its class's `forward` with one that may compute something else.

    accelerate's replacement only moves tensors, and one from the `kernels` package computes the same.
    """
    own = module.__dict__
    return "forward" in own and "_hf_hook" not in own and "_kernel_repo" not in own


def _stand_in(name: str, member: Any) -> Any:
    if member is None:
        return None
    if type(member) is nn.Identity or (type(member) is nn.Dropout and member.p == 0):
        return lambda x: x
    activation = activation_name(member) if isinstance(member, nn.Module) else None
    return ACTIVATIONS[activation] if activation else Symbol(name)
