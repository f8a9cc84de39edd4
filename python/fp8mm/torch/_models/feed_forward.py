"""Runs the usual feed-forward blocks, gated or not, in one call."""

import itertools
from functools import partial
from typing import Any

from torch import Tensor, nn

import fp8mm
from fp8mm.torch._models import formulas
from fp8mm.torch._models.joined import Fused, Joined, is_inference, join
from fp8mm.torch._models.mixins import mix_in
from fp8mm.torch._models.sites import is_frozen


class FeedForward(Fused):
    # The layers' names, with the gate first and the down projection last.
    fp8_layers: tuple[str, ...]
    fp8_activation: str
    fp8_up: Joined | None = None
    fp8_down: Joined | None = None

    def join_layers(self) -> None:
        self.fp8_up = join(self, self.fp8_layers[:-1], self.fp8_up)
        self.fp8_down = join(self, self.fp8_layers[-1:], self.fp8_down)

    def is_joined(self) -> bool:
        up, down = self.fp8_up, self.fp8_down
        if up is None or down is None:
            return False
        return up.is_current(self) and down.is_current(self) and self.has_its_formula()

    def forward(self, *arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1 and not options and is_inference(arguments[0]) and self.is_joined():
            return self.in_one_call(arguments[0])
        return super().forward(*arguments, **options)

    def in_one_call(self, x: Tensor, norm: Any = None, residual: Tensor | None = None) -> Tensor:
        up, down = self.fp8_up, self.fp8_down
        assert up is not None and down is not None
        y: Tensor = fp8mm.feed_forward(
            x,
            up.weight(),
            down.weight(),
            activation=self.fp8_activation,
            up_bias=up.bias(),
            down_bias=down.bias(),
            norm=norm,
            residual=residual,
            fast_accum=up.fast_accum and down.fast_accum,
        )
        return y


def fuse_feed_forward(module: nn.Module) -> None:
    """Fuses a module that computes a block on frozen layers, and leaves any other alone."""
    if isinstance(module, FeedForward):
        module.join_layers()
    layers = [name for name, child in module.named_children() if is_frozen(child)]
    found = None if isinstance(module, Fused) else find_formula(module, layers)
    if found is not None:
        vars(module).update(fp8_layers=found[0], fp8_activation=found[1])
        others = {key: child for key, child in module.named_children() if key not in found[0]}
        mix_in(module, FeedForward).start_joining(others)


def find_formula(module: nn.Module, layers: list[str]) -> tuple[tuple[str, ...], str] | None:
    """The ordered layers and the activation, if the module computes `_gated`, `_gated_in_one` or `_plain`."""
    if len(layers) not in (2, 3):
        return None
    own, x = formulas.symbolic(module), formulas.Symbol("x")
    found = formulas.formula(type(module).forward, own, x)
    if found is None:
        return None
    for names, activation in itertools.product(itertools.permutations(layers), formulas.ACTIVATIONS):
        gated = formulas.GATED.get(activation)
        forms: Any = [(_gated, gated)] if len(names) == 3 else [(_gated_in_one, gated), (_plain, activation)]
        for form, name in forms:
            expected = partial(
                form, formulas.ACTIVATIONS[activation], *(getattr(own, each) for each in names)
            )
            if name and found == formulas.formula(expected, x) and _has_equal_halves(module, names):
                return names, name
    return None


def _has_equal_halves(module: Any, names: tuple[str, ...]) -> bool:
    """Whether gate and up are equally wide. torch would broadcast a gate of one column, and fp8mm doesn't."""
    return len({getattr(module, name).out_features for name in names[:-1]}) == 1


def _gated(activation: Any, gate: Any, up: Any, down: Any, x: Any) -> Any:
    return down(activation(gate(x)) * up(x))


def _gated_in_one(activation: Any, gate_up: Any, down: Any, x: Any) -> Any:
    gate, up = gate_up(x).chunk(2, dim=-1)
    return down(activation(gate) * up)


def _plain(activation: Any, up: Any, down: Any, x: Any) -> Any:
    return down(activation(up(x)))
