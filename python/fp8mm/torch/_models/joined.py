"""Several FP8 layers with one input, multiplied in one call."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypedDict

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

import fp8mm
from fp8mm import InvalidArgument, Quantized
from fp8mm._quantized import assemble
from fp8mm.torch._frozen import BUFFERS
from fp8mm.torch._models.formulas import has_changed, has_hooks, is_new_setting
from fp8mm.torch._models.mixins import Mixin
from fp8mm.torch._models.sites import is_frozen, weight_of
from fp8mm.torch._operators import FLOATS
from fp8mm.torch._sealed import Seal
from fp8mm.torch._sharded import has_dtensor


class _Call(TypedDict):
    """What a call reads of a join.

    The compiler checks again, before each run of a graph, whatever was read while it was traced. It skips the
    constants and parameters of a dict that nobody has written to, but checks attributes one by one.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    data: Tensor
    scale: Tensor
    input_scale: Tensor | None
    form: tuple[Any, ...]
    # Views of the layers' own scales, where those can't be views of the joined ones.
    separate_scales: list[Tensor] | None
    has_bias: bool
    fast_accum: bool
    # Whether the layers' tensors still had their memory when that was last looked at.
    is_in_place: bool


class Joined:
    """The layers' weights in one array. The layers go on working, on views of it."""

    # With slots, the compiler needn't check that no method has been replaced.
    __slots__ = ("_buffers", "_call", "_contents", "_layers", "_seal", "_settings", "_weight")

    def __init__(self, layers: dict[str, Any]) -> None:
        self._layers, first = list(layers.values()), next(iter(layers.values()))
        parts = [weight_of(layer) for layer in self._layers]
        w = self._weight = fp8mm.concatenate(parts) if len(parts) > 1 else parts[0]
        # A lone layer's own tensors are used, so that a compiled call follows them to other memory.
        data, scale, separate_scales = w.data, w.scale, None
        if len(parts) > 1:
            separate_scales = self._share_memory(parts)
            data, scale = nn.Parameter(data, requires_grad=False), nn.Parameter(scale, requires_grad=False)
        self._call = _Call(
            names=tuple(layers),
            sizes=tuple(layer.out_features for layer in self._layers),
            data=data,
            scale=scale,
            input_scale=w.input_scale,
            form=(w.block, w.format, w.weight_only, w.input_amax_limit, w.input_power_of_two),
            separate_scales=separate_scales,
            has_bias=first._parameters["bias"] is not None,
            fast_accum=first.fast_accum,
            is_in_place=True,
        )
        self._buffers = [_buffers(layer) for layer in self._layers]
        self._settings, self._contents = _settings(first), self._read_contents()
        self.seal()

    def __reduce__(self) -> Any:
        # A copy of a module joins its own layers, so it gets None in place of this.
        return type(None), ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._call["sizes"]

    @property
    def fast_accum(self) -> bool:
        return self._call["fast_accum"]

    def seal(self) -> None:
        """Notes that the layers are as they were joined."""
        self._seal = Seal(self._layers)

    def weight(self) -> Quantized:
        """The joined weight.

        Separate scales are joined anew at each call, as nothing shows a write through `.data`.
        """
        call = self._call
        separate = call["separate_scales"]
        if not separate and not is_dynamo_compiling():
            return self._weight
        block, format, weight_only, limit, power_of_two = call["form"]
        # An exported program can hold only the parameters that a module has registered. The flag is read
        # directly, because in torch 2.11 `is_exporting()` is true whenever a model is compiled.
        if torch.compiler._is_exporting_flag:
            data, scale = self._weight.data, self._weight.scale
        else:
            data, scale = call["data"], call["scale"]
        w = assemble(data, torch.cat(separate) if separate else scale, block, format)
        w.input_scale, w.weight_only = call["input_scale"], weight_only
        w.input_amax_limit, w.input_power_of_two = limit, power_of_two
        return w

    def bias(self) -> Tensor | None:
        """The layers' biases, joined anew at each call because training may change them."""
        if not self._call["has_bias"]:
            return None
        biases: list[Tensor] = [layer._parameters["bias"] for layer in self._layers]
        return torch.cat(biases) if len(biases) > 1 else biases[0]

    def is_current(self, parent: Any) -> bool:
        """False once a layer is wrapped, hooked, offloaded, or given other tensors or settings."""
        call = self._call
        for name, own in zip(call["names"], self._layers, strict=True):
            layer = parent._modules[name]
            if layer is not own or has_hooks(layer):
                return False
            if (layer._parameters.get("bias") is not None) != call["has_bias"]:
                return False
        if not self._seal.is_intact and not self._has_its_parts():
            return False
        # The compiler can't read addresses, so a compiled call goes by what the latest eager one found.
        if not is_dynamo_compiling():
            call["is_in_place"] = self._read_contents() == self._contents
        return call["is_in_place"]

    def _has_its_parts(self) -> bool:
        """Whether the layers hold the tensors and the settings that they were joined with."""
        for layer, buffers in zip(self._layers, self._buffers, strict=True):
            if _settings(layer) != self._settings:
                return False
            for found, joined in zip(_buffers(layer), buffers, strict=True):
                if found is not joined:
                    return False
        return True

    def _read_contents(self) -> list[int]:
        """Addresses, and write counts that show when the layers may no longer agree on `input_scale`."""
        contents = []
        for weight, scale, input_scale in self._buffers:
            contents += [weight.data_ptr(), scale.data_ptr()]
            if input_scale is not None and len(self._layers) > 1:
                contents += [input_scale.data_ptr(), _writes(input_scale)]
        return contents

    def _share_memory(self, parts: list[Quantized]) -> list[Tensor] | None:
        """Gives the layers views of the joined weight. Returns their scales if those stay separate."""
        views = self._weight.data.split([part.shape[0] for part in parts])
        for layer, data in zip(self._layers, views, strict=True):
            layer._buffers["weight"] = data
            if layer.input_scale is not None and layer.input_scale.is_inference():
                # Only an ordinary tensor counts its writes.
                with torch.inference_mode(False):
                    layer._buffers["input_scale"] = layer.input_scale.clone()
        self._weight.input_scale = self._layers[0].input_scale
        if any(part.block == "tensor" for part in parts):
            return [part.scale.view(-1, 1).expand(part.shape[0], 1) for part in parts]
        scales = self._weight.scale.split([len(part.scale) for part in parts])
        for layer, scale in zip(self._layers, scales, strict=True):
            layer._buffers["weight_scale"] = scale
        return None


