"""The short part of the conformance suite that `fp8mm info --check` runs. Each trial says what it covered."""

import itertools
from typing import Any

import numpy as np

from fp8mm import reference
from fp8mm._check import calls, fusing
from fp8mm._check.compare import assert_same_values
from fp8mm._check.dtypes import FLOATS, FORMATS, cast, every_value
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.intake import assert_every_variant_takes_something, few_variants, kinds_taken, long_k
from fp8mm._check.layers import make_feed_forward, make_layer, random_ids
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, Layouts
from fp8mm._check.problems import KINDS, SINGLE_KINDS, USUAL_BLOCKS, all_code_pairs, make_problem
from fp8mm._check.quantizing import (
    ACTIVATIONS,
    FURTHER_ACTIVATIONS,
    check_dequantize,
    check_quantize,
    check_quantize_bounds,
    check_sparsify,
    check_sparsify_bounds,
    make_prologue,
    make_rows,
)
from fp8mm._check.variants import Forcing
from fp8mm._encodings import device_format
from fp8mm._library import KernelInfo
from fp8mm.reference._activations import CURVES

# A back end picks its way to quantise by the width of a row and by alignment.
_ROW_SHAPES = [(3, 7), (131, 272), (5, 4112), (2, 40_016)]
_ROW_LAYOUTS: list[Layouts] = [
    dict.fromkeys(("x", "q", "values"), PADDED),
    dict.fromkeys(("x", "q", "values"), MISALIGNED),
    {"x": COLUMN_MAJOR},
]
_PROLOGUES = ("norm", *FURTHER_ACTIVATIONS)
_LAYER_KINDS = ("rows", "blocks", "weight_only")
_LAYER_ROWS = (1, 9, 140)


def gemm_kernel(device: str, kernel: KernelInfo) -> str:
    assert_every_variant_takes_something(device, kernel)
    kinds = kinds_taken(device, kernel)
    runs = sum(trial(device, kernel, kind) for kind in kinds for trial in (_schedules, _formats, _in_layers))
    pairs = {pair for taken in kinds.values() for pair in taken.formats}
    counts = {"call": runs, "schedule": len(kernel.variants), "format pair": len(pairs)}
    return (
        ", ".join(f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items())
        + f": {' '.join(kinds)}"
    )


def _schedules(device: str, kernel: KernelInfo, kind: str) -> int:
    """Runs each schedule at the tile's edges, and on random values, whose sums show lost precision."""
    forcing = Forcing(device, kernel, kind)
    m, n, k = kernel.tile_m, kernel.tile_n, long_k(kernel)
    forcing.check(forcing.problem(m + 1, 2 * n + 1, k))
    if forcing.main:
        forcing.check(forcing.problem(max(m - 1, 1), max(n - 1, 1), max(kernel.tile_k - 1, 1)))
        forcing.check(forcing.problem(max(m - 1, 1), n + 1, k - 1, "epilogue"), d=MISALIGNED)
    if forcing.main or not all(forcing.runs.values()):
        forcing.check(forcing.problem(m, n, k, "normal"))
    forcing.assert_each_ran(1)
    return sum(forcing.runs.values())


def _formats(device: str, kernel: KernelInfo, kind: str) -> int:
    """Runs pairs of formats on the default schedule. The kernel's first kind meets every pair of codes."""
    forcing = Forcing(device, kernel, kind, [kernel.name])
    k = forcing.intake.short_k
    pairs = forcing.formats if forcing.main or kind in KINDS else forcing.formats[-1:]
    for formats in pairs:
        if forcing.main and kind in SINGLE_KINDS and formats[0] in FORMATS:
            forcing.check(all_code_pairs(formats, kind, k))
        else:
            forcing.check(forcing.problem(min(kernel.tile_m, 9), kernel.tile_n, k, formats=formats))
    forcing.assert_each_ran(len(pairs))
    return sum(forcing.runs.values())


def _in_layers(device: str, kernel: KernelInfo, kind: str) -> int:
    """Runs what the kernel may fuse: every case on its first kind, and one from each source on the others."""
    forcing = Forcing(device, kernel, kind, [kernel.name, *few_variants(device, kernel, kind)])
    count = None if forcing.main else 1
    fusing.check_cases(
        forcing, [case for cases in fusing.SOURCES for case in itertools.islice(cases(forcing), count)]
    )
    forcing.assert_each_ran(1)
    return sum(forcing.runs.values())


