"""The weights of a model that can be held in FP8, and how one is put in its place."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

import fp8mm
from fp8mm import Quantized, _blocks, _encodings
from fp8mm._blocks import Block
from fp8mm._quantized import assemble
from fp8mm.torch._linear import Linear
from fp8mm.torch._models import experts, formulas
from fp8mm.torch._operators import FORMATS


@dataclasses.dataclass(frozen=True)
class Site:
    """Where a model holds a weight. `paths` has every name under which the model uses that module."""

    paths: tuple[str, ...]
    attribute: str
    # Whether the parameter is [..., K, N].
    transposed: bool

    @property
    def is_stack(self) -> bool:
        return self.attribute != "weight"

    @property
    def name(self) -> str:
        return join(self.paths[0], self.attribute)


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def paths_by_module(model: nn.Module) -> dict[nn.Module, tuple[str, ...]]:
    paths: dict[nn.Module, tuple[str, ...]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        paths[module] = (*paths.get(module, ()), path)
    return paths


def find_sites(model: nn.Module) -> list[Site]:
    sites = []
    for module, own in paths_by_module(model).items():
        if _is_plain_linear(module) or _is_conv1d(module):
            sites.append(Site(own, "weight", not isinstance(module, nn.Linear)))
        for name in experts.stack_names(module):
            sites.append(Site(own, name, experts.is_transposed(module)))
    return sites


def quantize(site: Site, weight: Tensor, block: Block) -> Quantized:
    """Quantises a site's weight as [..., N, K].

    One on the meta device gives only shapes, for loading into.
    """
    weight = weight.detach().mT if site.transposed else weight.detach()
    format = _encodings.native_format(weight)
    if weight.is_meta:
        block = _blocks.check(block)
        sizes = block if isinstance(block, tuple) else (1 if block == "row" else 2**31, 2**31)
        grid = () if block == "tensor" and not site.is_stack else _blocks.grid(sizes, tuple(weight.shape))
        data = weight.new_empty(weight.shape, dtype=torch.float8_e4m3fn)
        return assemble(data, weight.new_empty(grid, dtype=torch.float32), block, format)
    if site.is_stack and (block == "tensor" or site.transposed):
        # Going expert by expert gives each its own tensor scale, and copies only one at a time to transpose
        # it.
        return fp8mm.stack(fp8mm.quantize(each.contiguous(), block=block, format=format) for each in weight)
    return fp8mm.quantize(weight.contiguous(), block=block, format=format)


def install(model: nn.Module, site: Site, w: Quantized, fast_accum: bool = False) -> nn.Module:
    """Makes the model hold `w` [..., N, K] at `site`. Returns the module that now holds it."""
    module: Any = model.get_submodule(site.paths[0])
    if site.is_stack:
        experts.install(module, site.attribute, w, fast_accum)
        return model.get_submodule(site.paths[0])
    layer = Linear.from_quantized(w, module.bias, fast_accum=fast_accum).train(module.training)
    if isinstance(module, Linear):
        return _take_weight(module, layer)
    vars(layer)["_was_transposed"] = site.transposed
    replace(model, site, layer)
    return layer


def _take_weight(layer: Linear, source: Linear) -> Linear:
    """Gives `layer` the frozen weight of `source`. It keeps its own norm, activations, options and hooks."""
    # On a frozen layer, `weight_only` belongs to the weight that is being replaced.
    layer.weight_only = source.weight_only or (layer.weight_only and not is_frozen(layer))
    layer.fast_accum = layer.fast_accum or source.fast_accum
    layer.block, layer.input_amax_limit = source.block, source.input_amax_limit
    layer.input_power_of_two = source.input_power_of_two
    layer._parameters.pop("weight", None)
    layer._buffers.update(source._buffers)
    return layer


def has_any_hooks(layer: nn.Module) -> bool:
    """Whether the layer has hooks or a `forward` of its own, which a replacement would lack."""
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks
    return any(hooks) or "forward" in vars(layer)


def replace(model: nn.Module, site: Site, layer: nn.Module) -> None:
    for path in filter(None, site.paths):
        parent, _, child = path.rpartition(".")
        setattr(model.get_submodule(parent), child, layer)


def weight_of(layer: Linear) -> Quantized:
    """A frozen layer's weight as a Quantized that shares the layer's memory."""
    data, scale, input_scale = (layer._buffers[name] for name in ("weight", "weight_scale", "input_scale"))
    assert data is not None
    w = assemble(data, scale, layer.block, FORMATS[data.dtype])
    w.input_scale, w.weight_only = input_scale, layer.weight_only
    w.input_amax_limit, w.input_power_of_two = layer.input_amax_limit, layer.input_power_of_two
    return w


def is_frozen(module: object) -> bool:
    return isinstance(module, Linear) and module._buffers.get("weight_scale") is not None


def _is_plain_linear(module: nn.Module) -> bool:
    """Whether it is an `nn.Linear`, or a subclass that holds and computes nothing else."""
    if type(module) is nn.Linear or isinstance(module, Linear):
        return type(module) is nn.Linear
    # nn.MultiheadAttention marks its out_proj with this class, as it never calls that layer.
    if not isinstance(module, nn.Linear) or type(module).__name__ == "NonDynamicallyQuantizableLinear":
        return False
    if module._modules or module._buffers or module._parameters.keys() != {"weight", "bias"}:
        return False
    methods = {name for cls in type(module).__mro__[: -len(nn.Linear.__mro__)] for name in vars(cls)}
    if any(not name.startswith("_") for name in methods - {"forward", "reset_parameters", "extra_repr"}):
        return False
    return any(formulas.computes(module, each) for each in (nn.Linear.forward, _product_and_bias))


def _product_and_bias(self: Any, x: Any) -> Any:
    return x @ self.weight.T if self.bias is None else x @ self.weight.T + self.bias


def _is_conv1d(module: nn.Module) -> bool:
    return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")
