"""Aligned rows of 16-bit floats to e4m3, for which a back end may have a quantiser of its own."""

import itertools

import numpy as np
import pytest

from fp8mm._check import calls
from fp8mm._check.compare import assert_same_bits
from fp8mm._check.description import Norm
from fp8mm._check.dtypes import cast, every_value
from fp8mm._check.placement import MISALIGNED, PADDED, SCATTERED, Layout
from fp8mm._check.quantizing import check_quantize, check_quantize_bounds, make_rows

pytestmark = [
    pytest.mark.parametrize("dtype", ["bfloat16", "float16"]),
    pytest.mark.parametrize("block", ["row", (1, 128)], ids=["rows", "blocks"]),
]


def test_every_value(device, dtype, block):
    """In order, blocks are all tiny or all huge. Shuffled, most hold a NaN or an infinity."""
    ordered = every_value(dtype)
    for values, width in (
        (ordered, 128),
        (ordered, 2048),
        (np.random.default_rng(0).permutation(ordered), 512),
    ):
        for options in ({}, {"power_of_two": True}, {"amax_limit": 1200.0}, {"activation": "relu2"}):
            check_quantize(device, values.reshape(-1, width), block=block, **options)


def test_quotients_of_many_pairs(device, dtype, block):
    """Many fall on or beside the midpoint of two codes."""
    rng = np.random.default_rng(1)
    peaks = rng.uniform(1, 2, (512, 1))
    x = cast(peaks * 2.0 ** -rng.uniform(0, 12, (512, 1024)), dtype)
    x[:, ::128] = peaks
    check_quantize(device, x, block=block)


@pytest.mark.edge
def test_widths_beside_an_unmapped_page(device, dtype, block):
    guarded = dict.fromkeys(("x", "q", "scale"), Layout(guard="end"))
    for cols in (8, 136, 1024, 1032, 4104, 32768, 32776):
        check_quantize(device, make_rows(5, cols, dtype), guarded, block=block)


@pytest.mark.parametrize("activation", ["swiglu", "geglu", "silu", "gelu", "gelu_tanh"])
def test_many_rows_have_the_bytes_of_few(device, dtype, block, activation):
    x = cast(np.random.default_rng(2).normal(0, 3, (3, 2064)), dtype)
    options = {"block": block, "activation": activation}
    check_quantize_bounds(device, x, **options)
    few, many = (calls.quantize(device, np.tile(x, (copies, 1)), **options) for copies in (1, 200))
    for expected, result in zip(few, many, strict=True):
        assert_same_bits(result, np.tile(expected, (200, 1)), activation)


def test_a_norm_has_the_same_bytes_in_any_layout(device, dtype, block):
    rng = np.random.default_rng(3)
    for cols, weighted in itertools.product((136, 4096, 5128, 16384), (False, True)):
        x = cast(rng.normal(size=(9, cols)), dtype)
        x[1], x[2, 3], x[3, 5] = 0, np.nan, np.inf
        options = {"block": block, "norm": Norm(cast(rng.normal(size=cols), dtype) if weighted else None)}
        check_quantize_bounds(device, np.delete(x, 3, axis=0), **options)
        expected = calls.quantize(device, x, layouts={"x": PADDED}, **options)
        for layouts in ({"x": MISALIGNED}, dict.fromkeys(("x", "q", "norm"), SCATTERED)):
            for result, same in zip(
                calls.quantize(device, x, layouts=layouts, **options), expected, strict=True
            ):
                assert_same_bits(result, same, f"{cols} columns, {layouts}")


def test_a_norm_of_large_and_small_values(device, dtype, block):
    rng, reach = np.random.default_rng(4), 50 if dtype == "bfloat16" else 12
    x = cast(rng.normal(size=(21, 392)) * 2.0 ** np.linspace(-reach, reach, 21)[:, None], dtype)
    x[3, 128:256] = 0
    for exponent, options in zip(
        (-reach, 0, 0, reach), ({}, {"power_of_two": True}, {}, {"amax_limit": 1200.0}), strict=True
    ):
        norm = Norm(cast(rng.normal(size=392) * 2.0**exponent, dtype), eps=1e-6 if options else 1e-36)
        check_quantize_bounds(device, x, block=block, norm=norm, **options)
