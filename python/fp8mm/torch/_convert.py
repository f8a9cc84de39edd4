"""Swaps a model's linear layers for FP8 ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from fp8mm import InvalidArgument, Unsupported, _blocks
from fp8mm._frameworks.torch import GPUS
from fp8mm._training.recipes import check_recipe
from fp8mm.torch._linear import Linear
from fp8mm.torch._models import sites
from fp8mm.torch._models.finishing import finish
from fp8mm.torch._models.leftovers import warn_if_mostly_floats
from fp8mm.torch._models.sites import Site
from fp8mm.torch._operators import FLOATS

Filter = Callable[[str, Any], bool]


def convert(
    model: nn.Module,
    filter: Filter | None = None,
    *,
    trainable: bool = False,
    block: str | tuple[int, int] = "row",
    fast_accum: bool = False,
    extended: bool = False,
    recipe: str = "row",
) -> nn.Module:
    """Replaces the model's `torch.nn.Linear` layers with FP8 `Linear` layers, in place.

    filter: a function of a layer's name and the layer, which says whether to convert it. None converts all.
    trainable: keeps the float parameters, which are then quantised at each call. By default the weights are
        frozen as FP8.
    block: what one scale of a frozen weight covers, which is "row", "tensor" or (rows, cols).
    fast_accum: as for `fp8mm.gemm`.
    extended: also converts transformers' `Conv1D` and stacked experts, and subclasses of `torch.nn.Linear`
        that compute the same. It runs feed-forward blocks and Llama-style decoder layers in fewer calls. With
        `trainable`, SwiGLU blocks run as `feed_forward` does, which has no second derivatives, and
        `Conv1D` and stacked experts stay as they are.
    recipe: how trainable layers are scaled, "row" or "block". See `Linear`.

    Returns the model, or its replacement if the model is itself a linear layer. It warns if most of the
    weights stay in floats.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    if filter is not None and not callable(filter):
        raise InvalidArgument(f"filter is {filter!r}; pass a function of a layer's name and the layer")
    if trainable and block != "row":
        raise InvalidArgument(f"block is {block!r}, but trainable layers follow recipe; leave it out")
    if check_recipe(recipe) != "row" and not trainable:
        raise InvalidArgument(f"recipe is {recipe!r}, but frozen layers follow block; pass trainable=True")
    _blocks.check(block)

    # Every layer is checked before any is replaced. `chosen` holds only names, so that each float weight is
    # freed as soon as its layer is replaced.
    chosen, reasons = _choose(model, filter, trainable, extended)
    dtypes: dict[nn.Module, torch.dtype] = {}
    for site in chosen:
        weight = model.get_parameter(site.name)
        if trainable:
            layer = _trainable(model, site, recipe, fast_accum)
        else:
            layer = sites.install(model, site, sites.quantize(site, weight, block), fast_accum)
        if site.paths == ("",) and not site.is_stack:
            return layer
        dtypes[layer] = weight.dtype
    finish(model, dtypes, fuse=extended)
    warn_if_mostly_floats(model, reasons)
    return model


def _choose(
    model: nn.Module, filter: Filter | None, trainable: bool, extended: bool
) -> tuple[list[Site], dict[str, str]]:
    """The weights to convert, and by name, why each of the other weights that could be FP8 isn't."""
    chosen, reasons = [], {}
    wanted: dict[str, bool] = {}
    for site in sites.find_sites(model):
        module = model.get_submodule(site.paths[0])
        kind = "stacked experts" if site.is_stack else type(module).__name__
        if not extended and type(module) is not nn.Linear:
            reasons[site.name] = f"{kind}, which only extended=True converts"
        elif trainable and (site.is_stack or site.transposed):
            reasons[site.name] = f"{kind}, which can't be trained in FP8"
        else:
            for path in site.paths:
                if path not in wanted:
                    wanted[path] = filter is None or filter(path, module)
            paths = tuple(path for path in site.paths if wanted[path])
            if not paths:
                reasons[site.name] = "layers that filter left out"
            elif problem := _problem(module, site):
                raise Unsupported(f"layer {paths[0]!r} {problem}, or leave it out with filter")
            else:
                chosen.append(Site(paths, site.attribute, site.transposed))
    return chosen, reasons


def _problem(layer: nn.Module, site: Site) -> str | None:
    weight = getattr(layer, site.attribute)
    if sites.has_any_hooks(layer):
        return "has hooks, which its replacement would lack; add them after converting"
    if type(weight) is not nn.Parameter:
        return f"has a {type(weight).__name__} for a weight; convert it while that is a plain Parameter"
    if weight.dtype not in FLOATS:
        return f"is {weight.dtype}; cast it to bfloat16, float16 or float32"
    if weight.device.type not in ("cpu", "meta", *GPUS):
        return f"is on {weight.device}; move it to the CPU, or to an NVIDIA, AMD or Intel GPU"
    return None


def _trainable(model: nn.Module, site: Site, recipe: str, fast_accum: bool) -> nn.Module:
    layer = model.get_submodule(site.paths[0])
    assert isinstance(layer, nn.Linear)
    replacement = Linear(
        layer.in_features, layer.out_features, device="meta", recipe=recipe, fast_accum=fast_accum
    )
    replacement.weight, replacement.bias = layer.weight, layer.bias
    sites.replace(model, site, replacement.train(layer.training))
    return replacement
