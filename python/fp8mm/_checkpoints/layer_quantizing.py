"""Quantises one layer for a compressed-tensors checkpoint, and measures what that loses."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fp8mm._blocks import Block
from fp8mm._quantize import dequantize, quantize
from fp8mm._quantized import Quantized

_ELEMENTS_AT_ONCE = 1 << 20


def quantize_layer(weight: NDArray[Any], block: Block) -> Quantized:
    """Quantises with scales of the weight's own type, since transformers would round any other on loading."""
    exact = quantize(weight, block=block).scale
    scale = np.array(exact, weight.dtype)
    # Rounding a scale down would push the largest value out of range. Adding 1 to its bits gives the next
    # float up.
    bits = scale.view(f"u{scale.itemsize}")
    bits += scale.astype(np.float32) < exact
    return Quantized(quantize(weight, block=block, scale=scale).data, scale, block=block)


def relative_error(weight: NDArray[Any], q: Quantized) -> float:
    """The norm of the difference over the weight's norm. NaN if the weight isn't finite."""
    block_rows = q.block[0] if isinstance(q.block, tuple) else 1
    step = block_rows * max(1, _ELEMENTS_AT_ONCE // (block_rows * weight.shape[1]))
    lost = total = 0.0
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        scale = q.scale if q.block == "tensor" else q.scale[start // block_rows : rows.stop // block_rows]
        exact = weight[rows].astype(np.float64).reshape(-1)
        difference = dequantize(Quantized(q.data[rows], scale, block=q.block)).reshape(-1) - exact
        lost += np.einsum("i,i", difference, difference)
        total += np.einsum("i,i", exact, exact)
    return math.sqrt(lost / total) if total else 0.0
