"""Subclasses of vLLM's `fp8` and `compressed-tensors` configurations, which give each layer its method."""

import functools
import re
from typing import Any

import torch
from vllm import envs
from vllm.logger import init_logger
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
)
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.layers.quantization.utils.quant_utils import is_layer_skipped
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.platforms import current_platform

import fp8mm
from fp8mm._blocks import Block
from fp8mm._vllm.experts import Fp8mmExpertsMethod
from fp8mm._vllm.linear import Fp8mmLinearMethod
from fp8mm._vllm.scheme import Declined, Scheme

_logger = init_logger("vllm.fp8mm")


def replace_vllms_configs() -> None:
    register_quantization_config("fp8")(Fp8mmFp8Config)
    register_quantization_config("compressed-tensors")(Fp8mmCompressedTensorsConfig)
    # vLLM keys its cache of compiled models on its variables, and would otherwise reuse a model built on its
    # own kernels.
    envs.environment_variables["FP8MM_VLLM"] = lambda: fp8mm.__version__


class Fp8mmFp8Config(Fp8Config):
    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        return _our_method(self, layer, prefix) or super().get_quant_method(layer, prefix)

    def scheme_of(self, layer: Any, name: str) -> Scheme | None:
        if isinstance(layer, ParallelLMHead) or is_layer_skipped(
            name, self.ignored_layers, self.packed_modules_mapping, match_mode=self.ignored_layers_match_mode
        ):
            return None
        if isinstance(layer, RoutedExperts) and self.store_dtype not in (None, "fp8"):
            raise Declined(f"its experts are stored as {self.store_dtype}")
        if self.weight_block_size is None:
            return Scheme("tensor", static_input=self.activation_scheme == "static")
        rows, cols = self.weight_block_size
        # Some models set this attribute on the configuration.
        dtype = torch.float8_e8m0fnu if getattr(self, "is_scale_e8m0", False) else torch.float32
        return Scheme((rows, cols), "weight_scale_inv", dtype)


class Fp8mmCompressedTensorsConfig(CompressedTensorsConfig):
    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        return _our_method(self, layer, prefix) or super().get_quant_method(layer, prefix)

    def scheme_of(self, layer: Any, name: str) -> Scheme | None:
        group = self._group_of(layer, name)
        if not group or group.get("weights") is None:
            return None
        weights, inputs = group["weights"], group.get("input_activations")
        if isinstance(layer, ParallelLMHead):
            raise Declined("it is a language model's head")
        if self.transform_config is not None or group.get("output_activations") is not None:
            raise Declined("the checkpoint transforms its inputs or quantises its outputs")
        if not _is_fp8(weights) or weights.dynamic or weights.strategy not in ("tensor", "channel", "block"):
            raise Declined("its weights are not FP8 with tensor, channel or block scales")
        static = inputs is not None and not inputs.dynamic
        if inputs is not None and (not _is_fp8(inputs) or (static and inputs.strategy != "tensor")):
            raise Declined("its inputs are not FP8 with dynamic scales or one static scale")
        block: Block = "row" if weights.strategy == "channel" else "tensor"
        if weights.strategy == "block":
            block = (weights.block_structure[0], weights.block_structure[1])
        return Scheme(block, static_input=static, weight_only=inputs is None)

    def _group_of(self, layer: Any, name: str) -> Any:
        if not isinstance(layer, RoutedExperts):
            return self.get_scheme_dict(layer, name)
        # The configuration names each expert's linear layers, which vLLM has joined.
        self._add_fused_moe_to_target_scheme_map()
        parts = layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name
        first, *others = (self.get_scheme_dict(layer, f"{name}.0.{part}") for part in parts if part)
        if any(other != first for other in others):
            raise Declined("an expert's matrices are quantised in different ways")
        return first


def _our_method(config: Fp8mmFp8Config | Fp8mmCompressedTensorsConfig, layer: Any, name: str) -> Any:
    """fp8mm's method for the layer, or None if the layer is in floats or stays with vLLM."""
    if not isinstance(layer, LinearBase | RoutedExperts | ParallelLMHead):
        return None
    pattern = re.sub(r"\.\d+\b", ".*", name)
    try:
        if (scheme := config.scheme_of(layer, name)) is None:
            return None
        _check_device()
        is_experts = isinstance(layer, RoutedExperts)
        method = Fp8mmExpertsMethod(scheme, layer) if is_experts else Fp8mmLinearMethod(scheme, layer, name)
    except Declined as reason:
        _logger.warning_once("fp8mm: %s stays with vLLM, because %s.", pattern, str(reason))
        return None
    _logger.info_once("fp8mm serves %s.", pattern)
    return method


@functools.cache
def _check_device() -> None:
    try:
        fp8mm.quantize(torch.zeros(1, 1, device=current_platform.device_type))
    except fp8mm.Error as error:
        raise Declined(f"fp8mm can't use the device ({error})") from error


def _is_fp8(arguments: Any) -> bool:
    return bool(arguments.type == "float" and arguments.num_bits == 8 and arguments.symmetric)
