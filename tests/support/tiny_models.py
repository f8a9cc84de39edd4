"""Tiny random models of every architecture that the installed transformers has for text.

model = build("llama", tied=True)  # Raises Unbuildable if this architecture can't be shrunk by name.
before = logits(model)
...
assert difference(logits(reopened), before) < 0.1
"""

import dataclasses
import functools
import random
import warnings

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

_TASKS = {
    "AutoModelForSeq2SeqLM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
    "AutoModelForMaskedLM": "MODEL_FOR_MASKED_LM_MAPPING_NAMES",
    "AutoModelForCausalLM": "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
}
_MAX_PARAMETERS = 20_000_000
_LAYERS, _VOCABULARY = 2, 320
_LAYER_COUNTS = """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth
    num_decoder_layers num_encoder_layers num_layers_per_stack"""
# Each size, and the names that configurations have for it.
_NAMES = {
    _LAYERS: _LAYER_COUNTS,
    _VOCABULARY: """vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size vocab_size_per_layer_input
        encoder_vocab_size unpadded_vocab_size entity_vocab_size pronunciation_vocab_size shape_vocab_size""",
    256: "max_position_embeddings n_positions max_seq_len",
    128: """intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size dff d_inner
        intermediate_size_mlp dense_intermediate_size mlp_dim feed_forward_size mamba_d_ssm
        prefix_dense_intermediate_size""",
    96: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size hidden_dim
        expert_ffn_hidden_size moe_shared_expert_intermediate_size expert_intermediate_size""",
    64: """hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim word_embed_proj_dim
        lru_width attention_hidden_size pooler_hidden_size input_embedding_size output_embedding_size
        out_hidden_size projection_dim""",
    32: """head_dim d_kv d_head kv_channels q_lora_rank kv_lora_rank o_lora_rank v_head_dim global_head_dim
        linear_key_head_dim linear_value_head_dim linear_head_dim index_head_dim mamba_d_head mamba_head_dim
        hidden_size_per_layer_input entity_emb_size swa_head_dim swa_v_head_dim""",
    16: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size chunk_size
        mamba_chunk_size""",
    4: """num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads mamba_num_heads
        zero_expert_num""",
    1: """n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers o_groups
        moe_layer_start_index""",
}
_SIZES = {name: size for size, names in _NAMES.items() for name in names.split()}
_SIZES |= dict.fromkeys(
    """num_attention_heads num_heads n_head n_heads num_key_value_heads encoder_attention_heads top_k_experts
    decoder_attention_heads num_experts_per_tok num_experts_per_token moe_topk moe_k linear_num_key_heads
    linear_num_value_heads linear_num_heads index_n_heads num_encoder_attention_heads swa_num_attention_heads
    num_decoder_attention_heads swa_num_key_value_heads attn_layer_period""".split(),  # noqa: SIM905
    2,
)
# What the names above get wrong, by model type.
_OVERRIDES = {
    "bamba": {"attn_layer_indices": [1]},
    "codegen": {"n_head": 4},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 128},
    },
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "esm": {"vocab_size": _VOCABULARY, "pad_token_id": 1},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "hrm_text": {"num_layers_per_stack": None},
    "hunyuan_v1_dense": {"head_dim": 32},
    "hunyuan_v1_moe": {"head_dim": 32, "num_experts": 4, "moe_topk": 2},
    "jamba": {"attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "ministral": {"head_dim": 32},
    "nemotron": {"num_key_value_heads": 2},
    "nemotron_h": {"layers_block_type": ["moe", "mamba", "attention"], "use_cache": False},
    "qwen4_exp_text": {
        **{"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 32},
        **{"indexer_budget": 16, "indexer_compress_ratio": 4},
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds_dim": [32, 32], "axial_pos_shape": [16, 16]},
    "xlstm": {"qk_dim_factor": 1.0, "num_blocks": _LAYERS},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 3,
        "attention_hidden_size": 128,
        "attention_head_dim": 64,
        "layers_block_type": ["mamba", "hybrid", "hybrid"],
    },
    "zaya": {"num_experts_per_tok": 1},
}


class Unbuildable(Exception):
    """The architecture needs another package, other inputs than tokens, or sizes that have no known name."""


@functools.cache
def architectures():
    """From each model type to the name of the Auto class that builds it."""
    from transformers.models.auto import modeling_auto

    found = {}
    for auto_class, mapping in _TASKS.items():
        for model_type in getattr(modeling_auto, mapping):
            found.setdefault(model_type, auto_class)
    return dict(sorted(found.items()))


def sample(count, seed=0):
    return sorted(random.Random(seed).sample(list(architectures()), count))


def build(model_type, *, tied=None, dtype="float32", **settings):
    """A seeded model in eval mode that runs. `tied=None` keeps the architecture's default for its head."""
    auto_class = getattr(transformers, architectures()[model_type])
    try:
        with warnings.catch_warnings(action="ignore"):
            config = _tiny_config(transformers.CONFIG_MAPPING[model_type](), tied, settings)
            with torch.device("meta"):
                size = auto_class.from_config(config).num_parameters()
            if size > _MAX_PARAMETERS:
                raise ValueError(f"it still has {size} parameters")
            torch.manual_seed(0)
            model = auto_class.from_config(config, dtype=getattr(torch, dtype)).eval().requires_grad_(False)
            if not logits(model).isfinite().all():
                raise ValueError("its logits aren't finite")
    except Exception as error:
        raise Unbuildable(f"{model_type}: {type(error).__name__}: {str(error)[:200]}") from error
    return model


def reopen(model, folder, **options):
    """The checkpoint in `folder` as the class of `model`, and transformers' report on loading it."""
    reopened, report = type(model).from_pretrained(folder, output_loading_info=True, **options)
    return reopened.eval().requires_grad_(False), report


def inputs(model):
    ids = torch.randint(5, 100, (2, 16), generator=torch.Generator().manual_seed(0)).to(model.device)
    return {"input_ids": ids, **({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})}


def logits(model):
    with torch.no_grad():
        return model(**inputs(model)).logits.float()


def difference(actual, expected):
    """The median token's relative error, since rounding may send a few tokens to other experts. Keeps NaN."""
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median())


def _tiny_config(default, tied=None, settings=None):
    counts = (vars(default).get(name) for name in _LAYER_COUNTS.split())
    depth = next(filter(None, counts), None) or getattr(default, "num_hidden_layers", None)
    arguments = {}
    for field in dataclasses.fields(default):
        name, value = field.name, vars(default).get(field.name)
        if isinstance(value, transformers.PreTrainedConfig):
            arguments[name] = _tiny_config(value, tied)
        elif name in _SIZES and type(value) is int and value > 0:
            arguments[name] = _SIZES[name]
        elif name.endswith("token_id") and type(value) is int and value >= _VOCABULARY:
            arguments[name] = 3
        elif isinstance(value, list | tuple) and len(value) == depth and depth > _LAYERS:
            # One entry for each layer. Keep two that differ, so that a hybrid has both its kinds.
            kinds = [value[0], next((each for each in value if each != value[0]), value[0])]
            arguments[name] = [_SIZES[name]] * _LAYERS if name in _SIZES else kinds
        elif name == "tie_word_embeddings" and tied is not None:
            arguments[name] = tied
    if "qk_rope_head_dim" in arguments and "head_dim" in arguments:
        arguments["head_dim"] = arguments["qk_rope_head_dim"]
    return type(default)(**arguments | _OVERRIDES.get(default.model_type, {}) | (settings or {}))
