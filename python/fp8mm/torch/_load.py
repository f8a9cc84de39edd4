"""`load_checkpoint`: any checkpoint that `fp8mm.load` reads, into any module."""

import collections
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

import fp8mm
from fp8mm import InvalidArgument, Quantized, Sparse24, Unsupported
from fp8mm.torch._linear import Linear
from fp8mm.torch._models import reading, sites
from fp8mm.torch._models.experts import Stacks, is_transposed
from fp8mm.torch._models.finishing import finish
from fp8mm.torch._models.sites import Site
from fp8mm.torch._models.weight_readers import ShowsFloats


def load_checkpoint(
    model: nn.Module, path: str | os.PathLike[str], *, strict: bool = True, fast_accum: bool = False
) -> nn.Module:
    """Loads a checkpoint into the model, in place, by the names of its state_dict. Returns the model.

    A linear layer or a stack of experts whose weight is FP8 in the checkpoint stays FP8. Other tensors take
    the type and the device that they have in the model, or the CPU in place of `meta`. Names and shapes are
    checked before anything changes.

    path: a file or folder that `fp8mm.load` reads.
    strict: refuses names that only the model or only the checkpoint has. If it is False, they are skipped.
    fast_accum: sets that option of `fp8mm.gemm` on the layers that are loaded as FP8.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model is a {type(model).__name__}; pass a torch.nn.Module")
    checkpoint = _with_untied_heads(fp8mm.load(path), model)
    found = {sites.join(each, site.attribute): site for site in _all_sites(model) for each in site.paths}
    # A layer that is already FP8 has its scales in the state_dict, but the checkpoint gives them with the
    # weight.
    scales = {each for name in found for each in _scale_names(name)}
    own = {name: each for name, each in model.state_dict(keep_vars=True).items() if name not in scales}
    aliases = collections.defaultdict(list)
    for name, tensor in own.items():
        aliases[id(tensor)].append(name)
    if strict:
        missing = [names[0] for names in aliases.values() if not any(name in checkpoint for name in names)]
        _refuse(missing, f"{path} lacks the model's")
        _refuse([name for name in checkpoint if name not in own], f"{path} has, but the model lacks,")
    fp8, turned = _check_shapes(checkpoint, own, found)
    _refuse_hooks(model, [found[name] for name in sorted(fp8)])

    result, dtypes = model, {}
    # Biases are loaded before FP8 weights, since a new layer takes over the bias of the layer it replaces.
    for name in sorted(filter(checkpoint.__contains__, own), key=fp8.__contains__):
        before, site = own.pop(name), found.get(name)
        value = reading.read(
            checkpoint, name, torch.empty(0, device="cpu" if before.is_meta else before.device)
        )
        if site and name in fp8:
            layer = sites.install(model, site, reading.oriented(value, site in turned), fast_accum)
            result = layer if site.paths == ("",) else result
            dtypes[layer] = before.dtype if before.element_size() > 1 else _float_type(layer, model)
        elif site and before.element_size() == 1:
            _load_into_frozen(model, site, reading.as_floats(value))
        else:
            shared = [each for each in aliases[id(before)] if each == name or each not in checkpoint]
            _assign(model, shared, before, reading.as_floats(value, before.dtype))
    finish(model, dtypes, fuse=True)
    _fill_computed_buffers(model)
    return result


def _with_untied_heads(checkpoint: Mapping[str, Any], model: nn.Module) -> Mapping[str, Any]:
    """Adds the tied weights that transformers leaves out of its files, where `convert` has untied them."""
    heads = {
        name: checkpoint[source]
        for name, source in getattr(model, "all_tied_weights_keys", {}).items()
        if name not in checkpoint
        and source in checkpoint
        and name.endswith(".weight")
        and sites.is_frozen(model.get_submodule(name.removesuffix(".weight")))
    }
    return collections.ChainMap(heads, checkpoint)  # type: ignore[arg-type]


def _all_sites(model: nn.Module) -> list[Site]:
    """The model's float sites, and the weights of the layers that are already fp8mm's."""
    found = sites.find_sites(model)
    for module, paths in sites.paths_by_module(model).items():
        if isinstance(module, Stacks):
            found += [Site(paths, name, is_transposed(module)) for name in module.fp8_forms]
        elif isinstance(module, Linear):
            found.append(Site(paths, "weight", module._was_transposed))
    return found


def _scale_names(weight: str) -> tuple[str, ...]:
    return f"{weight}_scale", f"{weight}_input_scale", weight.removesuffix("weight") + "input_scale"


def _refuse(names: list[str], what: str) -> None:
    if names:
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        raise InvalidArgument(
            f"{what} {names[0]!r}{others}; pass strict=False to load the rest. If transformers renames this "
            "model's tensors, use from_pretrained after fp8mm.transformers.enable()"
        )


def _refuse_hooks(model: nn.Module, fp8: list[Site]) -> None:
    """Stacks of experts and fp8mm's own layers stay in the model, so they may have hooks."""
    for site in fp8:
        layer = model.get_submodule(site.paths[0])
        if not site.is_stack and not isinstance(layer, Linear) and sites.has_any_hooks(layer):
            raise Unsupported(
                f"layer {site.paths[0]!r} has hooks, which its replacement would lack; add them after loading"
            )


