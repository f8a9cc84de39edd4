"""Seeded problems of every kind."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fp8mm._blocks import Block
from fp8mm._check import abi
from fp8mm._check.dtypes import DTYPES, FORMATS, NAMES, Array, cast, every_value, finite_values
from fp8mm._check.packing import thin_out
from fp8mm._check.problem import Problem

SINGLE_KINDS = ("rows", "blocks", "sparse_a", "sparse_b", "selective")
BATCHED_KINDS = ("batched_rows", "batched_blocks")
GROUPED_KINDS = ("grouped_rows", "grouped_blocks")
KINDS = (*SINGLE_KINDS, *BATCHED_KINDS, *GROUPED_KINDS)
# Kinds that differ from those above only in their scales or in how an operand is stored.
FURTHER_KINDS = (
    *("a_blocks", "thin_blocks", "mx_blocks", "columns", "weight_only", "weight_only_blocks"),
    *("batched_mx_blocks", "batched_weight_only"),
    *("grouped_a_blocks", "grouped_mx_blocks", "grouped_weight_only", "grouped_weight_only_blocks"),
)
USUAL_BLOCKS: tuple[tuple[int, int], tuple[int, int]] = ((1, 128), (128, 128))
_BLOCKS: dict[str, Sequence[Block]] = {
    "blocks": USUAL_BLOCKS,
    "a_blocks": ((1, 128), "row"),
    "thin_blocks": ((1, 128), (1, 128)),
    "mx_blocks": ((1, 32), (1, 32)),
    "weight_only_blocks": ("row", USUAL_BLOCKS[1]),
}


def single_kind(kind: str) -> str:
    return kind.removeprefix("batched_").removeprefix("grouped_")


@functools.cache
def _palette(values: str, format: str) -> Array:
    """256 codes to draw from, which is many times faster than drawing floats and rounding them."""
    rng = np.random.default_rng(0)
    if values in ("integers", "epilogue"):
        # Sums of up to 2^14 such products stay below 2^11: that is eight standard deviations.
        return cast(np.resize([-2, -1, 0, 1, 2], 256), format)
    if values != "wide":
        half = np.abs(rng.standard_normal(128))
    elif format in FORMATS:
        half = rng.choice(np.abs(finite_values(format).astype(np.float32)), 128)
    else:
        half = 2.0 ** rng.uniform(-12, 12, 128)
    return cast(np.concatenate([half, half if values == "positive" else -half]), format)


def _draw(palette: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws from the palette. Raw words and `translate` are much faster than `rng.bytes` and `take`."""
    draws = np.asarray(rng.bit_generator.random_raw(-(-count // 8))).view(np.uint8)[:count]
    if palette.itemsize > 1:
        return palette[draws]
    return np.frombuffer(bytearray(draws.data).translate(palette.tobytes()), palette.dtype)


def make_problem(
    m: int,
    n: int,
    k: int,
    values: str = "integers",
    kind: str = "rows",
    *,
    formats: Sequence[str] = ("e4m3", "e4m3"),
    blocks: Sequence[Block] = ("row", "row"),
    scale_dtypes: Sequence[str] = ("float32", "float32"),
    bias_dtype: str | None = "float32",
    out_dtype: str = "float32",
    batch: int = 2,
    group_sizes: Any = None,
    needed: float = 0.4,
    seed: int = 0,
) -> Problem:
    """`values` is "integers", "epilogue" (integers with any scales), "normal", "positive" or "wide".

    "wide" spans the format's whole range, so that a change in the order of a float32 sum changes its bits.
    A kind with blocks takes the usual ones unless `blocks` has a shape. Without `group_sizes`, one group of a
    few has m rows. `needed` is the share of columns that a selective problem uses.
    """
    rng = np.random.default_rng([m, n, k, seed])
    if kind.endswith("blocks") and all(isinstance(block, str) for block in blocks):
        blocks = _BLOCKS[single_kind(kind)]
    if kind.endswith("mx_blocks"):
        scale_dtypes = ("e8m0", "e8m0")
    if "weight_only" in kind and formats[0] in FORMATS:
        formats = ("bfloat16", formats[1])
    a_batch = b_batch = (batch,) if kind.startswith("batched") else ()
    if kind.startswith("grouped"):
        if group_sizes is None:
            group_sizes, m = np.roll([m, 0, 1], m + n), m + 1 + n % 2 * 2
        group_sizes, b_batch = np.int32(group_sizes), (len(group_sizes),)
    fields: dict[str, Any] = {
        "out_dtype": out_dtype,
        "accuracy": _accuracy(values, kind, blocks),
        "group_sizes": group_sizes,
        "by_column": kind == "columns",
    }
    shapes = (*a_batch, m, k), (*b_batch, n, k)
    for name, shape, format, block, dtype in zip("ab", shapes, formats, blocks, scale_dtypes, strict=True):
        fields[name] = _draw(_palette(values, format), math.prod(shape), rng).reshape(shape)
        if isinstance(block, tuple):
            fields[f"{name}_block"], shape = (
                block,
                (*shape[:-2], *abi.scale_shape(shape[-2], shape[-1], block)),
            )
        else:
            shape = shape[: -1 if block == "row" else -2]
        exponents = rng.integers(-2, 3, shape) if values == "integers" else rng.uniform(-2, 2, shape)
        scale = 2.0**exponents * rng.choice([1, 1, 1, -1], shape)
        fields[f"{name}_scale"] = cast(abs(scale) if dtype == "e8m0" else scale, dtype)
    if "weight_only" in kind:
        fields |= {"weight_only": True, "a_scale": None, "a_block": None}
    shape = (*b_batch, n)
    bias = rng.integers(-64, 65, shape) if values == "integers" else rng.standard_normal(shape) * 4
    problem = Problem(**fields, bias=cast(bias, bias_dtype) if bias_dtype else None)
    if kind.startswith("sparse"):
        thinned: dict[str, Any] = {kind[-1]: thin_out(fields[kind[-1]], rng)}
        return replace(problem, sparse=kind[-1], **thinned)
    if kind == "selective":
        return _mostly_zero(problem, needed, rng)
    return _poison_unused_groups(problem, group_sizes) if kind.startswith("grouped") else problem


def _accuracy(values: str, kind: str, blocks: Sequence[Block]) -> str:
    if values == "integers":
        return "exact"
    if values == "epilogue":
        return "epilogue" if all(isinstance(block, str) for block in blocks) else "float32"
    if kind == "selective":
        return "float32"
    return "zero_mean" if values == "normal" else "any"


def _mostly_zero(problem: Problem, needed: float, rng: np.random.Generator) -> Problem:
    """Makes a selective problem.

    Each row of a has its own zeros; unused columns hold -0.0 in a and NaN in b.
    """
    a, b = problem.a, problem.b
    m, k = a.shape
    unused = rng.random(k) >= needed
    if needed < 1:
        a[rng.random((m, k)) < 1 - min(1, 2 / max(m, 1))] = 0
    a[:, unused] = 0
    a[::2, unused] = -0.0
    b[:, ~(a.astype(np.float32) != 0).any(axis=0)] = np.nan
    return replace(problem, selective=True, a_scale=problem.a_scale if NAMES[a.dtype] in FORMATS else None)


def _poison_unused_groups(problem: Problem, group_sizes: Array) -> Problem:
    sizes = group_sizes.clip(0).astype(np.int64)
    problem.a[sizes.sum() :] = np.nan
    problem.b[sizes == 0] = np.nan
    return problem


def unscaled(a: Array, b: Array, kind: str = "rows") -> Problem:
    """The plain product of two matrices, as a problem of a single kind."""
    like = make_problem(len(a), len(b), a.shape[1], kind=kind)
    scales = {
        name: np.ones_like(x) for name in ("a_scale", "b_scale") if (x := getattr(like, name)) is not None
    }
    return replace(like, a=a, b=b, bias=None, **scales)


def all_code_pairs(formats: Sequence[str], kind: str = "rows", k: int = 144) -> Problem:
    """Multiplies each of a's 256 codes by each of b's, one product in each sum.

    A float a has e4m3's values.
    """
    a, b = (np.zeros((256, k), DTYPES[format]) for format in formats)
    a[:, k - 3], b[:, k - 3] = (
        every_value(format) if format in FORMATS else cast(every_value("e4m3"), format) for format in formats
    )
    return unscaled(a, b, kind)
