"""The specification: fp8mm's operations in plain numpy, summing in float64.

It shares no arithmetic with the library. Quantising, sparsifying and dequantising define the bytes that every
back end writes, except after a norm or an activation with an exponential, which are exact here. A product is
the true value, rounded once.

Each function takes the arguments of the function of the same name in `fp8mm`, and returns its result in numpy
arrays. Of the options of `fp8mm.gemm` the products take only `out_dtype`, which may also be "float64".
"""

from fp8mm.reference._feed_forward import feed_forward, moe
from fp8mm.reference._products import gemm, grouped_linear, linear, selective_linear
from fp8mm.reference._rows import dequantize, quantize, sparsify

__all__ = [
    "dequantize",
    "feed_forward",
    "gemm",
    "grouped_linear",
    "linear",
    "moe",
    "quantize",
    "selective_linear",
    "sparsify",
]
