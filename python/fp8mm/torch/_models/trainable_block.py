"""Trains a model's SwiGLU blocks with the activation inside the quantisers."""

from typing import Any

import torch
from torch import Tensor, nn

from fp8mm._training.layers import Layer, Options
from fp8mm._training.recipes import check_recipe
from fp8mm.torch import _operators, _swiglu
from fp8mm.torch._linear import Linear
from fp8mm.torch._models.feed_forward import find_formula
from fp8mm.torch._models.formulas import has_changed, is_new_setting
from fp8mm.torch._models.joined import other_options
from fp8mm.torch._models.mixins import Mixin, mix_in


class TrainableBlock(Mixin):
    # The layers' names, with the gate first and the down projection last. Empty if the formula is stale.
    fp8_trained: tuple[str, ...]
    # The children that the module's formula was checked with.
    fp8_checked: dict[str, Any]

    def forward(self, *arguments: Any, **options: Any) -> Any:
        # The compiler fuses the activation by itself.
        if torch.compiler.is_compiling() or len(arguments) != 1 or options or not self._is_current():
            return super().forward(*arguments, **options)
        x, (*first, last) = arguments[0], (self.fp8_checked[name] for name in self.fp8_trained)
        ups, down = [Layer(layer.weight, layer.bias) for layer in first], Layer(last.weight, last.bias)
        is_input = isinstance(x, Tensor) and x.dtype in _operators.FLOATS and x.ndim > 0
        if not is_input or not _swiglu.takes(x, ups, down, None, last.recipe):
            return super().forward(x)
        form = Options(_operators.result_type(x), check_recipe(last.recipe), last.fast_accum)
        return _swiglu.block(x, ups, down, None, form)

    def __setattr__(self, name: str, value: Any) -> None:
        if is_new_setting(self, name, value):
            vars(self)["fp8_trained"] = ()
        super().__setattr__(name, value)

    def _is_current(self) -> bool:
        """False once a child is replaced or hooked, a layer is frozen, or any setting changes."""
        for name, child in self.fp8_checked.items():
            is_watched = has_changed(child) or child._backward_hooks or child._backward_pre_hooks
            if is_watched or "forward" in vars(child) or self._modules.get(name) is not child:
                return False
        layers = [self.fp8_checked[name] for name in self.fp8_trained]
        if not all(
            _is_trainable(each) and not each.weight_only and not any(other_options(each)) for each in layers
        ):
            return False
        return len({(layer.recipe, layer.fast_accum) for layer in layers}) == 1


def fuse_trainable_block(module: nn.Module) -> None:
    """Fuses a module that computes a SwiGLU block on trainable layers, and leaves any other alone."""
    layers = [name for name, child in module.named_children() if _is_trainable(child)]
    found = None if isinstance(module, Mixin) else find_formula(module, layers)
    if found is not None and found[1] == "swiglu":
        vars(module).update(fp8_trained=found[0], fp8_checked=dict(module.named_children()))
        mix_in(module, TrainableBlock)


def _is_trainable(module: nn.Module) -> bool:
    return type(module) is Linear and module.weight_scale is None
