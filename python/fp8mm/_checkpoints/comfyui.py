"""ComfyUI keeps its settings in the weights' own file."""

import dataclasses

from fp8mm._checkpoints.json_text import parse_object
from fp8mm._checkpoints.scheme import Scheme
from fp8mm._checkpoints.settings import Settings
from fp8mm._checkpoints.tensor_file import Tensor, TensorFile
from fp8mm._errors import InvalidArgument

MARKER, LAYER_SETTINGS = "scaled_fp8", "comfy_quant"
_METADATA = "_quantization_metadata"
_MAX_SETTINGS_BYTES = 1 << 16


class ComfyUI:
    def __init__(self, files: list[TensorFile], tensors: dict[str, Tensor]) -> None:
        self.markers = [tensor for name, tensor in tensors.items() if name.rpartition(".")[2] == MARKER]
        self._layers: dict[str, Scheme] = {}
        # `_layers` under every ending of their names, for tensors that lost a prefix after the metadata was
        # written.
        self._endings: dict[str, Scheme] = {}
        for file in files:
            if _METADATA in file.metadata:
                self._read_metadata(file.metadata[_METADATA], f'the "{_METADATA}" of {file.path}')

    def scheme_of(self, layer: str, stored: Tensor | None) -> Scheme | None:
        """The layer's scheme, or None if no setting covers it. `stored` is its "comfy_quant" tensor."""
        if stored is not None:
            if stored.dtype != "U8" or stored.size > _MAX_SETTINGS_BYTES:
                raise stored.fault(f"is {stored.dtype} {list(stored.shape)}; it must hold JSON, as U8")
            where = stored.where
            return _read_layer(Settings(parse_object(stored.mapped().tobytes(), where), where))
        # The metadata may lack a prefix that the tensors have, such as "model.diffusion_model.".
        for ending in _endings(layer):
            if ending in self._layers:
                return self._layers[ending]
        if layer in self._endings:
            return self._endings[layer]
        for marker in self.markers:
            if f"{layer}.".startswith(marker.name.removesuffix(MARKER)):
                # A marker of two elements asks for products in full precision.
                return Scheme(weight_only=marker.size == 2)
        return None

    def _read_metadata(self, text: object, where: str) -> None:
        if not isinstance(text, str):
            raise InvalidArgument(f"{where} is not a string")
        settings = Settings(parse_object(text, where), where)
        settings.skip("format_version")
        layers, refusal = settings.part("layers"), settings.refusal()
        for name, content in layers.content.items():
            layer = Settings({"format": content}, where) if isinstance(content, str) else layers.part(name)
            scheme = _read_layer(layer)
            scheme = dataclasses.replace(scheme, refusal=refusal or scheme.refusal)
            name = name.removesuffix(".weight")
            self._layers[name] = scheme
            self._endings |= dict.fromkeys(_endings(name), scheme)


def _endings(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _read_layer(settings: Settings) -> Scheme:
    # ComfyUI's "mxfp8" isn't accepted: its scales are stored in tiles, in a shape that doesn't show that.
    settings.choice("format", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fn_rowwise")
    settings.skip("orig_dtype")
    weight_only = bool(settings.flag("full_precision_matrix_mult"))
    return Scheme(weight_only=weight_only, refusal=settings.refusal())