class Fused(Mixin):
    """A module that joins layers, and does so again whenever they are moved, copied or loaded."""

    # The children other than the joined layers that the module's formula was checked with.
    fp8_children: dict[str, Any]
    # Whether an attribute that the formula may have read has been assigned since.
    fp8_is_stale = False

    def join_layers(self) -> None:
        raise NotImplementedError

    def start_joining(self, children: dict[str, Any]) -> None:
        self.fp8_children = children
        self.register_load_state_dict_post_hook(_join_after_loading)  # type: ignore[no-untyped-call]
        self.join_layers()

    def has_its_formula(self) -> bool:
        for name, child in self.fp8_children.items():
            if has_changed(child) or self._modules[name] is not child:
                return False
        return not self.fp8_is_stale

    def __setattr__(self, name: str, value: Any) -> None:
        if is_new_setting(self, name, value):
            self.fp8_is_stale = True
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.join_layers()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self.join_layers()
        return self


def join(parent: nn.Module, names: Sequence[str], former: Joined | None = None) -> Joined | None:
    """Joins the children `names`, or returns None if one call wouldn't compute what they do apart."""
    # Keep the existing join where possible, because a captured graph goes on reading its memory.
    if former is not None and former.is_current(parent):
        former.seal()
        return former
    layers: dict[str, Any] = {name: parent._modules.get(name) for name in names}
    if not all(map(_can_be_joined, layers.values())):
        return None
    if has_dtensor(*(layer._stored_weight() for layer in layers.values())):
        return None
    tensors = [each for layer in layers.values() for each in (*layer.buffers(), *layer.parameters())]
    if len({each.device for each in tensors}) > 1 or tensors[0].is_meta:
        return None
    kinds = {(_settings(each), _fixed_input_scale(each), each.weight_scale.dtype) for each in layers.values()}
    if len(kinds) > 1:
        return None
    try:
        return Joined(layers)
    except InvalidArgument:
        # Their formats or blocks differ, or a layer ends inside a block.
        return None


def is_inference(x: Any) -> bool:
    """Whether a fused call may take `x`.

    Only the separate layers have gradients, follow autocast, and refuse float64 instead of narrowing it.
    """
    if torch.is_grad_enabled() or not isinstance(x, Tensor) or x.is_meta or x.dtype not in FLOATS:
        return False
    return not torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda" if x.is_cuda else x.device.type)


def _can_be_joined(layer: Any) -> bool:
    if not is_frozen(layer) or any(other_options(layer)):
        return False
    # Parametrizing or pruning a tensor takes it out of the dict where a join would look for it.
    return "bias" in layer._parameters and layer._buffers.keys() >= set(BUFFERS)


def _buffers(layer: Any) -> tuple[Any, ...]:
    return tuple(layer._buffers.get(name) for name in BUFFERS)


def _settings(layer: Any) -> tuple[Any, ...]:
    """What joined layers have to agree on."""
    inputs = layer.input_amax_limit, layer.input_power_of_two, layer.weight_only
    return layer._parameters["bias"] is None, layer.fast_accum, inputs, other_options(layer)


def other_options(layer: Any) -> tuple[Any, ...]:
    """The options that keep a layer from being joined, if any of them is set."""
    steps = layer.norm_eps, layer.activation, layer.output_activation
    return *steps, layer.out_dtype, layer.batch_invariant, layer.max_sms, layer.kernel


def _writes(tensor: Tensor) -> int:
    """How often the tensor was written to, or 0 for one made under `inference_mode`, which has no count."""
    return 0 if tensor.is_inference() else int(tensor._version)


def _fixed_input_scale(layer: Any) -> float | None:
    return None if layer.input_scale is None else float(layer.input_scale)


def _join_after_loading(module: Fused, keys: Any) -> None:
    module.join_layers()
