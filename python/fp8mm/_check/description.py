"""What a call of gemm, linear, feed_forward or moe computes, and the C struct that asks for it.

The checks fill a description with numpy arrays, and the benchmark with matrices in a device's memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fp8mm._blocks import Block
from fp8mm._check import abi
from fp8mm._check.dtypes import FORMATS, NAMES
from fp8mm.reference._activations import GATED


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


_Array = TypeVar("_Array", bound=Shaped)
Placed = Mapping[str, abi.Fields]  # Each array as an fp8mm_matrix, by its field's name. The result is "d".


class Norm(NamedTuple):
    weight: Any = None
    eps: float = 1e-6

    def __repr__(self) -> str:
        return f"Norm({None if self.weight is None else NAMES[self.weight.dtype]}, eps={self.eps})"


@dataclass(frozen=True, eq=False, repr=False)
class Description(Generic[_Array]):
    """A call's arrays and options. `a` is the input and `b` the first product's weights.

    A batch adds a first dimension to every array. Without a block, a scale has shape () for the tensor or
    [rows]. A 2:4 operand has its dense shape here. `down` describes a second product, of which only the
    weights are used; `output_activation` is then the activation between the two.
    """

    a: _Array
    b: _Array
    a_scale: _Array | None
    b_scale: _Array
    bias: _Array | None = None
    a_block: Block | None = None
    b_block: Block | None = None
    group_sizes: _Array | None = None
    sparse: str | None = None  # "a" or "b"
    selective: bool = False
    weight_only: bool = False
    norm: Norm | None = None
    activation: str | None = None
    output_activation: str | None = None
    residual: _Array | None = None
    input_options: Mapping[str, Any] = field(default_factory=dict)  # `scale`, `amax_limit`, `power_of_two`
    masked: str | None = None  # The rows in no group are "kept" or "zeroed".
    down: Self | None = None
    sparse_hidden: bool = False
    expert_ids: _Array | None = None
    expert_weights: _Array | None = None

    @property
    def is_layer(self) -> bool:
        return NAMES[self.a.dtype] not in FORMATS and not self.selective and self.sparse != "a"

    @property
    def operation(self) -> str:
        if self.down is None:
            return "linear" if self.is_layer else "gemm"
        return "feed_forward" if self.expert_ids is None else "moe"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.a.shape[-2], self.b.shape[-2], self.b.shape[-1]

    @property
    def batch(self) -> int:
        return self.b.shape[0] if len(self.b.shape) == 3 else 0

    @property
    def out_shape(self) -> tuple[int, ...]:
        width = self.down.shape[1] if self.down else self.shape[1] // (1 + (self.output_activation in GATED))
        return (*self.a.shape[:-1], width)

    @property
    def flags(self) -> dict[str, bool]:
        masks = {"masked_groups": bool(self.masked), "zero_masked_rows": self.masked == "zeroed"}
        return masks | {"selective": self.selective, "sparse_hidden": self.sparse_hidden}

    @property
    def input_scaling(self) -> dict[str, Any]:
        """The options of `quantize` with which these weights take a float input."""
        block = (1, self.b_block[1]) if isinstance(self.b_block, tuple) else "row"
        return {
            "format": "e4m3fnuz" if NAMES[self.b.dtype].endswith("fnuz") else "e4m3",
            "block": "tensor" if "scale" in self.input_options else block,
            **self.input_options,
        }

    def block(self, name: str) -> Block:
        """What a scale of "a" or "b" covers."""
        values, scale, block = (getattr(self, name + part) for part in ("", "_scale", "_block"))
        return block or ("row" if len(scale.shape) == len(values.shape) - 1 else "tensor")

    def fields(self, placed: Placed) -> abi.Fields:
        """The fields of the operation's struct. In `placed`, the arrays of `down` start with "down_"."""
        fields: abi.Fields = dict(zip("mnk", self.shape, strict=True))
        if self.operation == "gemm":
            return (
                fields
                | {**placed, "batch": self.batch}
                | {f"{x}_scale": self._scale(x, placed) for x in "ab"}
            )
        fields |= {"x": placed["a"], "out": placed["d"], "residual": placed.get("residual", {})}
        fields["norm"] = abi.norm(self.norm, placed.get("norm"))
        if self.down is None:
            return fields | {
                "x_scale": self._scale("a", placed),
                "x_meta": placed.get("a_meta", {}),
                "w": self._weight(placed),
                "activation": abi.activation(self.activation),
                "output_activation": abi.activation(self.output_activation),
                "batch": self.batch,
                "group_sizes": placed.get("group_sizes", {}),
            }
        second = {name.removeprefix("down_"): x for name, x in placed.items() if name.startswith("down_")}
        fields |= {"up": self._weight(placed), "down": self.down._weight(second)}
        _, fields["n"], fields["hidden"] = self.down.shape
        if self.expert_ids is not None:
            fields |= {name: placed[name] for name in ("expert_ids", "expert_weights")}
            fields |= {"experts": self.batch, "top": self.expert_ids.shape[1]}
        return fields | {"activation": abi.activation(self.output_activation)}

    def _scale(self, name: str, placed: Placed) -> abi.Fields:
        values = placed.get(f"{name}_scale")
        return {"values": values, **abi.covering(self.block(name))} if values else {}

    def _weight(self, placed: Placed) -> abi.Fields:
        rounds_up = self.input_options.get("power_of_two", False) and not self.weight_only
        return {
            "values": placed["b"],
            "scale": self._scale("b", placed),
            "bias": placed.get("bias", {}),
            "meta": placed.get("b_meta", {}),
            "input_scale": placed.get("input_scale", {}),
            "input_amax_limit": self.input_options.get("amax_limit", 0),
            "input_flags": abi.flags(weight_only=self.weight_only, power_of_two=rounds_up),
        }