def quantize(device: str) -> str:
    scalings: list[dict[str, Any]] = [
        *({"block": block} for block in ("row", "tensor", *USUAL_BLOCKS)),
        {"power_of_two": True, "amax_limit": 1.1},
        {"scale": cast(0.013, "float32")},
    ]
    cases = list(itertools.product(scalings, _ROW_SHAPES))
    for index, (scaling, (rows, cols)) in enumerate(cases):
        activation, format = ACTIVATIONS[(index + index // 4) % 4], FORMATS[(index + index // 8) % 4]
        x = make_rows(rows, cols, FLOATS[index % 3], activation)
        check_quantize(device, x, *_ROW_LAYOUTS, format=format, activation=activation, **scaling)
    for format in FORMATS:
        check_quantize(
            device, every_value("bfloat16").reshape(-1, 64), format=format, scale=cast(1, "float32")
        )
    for name, scaling in zip(_PROLOGUES, scalings, strict=False):
        x, prologue = make_prologue(name, 131, 272, "bfloat16")
        check_quantize_bounds(device, x, *_ROW_LAYOUTS, **prologue, **scaling)
    return (
        f"{len(cases) * len(_ROW_LAYOUTS) + len(FORMATS)} calls, byte for byte; {_prologues_within_bounds()}"
    )


def _prologues_within_bounds() -> str:
    return f"{len(_PROLOGUES) * len(_ROW_LAYOUTS)} after a norm or an activation, within bounds"


def sparsify(device: str) -> str:
    cases = list(itertools.product(FORMATS, _ROW_SHAPES))
    for index, (format, (rows, cols)) in enumerate(cases):
        activation = ACTIVATIONS[(index + index // 4) % 4]
        x = make_rows(rows, cols, FLOATS[index % 3], activation)
        check_sparsify(device, x, *_ROW_LAYOUTS, format=format, activation=activation)
    for name in _PROLOGUES:
        x, prologue = make_prologue(name, 131, 272, "bfloat16")
        check_sparsify_bounds(device, x, *_ROW_LAYOUTS, **prologue)
    return f"{len(cases) * len(_ROW_LAYOUTS)} calls, byte for byte; {_prologues_within_bounds()}"


def dequantize(device: str) -> str:
    cases = list(itertools.product(FORMATS, FLOATS))
    scales = cast(np.linspace(-3, 5, 6), "float32")
    for (format, dtype), layouts in zip(cases, itertools.cycle(_ROW_LAYOUTS)):
        codes = np.tile(every_value(format), (3, 1))
        check_dequantize(device, codes, scales[:3], dtype, layouts)
        check_dequantize(device, codes, scales.reshape(3, 2), dtype, layouts, block=(1, 128))
        sparse = reference.sparsify(make_rows(5, 141), format=format)
        x = calls.dequantize(device, sparse.values, sparse.scale, dtype, layouts, meta=sparse.meta, cols=141)
        assert_same_values(x, reference.dequantize(sparse, dtype), f"2:4 {format} to {dtype}, {layouts}")
    return f"{3 * len(cases)} calls, byte for byte"


def linear(device: str) -> str:
    cases = list(zip(itertools.product(_LAYER_KINDS, _LAYER_ROWS), itertools.cycle(CURVES)))
    for (kind, m), activation in cases:
        problem = make_problem(m, 272, 384, kind=kind, formats=(device_format(device),) * 2)
        for options in (
            {"activation": activation},
            {"norm_dtype": "float32", "output_activation": activation},
        ):
            CheckedGemm(device, make_layer(problem, "bfloat16", residual_dtype="bfloat16", **options)).check()
    return f"{2 * len(cases)} calls: {' '.join(_LAYER_KINDS)}"


def feed_forward(device: str) -> str:
    for m, second in itertools.product(_LAYER_ROWS, ("rows", "columns")):
        layer = make_feed_forward(m, 136, 256, 384, "relu2", ("rows", second), sparse_hidden=True)
        CheckedGemm(device, layer).check(fast_accum=True)
    return f"{2 * len(_LAYER_ROWS) + _check_blocks(device, 0)} calls: {' '.join(_LAYER_KINDS)} sparse"


def moe(device: str) -> str:
    return f"{_check_blocks(device, 5)} calls: {' '.join(_LAYER_KINDS)}"


def _check_blocks(device: str, experts: int) -> int:
    cases = list(itertools.product(_LAYER_KINDS, _LAYER_ROWS))
    options: dict[str, Any] = {"norm_dtype": "float32", "residual_dtype": "bfloat16", "experts": experts}
    for kind, m in cases:
        options["expert_ids"] = random_ids(m, 3, experts) if experts else None
        options["choices"] = {"formats": (device_format(device),) * 2}
        CheckedGemm(device, make_feed_forward(m, 136, 256, 256, "swiglu", (kind, kind), **options)).check()
    return len(cases)


OPERATIONS = (quantize, sparsify, dequantize, linear, feed_forward, moe)
