"""What `fp8mm convert` says about a result that some loader won't open, or that is less FP8 than expected."""

import re
from collections.abc import Iterator

from fp8mm._blocks import Block
from fp8mm._checkpoints import architectures
from fp8mm._checkpoints.convert_config import is_expert
from fp8mm._checkpoints.convert_source import Source

_STACK = re.compile(r"experts|(input|output)_linear|(up|down)_proj$")
# vLLM joins each of these sets into one layer.
_JOINED = re.compile(r"\.[qkv]_proj$|\.(gate|up)_proj$")
# In a layer that vLLM joins, another layer's rows follow the rows of these.
_LEADING = re.compile(r"\.([qk]|gate)_proj$|\bexperts\.\d+\.w1$")


def notes(source: Source, block: Block) -> Iterator[str]:
    plan = source.plan
    layers, types = plan.quantised, plan.model_types
    names = [layer.name for layer in layers]
    for reason in {architectures.UNOPENABLE[each] for each in types if each in architectures.UNOPENABLE}:
        yield f"transformers can't open the result: {reason}. fp8mm.load reads it."
    if any(layer.is_transposed and layer.expert is None for layer in layers):
        yield (
            "This model stores its weights as [K, N]. They are now [N, K], as fp8mm.linear takes them. "
            "compressed-tensors has no such layers (Conv1D), so transformers can't open the result."
        )
    elif isinstance(block, tuple) and any(layer.shape[1] % block[1] for layer in layers):
        yield (
            f"Some K is no multiple of {block[1]}, so compressed-tensors can open this but not run it, "
            "and transformers won't either. Use --block row for that."
        )
    merges_experts = any(map(is_expert, names)) and architectures.SEPARATE_EXPERTS.isdisjoint(types)
    if merges_experts and isinstance(block, tuple):
        yield "transformers can't open the result: it can't merge experts with block scales. Use --block row."
    shares_scales = block == "tensor" or (isinstance(block, tuple) and block[0] > 1)
    if shares_scales and plan.is_rearranged:
        yield (
            "transformers can't be trusted with the result: it rearranges the rows of this model's layers, "
            "and may give them wrong scales without an error. Use --block row."
        )
    if isinstance(block, tuple):
        uneven = (layer for layer in layers if layer.shape[0] % block[0] and _LEADING.search(layer.name))
        if layer := next(uneven, None):
            yield (
                f"vLLM can't open the result: it joins {layer.name} to the next layer, and its "
                f"{layer.shape[0]} rows end inside a block of {block[0]}. Use --block row."
            )
    if split := _partly_kept(names, plan.kept):
        who = "transformers can't open the result, nor can vLLM" if is_expert(split) else "vLLM can't open it"
        yield f"{who}: --keep has {split}, but not the layers that are joined to it. Keep all or none."
    if plan.kept and plan.is_renamed:
        yield "transformers renames this model's layers, so it may not open the result with --keep."
    if source.widens_on_loading:
        yield (
            'config.json has "dequantize": true, so transformers widens the weights as it loads them. '
            "An encoder, or a model of sentence-transformers, fails there without that."
        )
    elif source.has_parts_that_run_alone:
        yield (
            "In transformers, call the whole model once before `generate` or `encode`, which widens its "
            "weights. Don't load it with dequantize=True, which loses some of this model's scales."
        )
    stacks = [
        tensor
        for name, tensor in source.tensors.items()
        if len(tensor.shape) == 3 and _STACK.search(name) and name not in plan.layers
    ]
    if stacks and not any(map(is_expert, plan.kept)):
        size = sum(tensor.end - tensor.start for tensor in stacks)
        yield (
            f"{len(stacks)} stacks of experts ({size / 1e6:.1f} MB) stay floats, such as {stacks[0].name}: "
            "for this model, transformers knows no FP8 form of them under compressed-tensors."
        )


def _partly_kept(quantised: list[str], kept: list[str]) -> str | None:
    groups = set(map(_group_of, quantised))
    return next((name for name in kept if _group_of(name) in groups), None)


def _group_of(layer: str) -> str:
    if is_expert(layer):
        return layer.rsplit(".", 2)[0]
    return _JOINED.sub(lambda found: ".gate_up" if found[1] else ".qkv", layer)
