"""Runs a function on each device's shards. XLA can't see into a custom call, and would gather its operands.

A `Rule` names the dimensions of operands and results, as einsum does. Along a mesh's explicit axes the
shardings are known while tracing, and the function runs under shard_map. Along automatic axes XLA decides
later, and asks through custom_partitioning.
"""

import contextvars
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, PartitionSpec

from fp8mm._bindings import Array
from fp8mm._errors import Unsupported

Function = Callable[..., Sequence[Array]]
# A name for each dimension, or None for one that stays whole.
Names = tuple[str | None, ...]
# The axes of the mesh that each name is split over.
Splits = dict[str, tuple[Any, ...]]

_is_on_shards = contextvars.ContextVar("is_on_shards", default=False)


class Rule(NamedTuple):
    """Which dimensions of a function's operands and results go together, and how they may be split.

    A name is split only into parts that divide each of its dimensions, so blocks of scales stay whole.
    """

    operands: Sequence[Names]
    results: Sequence[Names]
    # A split along one of these names gives partial results, which are added up. Any other name that a result
    # lacks stays whole.
    summed: tuple[str, ...] = ()
    # The operands that are added to the result, which a sum must count once.
    addends: tuple[int, ...] = ()
    # (operand, name) for an operand that holds indices along a summed name. Each shard subtracts its own
    # start from them.
    indices: tuple[int, str] | None = None

    def without(self, *whole: str | None) -> "Rule":
        def erase(arrays: Sequence[Names]) -> list[Names]:
            return [tuple(None if name in whole else name for name in names) for names in arrays]

        return self._replace(operands=erase(self.operands), results=erase(self.results))


def is_on_shards() -> bool:
    """Whether the caller is a function that `over_any_axes` runs, whose arrays are one device's."""
    return _is_on_shards.get()


def may_be_sharded() -> bool:
    """Whether an array that is being traced could be spread over devices that XLA chooses."""
    mesh = jax.sharding.get_abstract_mesh()
    return not _is_on_shards.get() and AxisType.Manual not in mesh.axis_types and jax.device_count() > 1


def over_explicit_axes(function: Function, rule: Rule, *operands: Array) -> Sequence[Array]:
    """Calls `function`, which may be differentiated, with no operand sharded along an explicit axis."""
    shardings = [jax.typeof(operand).sharding for operand in operands]
    meshes = [sharding.mesh for sharding in shardings if any(sharding.spec)]
    if not meshes:
        return function(*operands)
    mesh, rule = meshes[0], _settled(rule)
    pieces = _pieces(rule.operands, operands)
    splits = _choose(rule, pieces, mesh, [sharding.spec for sharding in shardings], [])
    specs = [_spec(names, splits) for names in rule.operands]
    on_shards = jax.shard_map(
        _on_shards(function, rule, splits, mesh, operands),
        mesh=mesh,
        in_specs=tuple(specs),
        out_specs=tuple(_spec(names, splits) for names in rule.results),
        # An empty set means every axis that vmap hasn't taken.
        axis_names=set(mesh.explicit_axes if mesh.auto_axes or mesh.manual_axes else ()),
    )
    targets = [jax.NamedSharding(mesh, spec) for spec in specs]
    results: Sequence[Array] = on_shards(*jax.sharding.reshard(list(operands), targets))  # type: ignore[no-untyped-call]
    return results


