"""The layers that a kernel is forced on. It fuses what it can of them, and passes do the rest."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fp8mm._check.intake import long_k
from fp8mm._check.layer import Layer
from fp8mm._check.layers import make_feed_forward, make_layer, random_ids
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, Layout
from fp8mm._check.problems import single_kind
from fp8mm._check.variants import Forcing
from fp8mm._runtime import round_up

_BLOCK = 128
# A float x is never quantised to these kinds.
_FROM_FP8 = ("sparse_a", "a_blocks", "selective")


class Case(NamedTuple):
    layer: Layer
    layouts: dict[str, Layout] = {}  # noqa: RUF012
    options: dict[str, Any] = {}  # noqa: RUF012


def check_cases(forcing: Forcing, cases: list[Case]) -> None:
    for layer, layouts, options in cases:
        forcing.check(layer, options, **{"residual": PADDED} | layouts)


def epilogues(forcing: Forcing) -> Iterator[Case]:
    """Layers with activations and residuals.

    The first has both a gate and a residual, and a k that is long enough for every schedule.
    """
    m, n, long = forcing.kernel.tile_m, forcing.kernel.tile_n, long_k(forcing.kernel)
    short, adds = forcing.intake.short_k + _BLOCK, not forcing.kind.startswith("grouped")

    def layer(m: int, n: int, k: int, activation: str | None, residual: str | None, **choices: Any) -> Layer:
        in_place = ("residual",) if adds and residual == choices.get("out_dtype") else ()
        problem = forcing.problem(m, round_up(n, 2 * forcing.intake.n_step), k, **choices)
        residual = residual if adds else None
        return make_layer(problem, residual_dtype=residual, output_activation=activation, in_place=in_place)

    # In the gated cases, the up rows start inside a tile and a block of scales, then on a block's edge, and
    # then on an odd row.
    yield Case(layer(m + 1, 2 * (n + 8), long, "swiglu", "bfloat16", out_dtype="bfloat16"))
    yield Case(layer(m + 1, n + 8, long, "relu", "float32", out_dtype="float16"))
    whole = 2 * round_up(n + 1, _BLOCK)
    yield Case(layer(2 * m + 1, whole, short, "swiglu", None, out_dtype="bfloat16"), {}, {"max_sms": 2})
    yield Case(layer(max(m - 1, 1), n + 6, short, "geglu", "float16", out_dtype="float32"), {"d": MISALIGNED})
    yield Case(layer(2 * m + 1, 2 * n + 8, short, None, "bfloat16", out_dtype="bfloat16"), {}, {"max_sms": 2})
    yield Case(layer(m, n + 2, short, "relu2", "bfloat16", out_dtype="float32"), {"residual": COLUMN_MAJOR})
    yield Case(layer(1, n, short, "gelu", "float32", out_dtype="float32", scale_dtypes=("e8m0", "e8m0")))
    yield Case(layer(m, n, short, "gelu_tanh", None, out_dtype="float32"))
    yield Case(layer(m, n, short, "silu", "float32", out_dtype="bfloat16"), {"residual": MISALIGNED})


def masks(forcing: Forcing) -> Iterator[Case]:
    m, n = forcing.kernel.tile_m, forcing.kernel.tile_n
    if not forcing.kind.startswith("batched"):
        return
    for sizes, k, masked, activation in [
        (np.array([m + 1, -1, 2**40, 1]), long_k(forcing.kernel), "kept", None),
        (np.array([0, m, max(m - 1, 1)], np.int32), forcing.intake.short_k, "zeroed", "swiglu"),
    ]:
        problem = forcing.problem(
            2 * m + 1, round_up(n + 1, 2 * max(forcing.intake.n_step, 8)), k, batch=len(sizes)
        )
        yield Case(make_layer(problem, group_sizes=sizes, masked=masked, output_activation=activation))


def prologues(forcing: Forcing) -> Iterator[Case]:
    """Layers with a float x, including some where many tiles read x and the result then overwrites it."""
    if single_kind(forcing.kind) in _FROM_FP8 or not (formats := _formats_from_floats(forcing)):
        return
    # With only one block along k, block scales would be row scales.
    side, dtype = round_up(max(2 * forcing.kernel.tile_n, _BLOCK) + 1, _BLOCK), "bfloat16"
    choices: dict[str, Any] = {"formats": formats, "out_dtype": dtype}
    for m, norm in ((1, dtype), (forcing.kernel.tile_m + 1, None)):
        layer = make_layer(forcing.problem(m, side, side, **choices), dtype, norm_dtype=norm)
        if layer.group_sizes is None:
            layer = replace(layer, residual=layer.a, in_place=("a", "residual"))
        yield Case(layer, {}, {"max_sms": 2})
    yield Case(make_layer(forcing.problem(3, side, side, **choices), dtype, activation="swiglu"))


def blocks(forcing: Forcing) -> Iterator[Case]:
    """Both products of a feed-forward block or, on a kernel for groups, of a mixture of experts."""
    kind, formats = single_kind(forcing.kind), _formats_from_floats(forcing)
    if kind in _FROM_FP8 or forcing.kind.startswith("batched") or not formats:
        return
    m, n, k = forcing.kernel.tile_m + 1, forcing.kernel.tile_n + 8, round_up(forcing.intake.short_k, _BLOCK)
    options: dict[str, Any] = {"choices": {"formats": formats}, "residual_dtype": "bfloat16"}
    if forcing.kind.startswith("grouped"):
        options |= {"expert_ids": random_ids(m, 3, 3), "experts": 3}
    for hidden, activation in ((k + _BLOCK, "swiglu"), (k + 16, "relu2")):
        layer = make_feed_forward(
            m, round_up(n, forcing.intake.n_step), k, hidden, activation, (kind, kind), **options
        )
        yield Case(layer, {"down_b": PADDED} if kind != "columns" else {})


SOURCES = (epilogues, masks, prologues, blocks)


def _formats_from_floats(forcing: Forcing) -> tuple[str, str] | None:
    """A pair of formats that the kernel takes and that a bfloat16 x can end up in, or None."""
    usual = [("bfloat16", "e4m3"), ("bfloat16", "e4m3fnuz"), ("e4m3", "e4m3"), ("e4m3fnuz", "e4m3fnuz")]
    return next((pair for pair in usual if pair in forcing.formats), None)
