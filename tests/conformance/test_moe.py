"""fp8mm_moe. Experts that nobody chose, and the weights of dropped choices, are NaN."""

from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check.compare import assert_same_bits
from fp8mm._check.dtypes import FLOATS, cast
from fp8mm._check.gemm import CheckedGemm, Gemm, Query
from fp8mm._check.layers import make_feed_forward, random_ids
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, REVERSED, SCATTERED, Layout
from support.variations import all_arrays_in, check_with_least_scratch

each_scaling = pytest.mark.parametrize("scaling", ["rows", "blocks", "weight_only"])


def mixture(ids, experts, scaling="rows", sizes=(136, 144, 128), activation="swiglu", **options):
    ids = np.asarray(ids, getattr(ids, "dtype", np.int32))
    return make_feed_forward(
        len(ids), *sizes, activation, (scaling,) * 2, expert_ids=ids, experts=experts, **options
    )


@pytest.mark.parametrize("scaling", ["rows", "blocks", "weight_only", "weight_only_blocks", "mx_blocks"])
@pytest.mark.parametrize("tokens", [1, 7, 200])
def test_a_decoder_layers_mixture(device, scaling, tokens):
    layer = mixture(random_ids(tokens, 3, 8), 8, scaling, (256, 256, 128), norm_dtype="bfloat16")
    gemm = CheckedGemm(device, replace(layer, residual=layer.a, in_place=("a", "residual")))
    gemm.check()
    gemm.check(fast_accum=True, constant_weights=True)


@pytest.mark.edge
@each_scaling
@pytest.mark.parametrize(
    "ids",
    [
        np.int32([[2, 2, 2], [0, 2, 0]]),
        np.int32([[-1, 4, 1], [-(2**31), 2**31 - 1, 5], [3, 0, -7]]),
        np.int64([[2**32, 1], [2**32 + 1, -(2**63)], [3, 2**63 - 1], [2 - 2**32, 0]]),
        np.full((150, 2), 3, np.int32),
        np.full((5, 2), -1, np.int32),
        np.zeros((0, 2), np.int32),
        np.zeros((3, 0), np.int32),
    ],
    ids=["repeated", "outside", "int64", "one_expert", "all_dropped", "no_tokens", "no_choices"],
)
def test_unusual_ids(device, scaling, ids):
    CheckedGemm(device, mixture(ids, 4, scaling, residual_dtype="float32")).check()


@pytest.mark.parametrize("tokens", [1, 130])
def test_1024_experts_with_16_chosen(device, tokens):
    ids = random_ids(tokens, 16, 1024, "int64")
    ids[0, :2] = 1023, 0
    CheckedGemm(device, mixture(ids, 1024, sizes=(16, 32, 16), activation="relu")).check()


def test_many_tokens(device, thorough):
    tokens = 65536 if thorough else 3000
    CheckedGemm(device, mixture(random_ids(tokens, 2, 37), 37, sizes=(16, 16, 16), activation="relu")).check()


def test_the_most_tokens_experts_and_choices_at_once(device, thorough):
    """A few distinct tokens repeat, so that the reference has little to do."""
    few = mixture(random_ids(67, 16, 1024), 1024, sizes=(16, 16, 16), activation="relu")
    rows = np.arange(65536 if thorough else 1000) % 67
    alone = CheckedGemm(device, few).check(batch_invariant=True)
    assert_same_bits(Gemm(device, few.rows(rows)).run(batch_invariant=True), alone[rows], "repeated tokens")


@pytest.mark.parametrize("scaling", ["rows", "blocks", "weight_only", "mx_blocks"])
def test_scratch_grows_linearly_within_its_stated_bound(device, scaling):
    n, k, hidden, top = 384, 512, 256, 16
    query = Query(device, mixture(random_ids(1, top, 4), 4, scaling, (n, k, hidden)))
    query.fields["experts"] = 1024

    def scratch(tokens):
        query.fields["m"] = tokens
        return query.scratch_bytes()

    assert 3.5 * scratch(16384) < scratch(65536) <= 4.5 * scratch(16384)
    assert scratch(65536) < 65536 * top * (4 * k + 10 * hidden + 2 * n + 1024)


@pytest.mark.parametrize("dtype", FLOATS)
def test_types_tensor_scales_and_input_attributes(device, dtype):
    ids, choices = random_ids(20, 2, 3), {"blocks": ("row", "tensor"), "bias_dtype": dtype}
    CheckedGemm(device, mixture(ids, 3, activation="gelu", x_dtype=dtype, choices=choices)).check()
    fixed = {"input_options": {"scale": cast(2.0**-6, "float32")}}
    CheckedGemm(device, mixture(ids, 3, x_dtype=dtype, down_options=fixed, **fixed)).check()


def test_choices_are_added_in_the_order_given(device):
    """In float32, 2^30 hides the first term, but not the last."""
    layer = mixture([[0, 1, 1, 2]], 3, x_dtype="float32")
    weights = np.float32([[[2.0**-30, 2.0**30, -(2.0**30), 1]], [[0, 0, 0, 1]]])
    together, alone = (Gemm(device, replace(layer, expert_weights=each)).run() for each in weights)
    second = Gemm(device, replace(layer, expert_weights=np.float32([[0, 1, 0, 0]]))).run()
    hidden = np.abs(second) > 2.0**-10
    assert hidden.any()
    assert_same_bits(together[hidden], alone[hidden], "the last choice")


@pytest.mark.edge
@each_scaling
def test_any_layout(device, scaling):
    layer = mixture(
        random_ids(9, 3, 3), 3, scaling, (37, 131, 33), norm_dtype="float32", residual_dtype="float16"
    )
    for layout in (MISALIGNED, COLUMN_MAJOR, REVERSED, SCATTERED, Layout(guard="start"), Layout(guard="end")):
        CheckedGemm(device, layer, **all_arrays_in(layer, layout)).check()


@each_scaling
def test_a_nan_stays_in_its_row(device, scaling):
    """Sorted rows that are not in use may read token 0."""
    layer = mixture(random_ids(70, 3, 4).clip(-1, 3), 4, scaling)
    layer.a[0, -1], layer.expert_ids[0], layer.expert_weights[0] = np.nan, 0, 1
    assert np.isnan(CheckedGemm(device, layer).check()).sum() == 136


@each_scaling
def test_a_row_has_the_same_bits_in_any_batch(device, scaling):
    layer = mixture(random_ids(260, 3, 4), 4, scaling, (136, 528, 272), choices={"values": "normal"})
    together = Gemm(device, layer).run(batch_invariant=True, fast_accum=True)
    for m in (1, 9, 129):
        rows = slice(m - 1, None, -1)
        part = Gemm(device, layer.rows(rows)).run(batch_invariant=True, fast_accum=True)
        assert_same_bits(part, together[rows], f"rows {rows} on their own")


@each_scaling
def test_too_little_scratch(device, scaling):
    check_with_least_scratch(device, mixture(random_ids(20, 2, 4), 4, scaling))
