"""The compiled passes around a product, at the sizes where waves of 64 lanes take another path."""

import numpy as np
import pytest

from fp8mm._check.dtypes import FLOATS
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.layers import make_feed_forward, make_layer, random_ids
from fp8mm._check.placement import COLUMN_MAJOR, CONTIGUOUS, MISALIGNED
from fp8mm._check.quantizing import check_quantize_bounds, check_sparsify_bounds, make_prologue
from hip.harness import NATIVE_FORMAT, native_problem
from support.variations import all_arrays_in


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("cols", [7, 2176, 16_512])
def test_a_norm_in_one_wave_in_several_and_past_the_registers(gpu, dtype, cols):
    x, norm = make_prologue("norm", 2, cols, dtype)
    for block in ("row", (1, 128), "tensor"):
        check_quantize_bounds(gpu, x, block=block, format=NATIVE_FORMAT[gpu], **norm)
    check_sparsify_bounds(gpu, x, **norm)


@pytest.mark.parametrize("layout", [CONTIGUOUS, MISALIGNED, COLUMN_MAJOR], ids=repr)
@pytest.mark.parametrize("kind", ["weight_only", "weight_only_blocks"])
def test_transforms_around_a_weight_only_product(gpu, kind, layout):
    problem = native_problem(gpu, 3, 74, 136, kind=kind)
    for prologue in ({"norm_dtype": "float16"}, {"activation": "geglu"}, {"activation": "gelu"}):
        layer = make_layer(
            problem, "bfloat16", output_activation="swiglu", residual_dtype="float32", **prologue
        )
        CheckedGemm(gpu, layer, **all_arrays_in(layer, layout)).check()


@pytest.mark.parametrize(
    ("tokens", "top", "experts", "dtype"), [(1, 9, 4, "int32"), (150, 2, 3, "int64"), (3, 2, 2100, "int32")]
)
def test_routing_in_one_block_in_several_and_over_two_windows(gpu, tokens, top, experts, dtype):
    ids = random_ids(tokens, top, experts, dtype)
    ids[0, :2] = experts - 1, np.iinfo(dtype).max
    choices = {"formats": (NATIVE_FORMAT[gpu],) * 2}
    layer = make_feed_forward(
        tokens, 16, 16, 16, "relu", expert_ids=ids, experts=experts, choices=choices, residual_dtype="float32"
    )
    for layout in (CONTIGUOUS, COLUMN_MAJOR):
        CheckedGemm(gpu, layer, expert_ids=layout).check()
