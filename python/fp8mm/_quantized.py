"""FP8 data together with its scales."""

import math
import sys
from typing import Any, Self

from fp8mm import _bindings, _frameworks, _options
from fp8mm._bindings import Array
from fp8mm._errors import InvalidArgument


class Quantized:
    """The values `data * scale`, with `data` of shape [..., K].

    `scale` is a number, or an array with one element in all or one for each row, as [...] or [..., 1].
    `block`, "row" or "tensor", follows from its shape. `format` lets uint8 data stand for FP8. `input_scale`,
    one fixed scale, or `input_amax_limit` tells `linear` how to quantise a float `x` for this weight.
    """

    __module__ = "fp8mm"
    __slots__ = ("block", "data", "format", "input_amax_limit", "input_scale", "scale")

    data: Array
    scale: Array
    block: str
    format: str
    input_scale: Array | None
    input_amax_limit: float | None

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        # Unpickling comes here too. A weight made of numpy arrays may be the first thing that jit sees.
        if sys.modules.get("jax") and "fp8mm._frameworks.jax" not in sys.modules:
            _frameworks.load("jax")
        return super().__new__(cls)

    def __init__(
        self,
        data: Array,
        scale: Array | float,
        *,
        block: str | tuple[int, int] | None = None,
        format: Any = None,
        input_scale: Array | float | None = None,
        input_amax_limit: float | None = None,
    ) -> None:
        if input_amax_limit is not None:
            input_amax_limit = _options.amax_limit(input_amax_limit, "input_amax_limit")
            if input_scale is not None:
                raise InvalidArgument(
                    f"input_amax_limit is {input_amax_limit}, but input_scale fixes the scale; drop one"
                )
        _options.check_divisor(input_scale, "input_scale")
        format_code = 0 if format is None else _options.format_code(format)
        arrays = _frameworks.without_numbers(_bindings.DESCRIBE, (data, scale, None, input_scale, None, None))
        if block is not None:
            *leading, cols = shape_of(data) or (1,)
            block = _options.block(block, math.prod(leading), cols)
        format_code, fits_rows, fits_tensor = _frameworks.run(
            _bindings.DESCRIBE, arrays, _bindings.options(format_code)
        )
        self.data = data
        self.scale = arrays[_bindings.X_SCALE]
        self.block = block or ("row" if fits_rows else "tensor")
        self.format = _options.FORMAT_NAMES[format_code]
        self.input_scale = arrays[_bindings.W_SCALE]
        self.input_amax_limit = input_amax_limit
        one_row = fits_tensor and block == "row" and math.prod(leading) == 1
        if not (fits_rows or one_row if self.block == "row" else fits_tensor):
            found = "in all" if fits_tensor else "for each row"
            raise InvalidArgument(
                f"block is {block!r}, but scale has one element {found}; "
                "leave block out, or pass a scale that matches it"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.data)

    def __repr__(self) -> str:
        # JAX builds these with placeholders for arrays, and prints them in its errors.
        shape = f"shape={tuple(self.data.shape)}, " if hasattr(self.data, "shape") else ""
        return f"Quantized({shape}format={self.format!r}, block={self.block!r})"


def assemble(
    data: Array,
    scale: Array,
    input_scale: Array | None,
    block: str,
    format: str,
    input_amax_limit: float | None,
) -> Quantized:
    """A Quantized whose parts aren't checked."""
    q = Quantized.__new__(Quantized)
    q.data, q.scale, q.input_scale = data, scale, input_scale
    q.block, q.format, q.input_amax_limit = block, format, input_amax_limit
    return q


def shape_of(array: Array) -> tuple[int, ...]:
    """Works for a DLPack producer without attributes too."""
    if hasattr(array, "shape"):
        return tuple(array.shape)
    return _frameworks.run(_bindings.SHAPE, (array, None, None, None, None, None), _bindings.options())
