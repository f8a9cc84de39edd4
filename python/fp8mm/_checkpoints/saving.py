"""`save`: weights and arrays to one safetensors file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fp8mm import _frameworks
from fp8mm._checkpoints import saved_format, trees
from fp8mm._checkpoints.atomic import replacing
from fp8mm._checkpoints.shards import as_path
from fp8mm._checkpoints.tensor_file import DTYPES
from fp8mm._errors import InvalidArgument
from fp8mm._quantized import Quantized, dense_form, settled
from fp8mm._sparse import Sparse24, sparse_form


def save(path: str | os.PathLike[str], tensors: Mapping[str, Any]) -> None:
    """Writes `tensors` to one safetensors file at `path`.

    `tensors` maps names to `Quantized`, `Sparse24` or arrays, of any framework and on any device. Nested
    mappings, lists and other pytrees are saved under dotted names, such as "layers.0.weight". `load` gives
    back the same bytes and attributes, in numpy.

    The file is replaced in one step, so a failure leaves what was there, and weights that were loaded from
    the old file stay valid.
    """
    target = as_path(path, "path")
    if os.path.exists(target) and not os.path.isfile(target):
        raise InvalidArgument(f"path {target} is not a regular file; name a .safetensors file to write")
    if target.suffix.lower() == ".json":
        raise InvalidArgument(f"path {target} would be loaded as an index; name a .safetensors file")
    leaves = trees.flatten(tensors)
    arrays: dict[str, NDArray[Any]] = {}
    descriptions: dict[str, dict[str, Any]] = {}
    for name, (value, argument) in leaves.items():
        parts = {name: value}
        if isinstance(value, Quantized | Sparse24):
            # These refuse a weight that was split inside a block, which the file couldn't tell.
            form_of: Any = dense_form if isinstance(value, Quantized) else sparse_form
            form_of(value, argument)
            parts, descriptions[name] = saved_format.split(
                name, settled(value) if isinstance(value, Quantized) else value
            )
        for stored, array in parts.items():
            if stored != name and stored in leaves:
                raise InvalidArgument(f"tensors has {stored!r}, the name of a part of {name!r}; rename it")
            arrays[stored] = _on_host(array, argument)
    with replacing(target) as draft:
        _write(draft, arrays, saved_format.metadata(descriptions))


def _on_host(array: Any, argument: str) -> NDArray[Any]:
    framework = _frameworks.framework_of(array, argument)
    try:
        host = framework.to_numpy(array)
    except (TypeError, NotImplementedError) as error:
        # This happens for a tracer, a random key of JAX, or a tensor on torch's meta device.
        reason = str(error).partition("\n")[0]
        raise InvalidArgument(f"{argument} has no values to save ({reason}); pass a concrete array") from None
    dtype = host.dtype if host.dtype.isnative else host.dtype.newbyteorder()
    if dtype not in DTYPES.values():
        raise InvalidArgument(f"{argument} has dtype {host.dtype}, which safetensors lacks; convert it")
    # The safetensors package writes an array's memory as it lies, whatever the strides.
    return np.asarray(host, dtype, order="C")


def _write(draft: Path, arrays: dict[str, NDArray[Any]], metadata: dict[str, str]) -> None:
    # The package is imported late, so that `load` doesn't have to wait for it.
    import safetensors.numpy

    # safetensors makes its files private. Creating the file first shows the mode that the umask asks for.
    draft.touch()
    mode = draft.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, draft, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    draft.chmod(mode)
