"""Error bounds for sums, and for the other steps of a layer.

A sum's bound is a share of the sum of its products' magnitudes. docs/numerics.md derives them.
"""

import math

from fp8mm._library import device_info

FLOAT32_STEP = 2.0**-23
TENSOR_CORE_STEP = 2.0**-13
TENSOR_CORE_GROUP = 32
PROMOTION_INTERVAL = 128
ZERO_MEAN_STEPS = 16
CURVE_ERROR = 2.0**-20  # The error of an activation with an exponential, as a share of its input's magnitude.
FUSED_QUOTIENT_ERROR = 2.0**-22  # A product's epilogue may quantise with a reciprocal.


def norm_error(cols: int) -> float:
    """The bound on a norm's error, as a share of each value."""
    return (8 + cols / 4) * FLOAT32_STEP


def has_narrow_sums(device: str) -> bool:
    return device_info(device).architecture in ("sm89", "sm90")


def sum_error(k: int, narrow: bool, fast_accum: bool, zero_mean: bool) -> float:
    """The bound for a sum of `k` products. With a 2:4 operand, `k` is half the number of columns."""
    error = k * FLOAT32_STEP
    if narrow and k:
        run = k if fast_accum else min(k, PROMOTION_INTERVAL)
        steps: float = run + math.ceil(run / TENSOR_CORE_GROUP)
        if zero_mean:
            steps = min(steps, ZERO_MEAN_STEPS * math.sqrt(run / k))
        error += steps * TENSOR_CORE_STEP
    return error
