"""The norm that a layer or a quantiser applies to its input."""

from typing import Any

from fp8mm import _options
from fp8mm._bindings import Array, Arrays, Options
from fp8mm._errors import InvalidArgument
from fp8mm._library import lib
from fp8mm._pytrees import Tree

_RMS_NORM: int = lib.FP8MM_RMS_NORM


class RMSNorm(Tree):
    """A value for `norm=`: `x * rsqrt(mean(x^2) + eps) * weight` along K, in float32.

    `weight` is a float array [K], or None for ones. It is read at each call, not copied.
    """

    __module__ = "fp8mm"
    _LEAVES = ("weight",)
    __slots__ = ("eps", "weight")

    weight: Array | None
    eps: float

    def __init__(self, weight: Array | None = None, eps: float = 1e-6) -> None:
        self.weight, self.eps = weight, _options.eps(eps)

    def __repr__(self) -> str:
        shape = getattr(self.weight, "shape", None)
        return f"RMSNorm({'' if shape is None else f'shape={tuple(shape)}, '}eps={self.eps})"


def add_preparation(arrays: Arrays, options: Options, norm: Any, activation: str | None) -> None:
    """Adds to a call the norm or activation that a float input goes through before it is quantised."""
    if norm is not None and activation is not None:
        raise InvalidArgument(
            f"activation is {activation!r}, but norm is set too, and both apply to x; drop one. "
            "To activate the result of linear, pass output_activation"
        )
    if activation is not None:
        options["activation"] = _options.activation_code(activation, "activation")
    elif isinstance(norm, RMSNorm):
        arrays["norm.weight"] = norm.weight
        options["norm"], options["eps"] = _RMS_NORM, norm.eps
    elif norm is not None:
        # Frameworks have an RMSNorm too, so the message names the package.
        package = type(norm).__module__.partition(".")[0]
        kind = type(norm).__name__ + ("" if package == "builtins" else f" of {package}")
        raise InvalidArgument(f"norm is a {kind}; pass fp8mm.RMSNorm(weight, eps), or None")
