"""Lets torch's ColwiseParallel and RowwiseParallel split a frozen layer.

They split only parameters, and an FP8 weight is a buffer that has to be split together with its scales.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel

from fp8mm.torch._linear import Linear
from fp8mm.torch._operators import block_sizes
from fp8mm.torch._sharded import scale_placements


def install() -> None:
    _extend(ColwiseParallel, 0)
    _extend(RowwiseParallel, 1)


def _extend(style: Any, dim: int) -> None:
    theirs = style._partition_linear_fn

    @functools.wraps(theirs)
    def partition(self: Any, name: str, module: nn.Module, mesh: Any) -> None:
        if isinstance(module, Linear) and module.weight_scale is not None:
            _split(module, dim, mesh, self.src_data_rank)
        else:
            theirs(self, name, module, mesh)

    style._partition_linear_fn = partition


def _split(layer: Linear, dim: int, mesh: Any, source: int | None) -> None:
    """Shards a frozen layer's weight, scales and bias. torch then replicates whatever is left whole."""
    weight, scale = layer._stored_weight(), layer.weight_scale
    assert scale is not None
    placements = scale_placements(weight.shape, scale.shape, block_sizes(layer.block), mesh, [Shard(dim)])
    layer.weight = _distributed(weight, mesh, [Shard(dim)], source)
    layer.weight_scale = _distributed(scale, mesh, placements, source)
    if layer.bias is not None:
        bias = _distributed(layer.bias.detach(), mesh, [Replicate() if dim else Shard(0)], source)
        layer.bias = nn.Parameter(bias, layer.bias.requires_grad)


def _distributed(tensor: Tensor, mesh: Any, placements: list[Any], source: int | None) -> DTensor:
    # Not every back end of torch.distributed can send FP8, but all can send bytes.
    sent = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    spread = distribute_tensor(sent.contiguous(), mesh, placements, src_data_rank=source)
    local = spread.to_local().view(tensor.dtype)
    return DTensor.from_local(local, mesh, placements, shape=spread.shape, stride=spread.stride())
