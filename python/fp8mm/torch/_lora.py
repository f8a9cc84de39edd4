"""PEFT's LoRA on frozen layers. PEFT would take their FP8 codes for the weight's values."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from peft.tuners import lora, tuners_utils
from peft.utils.other import AuxiliaryTrainingWrapper
from torch import Tensor, nn

import fp8mm
from fp8mm import Quantized, Unsupported
from fp8mm._quantized import assemble
from fp8mm.torch._linear import Linear
from fp8mm.torch._models.experts import Stacks
from fp8mm.torch._models.sites import is_frozen, weight_of

# The values of `init_lora_weights` that work here. PEFT's others compute from the weight, or change it.
_INITIALISATIONS = (True, False, "gaussian", "orthogonal")


def install() -> None:
    # PEFT's own class is extended, because a layer may be converted or frozen after it got its adapter.
    _on_frozen_layers("merge", _merge)
    _on_frozen_layers("unmerge", _unmerge)
    _on_frozen_layers("_get_base_layer_device_and_dtype", _device_and_dtype)
    resolve, wrap = tuners_utils._maybe_include_all_linear_layers, AuxiliaryTrainingWrapper.__init__

    # Every method of PEFT calls this once its targets are known, and before it changes a layer.
    @functools.wraps(resolve)
    def resolve_and_check(peft_config: Any, model: nn.Module) -> Any:
        config = resolve(peft_config, model)
        _check_targets(config, model)
        return config

    @functools.wraps(wrap)
    def check_and_wrap(self: Any, module_to_save: nn.Module, *arguments: Any, **options: Any) -> None:
        if any(_frozen_weights(each) for each in module_to_save.modules()):
            raise Unsupported(
                f"{self._error_message_name()} would train {module_to_save}, but FP8 weights have no "
                "gradient; leave that module out with convert's filter"
            )
        wrap(self, module_to_save, *arguments, **options)

    tuners_utils._maybe_include_all_linear_layers = resolve_and_check
    AuxiliaryTrainingWrapper.__init__ = check_and_wrap


def _on_frozen_layers(name: str, ours: Callable[..., Any]) -> None:
    """Where the base layer is frozen, `ours(adapted, call)` stands in for a method of `lora.Linear`."""
    theirs = getattr(lora.Linear, name)

    @functools.wraps(theirs)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        call = functools.partial(theirs, self, *arguments, **options)
        return ours(self, call) if is_frozen(self.get_base_layer()) else call()

    setattr(lora.Linear, name, method)


def _merge(adapted: Any, call: Callable[[], None]) -> None:
    """Rounds the sum to FP8, and keeps the weight from before the first merge."""
    before, count = weight_of(adapted.get_base_layer()), len(adapted.merged_adapters)
    with _on_floats(adapted) as floats:
        call()
    if len(adapted.merged_adapters) > count:
        _set_weight(adapted, _rounded_at_random(floats, before))
        if count == 0:
            adapted._fp8mm_unmerged = before


def _unmerge(adapted: Any, call: Callable[[], None]) -> None:
    """Restores the exact weight, unless an adapter was merged before the layer was frozen."""
    merged, was_merged = weight_of(adapted.get_base_layer()), adapted.merged
    with _on_floats(adapted) as floats:
        call()
    if was_merged:
        before = vars(adapted).pop("_fp8mm_unmerged", None)
        _set_weight(adapted, _rounded_at_random(floats, merged) if before is None else before.to(floats))


def _device_and_dtype(adapted: Any, call: object) -> tuple[torch.device, torch.dtype]:
    return adapted.get_base_layer().weight_scale.device, torch.float32


def _set_weight(adapted: Any, w: Quantized) -> None:
    layer = adapted.get_base_layer()
    layer.weight, layer.weight_scale = w.data, w.scale


@contextlib.contextmanager
def _on_floats(adapted: Any) -> Iterator[Tensor]:
    """Swaps the base layer for a float one with the same values and bias, and yields its weight."""
    inner, frozen = adapted.base_layer, adapted.get_base_layer()
    plain = nn.Linear(frozen.in_features, frozen.out_features, device="meta")
    plain.weight, plain.bias = nn.Parameter(fp8mm.dequantize(weight_of(frozen)), False), frozen.bias
    # A frozen weight is [N, K], even where it replaced the [K, N] of a Conv1D.
    adapted.base_layer, adapted.fan_in_fan_out = plain, False
    try:
        yield plain.weight
    finally:
        adapted.base_layer = inner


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


def _check_targets(config: Any, model: nn.Module) -> None:
    is_plain, parameters = _is_plain_lora(config), getattr(config, "target_parameters", None) or ()
    for path, module in model.named_modules():
        name = path.replace(".base_layer", "")
        is_fused = isinstance(module, Linear) and (
            module.norm_eps is not None or module.activation or module.output_activation
        )
        is_unfit = is_fused or (is_frozen(module) and not is_plain)
        if is_unfit and tuners_utils.check_target_module_exists(config, name):
            raise Unsupported(
                f"layer {name!r} is FP8, so it takes only plain LoRA, with a random initialisation, and "
                "only without a norm or an activation of its own; change the config, or don't convert it"
            )
        # PEFT looks for these among the parameters, so it would pass over an FP8 buffer.
        for weight in (f"{name}.{each}" for each in _frozen_weights(module)):
            if any(f".{weight}".endswith(f".{each}") for each in parameters):
                raise Unsupported(
                    f"the adapter targets the parameter {weight!r}, which is FP8; name only linear layers, "
                    f"in target_modules, or leave {name!r} out with convert's filter"
                )


def _frozen_weights(module: nn.Module) -> tuple[str, ...]:
    """The names of the module's own FP8 weights."""
    if isinstance(module, Stacks):
        return tuple(module.fp8_forms)
    return ("weight",) if is_frozen(module) else ()


def _is_plain_lora(config: Any) -> bool:
    if config.peft_type != "LORA" or config.init_lora_weights not in _INITIALISATIONS:
        return False
    variants = cast(Any, lora.Linear.lora_variants).fget(None)
    return not any(getattr(config, field, None) for fields in variants for field in fields)
