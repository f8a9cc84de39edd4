"""fp8mm_linear with an FP8 `out`, which is the float32 result times `out_factor`, rounded and saturated."""

from dataclasses import replace

import numpy as np
import pytest

from fp8mm import InvalidArgument
from fp8mm._check import abi
from fp8mm._check.dtypes import FORMATS, cast
from fp8mm._check.gemm import Gemm
from fp8mm._check.layers import make_layer
from fp8mm._check.placement import COLUMN_MAJOR, CONTIGUOUS, MISALIGNED, PADDED, Input
from fp8mm._check.problems import make_problem
from fp8mm._library import kernel_table
from support.fast_paths import has_hopper_kernels

LARGEST = {"e4m3": 448, "e5m2": 57344, "e4m3fnuz": 240, "e5m2fnuz": 57344}


def with_factor(device, layer, factor, **layouts):
    gemm = Gemm(device, layer, **layouts)
    if factor is not None:
        gemm.factor = Input(device, np.atleast_2d(factor), CONTIGUOUS)
        gemm.fields["out_factor"] = abi.matrix(gemm.factor)
    return gemm


def rounded(floats, factor, format):
    scaled = floats if factor is None else floats * factor
    return cast(scaled.clip(-LARGEST[format], LARGEST[format]), format).astype(np.float32)


def exact_layer(*shape, **choices):
    """Its sums are exact, so that every kernel has the same result. Three columns are not finite."""
    layer = make_layer(make_problem(*shape, **choices))
    layer.bias[..., :3] = np.inf, -np.inf, np.nan
    return layer


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "layout", [PADDED, MISALIGNED, COLUMN_MAJOR], ids=["padded", "misaligned", "columns"]
)
def test_every_format_and_layout(device, format, layout):
    for shape, factor in (
        ((1, 48, 64), None),
        ((70, 131, 80), np.float32(-0.3)),
        ((9, 64, 0), np.float32(9e4)),
    ):
        layer = exact_layer(*shape)
        expected = rounded(Gemm(device, layer).run(), factor, format)
        d = with_factor(device, replace(layer, out_dtype=format), factor, d=layout).run()
        np.testing.assert_array_equal(d.astype(np.float32), expected)


def test_a_batch_with_an_activation_and_a_residual(device):
    problem, factor = make_problem(5, 48, 64, kind="batched_rows"), np.float32(100)
    layer = make_layer(problem, output_activation="relu", residual_dtype="bfloat16")
    d = with_factor(device, replace(layer, out_dtype="e4m3"), factor).run()
    np.testing.assert_array_equal(d.astype(np.float32), rounded(Gemm(device, layer).run(), factor, "e4m3"))


@pytest.mark.edge
@pytest.mark.parametrize("format", ["e4m3", "e5m2"])
@pytest.mark.parametrize(("family", "kind"), [("sm90_dense", "batched_rows"), ("sm90_block", "blocks")])
def test_hoppers_kernels_round_it_themselves(device, family, kind, format):
    if not has_hopper_kernels(device):
        pytest.skip("the device has no Hopper kernels")
    layer, factor = exact_layer(270, 272, 1040, kind=kind), np.float32(300)
    expected = rounded(Gemm(device, layer).run(), factor, format)
    gemm = with_factor(device, replace(layer, out_dtype=format), factor, d=PADDED)
    for kernel in (each for each in kernel_table(device) if each.name.startswith(family)):
        calls = [{"kernel": name, "fast_accum": True, "max_sms": 8} for name in kernel.variants]
        fused = [each for each in calls if not gemm.refusal(**each) and gemm.scratch_bytes(**each) == 0]
        assert fused, kernel.name
        for options in fused:
            np.testing.assert_array_equal(gemm.run(**options).astype(np.float32), expected, str(options))


def test_wrong_calls(device):
    layer = exact_layer(4, 16, 16)
    grouped = make_layer(make_problem(4, 16, 16, kind="grouped_rows", group_sizes=[1, 3]))
    for wrong, factor, message in [
        (layer, np.float32(2), "out_factor is set, but out is float32"),
        (replace(layer, out_dtype="e4m3"), np.float16(2), "out_factor.*float16"),
        (replace(grouped, out_dtype="e4m3"), None, "out.*e4m3"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            with_factor(device, wrong, factor).run()
