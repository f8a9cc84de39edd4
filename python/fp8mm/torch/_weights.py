"""Quantises the float weight of a trainable layer, which may be a stack of experts.

The library quantises a stack in blocks, or transposed, with one launch for each expert. A stack of small
experts is therefore passed as one tall matrix, whose result is then viewed as a stack.
"""

from torch import Tensor

import fp8mm
from fp8mm import Quantized, _encodings
from fp8mm._blocks import Block
from fp8mm._quantize import quantize_transposed
from fp8mm._quantized import assemble

# Quantising one expert of at least this many elements keeps a whole GPU busy, so folding would gain nothing.
_LARGE_EXPERT = 1 << 24


def for_forward(weight: Tensor, block: Block) -> Quantized:
    format = _encodings.native_format(weight)
    if block == "row" or not _can_fold(weight, block):
        return fp8mm.quantize(weight, block=block, format=format)
    q = fp8mm.quantize(weight.flatten(0, 1), block=block, format=format)
    data, scale = (each.unflatten(0, (len(weight), -1)) for each in (q.data, q.scale))
    return assemble(data, scale, block, format)


def for_backward(weight: Tensor, block: Block, format: str) -> Quantized:
    """The transposed weight."""
    if not _can_fold(weight, block):
        return quantize_transposed(weight, format, block)
    q = quantize_transposed(weight.flatten(0, 1), format, (1, weight.shape[1]) if block == "row" else block)
    data, scale = (each.unflatten(1, (len(weight), -1)).transpose(0, 1) for each in (q.data, q.scale))
    return assemble(data, scale, block, format)


def has_small_experts(weight: Tensor) -> bool:
    return weight.ndim == 3 and 0 < weight.shape[1] * weight.shape[2] < _LARGE_EXPERT


def _can_fold(weight: Tensor, block: Block) -> bool:
    if not has_small_experts(weight) or not weight.is_contiguous():
        return False
    return isinstance(block, str) or weight.shape[1] % block[0] == 0
