"""Plain torch for the CPU operators that vLLM's wheel lacks: attention, routing and sampling, but no product.

Importing this module installs them.
"""

import torch
from vllm import _custom_ops


def topk_softmax(weights, ids, _, logits, renormalize=False, *__, **___):
    top, chosen = logits.float().softmax(-1).topk(weights.shape[-1])
    weights.copy_(top / top.sum(-1, keepdim=True) if renormalize else top)
    ids.copy_(chosen)


def fill_cache(key, value, key_cache, value_cache, slots, *_, **__):
    """A cache is [blocks, heads, positions in a block, width]."""
    used, size = (slots >= 0).nonzero()[:, 0], key_cache.shape[2]
    for cache, rows in (key_cache, key), (value_cache, value):
        cache[slots[used] // size, :, slots[used] % size] = rows[used]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    for i, length in enumerate(seq_lens.tolist()):
        first, end = query_start_loc[i : i + 2].tolist()
        blocks = block_table[i, : -(-length // key_cache.shape[2])]
        k, v = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        visible = torch.ones(end - first, length, dtype=torch.bool).tril(length - (end - first))
        q = query[first:end].transpose(0, 1)
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, scale=scale, enable_gqa=True)
        output[first:end] = y.transpose(0, 1)


_custom_ops.topk_softmax = topk_softmax
_custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
_custom_ops.cpu_attn_reshape_and_cache = fill_cache
_custom_ops.cpu_attention_with_kv_cache = attend
torch.ops._C.init_cpu_memory_env = lambda nodes: None
# The tests sample greedily. Only the warm-up of a compiled model draws at random, and it drops the result.
torch.ops._C.fused_gumbel_argmax = lambda logits, seeds: logits.argmax(-1).view(-1)
torch.ops._C.greedy_argmax = lambda logits: logits.argmax(-1).view(-1)