def _check_shapes(
    checkpoint: Mapping[str, Any], own: dict[str, Tensor], found: dict[str, Site]
) -> tuple[set[str], set[Site]]:
    """The names that stay FP8, and those of their sites that the checkpoint has as [..., K, N]."""
    stored, fp8 = {}, set()
    for name in filter(checkpoint.__contains__, own):
        value = checkpoint[name]
        stored[name] = reading.stored_shape(value)
        if isinstance(value, Quantized | Sparse24):
            fp8.add(name)
    fp8 = reading.whole_modules(fp8, found)
    # The shapes in the float model. A weight that is already FP8 is [..., N, K], whatever it was before.
    shapes = {name: tuple(own[name].shape) for name in stored}
    for name in shapes.keys() & found.keys():
        if own[name].element_size() == 1:
            shapes[name] = reading.logical_shape(found[name], shapes[name])
    turned = reading.stored_transposed({found[name]: (stored[name], shapes[name]) for name in fp8})
    for name, shape in stored.items():
        wanted = shapes[name]
        if name in fp8 and found[name] not in turned:
            wanted = reading.logical_shape(found[name], wanted)
        if shape != wanted:
            raise InvalidArgument(
                f"{name} is {list(shape)} in the checkpoint, but {list(wanted)} in the model; "
                "build the model with the checkpoint's configuration"
            )
    return fp8, turned


def _load_into_frozen(model: nn.Module, site: Site, weight: Tensor) -> None:
    """Quantises a float weight for a module that is already FP8, which keeps its settings."""
    module: Any = model.get_submodule(site.paths[0])
    if not site.is_stack:
        module.weight = weight
        return
    w = module.stack(site.attribute)
    new = sites.quantize(site, weight, w.block)
    w.data, w.scale, w.block, w.format = new.data, new.scale, new.block, new.format
    module.store(site.attribute, w)


def _assign(model: nn.Module, names: list[str], before: Tensor, value: Tensor) -> None:
    if not before.is_meta:
        with torch.no_grad():
            before.copy_(value)
        return
    if isinstance(before, nn.Parameter):
        value = nn.Parameter(value, before.requires_grad)
    for name in names:
        path, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(path), attribute, value)


def _float_type(layer: nn.Module, model: nn.Module) -> torch.dtype:
    """The type that the weight of a layer that was already FP8 has in the float model."""
    if isinstance(layer, ShowsFloats):
        return layer.float_dtype
    return next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)


def _fill_computed_buffers(model: nn.Module) -> None:
    """Fills the buffers that no checkpoint holds, such as rotary frequencies. Warns if any stay on meta.

    Only transformers' models can compute those buffers again.
    """
    initialise = getattr(model, "_init_weights", None)
    for module in model.modules() if initialise else ():
        buffers = dict(module.named_buffers())
        is_computed = (
            buffers and buffers.keys() <= module._non_persistent_buffers_set and not module._parameters
        )
        if is_computed and all(each.is_meta and each.is_floating_point() for each in buffers.values()):
            module._buffers.update(
                {name: torch.full_like(each, torch.nan, device="cpu") for name, each in buffers.items()}
            )
            initialise(module)  # type: ignore[misc]
            if any(each.isnan().any() for each in module.buffers()):
                module._buffers.update(buffers)
    left = [name for name, each in (*model.named_parameters(), *model.named_buffers()) if each.is_meta]
    if left:
        warnings.warn(
            f"{len(left)} tensors that the checkpoint lacks are still on meta, such as {left[0]!r}; "
            "set them, or build the model under accelerate.init_empty_weights(), which leaves buffers real",
            stacklevel=3,
        )
