"""FP8 data together with its scales."""

import math
import numbers
from typing import Any, Self

import numpy as np

from fp8mm import _blocks, _encodings, _frameworks, _options
from fp8mm._bindings import Array, Form
from fp8mm._blocks import Block
from fp8mm._errors import InvalidArgument
from fp8mm._pytrees import Sizes, Tree, leaf_bytes, restore_pickled


class Quantized(Tree):
    """FP8 data with its scales, which together stand for the values `data * scale`.

    `quantize` makes one from floats. This constructor wraps data that is already FP8, without copying it.

    data: an FP8 array [..., rows, K].
    scale: a number, or an array with one element in all, one for each matrix as [..., 1, 1], or one for each
        row as [..., rows] or [..., rows, 1]. With `block=(r, c)` it is [..., ceil(rows / r), ceil(K / c)].
    block: what one scale covers. "row" and "tensor" follow from the shape of `scale`; (r, c) has to be given.
    format: the FP8 format, such as "e4m3". It is needed only where `data` is uint8.
    input_scale: one fixed scale with which `linear` quantises a float `x` for this weight.
    input_amax_limit, input_power_of_two: the `amax_limit` and `power_of_two` with which `linear` quantises
        that `x`. They can't be combined with `input_scale`.
    weight_only: makes `linear` leave `x` unquantised.

    Each argument is also an attribute.
    """

    __module__ = "fp8mm"
    _LEAVES = ("data", "scale", "input_scale")
    _SIZES = "_lost_sizes"
    __slots__ = (
        "_lost_sizes",
        "block",
        "data",
        "format",
        "input_amax_limit",
        "input_power_of_two",
        "input_scale",
        "scale",
        "transposed",
        "weight_only",
    )

    data: Array
    scale: Array
    block: Block
    format: str
    input_scale: Array | None
    input_amax_limit: float | None
    input_power_of_two: bool
    weight_only: bool
    transposed: bool
    _lost_sizes: Sizes  # The fixed sizes that `data` no longer has; usually empty.

    def __init__(
        self,
        data: Array,
        scale: Array | float,
        *,
        block: Block | None = None,
        format: Any = None,
        input_scale: Array | float | None = None,
        input_amax_limit: float | None = None,
        input_power_of_two: bool = False,
        weight_only: bool = False,
    ) -> None:
        if input_amax_limit is not None:
            input_amax_limit = _options.amax_limit(input_amax_limit, "input_amax_limit")
        if input_scale is not None and (input_amax_limit or input_power_of_two):
            other = (
                f"input_amax_limit is {input_amax_limit}" if input_amax_limit else "input_power_of_two is set"
            )
            raise InvalidArgument(f"{other}, but input_scale fixes the scale; drop one")
        _options.check_divisor(input_scale, "input_scale")
        format_code = 0 if format is None else _options.format_code(format)
        self.weight_only = _options.switch(weight_only, "weight_only")
        arrays = _frameworks.without_numbers({"data": data, "scale": scale, "input_scale": input_scale})
        self.data, self.scale, self.input_scale = arrays.values()

        block = None if block is None else _blocks.check(block)
        if isinstance(block, tuple):
            block = _blocks.named_to_fit(block, shape_of(data), shape_of(self.scale))
        options = {"x_form": (format_code, *_blocks.sizes(block or "row"), 0)}
        format_code, fits_rows, fits_tensor = _frameworks.run("describe", arrays, options)
        check_divisors(input_scale, "input_scale")
        if block == "row" and not fits_rows:
            fits_rows = math.prod(shape_of(data)[:-1]) == 1
        if (block == "row" and not fits_rows) or (block == "tensor" and not fits_tensor):
            found = "in all" if fits_tensor else "for each row"
            raise InvalidArgument(
                f"block is {block!r}, but scale has one element {found}; "
                "leave block out, or pass a scale that matches it"
            )
        self.block = block or ("row" if fits_rows else "tensor")
        self.format = _options.FORMAT_NAMES[format_code]
        self.input_amax_limit = input_amax_limit
        self.input_power_of_two = bool(input_power_of_two)
        self.transposed, self._lost_sizes = False, ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape [..., rows, K], even if `transposed` is set and `data` is [..., K, rows]."""
        shape = shape_of(self.data)
        return (*shape[:-2], *shape[-2:][::-1]) if self.transposed else shape

    @property
    def nbytes(self) -> int:
        """The bytes of its data and scales."""
        return leaf_bytes(self)

    def __getitem__(self, rows: Any) -> "Quantized":
        """Selects rows or experts, with their scales, by integers, slices and at most one list.

        Integers and ascending slices copy no data. Where the selected rows cut across (r, c) blocks, the
        result has (1, c) blocks, so that every value stays the same.
        """
        from fp8mm._slicing import slice_dense

        return slice_dense(self, rows)

    __setstate__ = restore_pickled

    def to(self, like: Array) -> Self:
        """The same values in the framework of the array `like`, and on its device.

        On an AMD GPU the weight gets the encoding that the GPU computes in, which is fnuz on gfx942, unless
        that would change a value.
        """
        return _encodings.moved(self, like)

    def column_major(self) -> Self:
        """The same values with `data` contiguous as [..., K, rows], which `selective_linear` needs."""
        if self.transposed:
            return self
        if len(self.shape) < 2:
            raise InvalidArgument(
                f"data is {list(self.shape)}, but only a matrix [N, K] has columns; reshape it"
            )
        result = self._copy()
        with _frameworks.framework_of(self.data).arithmetic(self.data) as xp:
            columns = xp.moveaxis(xp.view(self.data, xp.uint8), -1, -2)
            result.data = xp.view(xp.contiguous(columns), self.data.dtype)
        result.transposed = True
        return result

    def __repr__(self) -> str:
        # JAX builds these with placeholders for arrays, and prints them in its errors.
        shape = f"shape={self.shape}, " if hasattr(self.data, "shape") else ""
        layout = ", transposed=True" if self.transposed else ""
        return f"Quantized({shape}format={self.format!r}, block={self.block!r}{layout})"

    def _fixed_sizes(self) -> Sizes:
        if self._lost_sizes or isinstance(self.block, str) or not hasattr(self.data, "shape"):
            return self._lost_sizes
        sizes = zip((1, 1, *self.shape)[-2:], self.block, strict=True)
        fixed = tuple(size if size % step else None for size, step in sizes)
        return fixed if any(fixed) else ()

    def _restore_sizes(self, fixed: Sizes) -> None:
        self._lost_sizes = fixed
        if fixed and hasattr(self.data, "shape"):
            sizes = zip(fixed, (1, 1, *self.shape)[-2:], _blocks.sizes(self.block), strict=True)
            # The parts of a single block share its scale.
            if all(old in (None, new) or max(old or 0, new) <= step for old, new, step in sizes):
                self._lost_sizes = ()


def assemble(data: Array, scale: Array, block: Block, format: str) -> Quantized:
    """Builds a Quantized without checking its parts."""
    q = Quantized.__new__(Quantized)
    q.data, q.scale, q.block, q.format = data, scale, block, format
    q.input_scale = q.input_amax_limit = None
    q.input_power_of_two = q.weight_only = q.transposed = False
    q._lost_sizes = ()
    return q


def check_divisors(scale: Array | float | None, name: str) -> None:
    """`_options.check_divisor` for each element of an array. It skips an array on a GPU or being traced."""
    values = None if scale is None or isinstance(scale, numbers.Real) else _frameworks.host_values(scale)
    if values is not None:
        values = values.astype(np.float32).ravel()
        for value in values[(values == 0) | ~np.isfinite(values)][:1]:
            _options.check_divisor(float(value), f"an element of {name}")


def settled(q: Quantized) -> Quantized:
    """`q` with scales in a shape that its `block` takes.

    vmap puts its axis before a tensor's one scale too, which leaves one for each row or for each matrix.
    """
    shape, given = q.shape, shape_of(q.scale)
    if q.block != "tensor" or math.prod(given) == 1 or given == (*shape[:-2], 1, 1):
        return q
    while given[-1] == 1:
        given = given[:-1]
    if len(given) >= len(shape) or any(
        size not in (1, ours) for size, ours in zip(given, shape, strict=False)
    ):
        raise InvalidArgument(
            f"a Quantized of {list(shape)} has a scale of {list(given)}; map its data and its scale alike"
        )
    result = q._copy()
    result.block = "row" if len(given) == len(shape) - 1 else "tensor"
    with _frameworks.framework_of(q.scale).arithmetic(q.scale) as xp:
        scale = xp.reshape(q.scale, given + (1,) * (len(shape) - len(given)))
        result.scale = xp.broadcast_to(scale, (*shape[:-2], *scale.shape[-2:]))
    return result


def check_blocks_whole(q: Quantized, name: str) -> None:
    """Refuses a weight that JAX split or joined inside a block.

    Its scales can have the right shape and still belong to other elements.
    """
    if q._lost_sizes:
        new_sizes = (1, 1, *q.shape)[-2:]
        before = [old or new for old, new in zip(q._lost_sizes, new_sizes, strict=True)]
        raise InvalidArgument(
            f"{name} was split or joined from {before} to {list(new_sizes)}, which moves its blocks of "
            f"{q.block} away from their scales; split it only where every part has whole blocks, "
            "or quantize each part where it is used"
        )


def dense_form(q: Quantized, name: str) -> Form:
    if q._lost_sizes:
        check_blocks_whole(q, name)
    rows, cols = _blocks.sizes(q.block)
    return (_options.FORMATS[q.format], rows, cols, q.transposed)


def shape_of(array: Array) -> tuple[int, ...]:
    """The array's shape, even for a DLPack producer that has no `shape` attribute."""
    if hasattr(array, "shape"):
        return tuple(array.shape)
    return _frameworks.run("shape", {"the array": array}, {})
