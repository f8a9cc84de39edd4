"""Supports models that read a layer's `weight` directly, as T5 does for its type and Mamba to multiply.

Such a layer still holds and multiplies FP8, but its `weight` attribute gives the values, as floats.
"""

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

import fp8mm
from fp8mm import Unsupported
from fp8mm.torch._models.mixins import Mixin, mix_in
from fp8mm.torch._models.sites import is_frozen, weight_of

# Stands for a layer that the code holds in a variable, or takes from a list.
_ANY_CHILD = "*"


class LazyWeight(Tensor):
    """Has a shape, a type and a device at no cost, and is dequantised by each operation on it."""

    layer: "ShowsFloats"

    def __new__(cls, layer: "ShowsFloats") -> Self:
        data = weight_of(layer).data  # type: ignore[arg-type]
        shape = data.shape[::-1] if layer._was_transposed else data.shape
        self: Self = Tensor._make_wrapper_subclass(cls, shape, dtype=layer.float_dtype, device=data.device)
        self.layer = layer
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        if function._schema.is_mutable and isinstance(arguments[0], cls):
            return arguments[0].written(function, *arguments[1:], **(options or {}))
        arguments, options = tree_map_only(cls, lambda each: each.layer.floats(), (arguments, options or {}))
        return function(*arguments, **options)

    # By default `data` and indexing give a dequantised copy, so writes through them would be lost.
    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        # `weight.data *= 2` ends by assigning the tensor to itself.
        if value is not self:
            _refuse_write("assigning to data")

    def __setitem__(self, index: Any, value: Any) -> None:
        _refuse_write("assigning to an index")

    def written(self, function: Any, *arguments: Any, **options: Any) -> Self:
        """Applies an in-place product or quotient with a number to the scales, and refuses other writes.

        RWKV rescales its weights this way between training and inference.
        """
        scalings = torch.ops.aten.mul_, torch.ops.aten.div_
        if function.overloadpacket not in scalings or options or not isinstance(arguments[0], int | float):
            _refuse_write(str(function))
        scale = weight_of(self.layer).scale  # type: ignore[arg-type]
        self.layer.weight_scale = function(scale.to(torch.float32, copy=True), *arguments)
        return self


def _refuse_write(action: str) -> NoReturn:
    raise Unsupported(f"{action} would write to an FP8 layer's weight; change it before converting")


class ShowsFloats(Mixin):
    float_dtype: torch.dtype
    _was_transposed: bool

    @property
    def weight(self) -> Tensor:
        # The compiler drops the dequantising if the values aren't used, so it needs no lazy tensor.
        return self.floats() if torch.compiler.is_compiling() else LazyWeight(self)

    def floats(self) -> Tensor:
        values: Tensor = fp8mm.dequantize(weight_of(self), self.float_dtype)  # type: ignore[arg-type]
        return values.t().contiguous() if self._was_transposed else values

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.float_dtype = fn(torch.empty(0, dtype=self.float_dtype, device=self.weight.device)).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]


def serve_weight_readers(model: nn.Module, dtypes: dict[nn.Module, torch.dtype]) -> None:
    """Gives a float `weight` to each new layer whose parent reads it. `dtypes` has those floats' types."""
    for parent in model.modules():
        cls: type = type(parent)
        names = _layers_read(cls) if parent._modules else frozenset()
        for path, layer in parent.named_modules(remove_duplicate=False) if names else ():
            steps = [step for step in path.split(".") if not step.isdecimal()]
            is_read = (steps and steps[-1] in names) or (_ANY_CHILD in names and len(steps) == 1)
            # accelerate takes the type of a tensor that it offloads from the attribute.
            is_offloaded = getattr(vars(layer).get("_hf_hook"), "offload_buffers", False)
            if is_read and layer in dtypes and is_frozen(layer) and not is_offloaded:
                mix_in(layer, ShowsFloats).float_dtype = dtypes[layer]


@functools.cache
def _layers_read(cls: type) -> frozenset[str]:
    """Each `name` in an expression `name.weight`, in `forward` or in any function that it names."""
    names: set[str] = set()
    pending, seen = _functions(cls, "forward"), set()
    while pending:
        function = pending.pop()
        for code in _with_nested(function.__code__):
            if code not in seen:
                seen.add(code)
                names.update(_owners_of_weight(code))
                for name in code.co_names:
                    pending += _functions(cls, name)
                    named = function.__globals__.get(name)
                    if inspect.isfunction(named) and named.__module__ == function.__module__:
                        pending.append(inspect.unwrap(named))
    return frozenset(names)


def _functions(cls: type, name: str) -> list[Any]:
    """The class's methods and properties of that name, except those from the packages in `_BASES`."""
    own = [each for each in cls.__mro__ if not each.__module__.startswith(_BASES)]
    members = [getattr(vars(each).get(name), "fget", vars(each).get(name)) for each in own]
    return [inspect.unwrap(each) for each in members if inspect.isfunction(each)]


_BASES = ("torch.", "fp8mm.", "transformers.modeling_")


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_nested(each)


def _owners_of_weight(code: CodeType) -> Iterator[str]:
    if "weight" not in code.co_names:
        return
    instructions = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for before, instruction in itertools.pairwise(instructions):
        if instruction.opname == "LOAD_ATTR" and instruction.argval == "weight":
            if before.opname == "LOAD_ATTR":
                yield before.argval
            elif before.argval != "self":
                yield _ANY_CHILD