def over_any_axes(
    function: Function, rule: Rule, *operands: Array, alone: Function | None = None
) -> Sequence[Array]:
    """Calls `function`, which has no derivative, on shards. On a single device `alone` may replace it."""
    meshes = [mesh for operand in operands if not (mesh := jax.typeof(operand).sharding.mesh).empty]
    is_explicit = any(AxisType.Auto not in mesh.axis_types for mesh in meshes)
    is_split = any(any(jax.typeof(operand).sharding.spec) for operand in operands)
    # An operand's type doesn't show the explicit axes that split a dimension which vmap has taken.
    if not any(mesh.explicit_axes for mesh in meshes) and not may_be_sharded():
        return _locally(function)(*operands)

    @jax.custom_batching.custom_vmap
    def call(*operands: Array) -> tuple[Array, ...]:
        if is_split or is_explicit:
            return tuple(over_explicit_axes(_locally(function), rule, *operands))
        return tuple(_over_automatic_axes(function, alone or function, _settled(rule), operands))

    def mapped(size: int, are_mapped: Sequence[bool], *operands: Array) -> tuple[Any, Any]:
        axes, name = tuple(0 if each else None for each in are_mapped), f"mapped{len(rule.results[0])}"
        wider = rule._replace(
            operands=[(name,) * each + names for each, names in zip(are_mapped, rule.operands, strict=True)],
            results=[(name, *names) for names in rule.results],
        )
        results = over_any_axes(
            jax.vmap(function, axes), wider, *operands, alone=alone and jax.vmap(alone, axes)
        )
        return tuple(results), (True,) * len(results)

    call.def_vmap(mapped)
    results: Sequence[Array] = call(*operands)
    return results


def _over_automatic_axes(function: Function, alone: Function, rule: Rule, operands: Sequence[Array]) -> Any:
    results = jax.eval_shape(_locally(alone), *operands)
    arrays = (*operands, *results)
    pieces = _pieces((*rule.operands, *rule.results), arrays)
    rule = rule.without(*(name for name, count in pieces.items() if count < 2))

    def partition(mesh: Any, given: Any, wanted: Any = ()) -> tuple[Any, ...]:
        if mesh.empty:
            # The program was given no mesh, so its shardings have no names.
            mesh = jax.sharding.Mesh(given[0].sharding._device_assignment, "devices")
        specs = [[_axes_that_split(each, mesh) for each in side] for side in (given, wanted)]
        splits = _choose(rule, pieces, mesh, *specs)
        sides = rule.results, rule.operands
        shardings = (tuple(jax.NamedSharding(mesh, _spec(names, splits)) for names in side) for side in sides)
        return mesh, _on_shards(_locally(function), rule, splits, mesh, arrays), *shardings

    call: Any = custom_partitioning(lambda *operands: _locally(alone)(*operands))  # type: ignore[no-untyped-call]
    text, sizes = _in_shardys_notation(rule, pieces, arrays)
    summed = tuple(name for name in rule.summed if pieces.get(name, 0) > 1)
    call.def_partition(
        partition,
        lambda mesh, given, _: partition(mesh, given)[2],
        decode_shardings=False,
        sharding_rule=text,
        reduction_factors=summed,
        **sizes,
    )
    guarded: Any = jax.custom_jvp(lambda *operands: call(*operands))
    guarded.defjvp(_refuse_derivatives)
    return guarded(*operands)


def _axes_that_split(array: Any, mesh: Any) -> list[tuple[Any, ...]]:
    """For each dimension of the array, the mesh's axes along which its shards differ, the outermost first.

    XLA may split a dimension over a part of an axis, as it does two blocks' scales over four devices. JAX's
    own conversion to a PartitionSpec fails on that.
    """
    if array.sharding is None:
        return []
    # Every split divides a dimension that has an element for each device.
    shards = array.sharding.devices_indices_map((mesh.size,) * array.ndim)
    dimensions = []
    for slices in zip(*(shards[device] for device in mesh.devices.flat), strict=True):
        starts = np.reshape([each.start or 0 for each in slices], mesh.devices.shape)
        spans = {axis: np.ptp(starts, index).max() for index, axis in enumerate(mesh.axis_names)}
        dimensions.append(tuple(sorted(filter(spans.get, spans), key=lambda axis: -spans[axis])))
    return dimensions


def _refuse_derivatives(primals: Any, tangents: Any) -> NoReturn:
    raise Unsupported(
        "a gradient from fp8mm has no gradient of its own; pass it through jax.lax.stop_gradient"
    )


def _locally(function: Function) -> Function:
    def call(*operands: Array) -> tuple[Array, ...]:
        token = _is_on_shards.set(True)
        try:
            return tuple(function(*operands))
        finally:
            _is_on_shards.reset(token)

    return call


