"""The quantisers after a norm, and after the activations that have only a bound."""

import itertools

import numpy as np
import pytest

from fp8mm._check import calls
from fp8mm._check.description import Norm
from fp8mm._check.dtypes import FLOATS, FORMATS, cast, every_value
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, SCATTERED, Layout
from fp8mm._check.quantizing import (
    FURTHER_ACTIVATIONS,
    check_dequantize,
    check_quantize,
    check_quantize_bounds,
    check_sparsify_bounds,
    make_prologue,
    make_rows,
)

each_prologue = pytest.mark.parametrize("name", ["norm", *FURTHER_ACTIVATIONS])
SCALINGS = [
    *({"block": block} for block in ("row", "tensor", (1, 128), (128, 128), (1, 32), (3, 50))),
    {"power_of_two": True, "amax_limit": 1.1},
    {"block": (1, 32), "power_of_two": True},
    {"block": "tensor", "scale": cast(0.013, "float32")},
]
LAYOUTS = [dict.fromkeys(("x", "q", "values", "norm"), layout) for layout in (PADDED, MISALIGNED)]


@each_prologue
def test_every_kind_of_scale(device, name):
    for index, (scaling, shape) in enumerate(itertools.product(SCALINGS, [(131, 272), (3, 4111)])):
        x, prologue = make_prologue(name, *shape, FLOATS[index % 3])
        layouts = LAYOUTS[0], (LAYOUTS[1], {"x": COLUMN_MAJOR}, {"q": COLUMN_MAJOR})[index % 3]
        check_quantize_bounds(device, x, *layouts, format=FORMATS[index % 4], **prologue, **scaling)


@pytest.mark.edge
@pytest.mark.parametrize("name", ["norm", "geglu"])
@pytest.mark.parametrize("cols", [1, 7, 128, 1031, 4096, 14336, 40_016, 70_000])
def test_widths(device, name, cols):
    x, prologue = make_prologue(name, 2, cols, "bfloat16")
    guarded = dict.fromkeys(LAYOUTS[0], Layout(guard="end"))
    for block in ("row", (1, 128)):
        check_quantize_bounds(device, x, guarded, block=block, **prologue)
    check_sparsify_bounds(device, x, guarded, **prologue)


@each_prologue
def test_sparsify(device, name):
    for shape, dtype, format in zip([(131, 272), (3, 4111), (5, 6)], FLOATS, FORMATS, strict=False):
        x, prologue = make_prologue(name, *shape, dtype)
        check_sparsify_bounds(device, x, *LAYOUTS, {"x": COLUMN_MAJOR}, format=format, **prologue)


@pytest.mark.parametrize("activation", FURTHER_ACTIVATIONS)
def test_every_bfloat16_input(device, activation):
    """A scale for each element shows the activation's value to float32's precision."""
    x = every_value("bfloat16").reshape(-1, 1)
    x = x[np.abs(x.astype(np.float32)[:, 0]) < 2.0**100]
    x = np.hstack([x, np.ones_like(x)]) if activation == "geglu" else x
    check_quantize_bounds(device, x, activation=activation)


@each_prologue
def test_a_nan_stays_in_its_row(device, name):
    x, prologue = make_prologue(name, 5, 272, "bfloat16")
    x[1, 200] = np.nan
    for block in ("row", "tensor", (1, 128)):
        check_quantize_bounds(device, x, block=block, **prologue)
    codes, _ = calls.quantize(device, x, **prologue)
    assert np.isnan(codes.astype(np.float32)).any(axis=1).tolist() == [False, True, False, False, False]


def test_norms_without_weights_of_zeros_and_with_a_large_eps(device):
    x = make_rows(6, 400)
    x[2] = 0
    strided = Norm(cast(np.linspace(-1, 2, 400), "float16"), eps=9)
    for norm, block in itertools.product((Norm(), strided), ("row", (1, 128))):
        check_quantize_bounds(device, x, {"norm": SCATTERED}, norm=norm, block=block)
    check_quantize_bounds(device, make_rows(3, 0), norm=Norm())


def test_e8m0_scales(device):
    """Every exponent, the subnormal 2^-127 and NaN among them."""
    scales = every_value("e8m0")
    check_dequantize(device, np.tile(cast([1, -1.5, 0.5], "e4m3"), (256, 1)), scales, "float32")
    check_dequantize(
        device, np.tile(every_value("e5m2"), (32, 1)), scales.reshape(32, 8), "float32", block=(1, 32)
    )
    check_quantize(device, make_rows(8, 64), scale=scales[116:132].reshape(8, 2), block=(1, 32))
