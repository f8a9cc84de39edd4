"""A call of linear, feed_forward or moe, and the values that its result may have."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fp8mm import reference
from fp8mm._check import bounds, intervals
from fp8mm._check.compare import assert_between
from fp8mm._check.dtypes import DTYPES, FORMATS, NAMES, Array
from fp8mm._check.intervals import Interval, exactly
from fp8mm._check.placement import CANARY
from fp8mm._check.problem import Problem


class Form(NamedTuple):
    """A form that hidden values may take."""

    rounded: str | None  # "before" or "after" the activation.
    # What one scale covers: "asked" for what the second product's weights ask for, or a number of columns.
    # None leaves the values as floats.
    scaling: str | int | None
    pruned: bool


@dataclass(frozen=True, eq=False, repr=False)
class Layer(Problem):
    """A problem with the steps of a layer around it. `accuracy` applies to the first product's sums."""

    @property
    def is_layer(self) -> bool:
        return True

    def rows(self, rows: Any) -> Self:
        names = [
            name for name in ("residual", "expert_ids", "expert_weights") if getattr(self, name) is not None
        ]
        return replace(super().rows(rows), **{name: getattr(self, name)[..., rows, :] for name in names})

    @functools.cached_property
    def arrays(self) -> dict[str, Array]:
        arrays = dict(super().arrays)
        if self.down:
            arrays |= {f"down_{name}": x for name, x in self.down.arrays.items() if not name.startswith("a")}
        for name, x in (
            ("norm", self.norm and self.norm.weight),
            ("input_scale", self.input_options.get("scale")),
        ):
            if isinstance(x, np.ndarray):
                arrays[name] = x.reshape(1, x.size)
        names = ("residual", "expert_ids", "expert_weights")
        return arrays | {name: x for name in names if (x := getattr(self, name)) is not None}

    @np.errstate(all="ignore")
    def verify(self, d: Array, narrow: bool, fast_accum: bool, invariant: bool, what: str) -> None:
        """Compares every element. A single form of the hidden values has to explain the whole result."""
        misses = {}
        for form in self._forms(invariant):
            misses[form] = int((~self._allowed(narrow, fast_accum, form).holds(d)).sum())
            if not misses[form]:
                return
        nearest = min(misses, key=misses.__getitem__)
        assert_between(d, self._allowed(narrow, fast_accum, nearest), f"{what}, nearest to {nearest}")

    def _forms(self, invariant: bool) -> Iterator[Form]:
        if self.down is None or invariant:
            yield Form("before", "asked", False)
            return
        free = not (self.down.input_options or self.down.weight_only)
        prunings = (False, True) if self.sparse_hidden else (False,)
        for rounded, pruned in itertools.product(("before", "after", None), prunings):
            yield Form(rounded, "asked", pruned)
            if free:
                yield Form(rounded, None if rounded else 256 if pruned else 128, pruned)

    @functools.cached_property
    def _groups(self) -> Array:
        """The matrix of `b` for each row of the first product, or -1. A token has a row for each choice."""
        m = self.shape[0]
        if self.expert_ids is not None:
            return np.where(
                (self.expert_ids >= 0) & (self.expert_ids < self.batch), self.expert_ids, -1
            ).ravel()
        sizes = np.full(max(self.batch, 1), m) if self.group_sizes is None else self.group_sizes.clip(0, m)
        if self.a.ndim == 3:
            return np.where(np.arange(m) < sizes[:, None], np.arange(self.batch)[:, None], -1).ravel()
        return np.append(np.repeat(np.arange(len(sizes)), sizes), np.full(m, -1))[:m]

    @functools.cached_property
    def _input(self) -> Interval:
        rows = int(np.prod(self.a.shape[:-1]))
        if NAMES[self.a.dtype] in FORMATS:
            values = reference.dequantize(self.operand("a"), "float64").reshape(rows, self.shape[2])
            return Interval(values, values)
        y = intervals.prepared(self.a.reshape(rows, self.a.shape[-1]), self.norm, self.activation)
        stays_float = self.weight_only or self.selective
        y = y.rounded(NAMES[self.a.dtype]) if stays_float else intervals.quantized(y, **self.input_scaling)
        return y if self.expert_ids is None else y.part(np.repeat(np.arange(rows), self.expert_ids.shape[1]))

    @functools.cached_property
    def _weights(self) -> Array:
        b = reference.dequantize(self.operand("b"), "float64").reshape(max(self.batch, 1), *self.shape[1:])
        return np.where((self._input.low != 0).any(axis=0), b, 0) if self.selective else b

    def _multiplied(self, a: Interval, groups: Array, share: float) -> Interval:
        """`share` bounds the sum's error, as a share of the sum of its products' magnitudes."""
        centre, radius = np.zeros((2, len(groups), self.shape[1]))
        for group in np.unique(groups[groups >= 0]):
            (low, high), b = a.part(rows := groups == group), self._weights[group].T
            centre[rows] = (low + high) / 2 @ b
            if share or a.low is not a.high:
                radius[rows] = ((high - low) / 2 + share * np.maximum(abs(low), abs(high))) @ abs(b)
            if self.bias is not None:
                centre[rows] += exactly(self.bias[group] if self.batch else self.bias).low
        radius += bounds.FLOAT32_STEP * abs(centre) * (share > 0)
        return Interval(centre, centre).widened(radius).rounded("float32")

    @functools.lru_cache(maxsize=16)  # noqa: B019  Many kernels are checked on one layer.
    def _allowed(self, narrow: bool, fast_accum: bool, form: Form) -> Interval:
        y = self._multiplied(self._input, self._groups, self._share(narrow, fast_accum))
        y = (
            self._second_product(y, self.down, narrow, form)
            if self.down
            else intervals.activated(y, self.output_activation)
        )
        if self.expert_ids is not None and self.expert_weights is not None:
            y = _combined(y.rounded(self.out_dtype), self._groups, self.expert_weights)
        y = y.each(lambda end: end.reshape(self.out_shape))
        y = (y if self.residual is None else y.plus(exactly(self.residual))).rounded(self.out_dtype)
        if self.masked != "kept":
            return y
        unwritten = np.full(DTYPES[self.out_dtype].itemsize, CANARY, np.uint8).view(DTYPES[self.out_dtype])
        return y.each(
            lambda end: np.where(self._groups.reshape(*end.shape[:2], 1) < 0, float(unwritten[0]), end)
        )

    def _second_product(self, first: Interval, down: "Layer", narrow: bool, form: Form) -> Interval:
        dtype = "bfloat16" if self.a.itemsize == 2 else "float32"
        y = intervals.activated(
            first.rounded(dtype) if form.rounded == "before" else first, self.output_activation
        )
        quantizes = form.scaling is not None and not down.weight_only
        y = y.rounded(dtype) if form.rounded == "after" or not quantizes else y
        y = intervals.pruned(y) if form.pruned else y
        if quantizes:
            scaling = down.input_scaling | ({} if form.scaling == "asked" else {"block": (1, form.scaling)})
            y = intervals.quantized(y.widened(bounds.FUSED_QUOTIENT_ERROR * y.magnitudes().high), **scaling)
        # A few hidden values may outweigh the rest, so the sums get the wider of the statistical bounds.
        share = bounds.sum_error(down.shape[2], narrow and quantizes, fast_accum=True, zero_mean=True)
        return down._multiplied(y, self._groups, share + 2 * bounds.FLOAT32_STEP)


def _combined(results: Interval, groups: Array, weights: Array) -> Interval:
    (tokens, top), total = weights.shape, exactly(np.zeros((len(weights), results.low.shape[1])))
    factors = np.where(groups.reshape(tokens, top) < 0, 0, weights.astype(np.float32))
    for rank in range(top):
        total = total.plus(results.part(np.s_[rank::top]).times(exactly(factors[:, rank, None])))
        total = total.widened(bounds.FLOAT32_STEP * total.magnitudes().high)
    return total
