"""The product on DTensors. Each process quantises and multiplies its own shards.

Along each dimension of the mesh, the weight's placement sets those of x and the result, as in torch:

    weight      x                     result
    Shard(0)    Replicate             Shard(-1)
    Shard(1)    Shard(-1)             Partial
    Replicate   rows sharded, or not  as x

An operand that is placed otherwise is redistributed first.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8mm import InvalidArgument, Unsupported, _blocks
from fp8mm.torch import _product


def has_dtensor(*tensors: Tensor | None) -> bool:
    if all(tensor is None or type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors):
        return False
    # The module is slow to import, and there can be no DTensor unless it has been imported.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(isinstance(tensor, module.DTensor) for tensor in tensors)


def product(
    x: Any,
    weight: Any,
    scale: Any,
    bias: Any,
    dtype: torch.dtype,
    fast_accum: bool,
    block: Sequence[int] | None,
    input_scale: Any = None,
    *options: Any,
    group_sizes: Tensor | None = None,
) -> Tensor:
    """`_product.product`, for plain tensors or DTensors."""
    if not has_dtensor(x, weight, scale, bias, input_scale):
        arguments = x, weight, scale, bias, dtype, fast_accum, block, input_scale, *options
        return _product.product(*arguments, group_sizes=group_sizes)
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    if group_sizes is not None:
        raise Unsupported("a stack of experts is a DTensor; pass each process's own experts, by to_local()")
    _expect_one_mesh(x, weight=weight, bias=bias)
    mesh, last, whole = x.device_mesh, x.ndim - 1, Replicate()
    # For each dimension of the mesh, the placements of x, its gradient, the weight, its gradient and the
    # result.
    plans: list[tuple[Any, ...]] = []
    for given, own in zip(x.placements, weight.placements, strict=True):
        if type(own) is Shard and own.dim == 0:
            plans.append((whole, Partial(), own, own, Shard(last)))
        elif type(own) is Shard:
            plans.append((Shard(last), Shard(last), own, own, Partial()))
        elif scale is not None and not own.is_replicate():
            raise Unsupported(
                f"an FP8 weight is placed as {own}; place it as Shard(0), Shard(1) or Replicate()"
            )
        elif type(given) is Shard and given.dim != last:
            plans.append((given, given, whole, Partial(), given))
        else:
            plans.append((whole,) * 5)
    xs, dxs, ws, dws, ys = ([plan[column] for plan in plans] for column in range(5))

    if scale is not None:
        scale = _local(scale, mesh, scale_placements(weight.shape, scale.shape, block, mesh, ws))
    if input_scale is not None:
        input_scale = _local(input_scale, mesh, [whole] * mesh.ndim)
    if bias is not None:
        biases, dbiases = ([whole if each == Shard(1) else each for each in row] for row in (ws, dws))
        bias = _local(bias, mesh, biases, dbiases)
        # One of the processes whose results are summed adds the bias. Each computes its gradient.
        if any(each == Shard(1) and mesh.get_local_rank(axis) for axis, each in enumerate(ws)):
            bias = bias - bias.detach()
    shard = _local(weight, mesh, ws, dws)
    if scale is not None and block is not None and shard.numel() == 0:
        # A single block's scale is in every process, even in one that has none of the weight.
        scale = scale.new_empty(_blocks.grid((block[0], block[1]), tuple(shard.shape)))
    operands = _local(x, mesh, xs, dxs), shard, scale, bias
    y = _product.product(*operands, dtype, fast_accum, block, input_scale, *options)
    shape = (*x.shape[:-1], weight.shape[0])
    stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return DTensor.from_local(y, mesh, ys, shape=torch.Size(shape), stride=stride)


def scale_placements(
    shape: Sequence[int],
    scales: Sequence[int],
    block: Sequence[int] | None,
    mesh: Any,
    placements: Sequence[Any],
) -> list[Any]:
    """The placements of the scales that give each shard of a weight its own."""
    from torch.distributed.tensor import Replicate

    result = []
    for placement in placements:
        is_cut = placement.is_shard() and placement.dim < len(scales) and scales[placement.dim] > 1
        result.append(placement if is_cut else Replicate())
    for dim in range(2 if block else 0):
        cuts = [mesh.size(axis) for axis, each in enumerate(result) if each.is_shard(dim)]
        size, step, parts = shape[dim], block[dim] if block else 1, math.prod(cuts)
        shard = (size + parts - 1) // parts
        if parts > 1 and (shard % step or (len(cuts) > 1 and size % parts)):
            raise InvalidArgument(
                f"a weight of {list(shape)} is split in {parts} along dimension {dim}, which cuts its "
                f"blocks of {tuple(block or ())}; use parts of whole blocks, or convert with block='row'"
            )
    return result


def gathered(tensor: Any) -> Tensor:
    return tensor.full_tensor() if has_dtensor(tensor) else tensor  # type: ignore[no-any-return]


def placed_like(like: Any, whole: Tensor) -> Tensor:
    """`whole`, which every process has, split as `like` is. Nothing is sent."""
    if not has_dtensor(like):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)


def _local(tensor: Any, mesh: Any, placements: list[Any], gradient: list[Any] | None = None) -> Tensor:
    from torch.distributed.tensor import DTensor, Replicate

    if not isinstance(tensor, DTensor):
        # Only a scale can be a plain tensor here, and it is then the same in every process.
        tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)
    if list(tensor.placements) != placements:
        tensor = tensor.redistribute(mesh, placements)
    local: Tensor = tensor.to_local(grad_placements=gradient)
    return local


def _expect_one_mesh(x: Any, **others: Any) -> None:
    for name, tensor in {"the input": x, **others}.items():
        if tensor is not None and not has_dtensor(tensor):
            raise InvalidArgument(
                f"{name} is a plain tensor, but the layer has DTensors; distribute it over the same mesh"
            )
        if tensor is not None and tensor.device_mesh != x.device_mesh:
            raise InvalidArgument(
                f"{name} is on {tensor.device_mesh}, but the input is on {x.device_mesh}; use one mesh"
            )
