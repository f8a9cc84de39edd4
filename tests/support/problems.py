"""GEMM inputs, and what their product must be."""

import functools
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from fp8mm import reference
from support import bounds
from support.calls import Gemm
from support.compare import assert_same_values, assert_within
from support.dtypes import DTYPES, NAMES, cast, every_value, finite_values
from support.placement import CONTIGUOUS


@dataclass(frozen=True, eq=False)
class Problem:
    """A scale has shape () for the tensor or [rows]. `kind` says how the result is judged:

    "exact"      every sum is exact even in Hopper's tensor cores, so the result is the reference's
    "epilogue"   the same sums with any scales and bias, so the result is that of the stated float32 steps
    "zero_mean"  independent random signs: within the statistical bound
    "any"        within the worst-case bound
    """

    a: np.ndarray
    b: np.ndarray
    a_scale: np.ndarray
    b_scale: np.ndarray
    bias: np.ndarray | None = None
    out_dtype: str = "float32"
    kind: str = "exact"

    @property
    def shape(self):
        return len(self.a), len(self.b), self.a.shape[1]

    def __str__(self):
        arrays = {name: getattr(self, name) for name in ("a", "b", "a_scale", "b_scale", "bias")}
        parts = [f"{name} {NAMES[x.dtype]}{list(x.shape)}" for name, x in arrays.items() if x is not None]
        return f"{self.kind} problem, {', '.join(parts)}, d {self.out_dtype}"

    __repr__ = __str__

    def rows(self, rows):
        return replace(
            self, a=self.a[rows], a_scale=self.a_scale[rows] if self.a_scale.ndim else self.a_scale
        )

    @functools.cached_property
    def expected(self):
        if self.kind == "epilogue":
            scaled = reference.gemm(self.a, self.b, self.a_scale, 1, out_dtype="float32").astype(np.float64)
            bias = 0 if self.bias is None else self.bias.astype(np.float64)
            return cast(scaled * self.b_scale.astype(np.float64) + bias, self.out_dtype)
        dtype = self.out_dtype if self.kind == "exact" else "float64"
        return reference.gemm(self.a, self.b, self.a_scale, self.b_scale, bias=self.bias, out_dtype=dtype)

    @functools.cached_property
    def _magnitudes(self):
        a, b = _magnitude(self.a), _magnitude(self.b)
        return reference.gemm(a, b, abs(self.a_scale), abs(self.b_scale), out_dtype="float64")

    def tolerance(self, narrow, fast_accum):
        share = bounds.sum_error(self.shape[2], narrow, fast_accum, zero_mean=self.kind == "zero_mean")
        error = (share + bounds.FLOAT32_STEP) * self._magnitudes
        error += bounds.FLOAT32_STEP * np.abs(self.expected)
        out = ml_dtypes.finfo(DTYPES[self.out_dtype])
        return error + (float(out.eps) * (np.abs(self.expected) + error) + float(out.smallest_subnormal)) / 2


def _magnitude(codes):
    """Tensor cores align a subnormal by the smallest normal exponent, so it counts as that large."""
    values = np.abs(every_value(NAMES[codes.dtype]).astype(np.float32))
    smallest = float(ml_dtypes.finfo(codes.dtype).smallest_normal)
    return np.where((values > 0) & (values < smallest), smallest, values).astype(codes.dtype)[
        codes.view("u1")
    ]


class CheckedGemm(Gemm):
    def __init__(self, device, problem, **layouts):
        super().__init__(device, problem, **layouts)
        self._tolerance = functools.cache(
            functools.partial(problem.tolerance, bounds.has_narrow_sums(device))
        )

    def check(self, **options):
        """Runs the call, compares every element and returns d."""
        d, problem = self.run(**options), self.problem
        layouts = {name: layout for name, layout in self.layouts.items() if layout != CONTIGUOUS}
        what = f"{problem}, {options}, {layouts}"
        if problem.kind in ("exact", "epilogue"):
            assert_same_values(d, problem.expected, what)
        else:
            fast = options.get("fast_accum", False) and not options.get("batch_invariant", False)
            assert_within(d, problem.expected, self._tolerance(fast), what)
        return d


@functools.cache
def _palette(values, format):
    """256 codes to draw from, which is many times faster than drawing floats and rounding them."""
    rng = np.random.default_rng(0)
    if values == "integers":
        # Sums of up to 2^14 such products stay below 2^11: that is eight standard deviations.
        return cast(np.resize([-2, -1, 0, 1, 2], 256), format)
    if values == "wide":
        half = rng.choice(np.abs(finite_values(format).astype(np.float32)), 128)
    else:
        half = np.abs(rng.standard_normal(128))
    return cast(np.concatenate([half, half if values == "positive" else -half]), format)


def make_problem(
    m,
    n,
    k,
    values="integers",
    *,
    formats=("e4m3", "e4m3"),
    blocks=("row", "row"),
    scale_dtypes=("float32", "float32"),
    bias_dtype="float32",
    out_dtype="float32",
    seed=0,
):
    """`values` is "integers", "epilogue" (integers with any scales), "normal", "positive" or "wide".

    "wide" spans the format's whole range, so that a change in the order of a float32 sum changes its bits.
    """
    rng = np.random.default_rng([m, n, k, seed])
    kind = {"integers": "exact", "epilogue": "epilogue", "normal": "zero_mean"}.get(values, "any")
    operands, scales = [], []
    for rows, format, block, dtype in zip((m, n), formats, blocks, scale_dtypes, strict=True):
        draws = np.frombuffer(rng.bytes(rows * k), np.uint8).reshape(rows, k)
        operands.append(_palette("integers" if kind == "epilogue" else values, format)[draws])
        shape = (rows,) if block == "row" else ()
        exponents = rng.integers(-2, 3, shape) if kind == "exact" else rng.uniform(-2, 2, shape)
        scales.append(cast(2.0**exponents * rng.choice([1, 1, 1, -1], shape), dtype))
    bias = rng.integers(-64, 65, n) if kind == "exact" else rng.standard_normal(n) * 4
    return Problem(*operands, *scales, cast(bias, bias_dtype) if bias_dtype else None, out_dtype, kind)


def with_specials(problem):
    """NaN and infinity in a few rows of a and b, at both ends of k, and in a scale and the bias."""
    a, b, a_scale, b_scale, bias = (
        x.copy() for x in (problem.a, problem.b, problem.a_scale, problem.b_scale, problem.bias)
    )
    for operand in (a, b):
        operand[1, 0] = operand[-1, -1] = np.nan
        operand[3, operand.shape[1] // 2] = -np.nan
        # These are NaN again in the formats that have no infinity.
        operand[4, -1], operand[5, 0] = np.inf, -np.inf
    a_scale[6], a_scale[7], b_scale[6], b_scale[7] = np.nan, np.inf, np.nan, -np.inf
    bias[8], bias[9] = np.nan, np.inf
    return replace(problem, a=a, b=b, a_scale=a_scale, b_scale=b_scale, bias=bias)


def all_code_pairs(formats, k=48):
    """Each of a's 256 codes times each of b's, one product to a sum."""
    a, b = (np.zeros((256, k), DTYPES[format]) for format in formats)
    a[:, k - 3], b[:, k - 3] = map(every_value, formats)
    return Problem(a, b, cast(1, "float32"), cast(1, "float32"))
