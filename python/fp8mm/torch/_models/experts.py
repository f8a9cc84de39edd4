"""Runs transformers' stacked experts from FP8 weights."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

import fp8mm
from fp8mm import Quantized
from fp8mm._quantized import assemble
from fp8mm.torch import _layers
from fp8mm.torch._models import formulas
from fp8mm.torch._models.mixins import Mixin, mix_in

_SUFFIXES = {"data": "", "scale": "_scale", "input_scale": "_input_scale"}


class Stacks(Mixin):
    """A module of FP8 experts.

    Each stack is a buffer [G, N, K] in its parameter's place, beside "<name>_scale".
    """

    # Each stack's block, format and input rules, as a Quantized whose arrays are None.
    fp8_forms: dict[str, Quantized]
    fast_accum: bool

    def stack(self, name: str) -> Quantized:
        form, buffers = self.fp8_forms[name], self._buffers
        w = assemble(buffers[name], buffers[f"{name}_scale"], form.block, form.format)
        w.input_scale, w.weight_only = buffers[f"{name}_input_scale"], form.weight_only
        w.input_amax_limit, w.input_power_of_two = form.input_amax_limit, form.input_power_of_two
        return w

    def store(self, name: str, w: Quantized) -> None:
        self._parameters.pop(name, None)
        form = self.fp8_forms[name] = copy.copy(w)
        for part, suffix in _SUFFIXES.items():
            self._buffers[name + suffix] = getattr(w, part)
            setattr(form, part, None)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `half` and their like come here. They may move the stacks, but not cast them."""
        stacks = {name: self.stack(name) for name in self.fp8_forms}
        self._buffers.update({name + suffix: None for name in stacks for suffix in _SUFFIXES.values()})
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            for name, w in stacks.items():
                like = fn(w.data.new_empty(0, dtype=torch.uint8))
                stacks[name] = _empty_like(w, like.device) if w.data.is_meta else w.to(like)
        finally:
            for name, w in stacks.items():
                self.store(name, w)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Refuses a stack of another type, which torch would cast with no regard for the scales."""
        for name in self.fp8_forms:
            found, own = state_dict.get(prefix + name), self.stack(name).data.dtype
            if isinstance(found, Tensor) and found.dtype != own:
                fix = "load float weights before converting the model"
                others[-1].append(f"{prefix}{name} is {found.dtype}, but here {own}; {fix}")
                return
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _multiply(self, name: str, x: Tensor, sizes: Tensor) -> Tensor:
        """Multiplies each consecutive group of rows by its expert in the stack `name`."""
        w, bias = self.stack(name), getattr(self, f"{name}_bias", None)
        multiply: Any = _layers.grouped_linear if _needs_gradient(x, bias) else fp8mm.grouped_linear
        y: Tensor = multiply(x, w, sizes, bias, fast_accum=self.fast_accum)
        return y


class RoutedExperts(Stacks):
    """FP8 experts for the classes that transformers marks with `use_experts_implementation`."""

    # This is None if fp8mm lacks the model's activation, which then runs between two grouped products.
    fp8_activation: str | None

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        up = "gate_up_proj" if self.has_gate else "up_proj"
        biases = self._parameters.get(f"{up}_bias"), self._parameters.get("down_proj_bias")
        if self.fp8_activation is None or _needs_gradient(hidden_states, top_k_weights, *biases):
            return self._in_separate_calls(up, hidden_states, top_k_index, top_k_weights)
        y: Tensor = fp8mm.moe(
            hidden_states,
            self.stack(up),
            self.stack("down_proj"),
            top_k_index,
            top_k_weights,
            activation=self.fp8_activation,
            up_bias=biases[0],
            down_bias=biases[1],
            fast_accum=self.fast_accum,
        )
        return y

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # The activation may have depended on this attribute.
        if name != "training":
            vars(self)["fp8_activation"] = _activation(self)

    def _in_separate_calls(self: Any, up: str, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        count, top = self.down_proj.shape[0], ids.shape[-1]
        # An id outside the stack adds nothing, as in `moe`.
        inside = ids.clamp(0, count - 1)
        weights = weights * (inside == ids)
        experts, order = inside.flatten().long().sort(stable=True)
        ones = torch.ones_like(experts, dtype=torch.int32)
        sizes = ones.new_zeros(count).scatter_add(0, experts, ones)
        hidden = self._multiply(up, x.flatten(0, -2)[order // top], sizes)
        hidden = self._apply_gate(hidden) if self.has_gate else self.act_fn(hidden)
        y = self._multiply("down_proj", hidden, sizes)
        if getattr(self, "has_post_expert_norm", False):
            y = self._apply_post_expert_norm(y, experts)
        y = y[order.argsort()].view(*ids.shape, y.shape[-1])
        result: Tensor = (y.float() * weights.unsqueeze(-1)).sum(-2).to(x.dtype)
        return result


class DenseExperts(Stacks):
    """FP8 experts for Llama 4, whose input already has the same number of rows for each expert."""

    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        x, count = hidden_states.reshape(-1, self.hidden_size), self.down_proj.shape[0]
        sizes = x.new_full((count,), x.shape[0] // count, dtype=torch.int32)
        gate, up = self._multiply("gate_up_proj", x, sizes).chunk(2, dim=-1)
        y: Tensor = self._multiply("down_proj", up * self.act_fn(gate), sizes)
        return y


def stack_names(module: nn.Module) -> tuple[str, ...]:
    """The names of the module's two stacks if it holds experts that can run in FP8, else ()."""
    names = "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj", "down_proj"
    if not all(getattr(module._parameters.get(name), "ndim", 0) == 3 for name in names):
        return ()
    return names if _is_routed(module) or formulas.computes(module, _dense_experts) else ()


def is_transposed(module: nn.Module) -> bool:
    """Whether the module's float stacks are [G, K, N]."""
    return bool(getattr(module, "is_transposed", True))


def install(module: nn.Module, name: str, w: Quantized, fast_accum: bool) -> None:
    if not isinstance(module, Stacks):
        if _is_routed(module):
            vars(module)["fp8_activation"] = _activation(module)
        mix_in(module, RoutedExperts if _is_routed(module) else DenseExperts)
        vars(module).update(fp8_forms={}, fast_accum=fast_accum)
    assert isinstance(module, Stacks)
    module.store(name, w)


def _is_routed(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed", "_apply_gate"))


def _activation(module: Any) -> str | None:
    if getattr(module, "has_post_expert_norm", False):
        return None
    name = formulas.activation_name(getattr(module, "act_fn", None))
    if name is None or not module.has_gate:
        return name
    return formulas.GATED.get(name) if formulas.computes(module, _usual_gate, "_apply_gate") else None


def _usual_gate(self: Any, x: Any) -> Any:
    gate, up = x.chunk(2, dim=-1)
    return self.act_fn(gate) * up


def _dense_experts(self: Any, x: Any) -> Any:
    x = x.view(self.gate_up_proj.shape[0], -1, self.hidden_size)
    hidden = _usual_gate(self, torch.bmm(x, self.gate_up_proj))
    return torch.bmm(hidden, self.down_proj).view(-1, self.hidden_size)


def _empty_like(w: Quantized, device: torch.device) -> Quantized:
    result = copy.copy(w)
    for part in _SUFFIXES:
        if getattr(w, part) is not None:
            setattr(result, part, torch.empty_like(getattr(w, part), device=device))
    return result


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)
