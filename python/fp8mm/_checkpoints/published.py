"""Makes weights from other libraries' layouts. Each is checked when it is asked for."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fp8mm._checkpoints import bitmask, comfyui, layouts, scales, stacks
from fp8mm._checkpoints.configuration import read_configurations
from fp8mm._checkpoints.json_text import brief
from fp8mm._checkpoints.parts import Parts, find_weights
from fp8mm._checkpoints.plain_casts import PlainCasts, missing_scale
from fp8mm._checkpoints.scheme import USUAL_BLOCK, Scheme
from fp8mm._checkpoints.shards import Shards
from fp8mm._checkpoints.tensor_file import FP8_TYPES, Tensor
from fp8mm._checkpoints.unopened import Unopened
from fp8mm._errors import Unsupported
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24

# Builds a value when it is asked for.
Maker = Callable[[], Any]


class Published:
    def __init__(self, shards: Shards, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        self.weights = find_weights(tensors)
        has_fp8 = any(tensor.dtype in FP8_TYPES for tensor in tensors.values())
        # A float model's config.json has nothing to say here, so it can't be a reason to fail.
        self.configurations = read_configurations(shards) if has_fp8 else []
        self._comfyui = comfyui.ComfyUI(shards.files if has_fp8 else [], tensors)
        # A 2:4 weight takes the place of one of its tensors.
        self._places = {parts.data.name: parts for parts in self.weights.values()}
        taken = {tensor.name for parts in self.weights.values() for tensor in parts.known.values()}
        taken |= {marker.name for marker in self._comfyui.markers if self.weights} | self._places.keys()
        self._others = {name: tensor for name, tensor in tensors.items() if name not in taken}
        self._unopened = Unopened(shards)
        self._plain_casts = PlainCasts(self._unopened, self.weights, self._others)

    def makers(self) -> dict[str, Maker]:
        makers: dict[str, Maker] = {}
        for name, tensor in self._tensors.items():
            if name in self._places:
                makers[self._places[name].name] = partial(self._weight, self._places[name])
            elif name in self._others:
                makers[name] = partial(self._array, tensor)
        return makers

    def _array(self, tensor: Tensor) -> Any:
        layer, _, last = tensor.name.rpartition(".")
        is_scale = last in layouts.SCALES and last != "scale" and bool(layer)
        if is_scale and not any(f"{layer}.{part}" in self._tensors for part in ("weight", "weight_packed")):
            raise tensor.fault(
                f"scales {brief(f'{layer}.weight')}, which is missing; "
                "if this file is one shard, load its folder"
            )
        return tensor.mapped()

    def _weight(self, parts: Parts) -> Any:
        _check_neighbours(parts)
        masked = bitmask.find_parts(parts.layer, parts.known) if parts.is_masked else None
        if masked and masked.values.dtype not in FP8_TYPES:
            return _unquantised(masked, parts)
        schemes = self._schemes(parts)
        scale = _only(parts, parts.scale_names, "scales")
        k_first = stacks.is_k_first(parts.name, self._tensors)
        if scale is None:
            if schemes or masked:
                raise missing_scale(parts, "and isn't optional here; if this is one shard, load its folder")
            self._plain_casts.check(parts)
            data = parts.data.mapped()
            return Quantized(data.swapaxes(-1, -2) if k_first else data, 1.0, block="tensor")
        self._unopened.check_has_no_part_of(parts)
        stored = masked.shape if masked else parts.data.shape
        schemes = schemes or [_implied(parts, scale)]
        halves = None if k_first or any(each.blocks for each in schemes) else stacks.halves(parts.data, scale)
        if halves:
            schemes = [dataclasses.replace(each, blocks=(halves, USUAL_BLOCK)) for each in schemes]
        fit = scales.find_fit(parts.name, stored, scale, schemes, False if halves else k_first)
        activations = _activations(parts, fit.scheme, stored)
        values = scales.read_scale(scale, fit.stored_scale_shape(stored), fit.block)
        # Sparse24 has only row scales, and only these two of the settings for activations.
        if masked and isinstance(fit.block, str) and activations.keys() <= {"input_scale", "weight_only"}:
            rows = np.broadcast_to(values, (stored[0], 1)).astype(np.float32)
            return Sparse24(*masked.packed(), rows, stored, **activations)
        data = masked.dense() if masked else parts.data.mapped()
        if fit.block == halves:
            return Quantized(data, values.repeat(stored[1] // 2, axis=1), block="row", **activations)
        if fit.k_first:
            data, values = data.swapaxes(-1, -2), values.swapaxes(-1, -2).copy() if values.ndim else values
        return Quantized(data, values, block=fit.block, **activations)

    def _schemes(self, parts: Parts) -> list[Scheme]:
        """The schemes that the weight may have. The list is empty if the checkpoint has no settings."""
        schemes = [scheme for each in self.configurations for scheme in each.schemes_for_stored(parts.layer)]
        own = self._comfyui.scheme_of(parts.layer, parts.known.get(comfyui.LAYER_SETTINGS))
        for scheme in (own, *schemes):
            if scheme and scheme.refusal:
                raise parts.data.fault(f"can't be read: {scheme.refusal}", Unsupported)
        return [own] if own else schemes


def _check_neighbours(parts: Parts) -> None:
    for tensor in parts.unknown:
        raise parts.data.fault(
            f"has {brief(tensor.name)} beside it, which fp8mm doesn't understand; it may change the product",
            Unsupported,
        )
    # Some writers store the zeros of a symmetric scheme.
    for zero_point in parts.having(layouts.ZERO_POINTS):
        if (zero_point.mapped() != 0).any():
            raise zero_point.fault("is not zero; fp8mm has symmetric scales only", Unsupported)


def _unquantised(masked: bitmask.Masked, parts: Parts) -> Any:
    for scale in parts.having(parts.scale_names):
        raise scale.fault(f"scales 2:4 values of type {masked.values.dtype}, not FP8", Unsupported)
    return masked.dense()


def _only(parts: Parts, names: tuple[str, ...], what: str) -> Tensor | None:
    found = parts.having(names)
    if len(found) > 1:
        raise parts.data.fault(
            f"has two {what}, {brief(found[0].name)} and {brief(found[1].name)}; remove one"
        )
    return found[0] if found else None


def _implied(parts: Parts, scale: Tensor) -> Scheme:
    """The scheme to assume without settings. Exponent scales imply powers of two for activations too."""
    is_exponent = scale.dtype in scales.EXPONENT_TYPES
    name = scale.name.removeprefix(parts.prefix)
    is_ambiguous = parts.is_layer and any(each.is_ambiguous for each in layouts.LAYOUTS if each.scale == name)
    if is_ambiguous and not is_exponent and len(scale.shape) != 2:
        raise scale.fault(f"may be a learned factor or the scale of {brief(parts.name)}", Unsupported)
    # Only fbgemm_fp8 stores stacks as [G, K, N] with a scale for each row, and it uses these two names.
    return Scheme(
        input_power_of_two=is_exponent, k_first=None if name in ("scale", "weight_scale") else False
    )


def _activations(parts: Parts, scheme: Scheme, shape: tuple[int, ...]) -> dict[str, Any]:
    """The arguments of Quantized that say how x is quantised, where they aren't the defaults."""
    if scheme.weight_only:
        return {"weight_only": True}
    scale = _only(parts, layouts.INPUT_SCALES, "input scales")
    if scale is not None and scheme.static_inputs is not False:
        return {"input_scale": scales.read_input_scale(scale, shape)}
    if scheme.static_inputs:
        name = brief(f"{parts.prefix}input_scale")
        raise parts.data.fault(f"has static activations by the model's settings, but {name} is missing")
    if layouts.INPUT_LIMIT in parts.known and scheme.input_amax_limit is None:
        limit = scales.read_input_scale(parts.known[layouts.INPUT_LIMIT], ())
        scheme = dataclasses.replace(scheme, input_amax_limit=float(limit))
    chosen = {"input_amax_limit": scheme.input_amax_limit, "input_power_of_two": scheme.input_power_of_two}
    return {key: value for key, value in chosen.items() if value}
