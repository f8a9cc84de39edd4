"""Seeded layers, made from products."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fp8mm import reference
from fp8mm._check.description import Norm
from fp8mm._check.dtypes import FORMATS, NAMES, Array, cast
from fp8mm._check.layer import Layer
from fp8mm._check.problem import Problem
from fp8mm._check.problems import make_problem
from fp8mm.reference._activations import GATED

# A format's largest value over a power of two. Rows of small multiples of it are quantised exactly.
_UNITS = {False: 448 / 128, True: 240 / 128}
_BIAS_STEP = 1 / 32


def make_layer(
    problem: Problem,
    x_dtype: str | None = None,
    *,
    residual_dtype: str | None = None,
    norm_dtype: str | None = None,
    **options: Any,
) -> Layer:
    """The product as a layer whose results are near 1, where the activations differ most.

    With `x_dtype`, x is the values of `a` as floats. `options` are fields of the layer.
    """
    layer = Layer(**{each.name: getattr(problem, each.name) for each in fields(problem)} | options)
    rng, k = np.random.default_rng(layer.shape), layer.shape[2]
    shrink = 2.0 ** -round(math.log2(k + 1) / 2 + 3)
    changes: dict[str, Any] = {"b_scale": _times(layer.b_scale, shrink)}
    if layer.bias is not None and layer.accuracy == "exact":
        changes["bias"] = _times(layer.bias, _BIAS_STEP)
    if x_dtype:
        x = layer.operand("a")
        x = reference.dequantize(x) if NAMES[layer.a.dtype] in FORMATS else x.astype(np.float32)
        x = np.concatenate([x, x[..., ::-1]], axis=-1) if layer.activation in GATED else x
        changes |= {
            "a": cast(x * _UNITS["fnuz" in NAMES[layer.b.dtype]], x_dtype),
            "a_scale": None,
            "a_block": None,
        }
    if norm_dtype:
        changes["norm"] = Norm(cast(rng.choice([-2, -1, 1, 2], k), norm_dtype), eps=0.25)
    if residual_dtype:
        changes["residual"] = cast(rng.integers(-64, 65, layer.out_shape) * _BIAS_STEP, residual_dtype)
    if layer.masked and layer.group_sizes is not None:
        x = changes.get("a", layer.a).copy()
        x[np.arange(layer.shape[0]) >= layer.group_sizes[:, None]] = np.nan
        changes["a"] = x
    if layer.accuracy == "exact" and layer.activation not in (None, "relu"):
        changes["accuracy"] = "any"
    elif layer.accuracy == "exact" and (norm_dtype or layer.norm):
        changes["accuracy"] = "float32"
    return replace(layer, **changes)


def make_feed_forward(
    m: int,
    n: int,
    k: int,
    hidden: int,
    activation: str | None = "swiglu",
    kinds: Sequence[str] = ("rows", "rows"),
    x_dtype: str = "bfloat16",
    *,
    expert_ids: Array | None = None,
    experts: int = 0,
    down_options: dict[str, Any] | None = None,
    choices: dict[str, Any] | None = None,
    **options: Any,
) -> Layer:
    """A feed-forward block, or with `expert_ids` a mixture of experts.

    In a mixture, the experts that no token chose and the weights of invalid ids are NaN, so that using them
    shows. `kinds` are the single kinds of the two products. `choices` go to `make_problem`, and the other
    options to `make_layer`.
    """
    choices = {"out_dtype": "float32" if x_dtype == "float64" else x_dtype} | (choices or {})
    shapes = (m, hidden * (1 + (activation in GATED)), k), (0, n, hidden)
    if expert_ids is not None:
        valid = (expert_ids >= 0) & (expert_ids < experts)
        choices["group_sizes"] = np.bincount(expert_ids[valid], minlength=experts).clip(0, 1) * m
        weights = np.random.default_rng(m).integers(-8, 17, expert_ids.shape) / 8
        options |= {
            "expert_ids": expert_ids,
            "expert_weights": cast(np.where(valid, weights, np.nan), x_dtype),
        }
        kinds = [f"grouped_{kind}" for kind in kinds]
    up, down = (
        replace(make_problem(*shape, kind=kind, **choices), group_sizes=None)
        for shape, kind in zip(shapes, kinds, strict=True)
    )
    second = make_layer(down, **down_options or {})
    return make_layer(up, x_dtype, output_activation=activation, down=second, **options)


def random_ids(tokens: int, top: int, experts: int, dtype: str = "int32") -> Array:
    """Expert ids that may repeat within a token. A few are -1 or `experts`, and so invalid."""
    return np.random.default_rng([tokens, top]).integers(-1, experts + 1, (tokens, top)).astype(dtype)


def _times(values: Array, factor: float) -> Array:
    return cast(values.astype(np.float32) * factor, NAMES[values.dtype])
