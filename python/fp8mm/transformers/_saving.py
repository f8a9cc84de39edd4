"""Makes `save_pretrained` write a checkpoint that transformers opens without fp8mm."""

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, core_model_loading, modeling_utils
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.quantizers import HfQuantizer

from fp8mm import Quantized
from fp8mm._checkpoints import architectures
from fp8mm.torch._models import experts, sites
from fp8mm.torch._models.reading import as_floats
from fp8mm.transformers import _conversions, _dialects
from fp8mm.transformers._dialects import Weight


class Saver(HfQuantizer):  # type: ignore[misc]
    is_trainable = is_compileable = True
    # How the model's names become those of its files. transformers gets none, as they know nothing of scales.
    _conversions: list[Any] | None = None

    def __init__(self, quantization_config: Any, **_: Any) -> None:
        super().__init__(quantization_config, pre_quantized=False)

    def is_serializable(self) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor] | None, dict[str, str]]:
        if getattr(model, "_hf_peft_config_loaded", False):
            return None, {}
        if self._conversions is None:
            self._conversions = _used_conversions(model)
        model._weight_conversions = self._conversions
        try:
            state, config = _checkpoint(model)
        finally:
            model._weight_conversions = []
        for each in _with_parts(model.config):
            vars(each).pop("quantization_config", None)
        if config:
            model.config.quantization_config = config
        return state, {}


def attach_saver(model: Any) -> None:
    models = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    for each in models:
        if getattr(each, "hf_quantizer", None) is None:
            each.hf_quantizer = Saver(_Converted())
    # The model that holds this one is out of reach, but shares its configuration and has the same names.
    if model is models[0] and model.base_model is model and type(model.hf_quantizer) is Saver:
        weights = [each for each in _fp8_weights(model) if not each.is_stack]
        for each in weights:
            each.parts = {each.name: each.w}
        if weights:
            model.config.quantization_config = _dialects.CompressedTensors(weights).config(
                _float_layers(model)
            )


class _Converted:
    quant_method = "fp8mm"


def _used_conversions(model: Any) -> list[Any]:
    used = getattr(model, "_weight_conversions", None)
    if used is None:
        every = get_model_conversion_mapping(model, add_legacy=False)
        used = [each for each in every if not isinstance(each, core_model_loading.PrefixChange)]
    return list(used)


def _checkpoint(model: Any) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    weights, state = _fp8_weights(model), model.state_dict()
    tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
    for weight in weights:
        for part, name in zip(("data", "scale", "input_scale"), weight.buffers, strict=True):
            if name in state and state.pop(name).is_meta:
                setattr(weight.w, part, modeling_utils.load_offloaded_parameter(model, name))
        if weight.name not in tied:
            weight.parts = _as_layers(model, weight)
    dialect = _dialects.choose([each for each in weights if each.parts])
    widened = [each for each in weights if each not in dialect.weights]
    for weight in widened:
        # A head that shared the embedding before it was converted does so again on loading.
        if model.all_tied_weights_keys.get(weight.name) in state:
            continue
        values = as_floats(weight.w, model.dtype).cpu()
        state[weight.name] = values.mT.contiguous() if weight.was_transposed else values
    if unexpected := [each.name for each in widened if each.name not in tied]:
        warnings.warn(
            f"{len(unexpected)} FP8 weights are saved as floats, such as {unexpected[0]}: transformers could "
            "not open them as FP8",
            stacklevel=4,
        )
    state = modeling_utils.remove_tied_weights_from_state_dict(state, model)
    for name in state.keys() & (model._keys_to_ignore_on_save or ()):
        del state[name]
    for name in [name for name, tensor in state.items() if tensor.is_meta]:
        state[name] = modeling_utils.load_offloaded_parameter(model, name)
    floats = [*_float_layers(model), *(each.module for each in widened)]
    state = core_model_loading.revert_weight_conversion(model, state)
    floats += [
        name.removesuffix(".weight")
        for name, each in state.items()
        if name.endswith(".weight") and each.ndim == 2
    ]
    return state | dialect.tensors(), dialect.config(floats) if dialect.weights else None


def _fp8_weights(model: Any) -> list[Weight]:
    weights = []
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, experts.Stacks):
            for name in module.fp8_forms:
                buffers = [f"{path}.{name}{suffix}" for suffix in ("", "_scale", "_input_scale")]
                weights.append(Weight(buffers, module.stack(name), experts.is_transposed(module)))
        elif sites.is_frozen(module):
            buffers = [f"{path}.{name}" for name in ("weight", "weight_scale", "input_scale")]
            weights.append(Weight(buffers, sites.weight_of(module), getattr(module, "was_transposed", False)))
    return weights


def _float_layers(model: Any) -> list[str]:
    matrices = [name for name, each in model.named_parameters(remove_duplicate=False) if each.ndim > 1]
    return list(dict.fromkeys(name.rpartition(".")[0] for name in matrices))


def _as_layers(model: Any, weight: Weight) -> dict[str, Quantized]:
    """The weight as matrices under their names in the files. Empty if transformers has no such form of it."""
    w = weight.w
    w = w.to(torch.empty(0)) if w.format.endswith("fnuz") else w
    if w.format != "e4m3":
        return {}
    converters = [
        each for each in model._weight_conversions if isinstance(each, core_model_loading.WeightConverter)
    ]
    touching = [each for each in converters if each.reverse_transform().rename_source_key(weight.name)[1]]
    if not weight.is_stack:
        # transformers' own loaders don't take the scales of plain layers through conversions.
        return {} if touching or weight.was_transposed else {_reverted_name(model, weight.name): w}
    if not touching or weight.was_transposed:
        return _split_by_table(model, weight.name, w)
    if len(touching[0].target_patterns) > 1 or not _conversions.moves_only_rows(touching[0].operations, 3):
        return {}
    parts = _conversions.through(
        lambda each: core_model_loading.revert_weight_conversion(model, each), {weight.name: w}
    )
    return (
        parts
        if all(name.endswith(".weight") and len(each.shape) == 2 for name, each in parts.items())
        else {}
    )


def _reverted_name(model: Any, name: str) -> str:
    return str(next(iter(core_model_loading.revert_weight_conversion(model, {name: torch.empty(0)}))))


def _split_by_table(model: Any, name: str, w: Quantized) -> dict[str, Quantized]:
    """For a model that came from stacks, but that transformers can load from separate experts too."""
    known = [architectures.EXPERTS.get(each.model_type) for each in _with_parts(model.config)]
    path, _, last = name.rpartition(".")
    if not any(known) or last == "up_proj" or hasattr(model.get_submodule(path), f"{last}_bias"):
        return {}
    *gate_up, down = next(filter(None, known))
    layers, parent = [down] if last == "down_proj" else gate_up, _reverted_name(model, f"{path}.").rstrip(".")

    def split(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            f"{parent}.{index}.{layer}.weight": part
            for index, expert in enumerate(tensors[name])
            for layer, part in zip(layers, expert.chunk(len(layers)), strict=True)
        }

    return _conversions.through(split, {name: w})


def _with_parts(config: Any) -> list[Any]:
    parts = [getattr(config, name, None) for name in config.sub_configs]
    return [config, *(each for part in parts if hasattr(part, "sub_configs") for each in _with_parts(part))]