def _on_shards(
    function: Function, rule: Rule, splits: Splits, mesh: Any, arrays: Sequence[Array]
) -> Function:
    summed = [name for name in rule.summed if splits.get(name)]
    # XLA keeps `call` until it compiles, so it must hold the arrays' sizes and not the tracers themselves.
    sizes = _pieces(rule.operands, arrays)

    def call(*shards: Array) -> tuple[Array, ...]:
        operands = list(shards)
        for index, name in itertools.product(rule.addends, summed):
            if name not in rule.operands[index]:
                operands[index] = jnp.where(jax.lax.axis_index(splits[name]) == 0, operands[index], 0)
        if rule.indices and rule.indices[1] in summed:
            index, name = rule.indices
            operands[index] -= jax.lax.axis_index(splits[name]) * (sizes[name] // _parts(mesh, splits[name]))
        results, axes = tuple(function(*operands)), tuple(axis for name in summed for axis in splits[name])
        return tuple(jax.lax.psum(result, axes) for result in results) if axes else results  # type: ignore[no-untyped-call]

    return call


def _settled(rule: Rule) -> Rule:
    names = {name for each in rule.operands for name in each} - set(rule.summed)
    return rule.without(*(name for name in names if not all(name in each for each in rule.results)))


def _pieces(dimensions: Iterable[Names], arrays: Sequence[Array]) -> dict[str, int]:
    """The most parts that each name can be split into."""
    pieces: dict[str, int] = {}
    for names, array in zip(dimensions, arrays, strict=False):
        for name, size in zip(names, array.shape, strict=True):
            if name is not None:
                pieces[name] = math.gcd(pieces.get(name, 0), size or 1)
    return pieces


def _choose(
    rule: Rule, pieces: dict[str, int], mesh: Any, given: Sequence[Any], wanted: Sequence[Any]
) -> Splits:
    """Assigns the mesh's axes to names, following the shardings that are `given` and `wanted`.

    A summed name that two operands split alike has first claim, then the results, then the operands.
    """

    def wishes(dimensions: Sequence[Names], specs: Sequence[Any]) -> list[tuple[str, tuple[Any, ...]]]:
        return [
            (name, axes if isinstance(axes, tuple) else (axes,))
            for names, spec in zip(dimensions, specs, strict=False)
            for name, axes in zip(names, tuple(spec), strict=False)
            if name is not None and axes
        ]

    of_operands = wishes(rule.operands, given)
    agreed = [wish for wish in of_operands if wish[0] in rule.summed and of_operands.count(wish) > 1]
    splits: Splits = {}
    for name, axes in (*agreed, *wishes(rule.results, wanted), *of_operands):
        free = tuple(axis for axis in axes if not any(axis in each for each in splits.values()))
        while pieces[name] % _parts(mesh, free):
            free = free[:-1]
        splits[name] = splits.get(name) or free
    return splits


def _parts(mesh: Any, axes: tuple[Any, ...]) -> int:
    return math.prod(int(mesh.shape[axis]) for axis in axes)


def _spec(names: Names, splits: Splits) -> PartitionSpec:
    return PartitionSpec(*(splits.get(name or "") or None for name in names))  # type: ignore[no-untyped-call]


def _in_shardys_notation(
    rule: Rule, pieces: dict[str, int], arrays: Sequence[Array]
) -> tuple[str, dict[str, int]]:
    """The rule as Shardy's text, and the sizes that the text leaves open.

    Shardy needs a name to have one size everywhere, so a larger dimension is written as a product of two.
    """
    sizes, plain, unique = {}, set(), itertools.count()

    def term(name: str | None, size: int) -> str:
        if name is None:
            return f"whole{next(unique)}"
        if size == pieces[name]:
            plain.add(name)
            return name
        rest = f"{name}_{size}"
        sizes.update({name: pieces[name], rest: size // pieces[name]})
        return f"({name} {rest})"

    terms = [
        " ".join(map(term, names, array.shape))
        for names, array in zip((*rule.operands, *rule.results), arrays, strict=True)
    ]
    count = len(rule.operands)
    text = f"{', '.join(terms[:count])} -> {', '.join(terms[count:])}"
    return text, {name: size for name, size in sizes.items() if name not in plain}
