"""The last steps for a model that has been given FP8 layers."""

import sys

import torch
from torch import nn

from fp8mm.torch._linear import Linear
from fp8mm.torch._models import sites
from fp8mm.torch._models.decoder_layer import fuse_decoder_layer
from fp8mm.torch._models.experts import Stacks
from fp8mm.torch._models.feed_forward import fuse_feed_forward
from fp8mm.torch._models.mixins import use_class_forward
from fp8mm.torch._models.trainable_block import fuse_trainable_block
from fp8mm.torch._models.weight_readers import serve_weight_readers


def finish(model: nn.Module, dtypes: dict[nn.Module, torch.dtype], *, fuse: bool) -> None:
    """Adapts the model to its new layers. `dtypes` maps each of them to the type of its float weight."""
    _turn_off_float_kernels(model)
    serve_weight_readers(model, dtypes)
    if fuse:
        for module in list(model.modules()):
            fuse_feed_forward(module)
            fuse_decoder_layer(module)
            fuse_trainable_block(module)
    is_frozen = any(sites.is_frozen(module) or isinstance(module, Stacks) for module in dtypes)
    host = sys.modules.get("transformers.modeling_utils")
    if is_frozen and host and any(isinstance(module, host.PreTrainedModel) for module in model.modules()):
        from fp8mm.transformers._versions import prepare_for_saving

        prepare_for_saving(model)


def _turn_off_float_kernels(model: nn.Module) -> None:
    """Turns off the fused paths of torch's encoders and the `kernels` package, which need float weights."""
    for module in model.modules():
        is_encoder = isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer)
        is_candidate = is_encoder or "_kernel_repo" in vars(module)
        if not is_candidate or not any(isinstance(inner, Linear | Stacks) for inner in module.modules()):
            continue
        if is_encoder:
            setattr(
                module, "use_nested_tensor" if hasattr(module, "layers") else "activation_relu_or_gelu", False
            )
        else:
            use_class_forward(module)
