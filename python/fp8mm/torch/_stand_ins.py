"""Functions that take the arguments of other libraries' FP8 products."""

import torch
from torch import Tensor

from fp8mm import InvalidArgument
from fp8mm.torch import _operators, _saturation

# torch._scaled_mm infers blocks from the scales' shapes, and knows only this size.
_BLOCK = 128


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`torch._scaled_mm`: `(input * scale_a) @ (mat2 * scale_b) + bias`, for FP8 [M, K] and [K, N].

    scale_a: one element, [M, 1] for rows, [M, K / 128] for 1x128 blocks, or [M / 128, K / 128] for 128x128
        blocks. Quotients are rounded up.
    scale_b: one element, [1, N] for columns, or for blocks [K / 128, N] or [K / 128, N / 128].
    bias: floats [N].
    scale_result: one element, which multiplies an FP8 result and is ignored for any other.
    out_dtype: a float or FP8 type; by default that of `out`, else of `input`. An FP8 result saturates.
    use_fast_accum: the `fast_accum` of `fp8mm.gemm`.
    out: a tensor [M, N], or an empty one, to write and return.

    Returns [M, N], which has no gradient.
    """
    check_tensors(input=input, mat2=mat2, scale_a=scale_a, scale_b=scale_b)
    if scale_result is not None:
        check_tensors(scale_result=scale_result)
    if out is not None:
        check_tensors(out=out)
    if input.dim() != 2 or mat2.dim() != 2 or input.shape[1] != mat2.shape[0]:
        raise InvalidArgument(
            f"input is {list(input.shape)} and mat2 is {list(mat2.shape)}; pass [M, K] and [K, N], "
            "so weight.t() for a weight [N, K]"
        )
    if scale_result is not None and scale_result.numel() != 1:
        raise InvalidArgument(f"scale_result is {list(scale_result.shape)}; pass one element")
    (m, k), n = input.shape, mat2.shape[1]
    dtype = out_dtype or (input if out is None else out).dtype
    if out is not None and (out.dtype != dtype or out.device != input.device or out.shape != (m, n)):
        if out.dtype != dtype or out.device != input.device or out.numel():
            raise InvalidArgument(
                f"out is {out.dtype} {list(out.shape)} on {out.device}; "
                f"pass {dtype} [{m}, {n}] on {input.device}, or an empty one"
            )
        out.resize_(m, n)
    b_scale = scale_b.t() if scale_b.dim() == 2 else scale_b
    blocks = _block("scale_a", scale_a, m, k), _block("scale_b", b_scale, n, k)
    operands = input, mat2.t(), scale_a, b_scale, bias
    return multiply(operands, blocks, dtype, use_fast_accum, scale_result, out)


def multiply(
    operands: tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None],
    blocks: tuple[tuple[int, int] | None, tuple[int, int] | None],
    dtype: torch.dtype,
    fast_accum: bool,
    scale_result: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product behind both `scaled_mm`s. `operands` is (a, b, a_scale, b_scale, bias), as in `gemm`."""
    bias = operands[4]
    operands = *operands[:4], None if bias is None else bias.reshape(-1)
    arguments = *operands, dtype, fast_accum, *blocks
    is_watched = _operators.is_watched(*operands, scale_result, out)
    d: Tensor
    if dtype not in _operators.FORMATS:
        d = _operators.watched_gemm(*arguments) if is_watched else _operators.gemm_into(out, *arguments)
    elif is_watched:
        d = _saturation.watched_gemm(*arguments, scale_result)
    else:
        d = _saturation.gemm_into(out, *arguments, scale_result)
    return d if out is None or d is out else out.copy_(d)


def f8f8bf16_rowwise(
    XQ: Tensor,
    WQ: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None = None,
    use_fast_accum: bool = True,
) -> Tensor:
    """FBGEMM's and MSLK's operator: `(XQ * x_scale) @ (WQ * w_scale).T + bias`, as bfloat16 [..., N].

    `XQ` is FP8 [..., K] and `WQ` is FP8 [N, K]. Each has one scale for every row, in a tensor of any shape.
    `bias` is floats [N], and `use_fast_accum` is the `fast_accum` of `fp8mm.gemm`. The result has no
    gradient.
    """
    check_tensors(XQ=XQ, WQ=WQ, x_scale=x_scale, w_scale=w_scale)
    if XQ.dim() < 1 or WQ.dim() != 2 or XQ.shape[-1] != WQ.shape[1]:
        raise InvalidArgument(f"XQ is {list(XQ.shape)} and WQ is {list(WQ.shape)}; pass [..., K] and [N, K]")
    a = XQ if XQ.dim() == 2 else XQ.unsqueeze(0).flatten(0, -2)
    operands = a, WQ, x_scale.flatten(), w_scale.flatten(), bias
    gemm = _operators.watched_gemm if _operators.is_watched(*operands) else _operators.gemm
    d: Tensor = gemm(*operands, torch.bfloat16, use_fast_accum)
    return d if XQ.dim() == 2 else d.view(*XQ.shape[:-1], WQ.shape[0])


def check_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise InvalidArgument(f"{name} is a {type(value).__name__}; pass a torch tensor")


def _block(name: str, scale: Tensor, rows: int, k: int) -> tuple[int, int] | None:
    """What a scale of a [rows, k] matrix covers; None for a row or the tensor."""
    if scale.numel() == 1 or scale.shape == (rows, 1) or scale.shape == (rows,):
        return None
    down, across = (rows + _BLOCK - 1) // _BLOCK, (k + _BLOCK - 1) // _BLOCK
    if scale.shape == (rows, across):
        return 1, _BLOCK
    if scale.shape == (down, across):
        return _BLOCK, _BLOCK
    step = -1 if name == "scale_b" else 1
    found, by_row, by_strip, by_tile = (
        list(shape)[::step] for shape in (scale.shape, (rows, 1), (rows, across), (down, across))
    )
    raise InvalidArgument(
        f"{name} is {found}; pass one element, {by_row}, or for blocks {by_strip} or {by_tile}"
    )
