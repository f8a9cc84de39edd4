"""The product with an FP8 result, which only `scaled_mm` offers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fp8mm import Quantized, _frameworks, _layers, _options
from fp8mm.torch import _operators


def gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype,
    fast_accum: bool,
    a_block: Sequence[int] | None,
    b_block: Sequence[int] | None,
    factor: Tensor | None,
) -> Tensor:
    """The product times `factor`, rounded to the FP8 type `out_dtype`. It saturates."""
    return gemm_into(None, a, b, a_scale, b_scale, bias, out_dtype, fast_accum, a_block, b_block, factor)


def gemm_into(
    out: Tensor | None,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype,
    fast_accum: bool,
    a_block: Sequence[int] | None,
    b_block: Sequence[int] | None,
    factor: Tensor | None,
) -> Tensor:
    """Like `gemm`, but returns `out` if it can write that in place, which it can't if that is an operand."""
    if out is None or any(out.untyped_storage() is each.untyped_storage() for each in (a, b)):
        out = a.new_empty((a.shape[0], b.shape[0]), dtype=out_dtype)
    options = _options.product(None, fast_accum, False, False, None, None) | {"saturates": 1}
    if a_block is None and b_block is None:
        operation, arrays = "gemm", {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale, "bias": bias}
    else:
        x = Quantized(a, a_scale, block=_operators.pair(a_block))
        w = Quantized(b, b_scale, block=_operators.pair(b_block))
        operation, arrays = (
            "linear",
            _layers.one_product("linear", options, x, w, bias, None, None, None, None),
        )
    factor = None if factor is None else factor.detach().reshape(1).to(a.device, torch.float32)
    _frameworks.run(operation, arrays | {"out": out, "scale_result": factor}, options)
    return out


_operator = torch.library.custom_op("fp8mm::saturated_gemm", gemm, mutates_args=())
_operator.register_fake(_operators.gemm_result)
watched_gemm = _operators.without_gradients(gemm, _operator)
