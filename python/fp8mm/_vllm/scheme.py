"""How a checkpoint stores one layer, and the layer's loaded parameters as an fp8mm weight."""

from dataclasses import dataclass

import torch
from vllm.model_executor.utils import replace_parameter

from fp8mm import Quantized
from fp8mm._blocks import Block
from fp8mm._quantized import assemble
from fp8mm.torch._operators import FORMATS


class Declined(Exception):
    """The layer stays with vLLM. The message completes "... stays with vLLM, because"."""


@dataclass(frozen=True)
class Scheme:
    block: Block
    scale_name: str = "weight_scale"
    scale_dtype: torch.dtype = torch.float32
    static_input: bool = False
    weight_only: bool = False

    @property
    def block_size(self) -> list[int] | None:
        """The block as vLLM's loaders want it, which is None for row and tensor scales."""
        return None if isinstance(self.block, str) else list(self.block)

    def settle(self, layer: torch.nn.Module, stem: str, part_rows: list[int]) -> None:
        """Brings the loaded parameters whose names start with `stem` into the shapes that `weight` reads.

        vLLM joins several of the checkpoint's matrices into one, with `part_rows` rows each. Where each has
        one scale, those become row scales, so that no weight is rounded again.
        """
        data, scale = getattr(layer, stem + "weight").data, getattr(layer, stem + self.scale_name).data
        if self.block == "tensor":
            by_part = scale.reshape(*data.shape[:-2], len(part_rows), 1)
            scale = by_part.repeat_interleave(torch.tensor(part_rows, device=scale.device), dim=-2)
        input_scale = getattr(layer, stem + "input_scale").data.max() if self.static_input else None
        block = None if isinstance(self.block, str) else self.block
        # `to` gives an AMD GPU the encoding that it computes in.
        w = Quantized(data, scale, block=block, input_scale=input_scale).to(data)
        for name, tensor in ("weight", w.data), (self.scale_name, w.scale), ("input_scale", w.input_scale):
            if tensor is not None:
                replace_parameter(layer, stem + name, tensor)

    def weight(self, layer: torch.nn.Module, stem: str) -> Quantized:
        """The layer's weight, rebuilt at each call since vLLM swaps parameters to offload or reload them."""
        data, scale = getattr(layer, stem + "weight"), getattr(layer, stem + self.scale_name)
        w = assemble(data, scale, "row" if self.block == "tensor" else self.block, FORMATS[data.dtype])
        w.input_scale = getattr(layer, stem + "input_scale") if self.static_input else None
        w.weight_only = self.weight_only
        return w
