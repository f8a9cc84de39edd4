"""PEFT's LoRA on frozen layers. PEFT would take their FP8 codes for the weight's values."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, cast

import torch
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTuner
from torch import Tensor, nn

import fp8mm
from fp8mm import Quantized, Unsupported
from fp8mm._quantized import assemble
from fp8mm.torch._linear import Linear
from fp8mm.torch._operators import FORMATS

# The values of `init_lora_weights` that work here. PEFT's others compute from the weight, or change it.
_INITIALISATIONS = (True, False, "gaussian", "orthogonal")


class LoraLinear(lora.Linear):  # type: ignore[misc]
    """LoRA on a frozen layer. Merging rounds the sum to FP8, and unmerging restores the exact weight."""

    base_layer: Any
    _unmerged: Quantized | None = None

    def merge(self, safe_merge: bool = False, adapter_names: list[str] | None = None) -> None:
        before, count = self._frozen_weight(), len(self.merged_adapters)
        with self._on_floats() as floats:
            super().merge(safe_merge, adapter_names)
        if len(self.merged_adapters) > count:
            self._unmerged = self._unmerged or before
            self._set_weight(_rounded_at_random(floats, before))

    def unmerge(self) -> None:
        with self._on_floats():
            super().unmerge()
        if self._unmerged is not None:
            self._set_weight(self._unmerged.to(self.base_layer.weight_scale))
            self._unmerged = None

    def _get_base_layer_device_and_dtype(self, base_layer: Any) -> tuple[torch.device, torch.dtype]:
        return base_layer.weight_scale.device, torch.float32

    def _frozen_weight(self) -> Quantized:
        layer, data = self.base_layer, self.base_layer._stored_weight()
        return assemble(data, layer.weight_scale, layer.block, FORMATS[data.dtype])

    def _set_weight(self, w: Quantized) -> None:
        self.base_layer.weight, self.base_layer.weight_scale = w.data, w.scale

    @contextlib.contextmanager
    def _on_floats(self) -> Iterator[Tensor]:
        """Swaps the base layer for a float one with the same values and bias, and yields its weight."""
        frozen = self.base_layer
        plain = nn.Linear(frozen.in_features, frozen.out_features, device="meta")
        plain.weight, plain.bias = nn.Parameter(fp8mm.dequantize(self._frozen_weight()), False), frozen.bias
        self.base_layer = plain
        try:
            yield plain.weight
        finally:
            self.base_layer = frozen


def _rounded_at_random(values: Tensor, like: Quantized) -> Quantized:
    """Rounds up or down with the odds that keep each value's mean, and the same way on every run.

    An adapter moves most values by less than half a step of FP8, so rounding to the nearest would undo it.
    """
    limits, scale = torch.finfo(like.data.dtype), like.scale.float()
    needed = fp8mm.quantize(values, block=like.block, format=like.format).scale.reshape(scale.shape)
    # Keeping a scale keeps the values that haven't moved exact.
    scale = torch.where(needed > scale * (1 + limits.eps / 4), needed, scale)
    ones = torch.ones_like(values).to(like.data.dtype)
    scales = fp8mm.dequantize(assemble(ones, scale, like.block, like.format))
    codes = (values / scales).clamp(-limits.max, limits.max)
    # torch's eps is wrong for e5m2fnuz, so the step comes from the format's name.
    mantissa_bits = int(like.format[3])
    steps = torch.exp2(codes.abs().clamp(min=limits.tiny).log2().floor() - mantissa_bits)
    # A fixed seed would repeat its draws in every layer, and might be the one that drew the weights.
    seed = int(values.view(torch.int32).sum()) % 2**32
    generator = torch.Generator(values.device).manual_seed(seed)
    chances = torch.rand(values.shape, device=values.device, generator=generator)
    lower = (codes / steps).floor()
    data = ((lower + (chances < codes / steps - lower)) * steps).to(like.data.dtype)
    return assemble(data, scale, like.block, like.format)


def _is_frozen(module: nn.Module) -> bool:
    return isinstance(module, Linear) and module.weight_scale is not None


def _is_plain_lora(config: Any) -> bool:
    if config.peft_type != "LORA" or config.init_lora_weights not in _INITIALISATIONS:
        return False
    variants = cast(Any, lora.Linear.lora_variants).fget(None)
    return not any(getattr(config, field, None) for fields in variants for field in fields)


def install() -> None:
    create, check = lora.LoraModel._create_new_module, BaseTuner._check_target_module_compatiblity

    @functools.wraps(create)
    def create_for_fp8(config: Any, adapter_name: str, target: nn.Module, **options: Any) -> Any:
        if _is_frozen(target):
            return LoraLinear(target, adapter_name, config=config, **options)
        return create(config, adapter_name, target, **options)

    @functools.wraps(check)
    def check_for_fp8(self: Any, config: Any, model: nn.Module, name: str) -> None:
        with contextlib.suppress(AttributeError):
            target = model.get_submodule(name)
            base = getattr(target, "base_layer", target)
            is_fused = isinstance(base, Linear) and (
                base.norm_eps is not None or base.activation or base.output_activation
            )
            if is_fused or (_is_frozen(base) and not _is_plain_lora(config)):
                raise Unsupported(
                    f"layer {name!r} is FP8, so it takes only plain LoRA, with a random initialisation, and "
                    "only without a norm or an activation of its own; change the config, or don't convert it"
                )
        check(self, config, model, name)

    lora.LoraModel._create_new_module = staticmethod(create_for_fp8)
    BaseTuner._check_target_module_compatiblity = check_for_fp8
