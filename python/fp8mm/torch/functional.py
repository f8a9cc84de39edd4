"""`scaled_mm` and `scaled_grouped_mm`, with the arguments of those in `torch.nn.functional`.

They run on every device, for any sizes and strides, and have no gradients.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

import fp8mm
from fp8mm import InvalidArgument, Quantized, Unsupported
from fp8mm.torch import _operators, _recipes, _stand_ins

__all__ = ["scaled_grouped_mm", "scaled_mm"]


def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """`(mat_a * scale_a) @ (mat_b * scale_b) + bias`, for FP8 [M, K] and [K, N]. Returns [M, N].

    Each operand's recipe decides the shape of its scales. R stands for M or N, and quotients are rounded up.

    - `TensorWise`: one element.
    - `RowWise`: [M, 1] for `mat_a`, and [1, N] for `mat_b`.
    - `BlockWise1x128`: [R, K / 128].
    - `BlockWise128x128`: [K / 128, R / 128], where the first size may be padded to a multiple of 4.
    - `BlockWise1x32`: [R, K / 32], or its padded and swizzled form if that operand's swizzle is
        `SWIZZLE_32_4_4`.

    `bias` is floats [N]. An `output_dtype` of None means the type of `mat_a`. `contraction_dim` may only name
    the two K dimensions, and `use_fast_accum` is the `fast_accum` of `fp8mm.gemm`.
    """
    _check_matrices(mat_a, mat_b, (2,), contraction_dim)
    (m, k), n = mat_a.shape, mat_b.shape[1]
    a = _recipes.Scales("a", scale_a, scale_recipe_a, swizzle_a)
    b = _recipes.Scales("b", scale_b, scale_recipe_b, swizzle_b)
    operands = mat_a, mat_b.t(), a.of_matrix(m, k), b.of_matrix(n, k), bias
    return _stand_ins.multiply(operands, (a.block, b.block), output_dtype or mat_a.dtype, use_fast_accum)


def scaled_grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    offs: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """G scaled products of FP8 matrices in one call, in one of four forms.

        mat_a      mat_b      groups cut  RowWise scales       result
        [M, K]     [G, K, N]  M           [M] and [G, N]       [M, N]
        [G, M, K]  [K, N]     N           [G, M] and [N]       [M, N]
        [M, K]     [K, N]     K           [G * M] and [G * N]  [G, M, N]
        [G, M, K]  [G, K, N]  no `offs`   [G, M] and [G, N]    [G, M, N]

    `offs` is an integer tensor [G] with the end of each group. Results past the last group are zero.

    The first form also takes swizzled BlockWise1x32 scales. The first and the last take a `bias` of [G, N].
    The third reads `offs` on the host, so it waits for the device and can't be captured in a CUDA graph. An
    `output_dtype` of None means bfloat16, and the other arguments are those of `scaled_mm`.
    """
    _check_matrices(mat_a, mat_b, (2, 3), contraction_dim)
    groups = _count_groups(mat_a, mat_b, offs)
    if bias is not None and mat_b.dim() == 2:
        raise InvalidArgument(f"bias is given, but mat_b is {list(mat_b.shape)}; only a [G, K, N] takes one")
    a = _recipes.Scales("a", scale_a, scale_recipe_a, swizzle_a)
    b = _recipes.Scales("b", scale_b, scale_recipe_b, swizzle_b)
    m, (k, n) = mat_a.shape[-2], mat_b.shape[-2:]
    block = None
    if offs is not None and mat_b.dim() == 3 and a.is_swizzled and b.is_swizzled:
        scales, block = (a.of_swizzled_groups(m, k, offs), b.of_swizzled_stack(groups, n, k)), a.block
    elif mat_a.dim() == mat_b.dim() == 2:
        scales = a.of_rows(groups * m).view(groups, m), b.of_rows(groups * n).view(groups, n)
    else:
        scales = a.of_rows(*mat_a.shape[:-1]), b.of_rows(*mat_b.shape[:-2], n)
    operands = mat_a, mat_b.mT, *scales, bias, offs
    multiply = _grouped_operator if _operators.is_watched(*operands) else _grouped
    d: Tensor = multiply(*operands, output_dtype or torch.bfloat16, use_fast_accum, block)
    return d


def _check_matrices(a: Tensor, b: Tensor, ranks: tuple[int, ...], contraction_dim: Sequence[int]) -> None:
    _stand_ins.check_tensors(mat_a=a, mat_b=b)
    if a.dim() not in ranks or b.dim() not in ranks or a.shape[-1] != b.shape[-2]:
        raise InvalidArgument(
            f"mat_a is {list(a.shape)} and mat_b is {list(b.shape)}; pass [M, K] and [K, N]"
            + (", either perhaps after G" if 3 in ranks else ", so weight.t() for a weight [N, K]")
        )
    for name, matrix in ("mat_a", a), ("mat_b", b):
        if matrix.dtype not in _operators.FORMATS:
            raise InvalidArgument(f"{name} is {matrix.dtype}; pass one of torch's four FP8 types")
    if tuple(contraction_dim) not in ((), (-1, -2), (a.dim() - 1, b.dim() - 2)):
        raise Unsupported(
            f"contraction_dim is {list(contraction_dim)}, but only mat_a's columns can meet mat_b's rows; "
            "leave it out, and transpose the operands"
        )


def _count_groups(a: Tensor, b: Tensor, offs: Tensor | None) -> int:
    shapes = f"mat_a is {list(a.shape)} and mat_b is {list(b.shape)}"
    if a.dim() == b.dim() == 3:
        if offs is not None or a.shape[0] != b.shape[0]:
            raise InvalidArgument(f"{shapes}; pass two stacks of as many matrices, and no offs")
        return a.shape[0]
    if not isinstance(offs, Tensor) or offs.dim() != 1 or offs.dtype not in (torch.int32, torch.int64):
        found = f"{offs.dtype} {list(offs.shape)}" if isinstance(offs, Tensor) else repr(offs)
        raise InvalidArgument(f"offs is {found}; pass the end of each group, as an int32 tensor [G]")
    for stack in a, b:
        if stack.dim() == 3 and stack.shape[0] != offs.shape[0]:
            raise InvalidArgument(f"offs is {list(offs.shape)}, but {shapes}; pass one end for each matrix")
    return offs.shape[0]


def _grouped(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    ends: Tensor | None,
    out_dtype: torch.dtype,
    fast_accum: bool,
    block: Sequence[int] | None,
) -> Tensor:
    """`b` is [..., N, K] here. Without `block`, a scale has one element for each row."""
    options: dict[str, Any] = {"out_dtype": out_dtype, "fast_accum": fast_accum}
    if ends is not None and a.dim() == b.dim():
        stack = _grouped_result(a, b, a_scale, b_scale, bias, ends, out_dtype)
        for group, (first, end) in enumerate(pairwise([0, *ends.clamp(min=0).tolist()])):
            operands = a[:, first:end], b[:, first:end], a_scale[group], b_scale[group]
            fp8mm.gemm(*operands, out=stack[group], **options)
        return stack
    x, w = (
        Quantized(data, scale, block=(block[0], block[1])) if block else Quantized(data, scale.unsqueeze(-1))
        for data, scale in ((a, a_scale), (b, b_scale))
    )
    if ends is None:
        d = fp8mm.linear(x, w, bias, **options)
    elif b.dim() == 3:
        d = fp8mm.grouped_linear(x, w, _recipes.sizes_of(ends), bias, **options)
    else:
        d = fp8mm.grouped_linear(w, x, _recipes.sizes_of(ends), **options).t().contiguous()
    return cast(Tensor, d)


def _grouped_result(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Any, bias: Any, ends: Any, out_dtype: torch.dtype, *_: Any
) -> Tensor:
    stack = (a_scale.shape[0],) if a.dim() == b.dim() else ()
    return a.new_empty((*stack, a.shape[-2], b.shape[-2]), dtype=out_dtype)


def _no_gradients(ctx: Any, dd: Tensor) -> None:
    raise Unsupported("scaled_grouped_mm has no gradient; detach its inputs")


_grouped_operator = torch.library.custom_op("fp8mm::scaled_grouped_mm", _grouped, mutates_args=())
_grouped_operator.register_fake(_grouped_result)
_grouped_operator.register_autograd(_no_gradients)
