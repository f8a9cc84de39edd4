"""Registers fp8mm in place of transformers' FP8 quantisers, which still load whatever fp8mm can't."""

import contextlib
import copy
import dataclasses
import importlib.util
import warnings
from typing import Any

from transformers.quantizers import auto
from transformers.utils.quantization_config import QuantizationConfigMixin

from fp8mm._checkpoints import methods
from fp8mm._checkpoints.settings import Settings
from fp8mm.transformers._quantizers import Fp8Loader

_METHODS = ("fp8", "mxfp8", "fbgemm_fp8", "compressed-tensors")


@dataclasses.dataclass(frozen=True)
class _QuantizerChoice:
    stock: Any
    fast_accum: bool

    def __call__(self, config: Any, pre_quantized: bool = True, **options: Any) -> Any:
        dequantize = getattr(config, "dequantize", False)
        wants_floats = dequantize and not isinstance(dequantize, _FromTheFile)
        if pre_quantized and not wants_floats and _is_all_fp8(config.to_dict()):
            return Fp8Loader(config, self.stock, self.fast_accum)
        return self.stock(config, pre_quantized=pre_quantized, **options)


class _FromTheFile(int):
    """A checkpoint's own `dequantize`, which is meant for transformers. The caller's value replaces it."""


class _Verbatim(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(self, content: dict[str, Any]) -> None:
        self.__dict__.update(copy.deepcopy(content))


@dataclasses.dataclass(frozen=True)
class _ConfigChoice:
    """Reads a compressed-tensors configuration even without that package, which transformers' class needs."""

    stock: Any

    def from_dict(self, content: dict[str, Any]) -> Any:
        is_verbatim = importlib.util.find_spec("compressed_tensors") is None and _is_all_fp8(content)
        config = _Verbatim(content) if is_verbatim else self.stock.from_dict(content)
        if getattr(config, "dequantize", False):
            config.dequantize = _FromTheFile(True)
        return config


def take_over(fast_accum: bool) -> contextlib.ExitStack:
    """Replaces the entries in transformers' registries. Closing the result restores them."""
    undo = contextlib.ExitStack()

    def put(registry: dict[str, Any], method: str, choice: Any, *arguments: Any) -> None:
        before = registry[method]
        undo.callback(registry.__setitem__, method, before)
        registry[method] = choice(before.stock if isinstance(before, choice) else before, *arguments)

    for method in filter(auto.AUTO_QUANTIZER_MAPPING.__contains__, _METHODS):
        put(auto.AUTO_QUANTIZER_MAPPING, method, _QuantizerChoice, fast_accum)
    put(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "compressed-tensors", _ConfigChoice)
    return undo


def _is_all_fp8(content: dict[str, Any]) -> bool:
    content = {**content, "quant_method": getattr(content["quant_method"], "value", content["quant_method"])}
    schemes = [group.scheme for group in methods.read_groups(Settings(content, "quantization_config"))]
    if all(schemes) and content.get("expert_dtype", "fp8") == "fp8":
        return bool(schemes)
    if any(schemes):
        warnings.warn(
            "This checkpoint mixes FP8 with other types, so it is left to transformers.", stacklevel=2
        )
    return False
