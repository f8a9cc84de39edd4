"""vLLM's linear layers on `fp8mm.linear`. vLLM's own parameters and loaders shard and join the weights."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor import parameter
from vllm.model_executor.layers.linear import LinearMethodBase, register_weight_loader_v2_supported_method
from vllm.model_executor.layers.quantization.utils.fp8_utils import (
    create_fp8_input_scale,
    create_fp8_scale_parameter,
    create_fp8_weight_parameter,
    validate_fp8_block_shape,
)

import fp8mm
from fp8mm._vllm.scheme import Declined, Scheme

_SCALE_PARAMETERS = {"tensor": parameter.PerTensorScaleParameter, "row": parameter.ChannelQuantScaleParameter}
# What vLLM fills a float32 scale with before it loads the checkpoint.
_UNLOADED = torch.finfo(torch.float32).min


@register_weight_loader_v2_supported_method
class Fp8mmLinearMethod(LinearMethodBase):
    def __init__(self, scheme: Scheme, layer: Any, name: str) -> None:
        if name.endswith("kv_b_proj"):
            raise Declined("latent attention reads its weight in vLLM's own layout")
        parts = getattr(layer, "output_partition_sizes", [])
        if scheme.block_size and len(parts) > 1:
            must_be_whole = parts if layer.tp_size > 1 else parts[:-1]
            if any(rows % scheme.block_size[0] for rows in must_be_whole):
                raise Declined(f"its parts of {parts} rows end inside blocks of {scheme.block_size[0]} rows")
        self.scheme, self.name, self.batch_invariant = scheme, name, bool(envs.VLLM_BATCH_INVARIANT)

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        scheme, loader = self.scheme, attributes.get("weight_loader")
        parts, k, block = output_partition_sizes, input_size_per_partition, scheme.block_size
        layer.logical_widths, layer.weight_block_size, layer.orig_dtype = parts, block, params_dtype
        layer.input_size_per_partition, layer.output_size_per_partition = k, sum(parts)
        if block:
            validate_fp8_block_shape(layer, input_size, output_size, k, parts, block)
        kind = parameter.BlockQuantScaleParameter if block else _SCALE_PARAMETERS[str(scheme.block)]
        layer.weight = create_fp8_weight_parameter(sum(parts), k, loader)
        scale = create_fp8_scale_parameter(kind, parts, k, block, loader, scheme.scale_dtype)
        layer.register_parameter(scheme.scale_name, scale)
        if scheme.static_input:
            layer.input_scale = create_fp8_input_scale(parts, loader)
            layer.input_scale.scale_type = "input_scale"

    def process_weights_after_loading(self, layer: Any) -> None:
        for name in self.scheme.scale_name, *(["input_scale"] if self.scheme.static_input else []):
            scale = getattr(layer, name).data
            if scale.dtype == torch.float32 and (scale == _UNLOADED).any():
                raise fp8mm.InvalidArgument(
                    f"the checkpoint lacks {name} for all or part of {self.name}; "
                    "if that layer is stored in floats, have quantization_config ignore it"
                )
        self.scheme.settle(layer, "", layer.logical_widths)

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        y: Tensor = fp8mm.linear(x, self.scheme.weight(layer, ""), bias, batch_invariant=self.batch_invariant)
        return y
