"""Runs a Llama-style decoder layer with its norms inside the products that follow them.

The attention stays the model's own. In place of its input it gets the three projections, already computed,
and its `q_proj`, `k_proj` and `v_proj` each return their part of them.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import fp8mm
from fp8mm.torch._models import formulas
from fp8mm.torch._models.feed_forward import FeedForward
from fp8mm.torch._models.formulas import Symbol, has_hooks, has_own_forward
from fp8mm.torch._models.joined import Fused, Joined, is_inference, join
from fp8mm.torch._models.mixins import Mixin, mix_in

_PROJECTIONS = ("q_proj", "k_proj", "v_proj")
_NORMS = ("input_layernorm", "post_attention_layernorm")


class Projections:
    """What the attention gets for `hidden_states`."""

    def __init__(self, shape: torch.Size, parts: Sequence[Tensor]) -> None:
        self.shape, self.parts = shape, parts


class Projection(Mixin):
    fp8_index: int

    def forward(self, input: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(input, Projections):
            return input.parts[self.fp8_index]
        return super().forward(input, *arguments, **options)


class DecoderLayer(Fused):
    fp8_projections: Joined | None = None
    # What the layer passes on to the attention where its caller gives nothing.
    fp8_defaults: dict[str, Any]
    fp8_attention_class: Any

    def join_layers(self) -> None:
        attention: Any = self._modules["self_attn"]
        self.fp8_projections = join(attention, _PROJECTIONS, self.fp8_projections)
        for index, name in enumerate(_PROJECTIONS if self.fp8_projections else ()):
            # Setting an attribute would count as a change of the layer's options.
            vars(mix_in(attention._modules[name], Projection))["fp8_index"] = index

    def forward(self, hidden_states: Any, *arguments: Any, **options: Any) -> Any:
        x, joined = hidden_states, self.fp8_projections
        # Where `past_key_values` is deprecated, a decorator on the layer's own forward has to rename it.
        is_renamed = "past_key_values" in options and "past_key_values" not in self.fp8_defaults
        if arguments or is_renamed or joined is None or not is_inference(x) or not self._is_current(joined):
            return super().forward(x, *arguments, **options)
        modules: Any = self._modules
        first, second, mlp = modules["input_layernorm"], modules["post_attention_layernorm"], modules["mlp"]
        qkv = fp8mm.linear(x, joined.weight(), joined.bias(), norm=_norm(first), fast_accum=joined.fast_accum)
        projections = Projections(x.shape, qkv.split_with_sizes(joined.sizes, -1))
        x = x + modules["self_attn"](hidden_states=projections, **{**self.fp8_defaults, **options})[0]
        if isinstance(mlp, FeedForward) and not has_hooks(mlp) and mlp.is_joined():
            return mlp.in_one_call(x, _norm(second), x)
        return x + mlp(second(x))

    def _is_current(self, joined: Joined) -> bool:
        """Whether the fused path still computes what the layer's modules would.

        Plain forward hooks on the attention are allowed: transformers collects attentions with hooks that use
        only the result.
        """
        attention: Any = self._modules["self_attn"]
        if type(attention) is not self.fp8_attention_class or has_own_forward(attention):
            return False
        if attention._forward_pre_hooks or attention._forward_hooks_with_kwargs:
            return False
        for norm in self.fp8_children.values():
            if norm._parameters["weight"].is_meta:
                return False
        return self.has_its_formula() and joined.is_current(attention)


def fuse_decoder_layer(module: Any) -> None:
    """Fuses a module that computes `_usual_layer` with `_rms_norm`, and leaves any other alone."""
    if isinstance(module, DecoderLayer):
        module.join_layers()
    if isinstance(module, Fused) or module._modules.keys() != {"self_attn", "mlp", *_NORMS}:
        return
    attention: type = type(module.self_attn)
    norms = {name: getattr(module, name) for name in _NORMS}
    if not all(formulas.computes(norm, _rms_norm) and norm.weight.ndim == 1 for norm in norms.values()):
        return
    defaults = _defaults_if_usual(module)
    if defaults is not None and _only_projects_its_input(attention):
        vars(module).update(fp8_defaults=defaults, fp8_attention_class=attention)
        mix_in(module, DecoderLayer).start_joining(norms)


def _norm(module: Any) -> Any:
    return fp8mm.RMSNorm(module._parameters["weight"], module.variance_epsilon)


def _rms_norm(self: Any, x: Any) -> Any:
    wide = x.to(torch.float32)
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)
    return self.weight * normed.to(x.dtype)


def _usual_layer(self: Any, x: Any, **options: Any) -> Any:
    x = x + self.self_attn(hidden_states=self.input_layernorm(x), **options)[0]
    return x + self.mlp(self.post_attention_layernorm(x))


def _defaults_if_usual(module: nn.Module) -> dict[str, Any] | None:
    """The defaults of the module's `forward`, or None unless it computes `_usual_layer` for any options."""
    forward, own, x = type(module).forward, formulas.symbolic(module), Symbol("x")
    parameters = list(inspect.signature(forward).parameters.values())[2:]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    for given in {}, {name: Symbol(name) for name in (*defaults, "another")}:
        found = formulas.formula(forward, own, x, **given)
        if found != formulas.formula(_usual_layer, own, x, **{**defaults, **given}):
            return None
    return defaults


@functools.cache
def _only_projects_its_input(attention: Any) -> bool:
    """Whether the attention's `forward` uses `hidden_states` only for the projections and its shape."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(attention.forward)))
    except (OSError, TypeError, SyntaxError):
        return False
    allowed = {"hidden_states.shape", *(f"self.{name}(hidden_states)" for name in _PROJECTIONS)}
    uses = [
        ast.unparse(node)
        for node in ast.walk(tree)
        if any(
            isinstance(each, ast.Name) and each.id == "hidden_states" for each in ast.iter_child_nodes(node)
        )
    ]
    return set(uses) == allowed
