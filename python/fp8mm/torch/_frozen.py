"""The state of a layer whose weight may be FP8: how it is stored, moved and loaded."""

from collections.abc import Callable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

import fp8mm
from fp8mm import _blocks, _encodings
from fp8mm._blocks import Block
from fp8mm._quantized import assemble
from fp8mm.torch._operators import DTYPES, FLOATS, FORMATS
from fp8mm.torch._sharded import gathered, has_dtensor, placed_like

_INTEGERS_BY_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
BUFFERS = ("weight", "weight_scale", "input_scale")


class Freezable(nn.Module):
    """`weight` is a float parameter, or else an FP8 buffer beside `weight_scale`."""

    weight: Tensor
    weight_scale: Tensor | None
    input_scale: Tensor | None
    block: Block
    # Whether the layer replaced one whose float weight is [K, N]. The FP8 weight is always [N, K].
    _was_transposed = False

    def __setattr__(self, name: str, value: Any) -> None:
        """A frozen layer quantises a float `weight`, such as one that transformers' `tie_weights` sets."""
        if name == "weight" and self._buffers.get("weight_scale") is not None and _is_float(value):
            self._buffers["weight"], self._buffers["weight_scale"] = self._quantized(value)
        else:
            super().__setattr__(name, value)

    def _quantized(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The data and scales that this frozen layer would hold for a float weight of its model."""
        floats = gathered(weight if weight.dtype in FLOATS else weight.float())
        floats = floats.t().contiguous() if self._was_transposed else floats
        data, scale, _ = quantize_weight(floats, self.block, self._stored_weight().dtype)
        return placed_like(self._stored_weight(), data), placed_like(self.weight_scale, scale)

    def _stored_weight(self) -> Tensor:
        """The weight as it is stored. The attribute `weight` may give floats instead; see `ShowsFloats`."""
        return cast(Tensor, self._buffers["weight"]) if "weight" in self._buffers else self.weight

    def _store(self, data: Tensor, scale: Tensor) -> None:
        del self.weight
        self.register_buffer("weight", data)
        self.weight_scale = scale

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `half` and their like come here. They may move the buffers, but not cast them."""

        def keeping_types(tensor: Tensor) -> Tensor:
            if not any(tensor is self._buffers.get(name) for name in BUFFERS):
                return fn(tensor)
            if has_dtensor(tensor):
                # A DTensor can't be viewed as integers, so an empty tensor finds out the new device.
                device = fn(torch.empty(0, dtype=torch.uint8, device=tensor.device)).device
                # Only `to_empty` can take a tensor off the meta device.
                return torch.empty_like(tensor, device=device) if tensor.is_meta else tensor.to(device)
            bits = tensor.view(_INTEGERS_BY_SIZE[tensor.element_size()])
            moved = fn(bits)
            # Module.type is the only caller that casts integers too. Its cast is dropped here.
            return moved.view(tensor.dtype) if moved.dtype == bits.dtype else tensor.to(moved.device)

        before = self._stored_weight()
        super()._apply(keeping_types, recurse)  # type: ignore[no-untyped-call]
        has_moved = self._stored_weight().device != before.device
        # Shards keep their encoding, because recoding might be exact in one process and not in another.
        if self.weight_scale is not None and has_moved and not has_dtensor(before):
            self._suit_device(before)
        return self

    def _suit_device(self, before: Tensor) -> None:
        """Changes the encoding as `Quantized.to` does."""
        weight, format = self._stored_weight(), FORMATS[before.dtype]
        suited = _encodings.suited_format(format, before, weight)
        if suited == format:
            return
        if before.is_meta or weight.is_meta:
            self._buffers["weight"] = weight.view(DTYPES[suited])
        else:
            parts = _recoded(weight, self.weight_scale, self.input_scale, suited)
            self._buffers.update(zip(BUFFERS, parts, strict=True))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """Quantises a float weight for a frozen layer, and refuses an FP8 weight of another format.

        torch would cast between float and FP8 weights, with no regard for the scales.
        """
        key, scale_key = f"{prefix}weight", f"{prefix}weight_scale"
        if scale_key in state_dict and _are_twins(state_dict.get(key), self._stored_weight()):
            state_dict = self._agree_on_the_encoding(state_dict, prefix)
        weight, dtype = state_dict.get(key), self._stored_weight().dtype
        if isinstance(weight, Tensor) and weight.dtype != dtype:
            if not _is_float(weight) or scale_key in state_dict:
                *_, errors = others
                fix = "load it into a frozen layer of its format, as made by convert or from_quantized"
                if _is_float(weight):
                    fix += f", or if it holds plain floats, call load_state_dict without {scale_key}"
                errors.append(f"{key} is quantised, as {weight.dtype}, but here {dtype}; {fix}")
                return
            if self.weight_scale is not None:
                data, scale = self._quantized(weight)
                state_dict = {**state_dict, key: data, scale_key: scale}
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _agree_on_the_encoding(self, state_dict: dict[str, Any], prefix: str) -> dict[str, Any]:
        """Recodes the incoming weight if that is exact. Otherwise the layer adopts the weight's encoding."""
        keys, ours = [prefix + name for name in BUFFERS], self._stored_weight()
        if not ours.is_meta:
            weight, scale, input_scale = map(state_dict.get, keys)
            parts = _recoded(cast(Tensor, weight), scale, input_scale, FORMATS[ours.dtype])
            recoded = {key: part for key, part in zip(keys, parts, strict=True) if part is not None}
            state_dict = {**state_dict, **recoded}
        self._buffers["weight"] = ours.view(state_dict[keys[0]].dtype)
        return state_dict


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.element_size() > 1


def _are_twins(one: object, other: Tensor) -> bool:
    """Whether one tensor is in an FP8 format and the other in its fnuz form."""
    shorter, longer = sorted(FORMATS.get(getattr(each, "dtype", None), "") for each in (one, other))
    return longer == shorter + _encodings.FNUZ


def _recoded(weight: Tensor, scale: Any, input_scale: Any, format: str) -> tuple[Any, Any, Any]:
    """The weight and its scales, recoded to `format`, or as they are if that would change a value."""
    w = assemble(weight, scale, "row", FORMATS[weight.dtype])
    w.input_scale = input_scale
    w = _encodings.moved(w, weight, format)
    return w.data, w.scale, w.input_scale


def quantize_weight(weight: Tensor, block: Block, format: torch.dtype) -> tuple[Tensor, Tensor, Block]:
    """The data, scales and block. A weight on the meta device gives their shapes, for loading into."""
    if not weight.is_meta:
        w = fp8mm.quantize(weight.detach(), block=block, format=format)
        return w.data, w.scale, w.block
    n, k = weight.shape
    block = _blocks.check(block)
    if isinstance(block, str):
        shape: tuple[int, ...] = (n, 1) if block == "row" else ()
    else:
        shape = _blocks.grid(block, (n, k))
    return weight.new_empty((n, k), dtype=format), weight.new_empty(shape, dtype=torch.float32), block
