"""What each writer calls the tensors beside a weight. In every layout, weight = stored * scale."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Layout:
    writers: str
    # The scale's name: "<layer>.<scale>" for a layer, and "<stack>_<stack_scale>" for a stack of experts.
    scale: str
    stack_scale: str
    input_scales: tuple[str, ...]
    # Whether models have learned factors of the same name. Without settings, only a grid of blocks then
    # counts as a scale.
    is_ambiguous: bool = False


LAYOUTS = (
    Layout("compressed-tensors, fbgemm_fp8, AutoFP8", "weight_scale", "scale", ("input_scale",)),
    Layout("ModelOpt, ComfyUI", "weight_scale", "weight_scale", ("input_scale",)),
    Layout("transformers' fp8", "weight_scale_inv", "scale_inv", ("activation_scale", "input_scale")),
    Layout("Mistral", "qscale_weight", "qscale_weight", ("qscale_act",)),
    Layout("DeepSeek", "scale", "scale", ("input_scale",), is_ambiguous=True),
    Layout("older ComfyUI", "scale_weight", "scale_weight", ("scale_input",)),
)
# Where ModelOpt and Mistral keep their settings, which serve if config.json has none.
SETTINGS_FILES = ("hf_quant_config.json", "params.json")
SCALES = tuple(dict.fromkeys(layout.scale for layout in LAYOUTS))
STACK_SCALES = tuple(dict.fromkeys(layout.stack_scale for layout in LAYOUTS))
INPUT_SCALES = tuple(dict.fromkeys(name for layout in LAYOUTS for name in layout.input_scales))
ZERO_POINTS = ("weight_zero_point", "zero_point", "input_zero_point")
INPUT_LIMIT = "input_scale_ub"
# These tensors stay entries of their own. All but the bias serve the KV cache, after the product.
INDEPENDENT = (
    "bias",
    *("k_scale", "v_scale", "q_scale", "kv_scale", "prob_scale", "output_scale", "k_bias", "v_bias"),
    *("k_zero_point", "v_zero_point"),
)
