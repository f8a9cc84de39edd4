"""fp8mm's own layout: a safetensors file whose metadata says which tensors make up each weight.

docs/checkpoints.md describes it. Anything that an older reader would get wrong needs a new VERSION.
"""

import json
from functools import partial
from typing import Any

from fp8mm._checkpoints.json_text import brief, is_sizes, parse_object
from fp8mm._checkpoints.published import Maker
from fp8mm._checkpoints.tensor_file import Tensor, TensorFile
from fp8mm._errors import InvalidArgument, Unsupported
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24

VERSION = 2
_KEY = "fp8mm"
# The attributes that version 2 added, with the values that version 1 implies.
_SINCE_VERSION_2 = {"weight_only": False}
_KINDS = {"Quantized": Quantized, "Sparse24": Sparse24}
# Each kind's arrays. The first is stored under the weight's own name, and the others as "<name>:<part>".
_PARTS = {
    "Quantized": ("data", "scale", "input_scale"),
    "Sparse24": ("values", "meta", "scale", "input_scale"),
}
_OPTIONAL_PART = "input_scale"
# Each kind's attributes, with the JSON types that they may have.
_ATTRIBUTES: dict[str, dict[str, tuple[type, ...]]] = {
    "Quantized": {
        "format": (str,),
        "block": (str, list),
        "transposed": (bool,),
        "input_amax_limit": (float, int, type(None)),
        "input_power_of_two": (bool,),
        "weight_only": (bool,),
    },
    "Sparse24": {"format": (str,), "shape": (list,), "weight_only": (bool,)},
}


def split(name: str, weight: Quantized | Sparse24) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weight's arrays by their names in the file, and its description."""
    kind = next(kind for kind, cls in _KINDS.items() if isinstance(weight, cls))
    parts = [part for part in _PARTS[kind] if getattr(weight, part) is not None]
    attributes = {attribute: getattr(weight, attribute) for attribute in _ATTRIBUTES[kind]}
    arrays = {_stored_name(name, kind, part): getattr(weight, part) for part in parts}
    return arrays, {"kind": kind, "parts": parts, **attributes}


def metadata(descriptions: dict[str, dict[str, Any]]) -> dict[str, str]:
    """The file's metadata, in the oldest version that can hold these weights, so older releases open it."""
    version = VERSION
    added = _SINCE_VERSION_2.items()
    if all(each.get(key, implied) == implied for each in descriptions.values() for key, implied in added):
        version = 1
        descriptions = {
            name: {key: value for key, value in each.items() if key not in _SINCE_VERSION_2}
            for name, each in descriptions.items()
        }
    return {_KEY: json.dumps({"version": version, "weights": descriptions}, separators=(",", ":"))}


def describes(file: TensorFile) -> bool:
    return _KEY in file.metadata


def read(file: TensorFile) -> dict[str, Maker]:
    makers: dict[str, Maker] = {name: tensor.mapped for name, tensor in file.tensors.items()}
    for name, description in _descriptions(file).items():
        where = f"{file.path}: tensor {brief(name)}"
        if isinstance(description, dict):
            description = _SINCE_VERSION_2 | description
        kind = _checked_kind(description, where)
        parts = {}
        for part in description["parts"]:
            stored = _stored_name(name, kind, part)
            if stored not in makers:
                raise InvalidArgument(f"{where} is a {kind}, but its {part}, {brief(stored)}, is missing")
            parts[part] = file.tensors[stored]
            if stored != name:
                del makers[stored]
        attributes = {key: value for key, value in description.items() if key not in ("kind", "parts")}
        makers[name] = partial(_assemble, kind, parts, attributes)
    return makers


def _stored_name(name: str, kind: str, part: str) -> str:
    return name if part == _PARTS[kind][0] else f"{name}:{part}"


def _descriptions(file: TensorFile) -> dict[str, Any]:
    where, text = f'the "{_KEY}" metadata of {file.path}', file.metadata[_KEY]
    if not isinstance(text, str):
        raise InvalidArgument(f"{where} is {brief(text)}, not a string")
    content = parse_object(text, where)
    version, weights = content.get("version"), content.get("weights")
    if type(version) is int and version > VERSION:
        raise Unsupported(
            f"{file.path} is in version {brief(version)} of fp8mm's format, and this release reads up to "
            f"{VERSION}; upgrade fp8mm"
        )
    if type(version) is not int or version < 1 or not isinstance(weights, dict):
        raise InvalidArgument(f'{where} lacks a valid "version" or "weights"; the file is damaged')
    return weights


def _checked_kind(description: Any, where: str) -> str:
    kind = description.get("kind") if isinstance(description, dict) else None
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InvalidArgument(f"{where} is described as {brief(description)}, which is of no known kind")
    required = [part for part in _PARTS[kind] if part != _OPTIONAL_PART]
    if description.get("parts") not in (required, list(_PARTS[kind])):
        raise InvalidArgument(f"{where} has the parts {brief(description.get('parts'))}, unlike any {kind}")
    for attribute, types in _ATTRIBUTES[kind].items():
        value = description.get(attribute, ...)
        if type(value) not in types or (isinstance(value, list) and not is_sizes(value)):
            found = "missing" if value is ... else brief(value)
            raise InvalidArgument(f"{where} is damaged: its {attribute} is {found}")
    return kind


def _assemble(kind: str, parts: dict[str, Tensor], attributes: dict[str, Any]) -> Any:
    for key in sorted(attributes.keys() - _ATTRIBUTES[kind].keys()):
        raise parts[_PARTS[kind][0]].fault(
            f"is described with {brief(key)}, which this release doesn't know; upgrade fp8mm", Unsupported
        )
    arguments: dict[str, Any] = {part: tensor.mapped() for part, tensor in parts.items()}
    arguments |= {
        key: tuple(value) if isinstance(value, list) else value for key, value in attributes.items()
    }
    if not arguments.pop("transposed", False):
        return _KINDS[kind](**arguments)
    if arguments["data"].ndim < 2:
        raise parts["data"].fault("is marked as transposed, but is no matrix")
    # The data is transposed as a view, and column_major transposes it back, so nothing is copied.
    arguments["data"] = arguments["data"].swapaxes(-1, -2)
    return Quantized(**arguments).column_major()
