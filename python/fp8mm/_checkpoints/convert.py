"""`fp8mm convert`: a float model folder to a compressed-tensors checkpoint, one tensor at a time."""

import dataclasses
import json
import math
import shutil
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
from fp8mm._checkpoints.convert_source import Source, check_destination, open_source
from fp8mm._checkpoints.layer_quantizing import quantize_layer, relative_error
from fp8mm._checkpoints.scales import scale_shape
from fp8mm._checkpoints.shards import CONFIG, INDEX, SINGLE_FILE
from fp8mm._checkpoints.stream_writer import Entry, StreamWriter, entry_bytes
from fp8mm._checkpoints.tensor_file import Tensor

_TRANSPOSED_NOTE = (
    "This model stores its weights as [K, N]. They are now [N, K], as fp8mm.linear takes them.\n"
    "compressed-tensors has no support for such layers (Conv1D), so transformers can't open the result."
)


def convert(src: Path, dst: Path, block: Block, keep: Sequence[str]) -> None:
    source = open_source(src, keep)
    check_destination(dst, source)
    total = sum(tensor.end - tensor.start for tensor in source.tensors.values())
    with (
        replacing(dst) as folder,
        tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None) as bar,
    ):
        folder.mkdir()
        conversion = _Conversion(source, block, bar)
        written = conversion.write_shards(folder)
        for path in source.companions:
            shutil.copyfile(path, folder / path.name)
        matrices = filter(layers.is_matrix, source.tensors.values())
        floats = [layers.layer_of(tensor) for tensor in matrices if tensor.name not in source.linear]
        config = {**source.config, "quantization_config": quantization_config(block, floats)}
        _write_json(folder / CONFIG, config)
    errors = conversion.errors
    worst = max(errors, key=errors.__getitem__)
    _say(
        f"\nQuantised {len(errors)} layers and kept {len(source.tensors) - len(errors)} tensors as they were."
    )
    _say(f"Error: mean {statistics.fmean(errors.values()):.2%}, worst {errors[worst]:.2%} ({worst}).")
    _say(f"Wrote {dst}: {written / 1e6:.1f} MB of tensors, from {total / 1e6:.1f} MB.")
    if any(layers.is_transposed(source.tensors[name], source.config) for name in source.linear):
        _say(_TRANSPOSED_NOTE)
    elif isinstance(block, tuple) and any(source.tensors[name].shape[1] % block[1] for name in source.linear):
        _say(f"Some K is no multiple of {block[1]}, so compressed-tensors can open this but not run it.")


@dataclasses.dataclass
class _Conversion:
    source: Source
    block: Block
    bar: Any
    errors: dict[str, float] = dataclasses.field(default_factory=dict)

    def write_shards(self, folder: Path) -> int:
        """One for each of the source's. Gives the size of their tensors."""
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
        if tensor.name not in self.source.linear:
            return {tensor.name: (tensor.dtype, tensor.shape)}
        shape = tensor.shape[::-1] if layers.is_transposed(tensor, self.source.config) else tensor.shape
        scale = (tensor.dtype, scale_shape(shape, self.block) or (1,))
        return {tensor.name: ("F8_E4M3", shape), f"{tensor.name}_scale": scale}

    def _write(self, tensor: Tensor, writer: StreamWriter) -> None:
        array = tensor.read()
        if tensor.name not in self.source.linear:
            writer.write(tensor.name, array)
            if len(tensor.shape) > 1:
                _say_layer("kept", tensor.shape, layers.layer_of(tensor))
            return
        if layers.is_transposed(tensor, self.source.config):
            array = array.T
        q = quantize_layer(array, self.block)
        error = relative_error(array, q)
        if not math.isfinite(error):
            raise tensor.fault("holds NaN or infinity; repair the model, or leave this layer out with --keep")
        writer.write(tensor.name, q.data)
        writer.write(f"{tensor.name}_scale", q.scale.reshape(q.scale.shape or 1))
        self.errors[layers.layer_of(tensor)] = error
        _say_layer(f"{error:.2%}", q.shape, layers.layer_of(tensor))


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _say_layer(error: str, shape: tuple[int, ...], layer: str) -> None:
    _say(f"{error:>7}  {'x'.join(map(str, shape)):13}  {layer if layer.isprintable() else ascii(layer)}")


def _say(text: str) -> None:
    """Prints above the bar, and at once even into a pipe."""
    tqdm.write(text)
    sys.stdout.flush()
