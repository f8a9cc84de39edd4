"""The product of every trainable layer, and its gradients, which treat rounding as the identity."""

import copy
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import fp8mm
from fp8mm import Quantized, _encodings
from fp8mm._frameworks.jax_sharding import Rule, may_be_sharded, over_any_axes
from fp8mm._quantize import quantize_transposed
from fp8mm._quantized import assemble
from fp8mm._training.frozen import backward_operands
from fp8mm._training.layers import Options, as_rows
from fp8mm._training.recipes import BLOCK, RECIPES
from fp8mm.jax._reverse_mode import reverse_mode_only
from fp8mm.jax._sum_by_groups import sum_by_groups
from fp8mm.jax._varying import varying_alike

Array = jax.Array


class _Form(NamedTuple):
    options: Options
    x_dtype: Any
    format: str
    is_transposed: bool  # Whether the weight is [K, N].


def product(
    x: Array,
    w: Array | Quantized,
    bias: Array | None,
    sizes: Array | None,
    options: Options,
    is_transposed: bool = False,
) -> Array:
    """As `Layers.product`. If `w` is float, no array may be sharded along an explicit mesh axis."""
    if isinstance(w, Quantized):
        y: Array = _jitted(x, jax.lax.stop_gradient(w), bias, sizes, _Form(options, x.dtype, w.format, False))
        return y
    y = _jitted(
        as_rows(x), w, bias, sizes, _Form(options, x.dtype, _encodings.native_format(w), is_transposed)
    )
    return y.reshape(*x.shape[:-1], y.shape[-1])


@functools.partial(jax.jit, static_argnums=4)
def _jitted(x: Array, w: Any, bias: Array | None, sizes: Array | None, form: _Form) -> Any:
    x, bias = jax.tree.map(reverse_mode_only, (x, bias))
    if isinstance(w, Quantized):
        return _frozen(*varying_alike((x, w, bias, sizes)), form, *(_sharding(each) for each in (x, bias)))
    return _trainable(*varying_alike((x, reverse_mode_only(w), bias, sizes)), form)


def _sharding(array: Array | None) -> Any:
    """The sharding that the array's gradient must have, or None if its mesh has no explicit axes."""
    sharding = None if array is None else jax.typeof(array).sharding
    return sharding if sharding is not None and sharding.mesh.explicit_axes else None


def _multiply(
    x: Any, w: Quantized, bias: Array | None, sizes: Array | None, dtype: Any, fast_accum: bool
) -> Any:
    if sizes is None:
        return fp8mm.linear(x, w, bias, out_dtype=dtype, fast_accum=fast_accum)
    return fp8mm.grouped_linear(x, w, sizes, out_dtype=dtype, fast_accum=fast_accum)


def _bias_gradient(dy: Array, bias: Array | None) -> Array | None:
    return None if bias is None else dy.sum(tuple(range(dy.ndim - 1)), dtype=jnp.float32).astype(bias.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5, 6))
def _frozen(
    x: Array, w: Quantized, bias: Array | None, sizes: Array | None, form: _Form, *shardings: Any
) -> Any:
    return _multiply(x, w, bias, sizes, form.options.dtype, form.options.fast_accum)


def _frozen_backward(
    form: _Form, x_sharding: Any, bias_sharding: Any, kept: Any, dy: Array
) -> tuple[Any, ...]:
    def placed(gradient: Any, sharding: Any) -> Any:
        return gradient if sharding is None else jax.sharding.reshard(gradient, sharding)  # type: ignore[no-untyped-call]

    w, bias, sizes = kept
    if w.block == "row" and w.scale.size > 1 and sizes is None and (ours := _sharding(dy)) is not None:
        # These scales multiply the columns of dy, so they must be split as those are.
        w = copy.copy(w)
        columns = jax.P(ours.spec[-1])  # type: ignore[no-untyped-call]
        w.scale = placed(w.scale.reshape(-1), ours.update(spec=columns))
    dx = _multiply(*backward_operands(jnp, dy, w, sizes), None, sizes, form.x_dtype, False)
    return placed(dx, x_sharding), None, placed(_bias_gradient(dy, bias), bias_sharding), None


