"""Inputs for the quantiser, and the check of its outputs against the reference."""

from typing import Any

import numpy as np

from fp8mm import Quantized, reference
from fp8mm._check import calls, intervals
from fp8mm._check.compare import (
    assert_between,
    assert_none,
    assert_same_bits,
    assert_same_values,
    assert_within,
    require,
)
from fp8mm._check.description import Norm
from fp8mm._check.dtypes import NAMES, Array, bits, cast
from fp8mm._check.placement import Layouts
from fp8mm.reference import _pairs
from fp8mm.reference._activations import CURVES, GATED

ACTIVATIONS = (None, "relu", "relu2", "swiglu")  # After these, every device writes the same bytes.
FURTHER_ACTIVATIONS = tuple(name for name in CURVES if name not in ACTIVATIONS)

# The library's silu is within a few units in float32's last place, and moves a scale by as much.
SWIGLU_ERROR = 2.0**-20
# That error changes a code only where the quotient is as near to a midpoint, so at most this share of the
# codes may differ.
SWIGLU_SHARE = 1e-3


def make_rows(rows: int, cols: int, dtype: str = "bfloat16", activation: str | None = None) -> Array:
    """Rows of unlike sizes. In two of every three the peak is at an end, where a tail loop could miss it."""
    rng = np.random.default_rng([rows, cols])
    parts = 2 if activation in GATED else 1
    x = rng.random((rows, parts, cols), np.float32) * 2 - 1
    if cols:
        x[0::3, :, -1], x[1::3, :, 0] = 1.75, 1.5
    x *= (2.0 ** rng.uniform(-3, 3, (rows, 1, 1))).astype(np.float32)
    return cast(x.reshape(rows, parts * cols), dtype)


def make_prologue(name: str, rows: int, cols: int, dtype: str) -> tuple[Array, dict[str, Any]]:
    """Rows, and the quantiser's option for "norm" or the name of an activation."""
    if name != "norm":
        return make_rows(rows, cols, dtype, name), {"activation": name}
    return make_rows(rows, cols, dtype), {"norm": Norm(make_rows(1, cols, dtype)[0, ::-1])}


def check_quantize(device: str, x: Array, *layout_sets: Layouts, **options: Any) -> tuple[Array, Array]:
    """Quantises in each set of layouts, compares every byte, and returns the last codes and scale."""
    expected = reference.quantize(x, **options)
    codes, scale = expected.data, np.asarray(expected.scale)
    shown = {name: value for name, value in options.items() if np.size(value) == 1}
    what = f"{NAMES[x.dtype]}{list(x.shape)}, {shown}"
    if options.get("activation") == "swiglu":
        near = codes, scale
        codes, scale = calls.quantize("cpu", x, **options)
        assert_within(scale.reshape(-1), near[1].reshape(-1), SWIGLU_ERROR * abs(near[1]).reshape(-1), what)
        _assert_rarely_a_neighbour(codes, near[0], what)
    for layouts in layout_sets or ({},):
        actual = calls.quantize(device, x, layouts=layouts, **options)
        assert_same_bits(actual[1].reshape(-1), scale.reshape(-1), f"scale of {what}, {layouts}")
        assert_same_bits(actual[0], codes, f"codes of {what}, {layouts}")
    return actual


def check_sparsify(
    device: str, x: Array, *layout_sets: Layouts, **options: Any
) -> tuple[Array, Array, Array]:
    """Sparsifies in each set of layouts, compares every byte, and returns the last values, meta and scale."""
    sparse = reference.sparsify(x, **options)
    expected = sparse.values, sparse.meta, sparse.scale
    what = f"{NAMES[x.dtype]}{list(x.shape)}, {options}"
    if options.get("activation") == "swiglu":
        expected = values, meta, scale = calls.sparsify("cpu", x, **options)
        assert_within(scale, sparse.scale, SWIGLU_ERROR * sparse.scale, what)
        assert_same_bits(meta, sparse.meta, what)
        _assert_rarely_a_neighbour(values, sparse.values, what)
    for layouts in layout_sets or ({},):
        actual = calls.sparsify(device, x, layouts=layouts, **options)
        for name, left, right in zip(("values", "meta", "scale"), actual, expected, strict=True):
            assert_same_bits(left, right, f"{name} of {what}, {layouts}")
    return actual


@np.errstate(all="ignore")
def check_quantize_bounds(device: str, x: Array, *layout_sets: Layouts, **options: Any) -> None:
    """For a norm or any activation: the scales are within bounds, and each code is right for its scale."""
    scaling: dict[str, Any] = {"block": "row", "format": "e4m3"} | options
    y = intervals.prepared(x, scaling.pop("norm", None), scaling.pop("activation", None))
    allowed = intervals.scales(y, **scaling).each(np.ravel)
    for layouts in layout_sets or ({},):
        what = f"{NAMES[x.dtype]}{list(x.shape)}, {options}, {layouts}"
        codes, scale = calls.quantize(device, x, layouts=layouts, **options)
        assert_between(scale.ravel(), allowed, f"scale of {what}")
        right = intervals.codes(y, intervals.exactly(scale), scaling["format"], scaling["block"])
        assert_between(codes, right, f"codes of {what}")


@np.errstate(all="ignore")
def check_sparsify_bounds(device: str, x: Array, *layout_sets: Layouts, **options: Any) -> None:
    """As `check_quantize_bounds`, for 2:4. Of two values within each other's bounds, either may be kept."""
    y, format = (
        intervals.prepared(x, options.get("norm"), options.get("activation")),
        options.get("format", "e4m3"),
    )
    (must_stay, must_go), allowed = intervals.fates(y), intervals.scales(y, format=format)
    for layouts in layout_sets or ({},):
        what = f"{NAMES[x.dtype]}{list(x.shape)}, {options}, {layouts}"
        values, meta, scale = calls.sparsify(device, x, layouts=layouts, **options)
        kept, codes = (
            _pairs.expand(each, meta, y.low.shape[1]) for each in (np.ones(values.shape, bool), values)
        )
        assert_none(np.where(kept, must_go, must_stay), kept, must_stay, f"meta of {what}")
        assert_between(scale, allowed, f"scale of {what}")
        right = intervals.codes(y, intervals.exactly(scale), format, "row")
        assert_between(codes[kept], right.part(kept), f"values of {what}")


def check_dequantize(
    device: str,
    codes: Array,
    scale: Array,
    dtype: str,
    layouts: Layouts | None = None,
    block: tuple[int, int] | None = None,
) -> None:
    q = Quantized(codes, cast(scale[:, None] if scale.ndim == 1 else scale, "float32"), block=block)
    expected = reference.dequantize(q, dtype)
    actual = calls.dequantize(device, codes, scale, dtype, layouts, block=block)
    assert_same_values(actual, expected, f"{codes.dtype}{list(codes.shape)}, {layouts}", signed_zeros=True)


def _assert_rarely_a_neighbour(codes: Array, expected: Array, what: str) -> None:
    wrong = bits(codes) != bits(expected)
    require(
        wrong.sum() <= 1 + SWIGLU_SHARE * wrong.size, f"{what}: {wrong.sum()} of {wrong.size} codes differ"
    )
    left, right = codes[wrong], expected[wrong]
    steps = np.abs(_rank(left) - _rank(right))
    wrong[wrong] = (steps > 1) | np.isnan(left.astype(np.float32)) | np.isnan(right.astype(np.float32))
    assert_none(wrong, codes, expected, what)


def _rank(codes: Array) -> Array:
    magnitude = (bits(codes) & 0x7F).astype(int)
    return np.where(bits(codes) & 0x80, -magnitude, magnitude)
