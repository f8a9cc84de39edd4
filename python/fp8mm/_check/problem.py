"""A GEMM's inputs, and what their product must be."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fp8mm import Quantized, reference
from fp8mm._check import bounds
from fp8mm._check.compare import assert_same_values, assert_within
from fp8mm._check.description import Description
from fp8mm._check.dtypes import DTYPES, FORMATS, NAMES, Array, cast, every_value, limits
from fp8mm._check.packing import pack


@dataclass(frozen=True, eq=False, repr=False)
class Problem(Description[Array]):
    """A 2:4 operand is held here with its zeros. `accuracy` says how the result is judged:

    "exact"      every sum is exact even in Hopper's tensor cores, so the result is the reference's
    "epilogue"   the same sums with any scales and bias, so the result is that of the stated float32 steps
    "float32"    within the bound for float32 sums on every device
    "zero_mean"  independent random signs: within the statistical bound
    "any"        within the worst-case bound
    """

    out_dtype: str = "float32"
    accuracy: str = "exact"
    by_column: bool = False  # b is column-major, unless a layout says otherwise.
    in_place: tuple[str, ...] = ()  # The inputs that are the very same array as d.

    def __str__(self) -> str:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        parts = [
            f"{name} {NAMES[x.dtype]}{list(x.shape)}"
            if isinstance(x, np.ndarray | np.generic)
            else f"{name} {x}"
            for name, x in fields.items()
            if isinstance(x, np.ndarray | np.generic) or x
        ]
        return ", ".join(parts) + ("" if self.group_sizes is None else f", sizes {self.group_sizes[:9]}")

    __repr__ = __str__

    def rows(self, rows: Any) -> Self:
        """The problem with only these rows of a. A block of a's scales must not span several rows."""
        a_scale = self.a_scale
        if a_scale is not None and self.a_block:
            a_scale = a_scale[..., rows, :]
        elif a_scale is not None and a_scale.ndim == self.a.ndim - 1:
            a_scale = a_scale[..., rows]
        return replace(self, a=self.a[..., rows, :], a_scale=a_scale)

    def _scales(self, name: str) -> Array:
        """The scales of "a" or "b", as matrices."""
        values: Array = getattr(self, f"{name}_scale")
        return values.reshape(*values.shape, *(1,) * (getattr(self, name).ndim - values.ndim))

    @functools.cached_property
    def arrays(self) -> dict[str, Array]:
        """Each input as the call takes it, by its field's name."""
        arrays = {"a": self.a, "b": self.b}
        arrays |= {f"{x}_scale": self._scales(x) for x in "ab" if getattr(self, f"{x}_scale") is not None}
        if self.bias is not None:
            arrays["bias"] = self.bias[..., None, :]
        if self.group_sizes is not None:
            arrays["group_sizes"] = self.group_sizes[None]
        if self.sparse:
            arrays[self.sparse], arrays[f"{self.sparse}_meta"] = pack(arrays[self.sparse])
        return arrays

    def operand(self, name: str) -> Any:
        """The operand "a" or "b" for the Python API."""
        data = getattr(self, name)
        if NAMES[data.dtype] not in FORMATS:
            return data
        values, block = self._scales(name), self.block(name)
        return Quantized(data, values.astype(np.float32), block=block if isinstance(block, tuple) else None)

    def _product(self, dtype: str) -> Array:
        x, w = self.operand("a"), self.operand("b")
        if self.group_sizes is not None:
            return reference.grouped_linear(
                x, w, self.group_sizes, self.bias, weight_only=True, out_dtype=dtype
            )
        if not self.selective:
            return reference.linear(x, w, self.bias, weight_only=True, out_dtype=dtype)
        if self.a_scale is not None and not isinstance(x, Quantized):
            x = x.astype(np.float64) * self._scales("a").astype(np.float64)
        return reference.selective_linear(x, w, self.bias, out_dtype=dtype)

    @functools.cached_property
    def expected(self) -> Array:
        if self.accuracy != "epilogue":
            return self._product(self.out_dtype if self.accuracy == "exact" else "float64")
        scaled = replace(self, b_scale=np.ones_like(self.b_scale), bias=None)._product("float32")
        # With one column in each operand, an a of ones gives b's scales and an a of zeros gives the bias,
        # laid out like the result for any batch or groups.
        b_scale, bias = self._with_one_column(1, None), self._with_one_column(0, self.bias)
        return cast(scaled.astype(np.float64) * b_scale + bias, self.out_dtype)

    def _with_one_column(self, value: int, bias: Array | None) -> Array:
        a, b = (cast(np.full((*x.shape[:-1], 1), fill), "e4m3") for x, fill in ((self.a, value), (self.b, 1)))
        return replace(self, a=a, b=b, a_scale=np.ones(a.shape[:-1], np.float32), bias=bias)._product(
            "float64"
        )

    @functools.cached_property
    def _magnitudes(self) -> Array:
        scales = {
            name: abs(x.astype(np.float32))
            for name in ("a_scale", "b_scale")
            if (x := getattr(self, name)) is not None
        }
        return replace(self, a=_magnitude(self.a), b=_magnitude(self.b), bias=None, **scales)._product(
            "float64"
        )

    def _share(self, narrow: bool, fast_accum: bool) -> float:
        """The most that a scaled sum may be off, as a share of the sum of its products' magnitudes."""
        if self.accuracy == "exact":
            return 0
        k = self.shape[2]
        products = k // 4 * 2 + min(k % 4, 2) if self.sparse else k
        narrow = narrow and self.accuracy != "float32" and not self.weight_only
        share = bounds.sum_error(products, narrow, fast_accum, zero_mean=self.accuracy == "zero_mean")
        return share + bounds.FLOAT32_STEP

    def verify(self, d: Array, narrow: bool, fast_accum: bool, invariant: bool, what: str) -> None:
        """Compares every element. `narrow` says that the tensor cores keep fewer bits than float32."""
        if self.accuracy in ("exact", "epilogue"):
            assert_same_values(d, self.expected, what)
        else:
            assert_within(d, self.expected, self.tolerance(narrow, fast_accum), what)

    def tolerance(self, narrow: bool, fast_accum: bool) -> Array:
        error = self._share(narrow, fast_accum) * self._magnitudes
        error += bounds.FLOAT32_STEP * np.abs(self.expected)
        out = limits(DTYPES[self.out_dtype])
        return error + (float(out.eps) * (np.abs(self.expected) + error) + float(out.smallest_subnormal)) / 2


def _magnitude(codes: Array) -> Array:
    """The magnitudes for a bound.

    Tensor cores align a subnormal as the smallest normal, so it counts as that.
    """
    if NAMES[codes.dtype] not in FORMATS:
        return np.abs(codes)
    values = np.abs(every_value(NAMES[codes.dtype]).astype(np.float32))
    smallest = float(limits(codes.dtype).smallest_normal)
    table = np.where((values > 0) & (values < smallest), smallest, values).astype(codes.dtype)
    return np.asarray(table[codes.view("u1")])
