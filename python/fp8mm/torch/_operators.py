"""What the layers' operators share, and the operator of the bare product.

An operator adds much to a call's time on the host, so callers ask `is_watched` and otherwise go around it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

import fp8mm
from fp8mm import Quantized, Unsupported, _options
from fp8mm._blocks import Block
from fp8mm._quantized import assemble
from fp8mm.torch import _weights

DTYPES = {name: getattr(torch, _options.DTYPE_NAMES[code]) for name, code in _options.FORMATS.items()}
FORMATS = {dtype: name for name, dtype in DTYPES.items()}
FLOATS = (torch.bfloat16, torch.float16, torch.float32)


def is_watched(*tensors: Tensor | None) -> bool:
    """Whether autograd or a tracer has to see a call on these tensors."""
    if torch.compiler.is_compiling() or needs_rules(*tensors):
        return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._get_tracing_state() is not None


def needs_rules(*tensors: Tensor | None) -> bool:
    """Whether a call on these tensors needs an operator's gradients or batching."""
    if not torch.compiler.is_compiling():
        # An operator, like a direct call, would silently drop a forward-mode tangent.
        if forward_ad._current_level >= 0 and any(_has_tangent(tensor) for tensor in tensors):
            _no_tangents()
        if torch._C._are_functorch_transforms_active():
            return True
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def arrived(tensor: Any) -> Any:
    """Waits for the result of a collective and unwraps it. Any other tensor is returned as it is.

    torch keeps such a result wrapped until an operator first reads it, and a direct call is no operator.
    """
    if type(tensor) is Tensor or torch.compiler.is_compiling() or not hasattr(tensor, "trigger_wait"):
        return tensor
    # Unwrapping would hide the tensor from autograd. That path goes through an operator, which waits.
    return tensor if tensor.requires_grad and torch.is_grad_enabled() else tensor.wait()


def as_weight(
    weight: Tensor,
    scale: Tensor | None,
    block: Sequence[int] | None,
    input_scale: Tensor | None,
    input_amax_limit: float | None,
    input_power_of_two: bool,
) -> Quantized:
    """The weight as a Quantized. Without a `scale` it is float, and is quantised by rows or in `block`."""
    if scale is None:
        return _weights.for_forward(weight, pair(block) or "row")
    # fp8mm.linear checks the arrays, so the constructor's checks would only cost time.
    w = assemble(weight, scale, pair(block) or "row", FORMATS.get(weight.dtype, "e4m3"))
    w.input_scale, w.input_amax_limit = input_scale, input_amax_limit
    w.input_power_of_two = input_power_of_two
    return w


def weight_data(w: Quantized) -> Tensor:
    """The FP8 data of `w` as [..., N, K], in its FP8 type."""
    data: Tensor = w.data.mT if w.transposed else w.data
    return data if data.dtype in FORMATS else data.view(DTYPES[w.format])


def block_sizes(block: Block) -> tuple[int, int] | None:
    """A block as the operators take it."""
    return None if isinstance(block, str) else block


def result_type(x: Tensor) -> torch.dtype:
    device = x.device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_cast else x.dtype


def shaped_like(y: Tensor, x: Tensor) -> Tensor:
    """The new rows `y` with the leading dimensions of `x`. Like torch's own product, it is no view.

    A later write to a view would drop the hook by which FSDP2 gathers the weights for the backward pass.
    """
    return cast(Tensor, torch.ops.aten._unsafe_view.default(y, [*x.shape[:-1], y.shape[-1]]))


def gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype,
    fast_accum: bool = False,
    a_block: Sequence[int] | None = None,
    b_block: Sequence[int] | None = None,
) -> Tensor:
    """`fp8mm.gemm`, with block scales too."""
    return gemm_into(None, a, b, a_scale, b_scale, bias, out_dtype, fast_accum, a_block, b_block)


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
) -> Tensor:
    if a_block is None and b_block is None:
        d = fp8mm.gemm(a, b, a_scale, b_scale, bias=bias, out=out, out_dtype=out_dtype, fast_accum=fast_accum)
    else:
        x, w = Quantized(a, a_scale, block=pair(a_block)), Quantized(b, b_scale, block=pair(b_block))
        d = fp8mm.linear(x, w, bias, out=out, out_dtype=out_dtype, fast_accum=fast_accum)
    return cast(Tensor, d)


gemm_operator = torch.library.custom_op("fp8mm::gemm", gemm, mutates_args=())


def gemm_result(
    a: Tensor, b: Tensor, a_scale: Any, b_scale: Any, bias: Any, out_dtype: torch.dtype, *options: Any
) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[0]), dtype=out_dtype)


gemm_operator.register_fake(gemm_result)


def _no_gradients(ctx: Any, dd: Tensor) -> None:
    raise Unsupported(
        "scaled_mm and f8f8bf16_rowwise have no gradient; detach their inputs, or use fp8mm.torch.Linear"
    )


def _no_tangents(ctx: Any = None, *tangents: Any) -> None:
    raise Unsupported("fp8mm.torch has no forward-mode derivatives; use backward() or torch.func.grad")


def differentiable(
    function: Callable[..., Tensor], operator: Any, save: Callable[..., None], gradients: Callable[..., Any]
) -> Callable[..., Tensor]:
    """Gives an operator its gradients, and returns the function to call it by.

    torch.func refuses an operator's own gradients, so under its transforms the call goes through an
    autograd.Function.
    """
    operator.register_autograd(gradients, setup_context=save)
    signature = inspect.signature(function)

    class Product(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda *arguments: operator(*arguments))
        setup_context = staticmethod(lambda ctx, inputs, output: save(ctx, inputs, output, transformed=True))
        backward, jvp = staticmethod(gradients), staticmethod(_no_tangents)

    def call(*arguments: Any, **options: Any) -> Tensor:
        if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
            bound = signature.bind(*arguments, **options)
            bound.apply_defaults()
            return cast(Tensor, cast(Any, Product).apply(*bound.args))
        return cast(Tensor, operator(*arguments, **options))

    return call


def without_gradients(function: Callable[..., Tensor], operator: Any) -> Callable[..., Tensor]:
    """Like `differentiable`, for an operator whose backward pass is an error."""
    return differentiable(function, operator, lambda ctx, inputs, output, **_: None, _no_gradients)


watched_gemm = without_gradients(gemm, gemm_operator)


def _has_tangent(tensor: Tensor | None) -> bool:
    if tensor is None:
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def pair(block: Sequence[int] | None) -> tuple[int, int] | None:
    return None if block is None else (block[0], block[1])
