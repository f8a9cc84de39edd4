"""Reads the settings of the compressed-tensors package."""

import dataclasses

from fp8mm._blocks import Block
from fp8mm._checkpoints.scheme import MX_BLOCK, USUAL_BLOCK, Group, Scheme
from fp8mm._checkpoints.settings import Settings

_FORMATS = ("float-quantized", "naive-quantized", "mxfp8-quantized", "mixed-precision", "dense")
_SPARSE_FORMAT = "sparse-24-bitmask"
_MX = Scheme((MX_BLOCK,), static_inputs=False, exponent_bytes=True)
_PRESETS = {
    "FP8": Scheme(("tensor",), static_inputs=True),
    "FP8_DYNAMIC": Scheme(("row",), static_inputs=False),
    "FP8_BLOCK": Scheme((USUAL_BLOCK,), static_inputs=False),
    "MXFP8": dataclasses.replace(_MX, input_power_of_two=True),
    "MXFP8A16": dataclasses.replace(_MX, weight_only=True),
}


def read_groups(settings: Settings) -> list[Group]:
    settings.skip("version", "global_compression_ratio", "kv_cache_scheme", "quantization_status", "format")
    settings.skip("run_compressed", "dequantize", "use_optimized_inference")
    sparsity = settings.part("sparsity_config")
    sparsity.choice("format", "dense", _SPARSE_FORMAT)
    sparsity.skip("global_sparsity", "sparsity_structure", "targets", "ignore", "registry_requires_subclass")
    groups = settings.part("config_groups")
    refusal = settings.refusal(sparsity)
    found = []
    for name, content in groups.content.items():
        if isinstance(content, list):
            scheme, targets = _PRESETS.get(name.upper()), groups.names(name)
        else:
            group = groups.part(name)
            if not group.content.get("format"):
                group.content = {**group.content, "format": settings.get("format")}
            targets = group.names("targets")
            scheme = _read_scheme(group)
        if scheme is not None:
            scheme = dataclasses.replace(scheme, k_first=False, refusal=refusal or scheme.refusal)
        found.append(Group(scheme, targets or ("Linear",)))
    return found


def _read_scheme(group: Settings) -> Scheme | None:
    weights, inputs = group.part("weights"), group.part("input_activations")
    if not weights.content or not _is_fp8(weights):
        return None
    group.choice("format", *_FORMATS, _SPARSE_FORMAT)
    weights.expect("dynamic", False)
    blocks = _read_blocks(weights)
    if inputs.content and not _is_fp8(inputs):
        inputs.refuse("type" if inputs.get("num_bits", 8) == 8 else "num_bits", "FP8 activations")
    # Any strategy for dynamic input scales is accepted, as they differ only in rounding. `linear` gives each
    # row of x the weight's blocks along K.
    inputs.choice("strategy", "tensor", "token", "group")
    inputs.skip("group_size")
    inputs.expect("dynamic", True, False)
    for each in (weights, inputs):
        each.expect("symmetric", True)
        each.expect("actorder", False, "weight", "static")
        each.skip("observer", "observer_kwargs", "zp_dtype")
    weight_exponents, input_exponents = map(_has_exponents, (weights, inputs))
    is_mx = group.get("format") == "mxfp8-quantized"
    return Scheme(
        blocks,
        static_inputs=bool(inputs.content) and not inputs.get("dynamic"),
        weight_only=not inputs.content,
        input_power_of_two=bool(inputs.content) and (input_exponents or is_mx),
        exponent_bytes=weight_exponents or is_mx,
        refusal=group.refusal(weights, inputs),
    )


def _is_fp8(arguments: Settings) -> bool:
    bits = arguments.get("num_bits", 8)
    if bits not in range(1, 65):
        raise arguments.bad("num_bits", "a number of bits, such as 8")
    return arguments.text("type") in ("float", None) and bits == 8


def _read_blocks(weights: Settings) -> tuple[Block, ...]:
    strategy = weights.choice("strategy", "tensor", "channel", "block", "group")
    if strategy == "block":
        return (weights.block("block_structure"),)
    if strategy in ("group", None) and weights.get("group_size") not in (None, -1):
        return ((1, weights.size("group_size")),)
    weights.expect("group_size", -1)
    if strategy == "tensor":
        return ("tensor",)
    return ("row",) if strategy == "channel" or weights.get("group_size") == -1 else ()


def _has_exponents(arguments: Settings) -> bool:
    return (arguments.text("scale_dtype") or "").removeprefix("torch.") in ("uint8", "float8_e8m0fnu")
