"""Shows in one flag whether any of several layers has been given other buffers or options.

Whatever a model reads while it is compiled is checked again before each run of the graph. Comparing every
layer's tensors there takes about as long as a GPU needs for a token, so the layers report changes instead.
"""

from typing import Any

from torch import nn


class Seal:
    """Stays intact until one of the layers has an attribute or a buffer assigned."""

    def __init__(self, layers: list[Any]) -> None:
        self.is_intact = True
        for layer in layers:
            # A layer reports to only one seal.
            break_seal(layer)
            buffers = vars(layer)["_buffers"] = _SealedBuffers(layer._buffers)
            buffers.seal = self


def break_seal(layer: nn.Module) -> None:
    buffers = layer.__dict__.get("_buffers")
    if isinstance(buffers, _SealedBuffers):
        buffers.seal.is_intact = False


def _breaking(change: Any) -> Any:
    def method(self: "_SealedBuffers", *arguments: Any, **options: Any) -> Any:
        self.seal.is_intact = False
        return change(self, *arguments, **options)

    return method


class _SealedBuffers(dict[str, Any]):
    """A layer's `_buffers`, to which torch and accelerate write without going through the layer."""

    seal: Seal

    __setitem__, __delitem__, __ior__ = map(_breaking, (dict.__setitem__, dict.__delitem__, dict.__ior__))
    update, pop, popitem, clear = map(_breaking, (dict.update, dict.pop, dict.popitem, dict.clear))

    def __reduce__(self) -> Any:
        # A copy of a layer is under no seal.
        return dict, (dict(self),)
