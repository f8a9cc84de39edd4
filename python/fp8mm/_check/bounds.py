"""How far a sum may be from the truth, as a share of the sum of its products' magnitudes, and
how far the other steps of a layer may be.

docs/numerics.md derives these.
"""

import math

from fp8mm._library import device_info

FLOAT32_STEP = 2.0**-23
TENSOR_CORE_STEP = 2.0**-13
TENSOR_CORE_GROUP = 32
PROMOTION_INTERVAL = 128
ZERO_MEAN_STEPS = 16
CURVE_ERROR = 2.0**-20  # Of an activation with an exponential, as a share of its input's magnitude.
FUSED_QUOTIENT_ERROR = 2.0**-22  # A product's epilogue may quantise with a reciprocal.


def norm_error(cols: int) -> float:
    """As a share of each value."""
    return (8 + cols / 4) * FLOAT32_STEP


def has_narrow_sums(device: str) -> bool:
    return device_info(device).architecture in ("sm89", "sm90")


def sum_error(k: int, narrow: bool, fast_accum: bool, zero_mean: bool) -> float:
    """`k` counts products, so beside a 2:4 operand it is half the columns."""
    error = k * FLOAT32_STEP
    if narrow and k:
        run = k if fast_accum else min(k, PROMOTION_INTERVAL)
        steps: float = run + math.ceil(run / TENSOR_CORE_GROUP)
        if zero_mean:
            steps = min(steps, ZERO_MEAN_STEPS * math.sqrt(run / k))
        error += steps * TENSOR_CORE_STEP
    return error
