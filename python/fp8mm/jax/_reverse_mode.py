"""An identity that allows only reverse-mode derivatives.

JAX refuses forward mode through a custom_vjp late, with a TypeError about its internals. Placed before the
custom_vjp, this identity raises a clear error first. Its tangent is a primitive that can only be transposed.
"""

from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fp8mm._errors import Unsupported


def reverse_mode_only(array: jax.Array) -> Any:
    return _identity.bind(array)


def _refuse(*arguments: Any) -> NoReturn:
    raise Unsupported("fp8mm.jax has no forward-mode derivatives; use jax.grad, jax.vjp or jax.jacrev")


def _define(name: str) -> Any:
    primitive: Any = Primitive(name)
    primitive.def_abstract_eval(lambda array: array)
    return primitive


_identity, _tangent = _define("fp8mm_reverse_mode_only"), _define("fp8mm_tangent")

_identity.def_impl(lambda array: array)
mlir.register_lowering(_identity, lambda context, array: [array])
batching.defvectorized(_identity)  # type: ignore[no-untyped-call]
ad.defjvp(_identity, lambda tangent, array: _tangent.bind(tangent))  # type: ignore[no-untyped-call]

ad.primitive_transposes[_tangent] = lambda cotangent, tangent: [cotangent]
_tangent.def_impl(_refuse)
mlir.register_lowering(_tangent, _refuse)
batching.fancy_primitive_batchers[_tangent] = ad.primitive_jvps[_tangent] = _refuse
