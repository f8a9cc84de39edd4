"""vLLM's routed experts on `fp8mm.moe`. vLLM chooses the experts, and adds up the ranks' results."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase
from vllm.model_executor.utils import set_weight_attrs

import fp8mm
from fp8mm._vllm.scheme import Declined, Scheme

_ACTIVATIONS = {
    "silu": "swiglu",
    "gelu_tanh": "geglu",
    "silu_no_mul": "silu",
    "gelu_no_mul": "gelu",
    "gelu_tanh_no_mul": "gelu_tanh",
    "relu2_no_mul": "relu2",
}
# The starts of the parameters' names: gates and ups together, and downs.
_UP, _DOWN = "w13_", "w2_"


class Fp8mmExpertsMethod(FusedMoEMethodBase):
    def __init__(self, scheme: Scheme, layer: Any) -> None:
        _check_supported(scheme, layer)
        super().__init__(layer.moe_config)
        self.scheme, self.activation = scheme, _ACTIVATIONS[layer.activation.value]
        self.up_parts = 2 if layer.activation.is_gated else 1
        self.batch_invariant = bool(envs.VLLM_BATCH_INVARIANT)

    def create_weights(
        self,
        layer: Any,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        scheme, block, inner = self.scheme, self.scheme.block_size, intermediate_size_per_partition
        layer.num_experts, layer.weight_block_size, layer.orig_dtype = num_experts, block, params_dtype

        def add(name: str, data: Tensor, **more: str) -> None:
            layer.register_parameter(name, torch.nn.Parameter(data, requires_grad=False))
            set_weight_attrs(getattr(layer, name), attributes | more)

        for stem, n, k in (_UP, self.up_parts * inner, hidden_size), (_DOWN, hidden_size, inner):
            shape: tuple[int, ...]
            if block:
                kind, shape = "block", (-(-n // block[0]), -(-k // block[1]))
            elif scheme.block == "row":
                kind, shape = "channel", (n, 1)
            else:
                kind, shape = "tensor", (self.up_parts,) if stem == _UP else ()
            add(stem + "weight", torch.empty(num_experts, n, k, dtype=torch.float8_e4m3fn))
            add(stem + scheme.scale_name, _unloaded(num_experts, *shape), quant_method=kind)
            if scheme.static_input:
                add(stem + "input_scale", _unloaded(num_experts), quant_method="tensor")

    def process_weights_after_loading(self, layer: Any) -> None:
        for name, scale in layer.named_parameters(recurse=False):
            if name.startswith((_UP, _DOWN)) and "scale" in name and scale.isnan().any():
                raise fp8mm.InvalidArgument(
                    f"the checkpoint lacks some of {name} for {layer.layer_name}; "
                    "if those experts are stored in floats, have quantization_config ignore them"
                )
        _, hidden_size, inner = layer.w2_weight.shape
        self.scheme.settle(layer, _UP, [inner] * self.up_parts)
        self.scheme.settle(layer, _DOWN, [hidden_size])

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        """Gives None, as only vLLM's own kernels read this configuration."""

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any = None,
        shared_experts_input: Any = None,
    ) -> Tensor:
        """Computes the routed experts. vLLM runs the shared experts itself."""
        if layer.expert_map is not None:
            # The map gives other ranks' experts the id -1, which `moe` skips. Padding has that id already.
            topk_ids = torch.where(topk_ids < 0, -1, layer.expert_map[topk_ids])
        if layer.apply_router_weight_on_input:
            x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
        up, down = self.scheme.weight(layer, _UP), self.scheme.weight(layer, _DOWN)
        y: Tensor = fp8mm.moe(
            x,
            up,
            down,
            topk_ids,
            topk_weights,
            activation=self.activation,
            batch_invariant=self.batch_invariant,
        )
        return y


def _check_supported(scheme: Scheme, layer: Any) -> None:
    config, parallel = layer.moe_config, layer.moe_config.moe_parallel_config
    inner, block = config.intermediate_size_per_partition, scheme.block_size
    splits_blocks = block and (inner % block[0] or (config.tp_size > 1 and inner % block[1]))
    variants = layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta
    for applies, reason in (
        (layer.activation.value not in _ACTIVATIONS, f"its activation is {layer.activation.value}"),
        (any(value is not None for value in variants), "its SwiGLU has a limit, an alpha or a beta"),
        (config.has_bias, "its experts have biases"),
        (layer.apply_router_weight_on_input and layer.top_k > 1, "it weights the inputs of several experts"),
        (splits_blocks, f"its {inner} hidden values on each rank end inside blocks of {block}"),
        (config.is_lora_enabled, "LoRA is enabled"),
        (parallel.enable_eplb, "experts move between ranks to balance the load"),
        (parallel.use_all2all_kernels, "its tokens travel by all-to-all kernels"),
        (config.rocm_aiter_fmoe_enabled, "AITER's experts are enabled"),
    ):
        if applies:
            raise Declined(reason)


def _unloaded(*shape: int) -> Tensor:
    return torch.full(shape, torch.nan, dtype=torch.float32)
