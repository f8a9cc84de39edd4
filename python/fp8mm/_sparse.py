"""2:4 sparsity: matrices that keep two of every four neighbours in a row."""

import math
from typing import Any, NamedTuple, Self

from fp8mm import _encodings, _frameworks, _options
from fp8mm._bindings import Array, Form, Options
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib
from fp8mm._norm import RMSNorm, add_preparation
from fp8mm._pytrees import Sizes, Tree, leaf_bytes, restore_pickled
from fp8mm._quantized import check_divisors, shape_of

_GROUP, _KEPT = 4, 2
_PADDING: int = lib.FP8MM_SPARSE_PADDING


class Sparse24(Tree):
    """FP8 data that keeps two of every four values along K, in the format that fp8mm.h describes.

    `sparsify` makes one from floats, and this constructor wraps arrays that are already in that format. The
    leading dimensions of `shape` fold into rows. Below, R and C are the rows and K, rounded up to multiples
    of 128.

    values: the kept values, as FP8 [rows, C / 2].
    meta: their positions, as uint8 [C / 128, R, 16].
    scale: a number, an array of one element, or [rows, 1].
    shape: the shape [..., K] of the dense array.
    format, input_scale, weight_only: as for `Quantized`.

    Each argument is also an attribute.
    """

    __module__ = "fp8mm"
    _LEAVES = ("values", "meta", "scale", "input_scale")
    _SIZES = "shape"
    __slots__ = ("format", "input_scale", "meta", "scale", "shape", "values", "weight_only")

    values: Array
    meta: Array
    scale: Array
    input_scale: Array | None
    shape: tuple[int, ...]
    format: str
    weight_only: bool

    def __init__(
        self,
        values: Array,
        meta: Array,
        scale: Array | float,
        shape: tuple[int, ...],
        *,
        format: Any = None,
        input_scale: Array | float | None = None,
        weight_only: bool = False,
    ) -> None:
        self.shape = _options.shape(shape)
        _options.check_divisor(input_scale, "input_scale")
        format_code = 0 if format is None else _options.format_code(format)
        self.weight_only = _options.switch(weight_only, "weight_only")
        arrays = _frameworks.without_numbers(
            {"values": values, "scale": scale, "input_scale": input_scale, "meta": meta}
        )
        options = {"x_form": (format_code, 0, 0, 0, *self.shape)}
        self.format = _options.FORMAT_NAMES[_frameworks.run("describe", arrays, options)[0]]
        check_divisors(input_scale, "input_scale")
        self.values, self.scale, self.input_scale, self.meta = arrays.values()

    @property
    def nbytes(self) -> int:
        """The bytes of its values, metadata and scales."""
        return leaf_bytes(self)

    def __getitem__(self, rows: Any) -> "Sparse24":
        """Selects rows, with their scales, by integers, slices and at most one list.

        Consecutive rows copy only their metadata, and nothing if their number is a multiple of 128.
        """
        from fp8mm._slicing import slice_sparse

        return slice_sparse(self, rows)

    __setstate__ = restore_pickled

    def to(self, like: Array) -> Self:
        """The same values in the framework of the array `like`, and on its device. See `Quantized.to`."""
        return _encodings.moved(self, like)

    def __repr__(self) -> str:
        return f"Sparse24(shape={self.shape}, format={self.format!r})"

    def _fixed_sizes(self) -> Sizes:
        if None in self.shape:
            return self.shape
        *leading, cols = self.shape
        first = [None] if _is_unpadded(math.prod(leading)) else leading[:1]
        return (*first, *leading[1:], None if _is_unpadded(cols) else cols)

    def _restore_sizes(self, fixed: Sizes) -> None:
        shape: list[Any] = list(fixed)
        rows, kept = (0, 0, *getattr(self.values, "shape", ()))[-2:]
        if shape[-1] is None and _is_unpadded(cols := kept * _GROUP // _KEPT):
            shape[-1] = cols
        if len(shape) > 1 and shape[0] is None and _is_unpadded(rows):
            first, rest = divmod(rows, math.prod(shape[1:-1]))
            shape[0] = None if rest else first
        self.shape = tuple(shape)


def _is_unpadded(size: int) -> bool:
    return size > 0 and size % _PADDING == 0


def sparse_form(s: Sparse24, name: str) -> Form:
    if None in s.shape:
        raise InvalidArgument(
            f"{name}.values was split to {list(shape_of(s.values))}, but its metadata only splits into "
            f"multiples of {_PADDING} rows and dense columns; use fewer parts, "
            "or sparsify each where it is used"
        )
    return (_options.FORMATS[s.format], 0, 0, 0, *s.shape)


def sparsify(
    x: Array, *, activation: str | None = None, format: Any = "e4m3", norm: RMSNorm | None = None
) -> Sparse24:
    """Keeps the two largest magnitudes of every four along K, and quantises them by rows.

    `x` is floats [..., K], and ties go to the lower index. `format`, `activation` and `norm` are those of
    `quantize`; the last two apply before the values are chosen. Returns a `Sparse24`.
    """
    format_code = _options.format_code(format)
    arrays = {"x": _frameworks.framework_of(x, "x").as_matrix(x)}
    options: Options = {"x_form": (format_code, 0, 0, 0)}
    add_preparation(arrays, options, norm, activation)
    s = Sparse24.__new__(Sparse24)
    s.values, s.meta, s.scale = _frameworks.run("sparsify", arrays, options)
    *leading, cols = shape_of(x)
    s.shape = (*leading, _options.activated_cols(cols, options))
    s.format, s.input_scale, s.weight_only = _options.FORMAT_NAMES[format_code], None, False
    return s


class Sparsity(NamedTuple):
    zeros: float  # The share of the elements that are zero.
    dropped: float  # The share of the non-zero elements that 2:4 would drop.
    columns: float  # The share of the columns in which some row is not zero.


def sparsity(x: Array) -> Sparsity:
    """Measures how well floats `x` [..., K] suit `sparsify` and `selective_linear`.

    Returns a named tuple of three shares, each of which is 0 if there is nothing to count:

    zeros: the share of the elements that are zero.
    dropped: the share of the non-zero elements that `sparsify` would drop.
    columns: the share of the columns in which some row is not zero.

    It waits for the device. While JAX is tracing, the shares are arrays.
    """
    *leading, cols = _frameworks.run("float_shape", {"x": x}, {})
    rows, whole = math.prod(leading), cols - cols % _GROUP
    framework = _frameworks.framework_of(x)
    with framework.arithmetic(x) as xp:
        used = xp.reshape(x != 0, (rows, cols))
        groups = xp.reshape(used[:, :whole], (rows, whole // _GROUP, _GROUP)), used[:, whole:]
        dropped = sum(xp.sum(xp.clip(xp.sum(each, axis=-1) - _KEPT, 0, None)) for each in groups)
        non_zeros = xp.sum(used)
        number = framework.number
        return Sparsity(
            zeros=number(xp.sum(~used)) / float(max(rows * cols, 1)),
            dropped=number(dropped) / number(non_zeros + (non_zeros == 0)),
            columns=number(xp.sum(xp.any(used, axis=0))) / max(cols, 1),
        )
