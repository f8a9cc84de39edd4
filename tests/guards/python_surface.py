"""What a Python program can rely on: the names in each public module's __all__, and their signatures."""

import ast
import importlib
import inspect
from typing import NamedTuple

# The public modules, under the framework that they need.
MODULES = {
    None: ("fp8mm", "fp8mm.reference"),
    "jax": ("fp8mm.jax",),
    "torch": ("fp8mm.torch", "fp8mm.torch.functional"),
    "transformers": ("fp8mm.transformers",),
}


class _Parameters(NamedTuple):
    positional: list[str]
    named: set[str]
    defaults: dict[str, str | None]  # None where a parameter is required.
    takes_more: tuple[bool, bool]  # *args, **kwargs


def _signature(function):
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def _parse(signature):
    arguments = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    keywords = [argument.arg for argument in arguments.kwonlyargs]
    required = [None] * (len(positional) - len(arguments.defaults))
    defaults = [node and ast.unparse(node) for node in required + arguments.defaults + arguments.kw_defaults]
    return _Parameters(
        positional,
        {argument.arg for argument in arguments.args + arguments.kwonlyargs},
        dict(zip(positional + keywords, defaults, strict=True)),
        (bool(arguments.vararg), bool(arguments.kwarg)),
    )


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "fp8mm"


def _class_facts(name, cls):
    yield name, "class" if issubclass(cls, Exception) else _signature(cls)
    for base in cls.__mro__[1:]:
        if issubclass(base, Exception) or base.__name__ == "Module":
            yield f"{name} as {base.__name__}", "subclass"
    for member in sorted({member for base in cls.__mro__ if _is_ours(base) for member in vars(base)}):
        value = getattr(cls, member)
        if not member.startswith("_"):
            yield f"{name}.{member}", _signature(value) if inspect.isroutine(value) else "attribute"


def describe(modules=None):
    facts = {}
    for module in map(importlib.import_module, modules or sum(MODULES.values(), ())):
        for member in module.__all__:
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            if inspect.isclass(value):
                facts.update(_class_facts(name, value))
            else:
                facts[name] = _signature(value) if callable(value) else "attribute"
    return facts


def is_compatible(name, released, current):
    """Whether every call that worked still does, and means the same."""
    if not (released.startswith("(") and current.startswith("(")):
        return current == released
    old, new = _parse(released), _parse(current)
    required = {parameter for parameter, default in old.defaults.items() if default is None}
    return (
        new.positional[: len(old.positional)] == old.positional
        and old.named <= new.named
        and all(now or not before for before, now in zip(old.takes_more, new.takes_more, strict=True))
        and all(default is not None or each in required for each, default in new.defaults.items())
        and all(default in (None, new.defaults[each]) for each, default in old.defaults.items())
    )
