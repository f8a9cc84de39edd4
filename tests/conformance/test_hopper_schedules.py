"""Ways in which Hopper's kernels spread their tiles, and which only wide problems reach."""

import pytest

from fp8mm import _library
from fp8mm._check.layers import make_layer
from fp8mm._check.placement import PADDED
from fp8mm._check.variants import Forcing


@pytest.fixture
def forcing(device, kernel, kind):
    if not kernel.name.startswith(("sm90_dense", "sm90_block", "sm90_sparse")):
        pytest.skip("this is no Hopper kernel")
    return Forcing(device, kernel, kind)


def test_a_block_with_more_tiles_than_its_loader_knows_at_a_time(forcing):
    """Whole tiles, which may overlap the next one's products, are mixed with the ends of groups."""
    m, n, k = forcing.kernel.tile_m, forcing.kernel.tile_n, forcing.kernel.tile_k
    if forcing.kind.startswith("grouped"):
        shape, choices = (6 * m, 12 * n + 8), {"group_sizes": [2 * m + 1, 0, m, 3]}
    elif forcing.kind.startswith("batched"):
        shape, choices = (m + 1, 12 * n + 8), {"batch": 3}
    else:
        shape, choices = (m + 1, 37 * n + 8), {}
    problem = forcing.problem(*shape, 2 * k + 16, out_dtype="bfloat16", **choices)
    forcing.check(problem, {"max_sms": 2}, {"max_sms": 4, "constant_weights": True})
    if forcing.main:
        forcing.check(make_layer(problem, residual_dtype="bfloat16"), {"max_sms": 2}, residual=PADDED)
    assert all(runs for name, runs in forcing.runs.items() if name.endswith("x1"))


@pytest.mark.parametrize("rows_per_unit", [40, 100, 170])
def test_narrow_tiles_at_widths_where_they_take_fewer_rows(forcing, rows_per_unit):
    """Each width is more than half a wave of whole tiles, but no whole number of waves."""
    kernel = forcing.kernel
    if kernel.tile_m > 64 or kernel.tile_n > 64 or not forcing.main:
        pytest.skip("the tile is wide")
    n = _library.device_info(forcing.device).units * rows_per_unit // 32 * 32
    for m, less, out_dtype in ((kernel.tile_m - 1, 3, "bfloat16"), (1, 0, "float32")):
        problem = forcing.problem(m, n - less, kernel.tile_k + 16, out_dtype=out_dtype)
        forcing.check(problem, {}, {"constant_weights": True})
    layer = make_layer(problem, residual_dtype="float32", output_activation="swiglu")
    forcing.check(layer, residual=PADDED)
    assert forcing.runs[f"{kernel.name}/1x1x1"] >= 4