_frozen.defvjp(lambda x, *rest: (_frozen(x, *rest), rest[:3]), _frozen_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _trainable(x: Array, w: Array, bias: Array | None, sizes: Array | None, form: _Form) -> Array:
    return _with_floats(x, w, bias, sizes, form)


def _with_floats(x: Array, w: Array, bias: Array | None, sizes: Array | None, form: _Form) -> Array:
    """The product with a float weight. Each device quantises its own shards of both operands."""
    (dtype, _, fast_accum), block = form.options, RECIPES[form.options.recipe].weights

    def multiply(x: Array, w: Array, third: Array | None = None) -> list[Array]:
        q = (
            quantize_transposed(w, form.format, block)
            if form.is_transposed
            else fp8mm.quantize(w, block=block, format=form.format)
        )
        return [_multiply(x, q, third, third if w.ndim == 3 else None, dtype, fast_accum)]

    matrix = ("k", "n") if form.is_transposed else ("n", "k")
    if sizes is not None:
        rule = Rule([(None, "k"), (None, *matrix), (None,)], [(None, "n")], ("k",))
    elif bias is not None:
        rule = Rule([("m", "k"), matrix, ("n",)], [("m", "n")], ("k",), addends=(2,))
    else:
        rule = Rule([("m", "k"), matrix], [("m", "n")], ("k",))
    y: Array = over_any_axes(multiply, rule, *jax.tree.leaves((x, w, bias, sizes)))[0]
    return y


def _forward(x: Array, w: Array, bias: Array | None, sizes: Array | None, form: _Form) -> tuple[Array, Any]:
    # Quantising x.T now halves what is kept for the backward pass. XLA drops it if the weight is fixed.
    return _trainable(x, w, bias, sizes, form), (_kept(x, sizes is None, form), w, bias, sizes)


def _kept(x: Array, is_dense: bool, form: _Form) -> tuple[Array, ...]:
    """The FP8 data and scales of x.T, which the backward pass needs.

    XLA may still split x along M, and each device then has row scales of its own. So the scales have one
    column for each part of the finest possible split, and a device repeats its scales in all of its columns.
    """
    block, rows = RECIPES[form.options.recipe].activations, x.shape[0]
    is_cuttable = is_dense and rows > 0 and (block == "row" or rows % BLOCK == 0)
    parts = math.gcd(rows, jax.device_count()) if is_cuttable and block == "row" and may_be_sharded() else 1

    def quantize(x: Array) -> list[Array]:
        q = quantize_transposed(x, form.format, block)
        return [q.data, jnp.tile(q.scale, (1, parts * x.shape[0] // rows)) if parts > 1 else q.scale]

    m = "m" if is_cuttable else None
    return tuple(over_any_axes(quantize, Rule([(m, "k")], [("k", m), ("k", m)]), x))


def _backward(form: _Form, kept: Any, dy: Array) -> tuple[Array | None, ...]:
    # A scale can't vary along a sum. The backward products sum over N and M, so they quantise their operands
    # anew.
    x_transposed, w, bias, sizes = kept
    options = Options(form.x_dtype, form.options.recipe, False)
    dx = _with_floats(
        dy, w, None, sizes, form._replace(options=options, is_transposed=not form.is_transposed)
    )
    return dx, _weight_gradient(dy, x_transposed, sizes, w.dtype, form), _bias_gradient(dy, bias), None


def _weight_gradient(
    dy: Array, kept: tuple[Array, ...], sizes: Array | None, dtype: Any, form: _Form
) -> Array:
    block = RECIPES[form.options.recipe].activations

    def multiply(dy: Array, codes: Array, scale: Array, sizes: Array | None = None) -> list[Array]:
        a = quantize_transposed(dy, form.format, block)
        b = assemble(codes, scale[:, :1] if block == "row" else scale, block, form.format)
        if sizes is not None:
            return [sum_by_groups(a, b, sizes, dtype)]
        return [fp8mm.linear(*((b, a) if form.is_transposed else (a, b)), out_dtype=dtype)]

    def multiply_shards(dy: Array, codes: Array, scale: Array, sizes: Array | None = None) -> list[Array]:
        if block == "row" and scale.shape[1] > 1:
            # Rescales the parts of M to one scale for each row. It changes nothing unless XLA has joined
            # parts that were apart in the forward pass.
            largest = scale.max(1, keepdims=True)
            values = codes.reshape(*scale.shape, codes.shape[1] // scale.shape[1]).astype(jnp.float32)
            codes, scale = (
                (values * (scale / largest)[..., None]).astype(codes.dtype).reshape(codes.shape),
                largest,
            )
        return multiply(dy, codes, scale, sizes)

    m = "m" if sizes is None and (block == "row" or dy.shape[0] % BLOCK == 0) else None
    operands = [(m, "n"), ("k", m), ("k", m)]
    if sizes is None:
        rule = Rule(operands, [("k", "n") if form.is_transposed else ("n", "k")], ("m",))
    else:
        rule = Rule([*operands, (None,)], [(None, "n", "k")])
    dweight: Array = over_any_axes(
        multiply_shards, rule, *jax.tree.leaves((dy, kept, sizes)), alone=multiply
    )[0]
    return dweight


_trainable.defvjp(_forward, _backward)
