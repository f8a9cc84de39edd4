"""Makes `save_pretrained` write a checkpoint that transformers opens without fp8mm."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, core_model_loading, modeling_utils
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.quantizers import HfQuantizer

from fp8mm._checkpoints import architectures
from fp8mm.torch._models import experts, sites
from fp8mm.torch._models.reading import as_floats
from fp8mm.transformers import _dialects
from fp8mm.transformers._dialects import Weight
from fp8mm.transformers._file_layers import configs_in, find_parts


class Saver(HfQuantizer):  # type: ignore[misc]
    is_trainable = is_compileable = True
    # The conversions from the model's names to those of its files. They are applied here and hidden from
    # transformers, which would run them with no regard for scales.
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
        for each in configs_in(model.config):
            vars(each).pop("quantization_config", None)
        if config:
            model.config.quantization_config = config
        return state, {}


def attach_saver(model: Any) -> None:
    models = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    for each in models:
        if getattr(each, "hf_quantizer", None) is None:
            each.hf_quantizer = Saver(_Converted())
    # A base model may be saved through a model that holds it. That one can't be given a Saver from here, but
    # it shares this configuration and has the same names.
    if model is models[0] and model.base_model is model and type(model.hf_quantizer) is Saver:
        weights = [each for each in _fp8_weights(model) if not each.is_stack]
        for each in weights:
            each.parts = {each.name: each.w}
        if weights:
            model.config.quantization_config = _config(model, _dialects.CompressedTensors(weights), [])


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
    # Loading ties only what the configuration still ties, and PEFT turns that off when it merges.
    configured = model.get_expanded_tied_weights_keys(all_submodels=True)
    sources = {name: source for name, source in model.all_tied_weights_keys.items() if name in configured}
    tied = {*sources, *sources.values()}
    for weight in weights:
        for part, name in zip(("data", "scale", "input_scale"), weight.buffers, strict=True):
            if name in state and state.pop(name).is_meta:
                setattr(weight.w, part, modeling_utils.load_offloaded_parameter(model, name))
    find_parts(model, [each for each in weights if each.name not in tied])
    dialect = _dialects.choose([each for each in weights if each.parts])
    widened = [each for each in weights if each not in dialect.weights]
    for weight in widened:
        # A head that shared the embedding before it was converted does so again on loading.
        if sources.get(weight.name) in state:
            continue
        values = as_floats(weight.w, model.dtype).cpu()
        state[weight.name] = values.mT.contiguous() if weight.was_transposed else values
    if unexpected := [each.name for each in widened if each.name not in tied]:
        warnings.warn(
            f"{len(unexpected)} FP8 weights are saved as floats, such as {unexpected[0]}: transformers could "
            "not open them as FP8",
            stacklevel=4,
        )
    if isinstance(dialect, _dialects.FineGrained) and any(each.w.weight_only for each in dialect.weights):
        warnings.warn(
            "With these block scales the checkpoint can't record weight_only, so the reopened model will "
            "quantise its activations; use row scales to keep it",
            stacklevel=4,
        )
    state = modeling_utils.remove_tied_weights_from_state_dict(state, model)
    for name in state.keys() & (model._keys_to_ignore_on_save or ()):
        del state[name]
    for name in [name for name, tensor in state.items() if tensor.is_meta]:
        state[name] = modeling_utils.load_offloaded_parameter(model, name)
    floats = [each.module for each in widened]
    state = core_model_loading.revert_weight_conversion(_as_float_model(model, weights), state)
    floats += [
        name.removesuffix(".weight")
        for name, each in state.items()
        if name.endswith(".weight") and each.ndim == 2
    ]
    return state | dialect.tensors(), _config(model, dialect, floats) if dialect.weights else None


def _as_float_model(model: Any, weights: list[Weight]) -> Any:
    """A stand-in for the model with a parameter for each FP8 weight, as some conversions ask its shape."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for each in weights:
        empty = torch.empty(each.w.shape, dtype=model.dtype, device="meta")
        parameters[each.name] = empty.mT if each.was_transposed else empty
    stand_in = copy.copy(model)
    stand_in.get_parameter = parameters.__getitem__
    return stand_in


def _config(model: Any, dialect: _dialects.CompressedTensors, floats: list[str]) -> dict[str, Any]:
    config = dialect.config([*_float_layers(model), *floats])
    if config["quant_method"] == "compressed-tensors" and _widens_on_loading(model, dialect.weights):
        config["dequantize"] = True
    return config


def _fp8_weights(model: Any) -> list[Weight]:
    weights = []
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, experts.Stacks):
            for name in module.fp8_forms:
                buffers = [f"{path}.{name}{suffix}" for suffix in ("", "_scale", "_input_scale")]
                weights.append(Weight(buffers, module.stack(name), experts.is_transposed(module)))
        elif sites.is_frozen(module):
            buffers = [f"{path}.{name}" for name in ("weight", "weight_scale", "input_scale")]
            weights.append(Weight(buffers, sites.weight_of(module), module._was_transposed))
    return weights


def _float_layers(model: Any) -> list[str]:
    matrices = [name for name, each in model.named_parameters(remove_duplicate=False) if each.ndim > 1]
    return list(dict.fromkeys(name.rpartition(".")[0] for name in matrices))


def _widens_on_loading(model: Any, weights: list[Weight]) -> bool:
    """Whether to set "dequantize" in the configuration, by the rule of `Source.widens_on_loading`.

    A base model counts as running alone, since a sentence-transformer that holds it calls its `forward`
    directly.
    """
    runs_alone = model.base_model is model or architectures.has_encoder(model.config.to_dict())
    return runs_alone and not any(each.is_rearranged or "weight" in each.module for each in weights)
