"""Lays rows out by expert, on the device and in static shapes.

Each expert's rows start at a multiple of some step, with zeros between. The gradient of the weights sums over
rows, so no block of its scales may span two experts, and its fast kernels need aligned operands.
"""

from typing import Any, NamedTuple

from fp8mm._bindings import Array
from fp8mm._training.arrays import arange, cast, count_up_to
from fp8mm._training.recipes import BLOCK


class Routing(NamedTuple):
    """Where each item lies once the rows are sorted by expert.

    An item is one choice of an expert for one row. A slot is a row of the sorted and padded array. For an
    empty slot, `items` holds the index one past the last item. The last slot belongs to no expert, and
    `slots` points to it for every item whose id is out of range.
    """

    sizes: Array  # The number of each expert's slots, a multiple of the step.
    slots: Array  # Each item's slot.
    items: Array  # Each slot's item.


def route(xp: Any, ids: Array, experts: int, step: int = BLOCK) -> Routing:
    """`ids` has the expert of each item. An id outside [0, experts) gets no slot.

    `xp` is torch or jnp, and `step` divides BLOCK.
    """
    count = ids.shape[0]
    capacity = ((count + experts * (step - 1)) // BLOCK + 1) * BLOCK
    # An extra item without an expert keeps every array from being empty. It sorts last.
    ids = xp.concatenate([xp.where((ids >= 0) & (ids < experts), ids, experts), arange(xp, 1, ids) + experts])
    # A GPU sorts by digits, so narrow keys take less time.
    order = xp.argsort(cast(ids, xp.int32), stable=True)
    starts = count_up_to(xp, ids[order], arange(xp, experts + 1, ids) - 1)
    sizes = (starts[1:] - starts[:-1] + step - 1) // step * step
    ends = xp.cumsum(sizes, 0)
    # Adding its expert's shift to an item's place in the sorted order gives its slot.
    shifts = ends - sizes - starts[:-1]

    slots = xp.where(
        ids < experts, xp.argsort(cast(order, xp.int32)) + shifts[xp.clip(ids, 0, experts - 1)], capacity - 1
    )
    owners = xp.clip(count_up_to(xp, ends, arange(xp, capacity, ids)), 0, experts - 1)
    places = arange(xp, capacity, ids) - shifts[owners]
    return Routing(sizes, slots[:count], order[xp.where(places < starts[1:][owners], places, count)])


def experts_of_blocks(xp: Any, sizes: Array, slots: int) -> Array:
    """The expert that owns each BLOCK of slots. Blocks past the end are given to the last expert."""
    owners = count_up_to(xp, xp.cumsum(sizes, 0), arange(xp, slots // BLOCK, sizes) * BLOCK)
    return xp.clip(owners, 0, sizes.shape[0] - 1)
