"""One reader for each `quant_method`. Each asks by name for every setting that it understands."""

import dataclasses
import re
from collections.abc import Callable

from fp8mm._blocks import Block
from fp8mm._checkpoints import compressed_tensors
from fp8mm._checkpoints.scheme import MX_BLOCK, USUAL_BLOCK, Group, Scheme
from fp8mm._checkpoints.settings import Settings

_MXFP8 = Scheme((MX_BLOCK,), static_inputs=False, input_power_of_two=True, exponent_bytes=True)
_MODELOPT = {
    "fp8": Scheme(),
    "fp8_per_channel_per_token": Scheme(("row",), static_inputs=False),
    "fp8_pb_wo": Scheme((USUAL_BLOCK,), static_inputs=False, weight_only=True),
    "fp8_pb_real": Scheme((USUAL_BLOCK,), static_inputs=False),
    "fp8_block_scales": Scheme((USUAL_BLOCK,), static_inputs=False),
    "mxfp8": _MXFP8,
}
_KV_CACHE = ("kv_cache_scheme", "kv_cache_dtype", "kv_cache_quant_algo")


def method_of(settings: Settings) -> str:
    marks = (method for key, method in _MARKS.items() if key in settings.content)
    return settings.choice("quant_method", *_READERS) or next(marks, "fp8")


def read_groups(settings: Settings) -> list[Group]:
    method = method_of(settings)
    if method not in _READERS:
        return [Group(Scheme(refusal=settings.refusal()))]
    return _READERS[method](settings)


def _one_group(settings: Settings, scheme: Scheme, *parts: Settings) -> list[Group]:
    return [Group(dataclasses.replace(scheme, refusal=settings.refusal(*parts)))]


def _fp8(settings: Settings) -> list[Group]:
    """transformers' own method, which DeepSeek, Qwen3 and AutoFP8 use too."""
    is_mx = settings.text("quant_method") == "mxfp8"
    settings.skip(
        *_KV_CACHE, "dequantize", "version", "packed_modules_mapping", "is_checkpoint_fp8_serialized"
    )
    # Each tensor has its own type, and FP4 experts stay plain arrays.
    settings.skip("fmt", "expert_dtype", "store_dtype", "weight_per_tensor", "act_per_tensor")
    if settings.get("moe_quant_algo"):
        settings.skip("moe_quant_format", "group_size")
    blocks: tuple[Block, ...] = (MX_BLOCK,) if is_mx else ()
    if settings.get("weight_block_size") is not None:
        blocks = (settings.block("weight_block_size"),)
    if settings.names("modules_to_convert") and blocks:
        # `modules_to_convert` lists embeddings, which have one scale each.
        blocks += ("tensor",)
    activations = settings.choice("activation_scheme", "static", "dynamic")
    exponents = settings.choice("scale_fmt", "ue8m0", "float", "float32") == "ue8m0" or is_mx
    scheme = Scheme(
        blocks,
        static_inputs=None if activations is None else activations == "static",
        input_amax_limit=settings.limit("activation_scale_ub"),
        input_power_of_two=exponents,
        exponent_bytes=exponents,
        k_first=False if MX_BLOCK in blocks else None,
    )
    return _one_group(settings, scheme)


def _fbgemm(settings: Settings) -> list[Group]:
    limit = settings.limit("activation_scale_ub")
    return _one_group(settings, Scheme(("row", "tensor"), input_amax_limit=limit, k_first=True))


def _modelopt(settings: Settings) -> list[Group]:
    # Some config.json files nest the settings as hf_quant_config.json does.
    settings.content = settings.content | settings.part("quantization").content
    # ModelOpt's `config_groups` only repeat `quant_algo`.
    settings.skip(*_KV_CACHE, "producer", "config_groups", "group_size")
    settings.expect("has_zero_point", False)
    settings.expect("pre_quant_scale", False)
    algorithm = settings.choice("quant_algo", *_MODELOPT, "mixed_precision")
    if algorithm != "mixed_precision":
        return _one_group(settings, _MODELOPT.get(algorithm or "fp8", Scheme()))
    layers, groups = settings.part("quantized_layers"), []
    refusal = settings.refusal()
    for name in layers.content:
        layer = layers.part(name)
        # The algorithm fixes both, and the scale's shape is checked against it.
        layer.skip("group_size", "weight_block_size")
        scheme = _MODELOPT.get(layer.text("quant_algo") or "")
        scheme = scheme and dataclasses.replace(scheme, refusal=refusal or layer.refusal())
        # One entry may stand for all of a layer's experts.
        inside = [rf"re:{re.escape(name)}\."] if name.endswith("experts") else []
        groups.append(Group(scheme, (name, *inside)))
    return groups


def _mistral(settings: Settings) -> list[Group]:
    """Reads the "quantization" of Mistral's params.json."""
    settings.choice("qformat_weight", "fp8_e4m3")
    blocks: tuple[Block, ...] = ()
    if settings.choice("qscheme_weight", "tensor", "block") == "block" or settings.get("block_size_in"):
        blocks = ((settings.size("block_size_out"), settings.size("block_size_in")),)
    activations = settings.choice("qscheme_act", "tensor", "block", "no_scales")
    dynamic = settings.flag("qdynamic_act") or activations in ("block", "no_scales")
    # This setting says which layers are FP8, which their tensors already show.
    settings.skip("quantize_kv_a")
    scheme = Scheme(
        blocks,
        static_inputs=False if dynamic else None,
        input_power_of_two=bool(settings.flag("use_ue8m0_for_qscales")),
    )
    return _one_group(settings, scheme)


def _quark(settings: Settings) -> list[Group]:
    settings.skip("version", "quant_mode", "kv_cache_quant_config", "kv_cache_post_rope", "export")
    default, layers = settings.part("global_quant_config"), settings.part("layer_quant_config")
    # Settings for single layers serve the KV cache, by quantising the outputs of its two projections.
    for layer in map(layers.part, layers.content):
        if any(layer.get(key) != default.get(key) for key in ("weight", "input_tensors", "bias")):
            settings.refuse("layer_quant_config", "one scheme for all layers")
    default.skip("target_device")
    weights, inputs = default.part("weight"), default.part("input_tensors")
    for each in (weights, inputs):
        each.choice("dtype", "fp8_e4m3", "fp8_e5m2")
        each.skip("observer_cls", "round_method", "scale_type", "is_dynamic", "qscheme", "ch_axis")
        each.expect("symmetric", True)
        each.expect("is_scale_quant", False)
    by_row = weights.choice("qscheme", "per_tensor", "per_channel") == "per_channel"
    if by_row:
        weights.expect("ch_axis", 0)
    scheme = Scheme(
        ("row" if by_row else "tensor",),
        static_inputs=bool(inputs.content) and not inputs.flag("is_dynamic"),
        weight_only=not inputs.content,
    )
    return _one_group(settings, scheme, default, weights, inputs)


_READERS: dict[str, Callable[[Settings], list[Group]]] = {
    "compressed-tensors": compressed_tensors.read_groups,
    "compressed_tensors": compressed_tensors.read_groups,
    "fp8": _fp8,
    "mxfp8": _fp8,
    "fbgemm_fp8": _fbgemm,
    "modelopt": _modelopt,
    "modelopt_mxfp8": _modelopt,
    "modelopt_mixed": _modelopt,
    "mistral": _mistral,
    "quark": _quark,
}
# Settings without a `quant_method` are recognised by one of these keys.
_MARKS = {"quant_algo": "modelopt", "config_groups": "compressed-tensors", "qformat_weight": "mistral"}
