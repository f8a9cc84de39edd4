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
from fp8mm._training.layers import Options
from fp8mm._training.recipes import BLOCK, RECIPES
from fp8mm.jax._contraction import Contraction
from fp8mm.jax._reverse_mode import reverse_mode_only
from fp8mm.jax._sum_by_groups import sum_by_groups
from fp8mm.jax._varying import varying_alike

Array = jax.Array

# Each part of x.T keeps scales of its own. So once the earlier dimensions of rows could take every device, a
# later one is split at most this often.
_FEW_PARTS = 16


class _Form(NamedTuple):
    options: Options
    x_dtype: Any
    format: str
    axes: Contraction


def product(
    x: Array,
    w: Array | Quantized,
    bias: Array | None,
    sizes: Array | None,
    options: Options,
    axes: Contraction | None = None,
) -> Array:
    """As `Layers.product`. If `w` is float, no array may be sharded along an explicit mesh axis."""
    axes = axes or Contraction(m=x.ndim - 1)
    if isinstance(w, Quantized):
        y: Array = _jitted(x, jax.lax.stop_gradient(w), bias, sizes, _Form(options, x.dtype, w.format, axes))
        return y
    g, m, k = axes.sizes(x, "gmk").values()
    if not _can_cut(m, options.recipe):
        x, axes = x.reshape(*g, math.prod(m), *k), axes._replace(m=1)
    y = _jitted(x, w, bias, sizes, _Form(options, x.dtype, _encodings.native_format(w), axes))
    return y.reshape(*g, *m, *y.shape[axes.g + axes.m :])


def _can_cut(m: tuple[int, ...], recipe: str) -> bool:
    """Whether x.T can be kept in parts along these dimensions of rows, with no block of scales across two."""
    return bool(m) and 0 not in m and (RECIPES[recipe].activations == "row" or m[-1] % BLOCK == 0)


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
    (dtype, _, fast_accum), block, axes = form.options, RECIPES[form.options.recipe].weights, form.axes

    def multiply(x: Array, w: Array, bias: Array | None, sizes: Array | None) -> list[Array]:
        q = (
            quantize_transposed(w, form.format, block)
            if axes.is_transposed
            else fp8mm.quantize(w, block=block, format=form.format)
        )
        return [_multiply(x, q, bias, sizes, dtype, fast_accum)]

    def multiply_dense(x: Array, w: Array, bias: Array | None = None) -> list[Array]:
        (y,) = axes.on_matrices(lambda x, w: multiply(x, w, bias, None), (x, "gmk"), (w, axes.weight))
        return [y.reshape(*x.shape[: axes.g + axes.m], *axes.sizes(w, axes.weight)["n"])]

    k, n, weight = axes.names("k"), axes.names("n"), axes.names(axes.weight)
    if sizes is not None:
        rule = Rule([(None, *k), (None, *weight), (None,)], [(None, *n)], k)
        results = over_any_axes(lambda x, w, sizes: multiply(x, w, None, sizes), rule, x, w, sizes)
    elif bias is not None:
        rule = Rule([axes.names("gmk"), weight, n], [axes.names("gmn")], k, addends=(2,))
        results = over_any_axes(multiply_dense, rule, x, w, bias)
    else:
        rule = Rule([axes.names("gmk"), weight], [axes.names("gmn")], k)
        results = over_any_axes(multiply_dense, rule, x, w)
    y: Array = results[0]
    return y


def _forward(x: Array, w: Array, bias: Array | None, sizes: Array | None, form: _Form) -> tuple[Array, Any]:
    # Quantising x.T now halves what is kept for the backward pass. XLA drops it if the weight is fixed.
    return _trainable(x, w, bias, sizes, form), (_kept(x, sizes, form), w, bias, sizes)


def _uncut(array: Array, sizes: Array | None, form: _Form) -> tuple[str, ...]:
    """The names of the dimensions of rows, of x or of dy, if they have to stay whole."""
    m = form.axes.sizes(array, "gm")["m"]
    return () if sizes is None and _can_cut(m, form.options.recipe) else form.axes.names("m")


