"""Any call as a torch operator, which is what torch's compiler and tracers record.

`fp8mm::call` gives new results and `fp8mm::call_into` writes `out`. Their arguments are a call's arrays and
options as lists, and one line of text that names them, such as "linear x,w,w.scale w_form:4,eps:float".
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8mm import _bindings
from fp8mm._bindings import Arrays, Options
from fp8mm._errors import Unsupported
from fp8mm._frameworks import torch_results

# The compiler of torch 2.11 fails on an argument that is named `kernel`.
_ARGUMENTS = "str layout, Tensor[] arrays, SymInt[] integers, float[] floats, str kernel_name"
_FLOAT_OPTIONS = ("eps", "amax_limit", "w_input_amax_limit", "down_input_amax_limit")


def record(operation: str, arrays: Arrays, options: Options) -> tuple[Tensor, ...]:
    """Makes the call through an operator."""
    inputs = {name: array for name, array in arrays.items() if array is not None and name != "out"}
    fields, floats = [], []
    integers: list[int] = []
    for name, value in options.items():
        if name in _FLOAT_OPTIONS:
            fields.append(f"{name}:float")
            floats.append(value)
        elif isinstance(value, tuple):
            fields.append(f"{name}:{len(value)}")
            integers.extend(map(_integer, value))
        elif name != "kernel":
            fields.append(f"{name}:int")
            integers.append(_integer(value))
    layout = f"{operation} {','.join(inputs)} {','.join(fields)}"
    arguments = layout, list(inputs.values()), integers, floats, options.get("kernel", "")
    out = arrays.get("out")
    if out is None:
        return tuple(torch.ops.fp8mm.call.default(*arguments))
    torch.ops.fp8mm.call_into.default(out, *arguments)
    return (out,)


def no_gradient(operation: str, name: str) -> Unsupported:
    return Unsupported(
        f"{name} requires grad, but {operation} has no gradient; "
        "call it under torch.no_grad(), detach the tensor, or use the layers of fp8mm.torch"
    )


def _integer(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value


@functools.lru_cache(maxsize=1024)
def _parse(layout: str) -> tuple[str, list[str], list[list[str]]]:
    operation, names, fields = layout.split(" ")
    return operation, names.split(","), [field.split(":") for field in fields.split(",") if field]


def _unpack(
    layout: str, arrays: Sequence[Tensor], integers: Sequence[int], floats: Sequence[float], kernel: str
) -> tuple[str, Arrays, Options]:
    operation, names, fields = _parse(layout)
    next_integers, next_floats = iter(integers), iter(floats)
    options: Options = {"kernel": kernel} if kernel else {}
    for name, kind in fields:
        if kind == "int" or kind == "float":
            options[name] = next(next_integers if kind == "int" else next_floats)
        else:
            options[name] = tuple(itertools.islice(next_integers, int(kind)))
    return operation, dict(zip(names, arrays, strict=True)), options


def register(framework: object) -> None:
    """Defines the two operators, which call the bindings through `framework`, torch's adapter."""

    def call(*arguments: Any) -> list[Tensor]:
        operation, arrays, options = _unpack(*arguments)
        if options.get("per_tensor"):
            # The scale has the shape that the fake results promise only if one stride spans the rows.
            arrays["x"] = arrays["x"].reshape(-1).view(arrays["x"].shape)
        return list(_bindings.call(framework, operation, arrays, options))

    def call_into(out: Tensor, *arguments: Any) -> None:
        operation, arrays, options = _unpack(*arguments)
        arrays["out"] = out
        _bindings.call(framework, operation, arrays, options)
        torch._C._increment_version((out,))

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        operation, arrays, _ = _unpack(*inputs)
        ctx.names = operation, next(name for name, array in arrays.items() if array.requires_grad)

    def refuse(ctx: Any, gradients: Any) -> None:
        raise no_gradient(*ctx.names)

    # torch.library.custom_op would add several Python frames to each call.
    torch.library.define("fp8mm::call", f"({_ARGUMENTS}) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl("fp8mm::call", "default", call)
    torch.library.register_fake("fp8mm::call", lambda *each: torch_results.empty(*_unpack(*each)))
    torch.library.register_autograd("fp8mm::call", refuse, setup_context=remember)
    schema = f"(Tensor(a!) out, {_ARGUMENTS}) -> ()"
    torch.library.define("fp8mm::call_into", schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl("fp8mm::call_into", "default", call_into)
    torch.library.register_fake("fp8mm::call_into", lambda *each: None)
