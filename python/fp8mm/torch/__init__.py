"""fp8mm in PyTorch: layers with gradients, and stand-ins for torch's and FBGEMM's FP8 products.

>>> fp8mm.torch.convert(model)  # its linear layers now hold and multiply FP8
"""

from fp8mm.torch import _extensions, functional
from fp8mm.torch._convert import convert
from fp8mm.torch._layers import feed_forward, grouped_linear, moe
from fp8mm.torch._linear import Linear
from fp8mm.torch._load import load_checkpoint
from fp8mm.torch._stand_ins import f8f8bf16_rowwise, scaled_mm

__all__ = [
    "Linear",
    "convert",
    "f8f8bf16_rowwise",
    "feed_forward",
    "functional",
    "grouped_linear",
    "load_checkpoint",
    "moe",
    "scaled_mm",
]

_extensions.install_when_imported()
