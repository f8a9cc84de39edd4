"""What transformers calls while it loads a model onto fp8mm."""

import re
import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import fp8mm
from fp8mm import Quantized, Sparse24, Unsupported
from fp8mm._checkpoints.layers import is_router
from fp8mm.transformers._loading import FromFloats, FromFp8, Loading
from fp8mm.transformers._saving import Saver

_SHARD = re.compile(r"(?P<stem>[^.]*?)(\.(?P<variant>.*))?-\d+-of-\d+(\.(?P<late>.*))?\.safetensors")


class Loader(Saver):
    """The base of fp8mm's quantisers.

    It tells transformers that the checkpoint isn't quantised, so that each tensor is read only on demand.
    """

    loading: Loading | None = None
    device_map: Any = None
    quantization_config: Any

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        """transformers calls this again once it has turned "auto" into a map."""
        self.device_map = device_map
        if self.loading:
            self.loading.device_map = device_map

    def start(self, loading: Loading) -> None:
        self.loading, loading.device_map = loading, self.device_map
        # FP8 weights are buffers, which transformers offloads by default only for the method "fbgemm_fp8".
        self._config = self.quantization_config
        self.quantization_config = SimpleNamespace(quant_method="fbgemm_fp8")

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any = None) -> list[Any]:
        return self.loading.divert(weight_conversions) if self.loading else weight_conversions

    def param_element_size(self, model: Any, param_name: str, param: Any) -> float:
        return 1 if self.loading and param_name in self.loading.sites else param.element_size()

    def postprocess_model(self, model: Any, **options: Any) -> Any:
        loading, self.loading = self.loading, None
        if loading:
            self.quantization_config = self._config
            loading.finish()
        return super().postprocess_model(model, **options)


class FloatLoader(Loader):
    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: Any = None, **_: Any
    ) -> None:
        if _is_distributed(model):
            raise Unsupported(
                "Fp8mmConfig can't shard a model with distributed_config or tp_plan; use device_map"
            )
        head = model.get_output_embeddings()
        names = [*self.quantization_config.modules_to_not_convert, *model._keep_in_fp32_modules_strict]

        def keep(path: str) -> bool:
            is_named = any(f".{name}." in f".{path}." or fnmatchcase(path, name) for name in names)
            return is_named or is_router(path) or model.get_submodule(path) is head

        self.start(FromFloats(model, _opened(checkpoint_files), self.quantization_config, keep))


class Fp8Loader(Loader):
    def __init__(self, config: Any, stock: Any, fast_accum: bool) -> None:
        super().__init__(config)
        self._stock, self._fast_accum = stock, fast_accum

    def preprocess_model(self, model: Any, checkpoint_files: Any = None, **options: Any) -> None:
        try:
            checkpoint = _fp8_checkpoint(model, checkpoint_files)
        except Unsupported as error:
            warnings.warn(f"This model is left to transformers: {error}", stacklevel=3)
            self._become_stock()
            self.preprocess_model(model=model, checkpoint_files=checkpoint_files, **options)
            return
        if any(".experts.0." in name for name in checkpoint):
            _separate_llama4_experts(model)
        super().preprocess_model(model=model, **options)
        self.start(FromFp8(model, checkpoint, self._fast_accum))

    def _become_stock(self) -> None:
        """Turns this object into transformers' own quantiser.

        transformers picks its quantiser before it looks for the files, so it is too late to hand it another.
        """
        stock = self._stock(self.quantization_config, pre_quantized=True)
        stock.validate_environment(device_map=self.device_map)
        self.__class__, self.__dict__ = type(stock), vars(stock)


def _fp8_checkpoint(model: Any, files: list[str] | None) -> Mapping[str, Any]:
    if _is_distributed(model):
        raise Unsupported("fp8mm can't shard it with distributed_config or tp_plan; use device_map")
    checkpoint = _opened(files)
    # Looking a weight up checks it, so whatever fp8mm refuses shows before the model changes.
    kinds = {type(each) for each in (checkpoint or {}).values()}
    if checkpoint is None or kinds.isdisjoint({Quantized, Sparse24}):
        raise Unsupported("it doesn't come from safetensors files with FP8 weights")
    return checkpoint


def _is_distributed(model: Any) -> bool:
    return getattr(model.config, "distributed_config", None) is not None


def _opened(files: list[str] | None) -> Mapping[str, Any] | None:
    if not files or not str(files[0]).endswith(".safetensors"):
        return None
    first = Path(files[0])
    shard = _SHARD.fullmatch(first.name)
    if not shard:
        return fp8mm.load(first if len(files) == 1 else first.parent)
    variant = shard["variant"] or shard["late"]
    index = first.with_name(".".join(filter(None, (shard["stem"], "safetensors.index", variant, "json"))))
    return fp8mm.load(index if index.exists() else first.parent)


def _separate_llama4_experts(model: Any) -> None:
    """transformers has no conversion from the separate experts of compressed-tensors to Llama 4's stacks."""
    from transformers.quantizers.base import SequentialLlama4TextExperts

    for path, module in list(model.named_modules()):
        if type(module).__name__ == "Llama4TextExperts":
            model.set_submodule(path, SequentialLlama4TextExperts(model.config.get_text_config()))
