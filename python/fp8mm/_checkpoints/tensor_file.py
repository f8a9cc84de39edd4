"""Reads a safetensors file: 8 bytes that give the header's length, the header in JSON, then the tensors.

The safetensors package can't do this job. Its numpy loader fails on FP8 and copies each tensor out of the
file, and for a truncated file its error names no tensor.
"""

import dataclasses
import math
import mmap
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fp8mm._checkpoints.json_text import MAX_BYTES, brief, check_is_file, is_sizes, parse_object
from fp8mm._errors import Error, InvalidArgument, Unsupported

FP8_TYPES: dict[str, Any] = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}
FLOAT_TYPES: dict[str, Any] = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}
_OTHER_TYPES: dict[str, Any] = {
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F64": np.float64,
    "C64": np.complex64,
    "BOOL": np.bool_,
    **{f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
}
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(each) for name, each in (FP8_TYPES | FLOAT_TYPES | _OTHER_TYPES).items()
}
METADATA = "__metadata__"
LENGTH_BYTES = 8
_MAX_DIMENSIONS = 32


@dataclasses.dataclass(frozen=True, slots=True)
class Tensor:
    """Where a tensor lies. Nothing is read until `mapped` or `read` is called."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    memory: mmap.mmap

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.start + self.size * DTYPES[self.dtype].itemsize

    def mapped(self) -> NDArray[Any]:
        """A read-only view of the file, which keeps the mapping alive."""
        if self.end > self.memory.size():
            raise self._shrunk()
        array = np.frombuffer(self.memory, DTYPES[self.dtype], self.size, self.start).reshape(self.shape)
        if self.start % array.itemsize:
            # The kernels need aligned elements, which the format doesn't promise.
            array = array.copy()
            array.flags.writeable = False
        return array

    def read(self) -> NDArray[Any]:
        """A copy that, unlike mapped pages, stops being resident when it is dropped."""
        data = np.fromfile(self.path, np.uint8, self.end - self.start, offset=self.start)
        if len(data) < self.end - self.start:
            raise self._shrunk()
        return data.view(DTYPES[self.dtype]).reshape(self.shape)

    def fault(self, problem: str, kind: type[Error] = InvalidArgument) -> Error:
        return kind(f"{self.path}: tensor {brief(self.name)} {problem}")

    def _shrunk(self) -> Error:
        return self.fault("is gone: the file was truncated while it was open")


@dataclasses.dataclass(frozen=True)
class TensorFile:
    path: Path
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]


def open_file(path: Path) -> TensorFile:
    """Reads the header alone, and checks all of it."""
    check_is_file(path)
    with path.open("rb") as file:
        if len(file.read(LENGTH_BYTES)) < LENGTH_BYTES:
            raise InvalidArgument(f"{path} is truncated: it ends before its header; fetch it again")
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data_start = LENGTH_BYTES + _header_length(path, memory)
    header = parse_object(memory[LENGTH_BYTES:data_start], f"the header of {path}")
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict):
        raise InvalidArgument(f"{path}: {METADATA} is {brief(metadata)}, not a JSON object")
    tensors = [_tensor(path, name, entry, data_start, memory) for name, entry in header.items()]
    _check_coverage(path, tensors, data_start, len(memory))
    return TensorFile(path, {tensor.name: tensor for tensor in tensors}, metadata)


def _header_length(path: Path, memory: mmap.mmap) -> int:
    length = int.from_bytes(memory[:LENGTH_BYTES], "little")
    if memory[:23] == b"version https://git-lfs":
        raise InvalidArgument(f"{path} is a Git LFS pointer; run `git lfs pull` to fetch the weights")
    if length > MAX_BYTES:
        raise InvalidArgument(
            f"{path} claims a header of {length} bytes, over the limit of 100 MB; "
            "it is damaged, or not a safetensors file"
        )
    if LENGTH_BYTES + length > len(memory):
        raise InvalidArgument(
            f"{path} is truncated: it has {len(memory)} bytes, and its header needs {length}; fetch it again"
        )
    return length


def _tensor(path: Path, name: str, entry: Any, data_start: int, memory: mmap.mmap) -> Tensor:
    where = f"{path}: tensor {name[:200]!r}"
    if not isinstance(entry, dict) or not isinstance(entry.get("dtype"), str):
        raise InvalidArgument(f"{where} is described as {brief(entry)}, which gives no dtype")
    dtype, shape, offsets = entry["dtype"], entry.get("shape", ""), entry.get("data_offsets", "")
    if dtype not in DTYPES:
        raise Unsupported(f"{where} has dtype {brief(dtype)}; fp8mm reads {', '.join(DTYPES)}")
    # numpy limits the other dimensions of an empty array too.
    if not is_sizes(shape) or len(shape) > _MAX_DIMENSIONS or math.prod(filter(None, shape)) >= 2**60:
        raise InvalidArgument(f"{where} has shape {brief(shape)}, which no array can have")
    if not is_sizes(offsets) or len(offsets) != 2:
        raise InvalidArgument(f"{where} has data_offsets {brief(offsets)}, not two offsets in the file")
    tensor = Tensor(path, name, dtype, tuple(shape), data_start + offsets[0], memory)
    if tensor.end != data_start + offsets[1]:
        raise tensor.fault(
            f"has data_offsets {offsets}, but {dtype} {shape} takes {tensor.end - tensor.start} bytes"
        )
    return tensor


def _check_coverage(path: Path, tensors: list[Tensor], data_start: int, size: int) -> None:
    """The format allows no gap or overlap. That also catches a wrong length, which would shift all data."""
    tensors = sorted(tensors, key=lambda tensor: (tensor.start, tensor.end))
    for tensor in tensors:
        if tensor.end > size:
            raise tensor.fault(
                f"ends at byte {tensor.end}, outside the file's {size}; "
                "the file is truncated or damaged, so fetch it again"
            )
    end, previous = data_start, "the header"
    for tensor in tensors:
        if tensor.start != end:
            relation = "overlaps" if tensor.start < end else "leaves a gap after"
            raise tensor.fault(f"{relation} {previous}; the file is damaged")
        end, previous = tensor.end, repr(tensor.name[:200])
    if end != size:
        raise InvalidArgument(f"{path} has {size - end} stray bytes after {previous}; the file is damaged")
