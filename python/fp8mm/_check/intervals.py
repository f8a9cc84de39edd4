"""The least and the greatest value that each element may have, carried through the steps of a layer.

Rounding both ends keeps a bound tight: where they round alike, the rounded value is known exactly. Both ends
of a NaN are NaN.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fp8mm import reference
from fp8mm._check import bounds
from fp8mm._check.dtypes import DTYPES, LARGEST, Array, cast
from fp8mm.reference._activations import CURVES, GATED, prepare
from fp8mm.reference._scales import spread

# Every curve falls to its one minimum, which lies in this range and above -0.3, and then rises.
_DIP, _DIP_DEPTH = (-1.3, -0.7), 0.3


class Interval(NamedTuple):
    """Both ends, as float64 arrays. An exact value has one array for both, which saves half of the work."""

    low: Array
    high: Array

    def each(self, function: Callable[[Array], Array]) -> "Interval":
        """Applies `function` to both ends. It must never decrease, or must only move elements."""
        low = function(self.low)
        return Interval(low, low if self.low is self.high else function(self.high))

    def part(self, index: Any) -> "Interval":
        return self.each(lambda end: end[index])

    def rounded(self, dtype: str) -> "Interval":
        return self.each(lambda end: cast(end, dtype).astype(np.float64))

    def widened(self, error: Array | float) -> "Interval":
        return Interval(self.low - error, self.high + error)

    def magnitudes(self) -> "Interval":
        low, high = np.abs(self.low), np.abs(self.high)
        return Interval(np.where(self.low * self.high < 0, 0, np.minimum(low, high)), np.maximum(low, high))

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def times(self, other: "Interval") -> "Interval":
        return hull(*(left * right for left in self for right in other))

    def holds(self, values: Array) -> Array:
        values = values.astype(np.float64)
        return np.where(np.isnan(self.low), np.isnan(values), (self.low <= values) & (values <= self.high))


def exactly(values: Array) -> Interval:
    """The interval that holds just these values, rounded to float32 as the library reads them."""
    values = values.astype(np.float32).astype(np.float64)
    return Interval(values, values)


def hull(*values: Array) -> Interval:
    return Interval(np.minimum.reduce(values), np.maximum.reduce(values))


def activated(x: Interval, activation: str | None) -> Interval:
    if activation is None:
        return x
    half = x.low.shape[-1] // 2
    gate = x.part(np.s_[..., :half]) if activation in GATED else x
    y = gate.each(CURVES[activation])
    if activation not in ("relu", "relu2"):
        dips = (gate.low < _DIP[1]) & (gate.high > _DIP[0])
        dip = np.where(dips, np.minimum((gate.high - gate.low) ** 2, _DIP_DEPTH), 0)
        y = hull(y.low - dip, y.high - dip, *y).widened(bounds.CURVE_ERROR * gate.magnitudes().high)
    return (y.times(x.part(np.s_[..., half:])) if activation in GATED else y).rounded("float32")


def prepared(x: Array, norm: Any, activation: str | None) -> Interval:
    if norm is None:
        return activated(exactly(x), activation)
    y = exactly(prepare(x, norm, None))
    return y.widened(bounds.norm_error(x.shape[-1]) * np.abs(y.low))


def fates(y: Interval) -> tuple[Array, Array]:
    """Which elements of `y` [rows, cols] 2:4 surely keeps, and which it surely drops."""
    rows, cols = y.low.shape
    low, high = (
        np.pad(np.where(np.isnan(end), np.inf, end), [(0, 0), (0, -cols % 4)]).reshape(rows, -(-cols // 4), 4)
        for end in y.magnitudes()
    )
    wins, losses = np.zeros(low.shape, int), np.zeros(low.shape, int)
    for i, j in itertools.permutations(range(4), 2):
        beats = low[..., i] >= high[..., j] if i < j else low[..., i] > high[..., j]
        wins[..., i] += beats
        losses[..., j] += beats
    kept, dropped = ((count >= 2).reshape(rows, cols + -cols % 4)[:, :cols] for count in (wins, losses))
    return kept, dropped


def pruned(y: Interval) -> Interval:
    kept, dropped = fates(y)
    return hull(*(np.where(keeps, end, 0) for keeps in (kept, ~dropped) for end in y))


def scales(y: Interval, **options: Any) -> Interval:
    """The scales that `quantize` may choose with these options, in the shape that it gives them."""
    return y.magnitudes().each(lambda end: reference.quantize(end, **options).scale.astype(np.float64))


def codes(y: Interval, scale: Interval, format: str, block: Any) -> Interval:
    """The FP8 values that quantising `y` with `scale` may give."""
    divisors = [spread(end, block, y.low.shape, "scale") for end in scale]
    ratios = hull(*(end.astype(np.float32) / divisor for end in y for divisor in divisors))
    largest = np.where(np.isfinite(y.low), np.float32(LARGEST[format]), np.float32(np.nan))
    return ratios.each(lambda end: end.clip(-largest, largest).astype(DTYPES[format]).astype(np.float64))


def quantized(y: Interval, **options: Any) -> Interval:
    """The values after quantising with `quantize`'s options, which must include format and block."""
    if y.low is y.high:
        values = reference.dequantize(reference.quantize(y.low, **options), "float64")
        return Interval(values, values)
    scale = scales(y, **options)
    each_scale = scale.each(lambda end: spread(end, options["block"], y.low.shape, "scale"))
    return codes(y, scale, options["format"], options["block"]).times(each_scale)
