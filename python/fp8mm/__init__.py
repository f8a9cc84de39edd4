"""The FP8 matrix multiply that any program can call.

>>> w = fp8mm.quantize(weight)    # once
>>> y = fp8mm.linear(x, w, bias)  # x is quantised on the fly
"""

import importlib
from typing import TYPE_CHECKING

from fp8mm import _library
from fp8mm._errors import Error, InvalidArgument, Unsupported
from fp8mm._library import devices, kernels
from fp8mm._multiply import explain, gemm, linear
from fp8mm._quantize import dequantize, quantize
from fp8mm._quantized import Quantized

__all__ = [
    "Error",
    "InvalidArgument",
    "Quantized",
    "Unsupported",
    "dequantize",
    "devices",
    "explain",
    "gemm",
    "kernels",
    "linear",
    "quantize",
    "reference",
]
__version__ = _library.text(_library.lib.fp8mm_version())

if TYPE_CHECKING:
    from fp8mm import reference
else:

    def __getattr__(name):
        if name == "reference":
            return importlib.import_module("fp8mm.reference")
        raise AttributeError(f"module 'fp8mm' has no attribute {name!r}")
