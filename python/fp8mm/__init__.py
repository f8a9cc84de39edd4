"""The FP8 matrix multiply that any program can call.

>>> w = fp8mm.quantize(weight)    # once
>>> y = fp8mm.linear(x, w, bias)  # x is quantised on the fly
"""

import importlib
from typing import TYPE_CHECKING

from fp8mm import _library, _pytrees
from fp8mm._errors import Error, InvalidArgument, Unsupported
from fp8mm._explain import explain
from fp8mm._feed_forward import feed_forward, moe
from fp8mm._join import concatenate, stack
from fp8mm._library import devices, kernels
from fp8mm._multiply import gemm, grouped_linear, linear, selective_linear
from fp8mm._norm import RMSNorm
from fp8mm._quantize import dequantize, quantize
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24, sparsify, sparsity

__all__ = [
    "Error",
    "InvalidArgument",
    "Quantized",
    "RMSNorm",
    "Sparse24",
    "Unsupported",
    "concatenate",
    "dequantize",
    "devices",
    "explain",
    "feed_forward",
    "gemm",
    "grouped_linear",
    "kernels",
    "linear",
    "load",
    "moe",
    "quantize",
    "reference",
    "save",
    "selective_linear",
    "sparsify",
    "sparsity",
    "stack",
]
__version__ = _library.VERSION

_pytrees.register_when_imported()

if TYPE_CHECKING:
    from fp8mm import reference
    from fp8mm._checkpoints import load, save
else:

    def __getattr__(name):
        if name in ("reference", "jax", "torch", "transformers"):
            return importlib.import_module(f"fp8mm.{name}")
        if name in ("load", "save"):
            return getattr(importlib.import_module("fp8mm._checkpoints"), name)
        raise AttributeError(f"module 'fp8mm' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
