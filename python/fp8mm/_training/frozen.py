"""The gradient that a frozen weight passes on to its input."""

import math
from typing import Any

from fp8mm._bindings import Array
from fp8mm._quantize import dequantize, quantize_transposed
from fp8mm._quantized import Quantized, assemble
from fp8mm._training import routing
from fp8mm._training.arrays import cast
from fp8mm._training.recipes import BLOCK


def backward_operands(xp: Any, dy: Array, w: Quantized, sizes: Array | None) -> tuple[Array, Quantized]:
    """Operands `a` and `b` such that `linear(a, b)` is `dy @ w`.

    With `sizes`, `dy` has the rows of a `Routing`. The FP8 data of `w` is used as it is, so the weight isn't
    rounded a second time. The exception is a weight in blocks of one row, for which `dy` would need a scale
    for each element.
    """
    block, scale = w.block, w.scale
    if isinstance(block, tuple) and block[0] == 1:
        return dy, quantize_transposed(dequantize(w), w.format)
    if isinstance(block, tuple):
        block, scale = (block[1], block[0]), scale.mT
    elif math.prod(scale.shape) == 1:
        block, scale = "tensor", scale.reshape(())
    elif block == "row":
        # This product sums over the weight's rows. A scale can't vary along a sum, so the row scales move
        # into dy.
        rows = cast(scale, xp.float32).reshape(w.shape[:-1])
        if sizes is None:
            dy = dy * rows
        else:
            owners = routing.experts_of_blocks(xp, sizes, dy.shape[0])
            dy = (dy.reshape(owners.shape[0], BLOCK, dy.shape[1]) * rows[owners][:, None]).reshape(dy.shape)
        block, scale = "tensor", xp.ones_like(rows.sum())
    transposed = assemble(w.data, scale, block, w.format)
    transposed.transposed = not w.transposed
    return dy, transposed
