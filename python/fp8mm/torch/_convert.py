"""Swaps a model's linear layers for FP8 ones."""

from collections.abc import Callable

from torch import nn

from fp8mm import InvalidArgument, Unsupported
from fp8mm._frameworks.torch import GPUS
from fp8mm.torch._linear import Linear
from fp8mm.torch._operators import FLOATS


def convert(
    model: nn.Module,
    filter: Callable[[str, nn.Linear], bool] | None = None,
    *,
    trainable: bool = False,
    block: str | tuple[int, int] = "row",
    fast_accum: bool = False,
) -> nn.Module:
    """Replaces each `torch.nn.Linear` for which `filter(name, layer)` is true, in place. Returns the model.

    Weights become FP8, with a scale for each `block`. With `trainable`, the layers keep their float
    parameters instead. Subclasses of `torch.nn.Linear` stay, as they may compute something else. If the model
    is itself a linear layer, the result is its replacement.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    if filter is not None and not callable(filter):
        raise InvalidArgument(f"filter is {filter!r}; pass a function of a layer's name and the layer")
    if trainable and block != "row":
        raise InvalidArgument(f"block is {block!r}, but trainable layers quantise by rows; leave it out")

    # Every layer is checked before any is replaced. Only names are kept, so float weights go one by one.
    for names in _choose(model, filter):
        replacement = _replacement(model.get_submodule(names[0]), fast_accum)
        if not trainable:
            replacement.freeze(block)
        if names == [""]:
            return replacement
        for name in names:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, replacement)
    _turn_off_fused_encoders(model)
    return model


def _choose(model: nn.Module, filter: Callable[[str, nn.Linear], bool] | None) -> list[list[str]]:
    """Each layer's names: a model may use one layer in several places."""
    names: dict[nn.Module, list[str]] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        if type(layer) is nn.Linear and (filter is None or filter(name, layer)):
            problem = _problem(layer)
            if problem:
                raise Unsupported(f"layer {name!r} {problem}, or leave it out with filter")
            names.setdefault(layer, []).append(name)
    return list(names.values())


def _problem(layer: nn.Linear) -> str | None:
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    if any(hooks) or "forward" in vars(layer):
        return "has hooks, which its replacement would lack; add them after converting"
    if type(layer.weight) is not nn.Parameter:
        return f"has a {type(layer.weight).__name__} for a weight; convert it while that is a plain Parameter"
    if layer.weight.dtype not in FLOATS:
        return f"is {layer.weight.dtype}; cast it to bfloat16, float16 or float32"
    if layer.weight.device.type not in ("cpu", "meta", *GPUS):
        return f"is on {layer.weight.device}; move it to the CPU, or to an NVIDIA, AMD or Intel GPU"
    return None


def _replacement(layer: nn.Module, fast_accum: bool) -> Linear:
    assert isinstance(layer, nn.Linear)
    replacement = Linear(layer.in_features, layer.out_features, device="meta", fast_accum=fast_accum)
    replacement.weight, replacement.bias = layer.weight, layer.bias
    return replacement.train(layer.training)


def _turn_off_fused_encoders(model: nn.Module) -> None:
    """In inference torch's encoders hand their layers' weights to one float kernel, and never call them."""
    for module in model.modules():
        is_encoder = isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer)
        if is_encoder and any(isinstance(inner, Linear) for inner in module.modules()):
            switch = "use_nested_tensor" if hasattr(module, "layers") else "activation_relu_or_gelu"
            setattr(module, switch, False)