def _finest_split(m: tuple[int, ...]) -> list[int]:
    """The most parts that each of these dimensions of rows may be split into."""
    devices = jax.device_count()
    parts: list[int] = []
    for size in m:
        parts.append(math.gcd(size, devices, _FEW_PARTS * max(devices // math.prod(parts), 1)))
    return parts


def _kept(x: Array, sizes: Array | None, form: _Form) -> tuple[Array, ...]:
    """The FP8 data and scales of x.T, which the backward pass needs.

    XLA may still split x along M, and each device then has row scales of its own. So the scales have one
    column for each part of the finest possible split, and a device repeats its scales in all of its columns.
    """
    block, axes, uncut = RECIPES[form.options.recipe].activations, form.axes, _uncut(x, sizes, form)
    whole = axes.sizes(x, "gm")["m"]
    parts = _finest_split(whole) if not uncut and may_be_sharded() else None

    def quantize_matrix(x: Array) -> list[Array]:
        q = quantize_transposed(x, form.format, block)
        return [q.data, q.scale]

    def quantize(x: Array) -> list[Array]:
        g, m, k = axes.sizes(x, "gmk").values()
        codes, scale = axes.on_matrices(quantize_matrix, (x, "gmk"))
        if block != "row":
            scale = scale.reshape(*g, *k, *m[:-1], scale.shape[-1] // math.prod(m[:-1]))
        else:
            scale = scale.reshape(*g, *k, *(1 for _ in m))
            if parts:
                own = (count * size // total for count, size, total in zip(parts, m, whole, strict=True))
                scale = jnp.broadcast_to(scale, (*g, *k, *own))
        return [codes.reshape(*g, *k, *m), scale]

    rule = Rule([axes.names("gmk")], [axes.names("gkm")] * 2).without(*uncut)
    return tuple(over_any_axes(quantize, rule, x))


def _backward(form: _Form, kept: Any, dy: Array) -> tuple[Array | None, ...]:
    # A scale can't vary along a sum. The backward products sum over N and M, so they quantise their operands
    # anew.
    x_transposed, w, bias, sizes = kept
    options = Options(form.x_dtype, form.options.recipe, False)
    dx = _with_floats(dy, w, None, sizes, form._replace(options=options, axes=form.axes.backward()))
    return dx, _weight_gradient(dy, x_transposed, sizes, w.dtype, form), _bias_gradient(dy, bias), None


def _with_one_scale(codes: Array, scale: Array, rank: int) -> tuple[Array, Array]:
    """Rescales the parts of the last `rank` dimensions to their largest scale.

    It changes nothing unless XLA has joined parts that were apart in the forward pass.
    """
    largest = scale.max(tuple(range(-rank, 0)), keepdims=True)
    factor = scale / largest
    for axis in range(-rank, 0):
        factor = jnp.repeat(factor, codes.shape[axis] // scale.shape[axis], axis)
    return (codes.astype(jnp.float32) * factor).astype(codes.dtype), largest


def _weight_gradient(
    dy: Array, kept: tuple[Array, ...], sizes: Array | None, dtype: Any, form: _Form
) -> Array:
    block, axes = RECIPES[form.options.recipe].activations, form.axes

    def multiply_matrices(dy: Array, codes: Array, scale: Array, sizes: Array | None = None) -> list[Array]:
        a = quantize_transposed(dy, form.format, block)
        b = assemble(codes, scale[:, :1] if block == "row" else scale, block, form.format)
        if sizes is not None:
            return [sum_by_groups(a, b, sizes, dtype)]
        return [fp8mm.linear(*((b, a) if axes.is_transposed else (a, b)), out_dtype=dtype)]

    def multiply(dy: Array, codes: Array, scale: Array) -> list[Array]:
        (dweight,) = axes.on_matrices(multiply_matrices, (dy, "gmn"), (codes, "gkm"), (scale, "gkm"))
        shape = axes.sizes(dy, "gmn") | axes.sizes(codes, "gk")
        return [dweight.reshape([size for role in axes.weight for size in shape[role]])]

    def multiply_shards(dy: Array, codes: Array, scale: Array) -> list[Array]:
        if block == "row" and math.prod(scale.shape[-axes.m :]) > 1:
            codes, scale = _with_one_scale(codes, scale, axes.m)
        return multiply(dy, codes, scale)

    operands = [axes.names(roles) for roles in ("gmn", "gkm", "gkm")]
    uncut = _uncut(dy, sizes, form)
    if sizes is None:
        rule = Rule(operands, [axes.names(axes.weight)], axes.names("m")).without(*uncut)
        results = over_any_axes(multiply_shards, rule, dy, *kept, alone=multiply)
    else:
        rule = Rule([*operands, (None,)], [(None, *axes.names("nk"))]).without(*uncut)
        results = over_any_axes(multiply_matrices, rule, dy, *kept, sizes)
    dweight: Array = results[0]
    return dweight


_trainable.defvjp(_forward, _backward)
