"""`fp8mm convert`: a float model folder to a compressed-tensors checkpoint, one tensor at a time."""

import dataclasses
import json
import math
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fp8mm._blocks import Block
from fp8mm._checkpoints import layers
from fp8mm._checkpoints.atomic import replacing
from fp8mm._checkpoints.convert_config import quantization_config
from fp8mm._checkpoints.convert_notes import notes
from fp8mm._checkpoints.convert_source import Source, open_source
from fp8mm._checkpoints.layer_quantizing import quantize_layer, relative_error
from fp8mm._checkpoints.scales import scale_shape
from fp8mm._checkpoints.shards import CONFIG, INDEX, SINGLE_FILE, as_path
from fp8mm._checkpoints.stream_writer import Entry, StreamWriter, entry_bytes
from fp8mm._checkpoints.tensor_file import Tensor


def convert(src: Path, dst: Path, block: Block, keep: Sequence[str]) -> None:
    src, dst = as_path(src, "SRC"), as_path(dst, "DST")
    source = open_source(src, dst, keep)
    plan = source.plan
    total = sum(tensor.end - tensor.start for tensor in source.tensors.values())
    with (
        replacing(dst) as folder,
        tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None) as bar,
    ):
        folder.mkdir()
        conversion = _Conversion(source, block, bar)
        written = conversion.write_shards(folder)
        source.survey.copy(src, folder)
        names = [layer.name for layer in plan.quantised]
        settings = quantization_config(block, names, plan.floats, whole_blocks=plan.is_renamed)
        if source.widens_on_loading:
            settings["dequantize"] = True
        _write_json(folder / CONFIG, {**source.config, "quantization_config": settings})
        source.check_unchanged(dst)
    errors = conversion.errors
    worst = max(errors, key=errors.__getitem__)
    kept = len(source.tensors) - len(plan.layers)
    _say(f"\nQuantised {len(errors)} layers and kept {kept} tensors as they were.")
    _say(f"Error: mean {statistics.fmean(errors.values()):.2%}, worst {errors[worst]:.2%} ({worst}).")
    _say(f"Wrote {dst}: {written / 1e6:.1f} MB of tensors, from {total / 1e6:.1f} MB.")
    for path, reason in source.survey.left_out.items():
        _say(f"Left out {path} ({reason}).")
    for note in notes(source, block):
        _say(f"Note: {note}")


@dataclasses.dataclass
class _Conversion:
    source: Source
    block: Block
    bar: Any
    errors: dict[str, float] = dataclasses.field(default_factory=dict)

    def write_shards(self, folder: Path) -> int:
        """Writes one shard for each of the source's, and returns the bytes of their tensors."""
        shards: dict[Path, list[Tensor]] = {}
        for tensor in self.source.tensors.values():
            shards.setdefault(tensor.path, []).append(tensor)
        _say(f"{'error':>7}  {'N x K':13}  layer")
        weight_map: dict[str, str] = {}
        size = 0
        for number, path in enumerate(sorted(shards), 1):
            name = f"model-{number:05}-of-{len(shards):05}.safetensors" if len(shards) > 1 else SINGLE_FILE
            entries = {key: entry for tensor in shards[path] for key, entry in self._entries(tensor).items()}
            with (folder / name).open("wb") as file:
                writer = StreamWriter(file, entries)
                for tensor in shards[path]:
                    self._write(tensor, writer)
                    self.bar.update(tensor.end - tensor.start)
            weight_map |= dict.fromkeys(entries, name)
            size += sum(map(entry_bytes, entries.values()))
        if len(shards) > 1:
            _write_json(folder / INDEX, {"metadata": {"total_size": size}, "weight_map": weight_map})
        return size

    def _entries(self, tensor: Tensor) -> dict[str, Entry]:
        if tensor.name not in self.source.plan.layers:
            return {tensor.name: (tensor.dtype, tensor.shape)}
        entries: dict[str, Entry] = {}
        for layer in self.source.plan.layers[tensor.name]:
            entries[f"{layer.name}.weight"] = "F8_E4M3", layer.shape
            entries[f"{layer.name}.weight_scale"] = tensor.dtype, scale_shape(layer.shape, self.block) or (1,)
        return entries

    def _write(self, tensor: Tensor, writer: StreamWriter) -> None:
        array = tensor.read()
        if tensor.name not in self.source.plan.layers:
            writer.write(tensor.name, array)
            if len(tensor.shape) > 1:
                _say_layer("kept", tensor.shape, layers.layer_of(tensor))
            return
        found = self.source.plan.layers[tensor.name]
        for layer in found:
            weight = layer.cut_from(array)
            q = quantize_layer(weight, self.block)
            self.errors[layer.name] = relative_error(weight, q)
            if not math.isfinite(self.errors[layer.name]):
                raise tensor.fault("holds NaN or infinity; repair the model, or leave it out with --keep")
            writer.write(f"{layer.name}.weight", q.data)
            writer.write(f"{layer.name}.weight_scale", q.scale.reshape(q.scale.shape or 1))
        # A stack gets one line, with its worst expert's error.
        shape = tensor.shape if len(tensor.shape) > 2 else found[0].shape
        _say_layer(f"{max(self.errors[layer.name] for layer in found):.2%}", shape, layers.layer_of(tensor))


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _say_layer(error: str, shape: tuple[int, ...], layer: str) -> None:
    _say(f"{error:>7}  {'x'.join(map(str, shape)):13}  {layer if layer.isprintable() else ascii(layer)}")


def _say(text: str) -> None:
    """Prints above the bar, and at once even into a pipe."""
    tqdm.write(text)
    sys.stdout.flush()
