"""Block scales, groups, gathered rows, fused epilogues and the split of k, in the CK kernels' machine code.

`info --check` forces each kernel through these on gfx942. These tests add gfx950, and the edges.
"""

import itertools

import numpy as np
import pytest

from fp8mm._check import fusing
from fp8mm._check.compare import assert_same_bits
from fp8mm._check.gemm import CheckedGemm, Gemm, Query
from fp8mm._check.layers import make_feed_forward, make_layer, random_ids
from fp8mm._check.variants import Forcing
from hip.harness import GFX950, NATIVE_FORMAT, ck_kernels, native_problem


def kind_of(ck):
    return "blocks" if "block" in ck.name else "rows"


def test_a_gate_a_residual_a_mask_and_gathered_experts(any_ck):
    kind = kind_of(any_ck)
    problem = native_problem(GFX950, any_ck.tile_m + 1, any_ck.tile_n + 18, 400, kind=kind)
    gated = make_layer(problem, output_activation="swiglu", residual_dtype="bfloat16")
    CheckedGemm(GFX950, gated).check(kernel=any_ck.name)

    masked = Forcing(GFX950, any_ck, f"batched_{kind}", [any_ck.name])
    fusing.check_cases(masked, list(fusing.masks(masked))[1:])
    masked.assert_each_ran(1)

    experts = make_feed_forward(
        9, 24, 256, 256, "geglu", (kind, kind), expert_ids=random_ids(9, 2, 3), experts=3
    )
    CheckedGemm(GFX950, experts).check(kernel=any_ck.name)


def test_groups_and_the_rows_past_them(gpu, any_ck):
    sizes = np.zeros(70, np.int32)
    sizes[[0, 3, 63, 64, 69]] = 1, -4, any_ck.tile_m + 1, 2, 5
    problem = native_problem(
        gpu, any_ck.tile_m + 12, 24, 144, kind=f"grouped_{kind_of(any_ck)}", group_sizes=sizes
    )
    CheckedGemm(gpu, problem).check(kernel=any_ck.name)


def test_block_scales_at_every_count_of_steps(gpu):
    for ck, steps in itertools.product(ck_kernels("ck_block"), range(2, 10)):
        types = {"scale_dtypes": (("float32", "bfloat16", "e8m0")[steps % 3], "float32")}
        kind = ("blocks", "thin_blocks")[steps % 2]
        problem = native_problem(gpu, 5, 19, steps * 128 - steps % 2 * 48, kind=kind, **types)
        CheckedGemm(gpu, problem).check(kernel=ck.variants[0])


def test_every_split_of_k_is_right_and_repeats_its_bits(gpu):
    """The shorter k leaves some parts empty."""
    splitting = [ck for ck in ck_kernels("ck_") if len(ck.variants) > 1]
    assert {kind_of(ck) for ck in splitting} == {"rows", "blocks"}
    for ck, steps in itertools.product(splitting, (2, 9)):
        gemm = CheckedGemm(gpu, native_problem(gpu, 3, 21, steps * ck.tile_k + 16, "normal", kind_of(ck)))
        results = [gemm.check(kernel=variant) for variant in ck.variants]
        assert_same_bits(gemm.run(kernel=ck.variants[-1]), results[-1], ck.name)


def test_a_narrow_layer_splits_k_in_decode(gpu):
    query = Query(gpu, native_problem(gpu, 1, 512, 16384))
    assert "/split" in query.chosen_kernel() and not query.chosen_kernel().endswith("/split1")


def test_block_kernels_give_the_same_bits(gpu):
    gemm = Gemm(gpu, native_problem(gpu, 20, 40, 528, "wide", "blocks"))
    first, *rest = (gemm.run(kernel=ck.name, batch_invariant=True) for ck in ck_kernels("ck_block"))
    assert rest
    for result in rest:
        assert_same_bits(result, first, "another tile")


@pytest.mark.parametrize("kind", ["rows", "blocks"])
@pytest.mark.parametrize("tokens", [1, 64, 2000])
def test_products_groups_and_feed_forward_take_ck_kernels(gpu, kind, tokens):
    choices = {"formats": (NATIVE_FORMAT[gpu],) * 2}
    experts = {"expert_ids": random_ids(tokens, 2, 4), "experts": 4}
    for problem in (
        native_problem(gpu, tokens, 1024, 1024, kind=kind),
        native_problem(gpu, tokens, 1024, 1024, kind=f"grouped_{kind}"),
        make_feed_forward(tokens, 1024, 1024, 1024, kinds=(kind, kind), choices=choices),
        make_feed_forward(tokens, 1024, 1024, 1024, kinds=(kind, kind), choices=choices, **experts),
    ):
        assert all(name.startswith("ck_") for name in Query(gpu, problem).chosen_kernel().split(",")), problem
