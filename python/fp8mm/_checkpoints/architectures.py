"""What `fp8mm convert` has to know of transformers' models, by `model_type`. Files record none of it.

tests/checkpoints/sweep.py finds a model type that is missing here, when transformers gains one.
"""

from typing import Any


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


# These use transformers' Conv1D, whose weight is [K, N].
TRANSPOSED = _types("clvp decision_transformer gpt-sw3 gpt2 imagegpt openai-gpt")
# In these, transformers gives linear layers other names than the files do.
RENAMED = _types("""
    audio-spectrogram-transformer axk2 bailing_hybrid beit cohere_asr cohere_asr_v2 conditional_detr
    cosmos3_edge cosmos3_omni d_fine deepseek_v4 deformable_detr deit depth_pro detr dinov2
    dinov2_with_registers dory dots3_note ergo ernie4_5_vl_moe exaone gradium_phonon_tts gte hrm_text hy_v4
    hy_v4_vl hy_v4_vl_text hyperclovax_vision_v2 ijepa inkling2 inkling2_loop inkling2_loop_text inkling2_text
    inkling_mm_model jina_embeddings_v3 kimi_k25 lara_mini lfm3 lfm3_vl lfm3_vl_vision liquid_codec
    llava_onevision1_5 llava_onevision1_5_vision lw_detr mask2former maskformer minicpm5_moe minimax_m3_vl
    mistral_large4 mistral_large4_text molmo2 molmo2_text molmo3 molmo3_text nemo_speechlm nemotron_h_omni
    nomic_bert oneformer ovis2_5 paddleocr_vl param2moe pixio pp_doclayout_v2 pp_doclayout_v3 pp_doclayout_v4
    qianfan_ocr radio rf_detr rt_detr rt_detr_v2 sam3_tracker_video sapiens2 sarvam_moe segformer step3p7 swin
    timesfm2_5 tipsv2 tipsv2_text_model tipsv2_vision_model ultravbert unlimited_ocr vit vit_mae vit_msn vivit
""")
# In these, transformers also splits, joins or reorders layers' rows. Only scales for single rows survive
# that.
REARRANGED = _types("""
    gradium_phonon_tts gte hrm_text inkling_mm_model jina_embeddings_v3 kimi_k25 lara_mini minimax_m3_vl
    mistral_large4 molmo2 molmo2_text molmo3 molmo3_text nemo_speechlm nomic_bert param2moe qianfan_ocr radio
    sapiens2 sarvam_moe unlimited_ocr
""")
# For models in RENAMED: the linear modules in numbered blocks whose tensors aren't called ".weight".
BARE_MODULES = {
    "ergo": ("gate.linear", "shared_experts.up_proj", "shared_experts.down_proj"),
    "inkling2_text": ("sconv.weight_proj",),
    "inkling2_loop_text": ("sconv.weight_proj",),
}
# The names of one expert's gate, up and down, for models that transformers loads from separate experts.
USUAL_EXPERTS = ("gate_proj", "up_proj", "down_proj")
_USUALLY_NAMED = _types("""
    afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2 deepseek_v2 deepseek_v3 deepseek_v32 dots1
    ernie4_5_moe exaone_moe flex_olmo flint glm4_moe glm4_moe_lite glm4v_moe glm5_next glm5_next_text
    glm_moe_dsa hunyuan_v1_moe hy_v3 jamba kimi_k25 kolibri1 kolibri1_1 laguna llama4 llama4_text
    longcat_flash mellum mimo_v2_flash minicpm5_moe olmoe param2moe qwen2_moe qwen3_5_moe qwen3_5_moe_text
    qwen3_moe qwen3_next qwen3_omni_moe qwen4_exp_text qwen4_moe qwen4_moe_text sarvam_mla sarvam_moe
    solar_open
""")
_NUMBERED = _types("""
    deepseek_v4 kimi_linear lfm2_moe minimax minimax_m2 minimax_m3_vl mistral_large4_text mixtral phimoe
""")
EXPERTS = dict.fromkeys(_USUALLY_NAMED, USUAL_EXPERTS) | dict.fromkeys(_NUMBERED, ("w1", "w3", "w2"))
# transformers keeps the experts of these as separate layers, so they can have any scales.
SEPARATE_EXPERTS = _types("llama4 llama4_text nllb-moe switch_transformers")
# Why transformers can't run these under compressed-tensors.
UNOPENABLE = {
    **dict.fromkeys(_types("deimv2 zamba"), "it ties linear layers to each other, but not their scales"),
    **dict.fromkeys(
        _types("dinov2 dinov2_with_registers rf_detr step3p7 tipsv2 tipsv2_text_model tipsv2_vision_model"),
        "it fails on this model's fused layers under compressed-tensors",
    ),
}


def values_of(config: dict[str, Any], key: str) -> list[Any]:
    """The values of `key` in a model's configuration and in those of its parts."""
    return [holder[key] for holder in _holders(config) if isinstance(holder.get(key), str | int)]


def has_encoder(config: dict[str, Any]) -> bool:
    """Whether the model has a part that `generate` and methods such as `get_text_features` run alone."""
    keys = ("is_encoder_decoder", "vision_config", "audio_config")
    return any(holder.get(key) for holder in _holders(config) for key in keys)


def _holders(config: dict[str, Any]) -> list[dict[str, Any]]:
    holders = [config]
    for holder in holders:
        holders += [part for part in holder.values() if isinstance(part, dict)]
    return holders
