"""Reads a safetensors file: 8 bytes that give the header's length, the header in JSON, then the tensors.

The safetensors package can't do this job. Its numpy loader fails on FP8 and copies each tensor out of the
file, and for a truncated file its error names no tensor.
"""

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fp8mm._checkpoints.file_errors import naming
from fp8mm._checkpoints.json_text import MAX_BYTES, brief, check_is_file, is_sizes, parse_object
from fp8mm._checkpoints.mapping import map_file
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
_LFS_POINTER = b"version https://git-lfs"


class Version(NamedTuple):
    """Identifies a file's contents: it differs once the file is replaced or written to."""

    identity: tuple[int, int]
    size: int
    modified: int

    @classmethod
    def of(cls, file: Path | int) -> "Version":
        status = os.stat(file)
        return cls((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)


@dataclasses.dataclass(frozen=True, eq=False)
class _Opened:
    # The path is absolute, since the current folder may change.
    path: Path
    version: Version
    memory: NDArray[np.uint8]


@dataclasses.dataclass(frozen=True, slots=True)
class Tensor:
    """Where a tensor lies. Nothing is read until `mapped` or `read` is called."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int
    file: _Opened

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def where(self) -> str:
        return f"{self.path}: tensor {brief(self.name)}"

    def mapped(self) -> NDArray[Any]:
        """A read-only view, which keeps the mapping alive and its values even if the file is replaced."""
        with contextlib.suppress(OSError):
            version = Version.of(self.file.path)
            if version.identity == self.file.version.identity:
                self._check_unchanged(version)
        array = self._typed(self.file.memory[self.start : self.end])
        if self.start % array.itemsize:
            # The kernels need aligned elements, which the format doesn't promise.
            array = array.copy()
            array.flags.writeable = False
        return array

    def read(self) -> NDArray[Any]:
        """A copy that, unlike mapped pages, stops being resident when it is dropped."""
        check_is_file(self.path)
        with naming(f"read {self.path}"), self.file.path.open("rb") as file:
            data = np.fromfile(file, np.uint8, self.end - self.start, offset=self.start)
            self._check_unchanged(Version.of(file.fileno()))
        return self._typed(data)

    def fault(self, problem: str, kind: type[Error] = InvalidArgument) -> Error:
        return kind(f"{self.where} {problem}")

    def check_type(self) -> None:
        if self.dtype not in DTYPES:
            raise self.fault(f"has dtype {brief(self.dtype)}; fp8mm reads {', '.join(DTYPES)}", Unsupported)

    def _typed(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        self.check_type()
        return data.view(DTYPES[self.dtype]).reshape(self.shape)

    def _check_unchanged(self, version: Version) -> None:
        if version != self.file.version:
            how = "truncated" if version.size < self.file.version.size else "changed"
            raise self.fault(f"is gone: the file was {how} while it was open; start again")


@dataclasses.dataclass(frozen=True)
class TensorFile:
    path: Path
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]
    version: Version


def open_file(path: Path) -> TensorFile:
    """Reads the header alone, and checks all of it. The file stays mapped, but not open."""
    check_is_file(path)
    with naming(f"read {path}"), path.open("rb") as file:
        version = Version.of(file.fileno())
        length = _header_length(path, file.read(len(_LFS_POINTER)), version.size)
        file.seek(LENGTH_BYTES)
        header = parse_object(file.read(length), f"the header of {path}")
        opened = _Opened(path.absolute(), version, map_file(file.fileno(), version.size))
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict):
        raise InvalidArgument(f"{path}: {METADATA} is {brief(metadata)}, not a JSON object")
    data_start = LENGTH_BYTES + length
    tensors = [_tensor(path, name, entry, data_start, opened) for name, entry in header.items()]
    _check_coverage(path, tensors, data_start, version.size)
    return TensorFile(path, {tensor.name: tensor for tensor in tensors}, metadata, version)


def _header_length(path: Path, start: bytes, size: int) -> int:
    if len(start) < LENGTH_BYTES:
        raise InvalidArgument(f"{path} is truncated: it ends before its header; fetch it again")
    if start == _LFS_POINTER:
        raise InvalidArgument(f"{path} is a Git LFS pointer; run `git lfs pull` to fetch the weights")
    length = int.from_bytes(start[:LENGTH_BYTES], "little")
    if length > MAX_BYTES:
        raise InvalidArgument(
            f"{path} claims a header of {length} bytes, over the limit of 100 MB; "
            "it is damaged, or not a safetensors file"
        )
    if LENGTH_BYTES + length > size:
        raise InvalidArgument(
            f"{path} is truncated: it has {size} bytes, and its header needs {length}; fetch it again"
        )
    return length


def _tensor(path: Path, name: str, entry: Any, data_start: int, file: _Opened) -> Tensor:
    where = f"{path}: tensor {name[:200]!r}"
    if not isinstance(entry, dict) or not isinstance(entry.get("dtype"), str):
        raise InvalidArgument(f"{where} is described as {brief(entry)}, which gives no dtype")
    dtype, shape, offsets = entry["dtype"], entry.get("shape", ""), entry.get("data_offsets", "")
    # numpy limits the other dimensions of an empty array too.
    if not is_sizes(shape) or len(shape) > _MAX_DIMENSIONS or math.prod(filter(None, shape)) >= 2**60:
        raise InvalidArgument(f"{where} has shape {brief(shape)}, which no array can have")
    if not is_sizes(offsets) or len(offsets) != 2:
        raise InvalidArgument(f"{where} has data_offsets {brief(offsets)}, not two offsets in the file")
    tensor = Tensor(path, name, dtype, tuple(shape), data_start + offsets[0], data_start + offsets[1], file)
    # A tensor of another type, such as F4, raises only when it is read.
    length = tensor.size * DTYPES[dtype].itemsize if dtype in DTYPES else abs(tensor.end - tensor.start)
    if tensor.end - tensor.start != length:
        raise tensor.fault(f"has data_offsets {offsets}, but {dtype[:20]} {shape} takes {length} bytes")
    return tensor


def _check_coverage(path: Path, tensors: list[Tensor], data_start: int, size: int) -> None:
    """Checks that the tensors fill the file with no gap or overlap, as the format demands.

    That also catches a wrong header length, which would shift all data.
    """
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
