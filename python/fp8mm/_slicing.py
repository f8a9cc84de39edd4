"""`q[rows]`: selects along the dimensions before K, and keeps every value."""

import math
import operator
from typing import Any

import numpy as np

from fp8mm import _frameworks
from fp8mm._bindings import Array
from fp8mm._errors import InvalidArgument
from fp8mm._frameworks.base import Arithmetic
from fp8mm._library import lib
from fp8mm._quantized import Quantized, check_blocks_whole, settled
from fp8mm._sparse import Sparse24, sparse_form

# What is taken of one dimension. An integer drops the dimension, and a range that ascends gives a view.
Selection = int | range | np.ndarray[Any, Any]

_PADDING: int = lib.FP8MM_SPARSE_PADDING
_PADDING_META = 0x44


class OutOfRange(InvalidArgument, IndexError):
    """An index outside a weight. It is an IndexError so that a loop over rows or experts ends."""


def slice_dense(q: Quantized, key: Any) -> Quantized:
    check_blocks_whole(q, "the weight")
    q = settled(q)
    selections = _selections(key, q.shape)
    result = q._copy()
    if not selections:
        return result
    *batch, rows = selections
    with _frameworks.framework_of(q.data).arithmetic(q.data) as xp:
        result.data = _take(xp, q.data, [*batch, range(q.shape[-1]), rows] if q.transposed else selections)
        result.transposed = q.transposed and not isinstance(rows, int)
        if isinstance(q.block, tuple):
            scale_rows, height = _rows_of_blocks(rows, q.block[0])
            result.scale, result.block = _take(xp, q.scale, [*batch, scale_rows]), (height, q.block[1])
        elif q.block == "row":
            result.scale = _take(xp, xp.reshape(q.scale, (*q.shape[:-1], 1)), selections)
        elif math.prod(q.scale.shape) == 1:
            result.scale = xp.reshape(q.scale, ())
        elif isinstance(rows, int):
            # Each matrix has become a row.
            result.scale, result.block = _take(xp, q.scale, [*batch, 0]), "row"
        else:
            result.scale = _take(xp, q.scale, batch)
    return result


def slice_sparse(s: Sparse24, key: Any) -> Sparse24:
    sparse_form(s, "the weight")
    *leading, cols = s.shape
    selections = _selections(key, s.shape)
    rows = _folded(selections, leading)
    result = s._copy()
    result.shape = (*(len(each) for each in selections if not isinstance(each, int)), cols)
    with _frameworks.framework_of(s.values).arithmetic(s.values) as xp:
        result.values = _take(xp, s.values, [rows])
        if math.prod(s.scale.shape) != 1:
            result.scale = _take(xp, s.scale, [rows])
        elif not len(rows):
            result.scale = xp.reshape(s.scale, ())
        slabs = range(s.meta.shape[0])
        result.meta = _take(xp, s.meta, [slabs, rows])
        if missing := -len(rows) % _PADDING:
            padding = xp.full_like(s.meta[:, :missing], _PADDING_META)
            result.meta = xp.concatenate([result.meta, padding], axis=1)
    return result


def _rows_of_blocks(rows: Selection, height: int) -> tuple[Selection, int]:
    """The rows of the scales that these rows need, and how many rows each of those then covers."""
    if isinstance(rows, int):
        return rows // height, 1
    if height == 1 or not len(rows):
        return rows, height
    if isinstance(rows, range) and rows.step == 1 and rows.start % height == 0:
        return range(rows.start // height, -(-rows.stop // height)), height
    blocks = np.asarray(rows) // height
    if isinstance(rows, range) and len(rows) <= height and (blocks == blocks[0]).all():
        return range(blocks[0], blocks[0] + 1), height
    return blocks, 1


def _folded(selections: list[Selection], sizes: list[int]) -> range | np.ndarray[Any, Any]:
    """The chosen rows, once the dimensions of these sizes are folded into one."""
    rows: range | np.ndarray[Any, Any] = range(1)
    for selection, size in zip(selections, sizes, strict=True):
        chosen = range(selection, selection + 1) if isinstance(selection, int) else selection
        # torch.compile can follow ranges, but not the values of an array.
        if (
            isinstance(rows, range)
            and isinstance(chosen, range)
            and chosen.step == 1
            and (len(rows) == 1 or len(chosen) == size)
        ):
            first = rows.start * size + chosen.start
            rows = range(first, first + len(rows) * len(chosen))
        else:
            rows = _as_range((np.array(rows, np.int64)[:, None] * size + np.array(chosen, np.int64)).ravel())
    return rows


def _as_range(positions: np.ndarray[Any, Any]) -> range | np.ndarray[Any, Any]:
    start = int(positions[0]) if len(positions) else 0
    consecutive = range(start, start + len(positions))
    return consecutive if np.array_equal(positions, consecutive) else positions


def _take(xp: Arithmetic, array: Array, selections: list[Selection]) -> Array:
    # Not every framework can gather FP8 elements.
    dtype = array.dtype
    if dtype.itemsize == 1:
        array = xp.view(array, xp.uint8)
    # Going from the last dimension to the first means that dropping one doesn't renumber those still to come.
    for axis, selection in reversed(list(enumerate(selections))):
        index: Any = selection
        if isinstance(selection, range):
            ascends = selection.step > 0
            index = slice(selection.start, selection.stop, selection.step) if ascends else np.array(selection)
        array = array[(*[slice(None)] * axis, index)]
    return xp.view(array, dtype)


def _selections(key: Any, shape: tuple[int, ...]) -> list[Selection]:
    """The selection that `key` makes in each dimension before K."""
    parts = list(key) if isinstance(key, tuple) else [key]
    at = next((index for index, part in enumerate(parts) if part is Ellipsis), len(parts))
    del parts[at : at + 1]
    parts[at:at] = [slice(None)] * (len(shape) - len(parts))
    if len(parts) > len(shape):
        raise InvalidArgument(f"the index is {key!r}, but the weight is {list(shape)}; pass fewer indices")
    *selections, cols = (_selection(part, size) for part, size in zip(parts, shape, strict=True))
    if not isinstance(cols, range) or cols != range(shape[-1]):
        raise InvalidArgument(
            f"the index is {key!r}, which cuts K, the last dimension of {list(shape)}; "
            "select only rows or experts, or cut the floats before quantising them"
        )
    if sum(isinstance(each, np.ndarray) for each in selections) > 1:
        raise InvalidArgument(f"the index is {key!r}, which has two lists; select by one after the other")
    return selections


def _selection(part: Any, size: int) -> Selection:
    try:
        if isinstance(part, slice):
            return range(size)[part] or range(0)
        is_list = isinstance(part, list | range) or getattr(part, "ndim", 0) == 1
        entries = (part.tolist() if hasattr(part, "tolist") else part) if is_list else [part]
        if any(isinstance(entry, bool) for entry in entries):
            raise TypeError
        positions = [range(size)[operator.index(entry)] for entry in entries]
    except IndexError:
        raise OutOfRange(
            f"the index is {part!r}, but that dimension has {size} entries; pass one below {size}"
        ) from None
    except (TypeError, ValueError):
        raise InvalidArgument(
            f"the index is {part!r}; pass an integer, a slice or a list of integers, with known values"
        ) from None
    return np.array(positions, np.int64) if is_list else positions[0]
