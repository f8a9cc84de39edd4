"""Gives another library's module new methods, while it stays an instance of its class, under its name."""

import functools
from typing import Any

from torch import nn

_CLASSES: dict[tuple[type, type], type] = {}


class Mixin(nn.Module):
    """`super()` in a subclass's methods reaches the module's own class."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The mixed class can't be imported, so pickle and deepcopy get the classes that it is made from.
        mixins, base = [], type(self)
        while issubclass(base, Mixin):
            mixin, base = base.__bases__
            mixins.append(mixin)
        return _new, (base, *reversed(mixins)), self.__getstate__()


def mix_in(module: nn.Module, mixin: type[Mixin]) -> Any:
    if not isinstance(module, mixin):
        module.__class__ = _mixed(type(module), mixin)
        use_class_forward(module)
    return module


def use_class_forward(module: nn.Module) -> None:
    """Makes the module run its class's `forward`.

    accelerate's hook keeps the method that it wrapped, and the `kernels` package sets one of its own.
    """
    own = vars(module)
    if "_old_forward" in own:
        own["_old_forward"] = type(module).forward.__get__(module)
    elif "_kernel_repo" in own:
        own.pop("forward", None)


def _mixed(base: type, mixin: type[Mixin]) -> Any:
    if (base, mixin) not in _CLASSES:
        _CLASSES[base, mixin] = type(base.__name__, (mixin, base), {"__module__": base.__module__})
    return _CLASSES[base, mixin]


def _new(base: type, *mixins: type[Mixin]) -> Any:
    return object.__new__(functools.reduce(_mixed, mixins, base))
