"""Writes a safetensors file one tensor at a time.

The safetensors package can't do this job: it needs all of a file's tensors in memory at once.
"""

import json
import math
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fp8mm._checkpoints.tensor_file import DTYPES, LENGTH_BYTES, METADATA

# A dtype as the format names it, and a shape.
Entry = tuple[str, tuple[int, ...]]
# Kernels load a weight fastest from the start of a cache line.
_ALIGNMENT = 64


def entry_bytes(entry: Entry) -> int:
    return DTYPES[entry[0]].itemsize * math.prod(entry[1])


class StreamWriter:
    def __init__(self, file: BinaryIO, entries: dict[str, Entry]) -> None:
        # transformers asks which framework's layout the tensors have.
        header: dict[str, Any] = {METADATA: {"format": "pt"}}
        # The format allows no padding between tensors, so those that keep the alignment go first.
        offsets, end = {}, 0
        for name in sorted(entries, key=lambda name: -math.gcd(entry_bytes(entries[name]), _ALIGNMENT)):
            offsets[name] = [end, end := end + entry_bytes(entries[name])]
        for name, (dtype, shape) in entries.items():
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets[name]}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-(LENGTH_BYTES + len(text)) % _ALIGNMENT)
        file.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
        self._file, self._entries = file, entries
        self._starts = {name: file.tell() + offsets[name][0] for name in entries}

    def write(self, name: str, array: NDArray[Any]) -> None:
        dtype, shape = self._entries[name]
        assert (array.dtype, array.shape) == (DTYPES[dtype], shape), name
        self._file.seek(self._starts[name])
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
