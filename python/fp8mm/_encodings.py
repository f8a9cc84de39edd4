"""FP8 has two encodings. AMD's gfx942 computes in fnuz, and every other GPU in OCP's, which checkpoints use.

The same bits mean half as much in fnuz, so a weight changes its encoding by doubling or halving its scales.
Only a few codes differ besides: fnuz has one NaN, no negative zero and no infinity.
"""

import functools
from typing import Any, TypeVar

import numpy as np

from fp8mm import _frameworks, _library, _options
from fp8mm._bindings import Array
from fp8mm._errors import Error

# A Quantized or a Sparse24. The first of its leaves is the FP8 one.
Weight = TypeVar("Weight", bound=Any)

FNUZ = "fnuz"
_FNUZ_ARCHITECTURE = "gfx942"


def native_format(array: Array) -> str:
    """The e4m3 that the fast kernels of the array's device take."""
    return _suited("e4m3", _architecture(array, "the array"))


def device_format(device: str) -> str:
    """The e4m3 that the fast kernels of `device`, a name from `fp8mm.devices()`, take."""
    return _suited("e4m3", _library.device_info(device).architecture)


def suited_format(format: str, source: Array, like: Array) -> str:
    """The format that a weight should have after it goes from the device of `source` to that of `like`."""
    target = _architecture(like, "like")
    if target or _architecture(source, "the weight") == _FNUZ_ARCHITECTURE:
        return _suited(format, target)
    return format


def moved(weight: Weight, like: Array, format: str | None = None) -> Weight:
    """Moves `weight` to the framework and device of `like`.

    It is recoded to `format`, by default the one that suits that device, unless a value would change.
    """
    fp8_name = weight._LEAVES[0]
    format = format or suited_format(weight.format, getattr(weight, fp8_name), like)
    if format != weight.format:
        weight = _recoded(weight, format) or weight
    result: Weight = weight._copy()
    for name, array in _leaves(weight).items():
        format_code = _options.FORMATS[weight.format] if name == fp8_name else 0
        setattr(result, name, _frameworks.move(array, like, format_code))
    return result


def _suited(format: str, architecture: str) -> str:
    return format.removesuffix(FNUZ) + (FNUZ if architecture == _FNUZ_ARCHITECTURE else "")


def _architecture(array: Array, name: str) -> str:
    """The architecture of the array's device if that is an AMD GPU which fp8mm can use, else ""."""
    index = _frameworks.framework_of(array, name).rocm_index(array)
    return "" if index is None else _hip_architecture(index)


@functools.cache
def _hip_architecture(index: int) -> str:
    try:
        return _library.device_info(f"hip:{index}").architecture
    except Error:
        return ""


def _leaves(weight: Any) -> dict[str, Array]:
    return {name: array for name in weight._LEAVES if (array := getattr(weight, name)) is not None}


@np.errstate(all="ignore")
def _recoded(weight: Weight, format: str) -> Weight | None:
    """The weight in the other encoding, on the host. None if a value would change or can't be read."""
    from fp8mm._frameworks.numpy import DTYPES

    leaves, fp8_name = _leaves(weight), weight._LEAVES[0]
    if not all(_frameworks.framework_of(array).has_values(array) for array in leaves.values()):
        return None
    host = {name: _frameworks.framework_of(array).to_numpy(array) for name, array in leaves.items()}
    factor = np.float32(2 if format.endswith(FNUZ) else 0.5)
    # A fixed scale for the input changes too, as that input follows the weight into the other encoding.
    for name in host.keys() & {"scale", "input_scale"}:
        scale = host[name].astype(np.float32)
        host[name] = np.asarray(scale * factor)
        if not np.array_equal(host[name] / factor, scale, equal_nan=True):
            return None

    old_type, new_type = (DTYPES[_options.FORMATS[each]] for each in (weight.format, format))
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(old_type).astype(np.float32) / factor
    table = values.astype(new_type)
    lost = (table.astype(np.float32) != values) & ~np.isnan(values)
    old = host[fp8_name].view(np.uint8)
    if any((old == code).any() for code in codes[lost]):
        return None
    # A pass for each of these few codes is several times faster than a look-up of every element.
    new = old.copy()
    for code in codes[(table.view(np.uint8) != codes) & ~lost]:
        new[old == code] = table.view(np.uint8)[code]
    host[fp8_name] = new.view(new_type)

    result: Weight = weight._copy()
    result.format = format
    for name, array in host.items():
        setattr(result, name, array)
    return result
