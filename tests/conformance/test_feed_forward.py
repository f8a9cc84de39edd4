"""fp8mm_feed_forward. A result has to be that of one of the stated forms of the hidden values."""

from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check.compare import assert_same_bits
from fp8mm._check.dtypes import FLOATS, cast
from fp8mm._check.gemm import CheckedGemm, Gemm
from fp8mm._check.layers import make_feed_forward
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, REVERSED, SCATTERED, Layout
from fp8mm.reference._activations import CURVES
from support.variations import all_arrays_in, check_with_least_scratch

PAIRS = [
    *((kind, kind) for kind in ("rows", "blocks", "weight_only")),
    ("rows", "blocks"),
    ("blocks", "weight_only_blocks"),
    ("weight_only", "rows"),
    ("sparse_b", "sparse_b"),
    ("mx_blocks", "mx_blocks"),
]
each_pair = pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
usual_pairs = pytest.mark.parametrize("kinds", PAIRS[:3], ids="-".join)


@each_pair
@pytest.mark.parametrize("m", [1, 9, 150])
def test_a_decoder_layers_block(device, kinds, m):
    layer = make_feed_forward(m, 256, 256, 384, "swiglu", kinds, norm_dtype="bfloat16")
    gemm = CheckedGemm(device, replace(layer, residual=layer.a, in_place=("a", "residual")))
    gemm.check()
    gemm.check(fast_accum=True, constant_weights=True)


@pytest.mark.parametrize("activation", [None, *CURVES])
def test_every_activation_and_type(device, activation):
    for m, hidden, dtype, kinds in zip((3, 70, 20), (131, 272, 256), FLOATS, PAIRS, strict=False):
        layer = make_feed_forward(m, 72, 144, hidden, activation, kinds, dtype, residual_dtype="float32")
        CheckedGemm(device, layer).check()


@usual_pairs
def test_many_tiles(device, kinds, thorough):
    """Enough rows for the kernels that write the second product's operand themselves."""
    m, hidden = (2100, 1024) if thorough else (300, 256)
    gemm = CheckedGemm(device, make_feed_forward(m, 264, 256, hidden, "swiglu", kinds))
    gemm.check()
    gemm.check(fast_accum=True, max_sms=8)


@pytest.mark.parametrize("kind", ["rows", "blocks"])
@pytest.mark.parametrize(
    "attributes",
    [{"scale": cast(2.0**-7, "float32")}, {"amax_limit": 1.5}, {"power_of_two": True}],
    ids=["fixed", "limited", "rounded"],
)
def test_the_second_weights_say_how_to_quantise(device, kind, attributes):
    for m in (2, 150):
        options = {"down_options": {"input_options": attributes}, "input_options": {"amax_limit": 7.0}}
        CheckedGemm(device, make_feed_forward(m, 72, 144, 256, "swiglu", (kind, kind), **options)).check()


@pytest.mark.edge
@pytest.mark.parametrize("second", ["rows", "columns", "blocks", "weight_only", "sparse_b"])
@pytest.mark.parametrize("m", [1, 8, 40, 300])
def test_sparse_hidden_values(device, second, m):
    """Three of four units are rarely above zero, so that 2:4 drops few values and some columns are unused."""
    layer = make_feed_forward(m, 136, 144, 384, "relu2", ("rows", second), residual_dtype="bfloat16")
    layer = replace(layer, bias=layer.bias - np.float32(np.arange(384) % 4 > 0) * 4, sparse_hidden=True)
    gemm = CheckedGemm(device, layer, down_b=COLUMN_MAJOR if second == "columns" else Layout())
    gemm.check()
    gemm.check(fast_accum=True)
    gemm.check(batch_invariant=True)


def test_many_sparse_hidden_values(device, thorough):
    m = 2100 if thorough else 270
    for activation, hidden in (("relu2", 1024), ("swiglu", 330)):
        layer = make_feed_forward(m, 264, 128, hidden, activation, sparse_hidden=True)
        CheckedGemm(device, layer).check(fast_accum=True)


@pytest.mark.edge
@usual_pairs
def test_any_layout(device, kinds):
    layer = make_feed_forward(9, 37, 131, 133, "geglu", kinds, norm_dtype="float32", residual_dtype="float16")
    for layout in (MISALIGNED, COLUMN_MAJOR, REVERSED, SCATTERED, Layout(guard="start"), Layout(guard="end")):
        CheckedGemm(device, layer, **all_arrays_in(layer, layout)).check()


@pytest.mark.edge
@pytest.mark.parametrize("shape", [(0, 8, 16, 16), (3, 0, 16, 16), (3, 8, 0, 16), (3, 8, 16, 0)], ids=str)
def test_empty_dimensions(device, shape):
    for kinds in PAIRS[:3]:
        CheckedGemm(device, make_feed_forward(*shape, "swiglu", kinds, residual_dtype="float32")).check()


@usual_pairs
@pytest.mark.parametrize("m", [4, 150])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_nan_stays_in_its_row(device, kinds, m, sparse):
    layer = make_feed_forward(m, 72, 144, 256, "relu2", kinds, sparse_hidden=sparse)
    layer.a[1, -1] = np.nan
    assert np.isnan(CheckedGemm(device, layer).check()).sum() == 72


@usual_pairs
@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_has_the_same_bits_in_any_batch(device, kinds, sparse):
    options = {"norm_dtype": "float32", "sparse_hidden": sparse, "choices": {"values": "normal"}}
    layer = make_feed_forward(260, 136, 272, 528, "swiglu", kinds, **options)
    together = Gemm(device, layer).run(batch_invariant=True, fast_accum=True)
    for m in (1, 9, 33, 129):
        rows = slice(m - 1, None, -1)
        part = Gemm(device, layer.rows(rows)).run(batch_invariant=True, fast_accum=True)
        assert_same_bits(part, together[rows], f"rows {rows} on their own")
    CheckedGemm(device, layer.rows(slice(2))).check(batch_invariant=True)


@usual_pairs
@pytest.mark.parametrize("m", [1, 150])
def test_too_little_scratch(device, kinds, m):
    check_with_least_scratch(device, make_feed_forward(m, 72, 131, 272, "swiglu", kinds))


def test_the_explained_kernels_can_be_forced(device):
    gemm = Gemm(device, make_feed_forward(20, 72, 144, 256))
    assert_same_bits(gemm.run(kernel=gemm.chosen_kernel()), gemm.run(), "the same kernels")
