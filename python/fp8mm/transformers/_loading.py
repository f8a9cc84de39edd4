"""One call of `from_pretrained`. The model is built with float modules, and each becomes FP8 as it loads."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import build_glob_alternation, dot_natural_key
from transformers.integrations.accelerate import get_device

from fp8mm import InvalidArgument, Quantized, Sparse24
from fp8mm.torch._models import reading, sites
from fp8mm.torch._models.finishing import finish
from fp8mm.torch._models.sites import Site
from fp8mm.transformers._conversions import Route, Router, convert_floats, convert_fp8, stays_fp8
from fp8mm.transformers._diversion import diversion


class Loading:
    def __init__(self, model: Any, checkpoint: Mapping[str, Any] | None, fast_accum: bool) -> None:
        self.model, self.checkpoint, self.fast_accum = model, checkpoint, fast_accum
        self.device_map: dict[str, Any] | None = None
        # The float model's tensors, on the meta device.
        self.own = _float_tensors(model)
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        # The weights that will be FP8.
        self.sites = {site.name: site for site in sites.find_sites(model) if site.name not in tied}
        self._dtypes: dict[nn.Module, torch.dtype] = {}

    def divert(self, transforms: list[Any]) -> list[Any]:
        self._router = Router(transforms, self.model, self.own)
        return [*diversion(self.claim, self._load), *transforms]

    def claim(self, key: str) -> str | None:
        raise NotImplementedError

    def values(self, target: str, readers: dict[str, Any], like: Tensor) -> dict[str, Any]:
        """The tensors for `target`, by their names in the model. Sites get a Quantized [..., N, K]."""
        raise NotImplementedError

    def finish(self) -> None:
        finish(self.model, self._dtypes, fuse=True)

    def check_shape(self, name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if tuple(shape) != tuple(wanted):
            raise InvalidArgument(
                f"{name} is {list(shape)} in the checkpoint, but {list(wanted)} in the model; "
                "load it with its own configuration"
            )

    def _load(self, target: str, readers: dict[str, Any], missing_keys: set[str]) -> dict[str, Tensor]:
        like = torch.empty(
            0, device=get_device(self.device_map or {"": "cpu"}, target, valid_torch_device=True)
        )
        tensors = {}
        for name, value in self.values(target, readers, like).items():
            if not isinstance(value, Quantized):
                self.check_shape(name, value.shape, self.own[name].shape)
                tensors[name] = value
                continue
            site = self.sites[name]
            self.check_shape(name, value.shape, reading.logical_shape(site, self.own[name].shape))
            module = sites.install(self.model, site, value, self.fast_accum)
            self._dtypes[module] = self.own[name].dtype
            missing_keys.difference_update(sites.join(path, site.attribute) for path in site.paths)
            # Without this mark, transformers would initialise the module and overwrite what was loaded.
            vars(module)["_is_hf_initialized"] = True
            for part, buffer in module.named_buffers(site.paths[0], recurse=False):
                tensors[part] = buffer
        return tensors


def _float_tensors(model: Any) -> dict[str, Tensor]:
    """The model's state_dict, in the types that transformers would load it in.

    It keeps some layers in float32, such as those of T5 whose results would overflow float16.
    """
    tensors: dict[str, Tensor] = model.state_dict()
    for glob, dtype in model._get_dtype_plan(model.dtype).items():
        pattern = build_glob_alternation([glob])[0]
        tensors |= {name: each.to(dtype) for name, each in tensors.items() if pattern.search(name)}
    return tensors


class FromFloats(Loading):
    """Quantises each weight as it is read."""

    def __init__(self, model: Any, checkpoint: Mapping[str, Any] | None, config: Any, keep: Any) -> None:
        super().__init__(model, checkpoint, config.fast_accum)
        self.sites = {name: site for name, site in self.sites.items() if not keep(site.paths[0])}
        self._config, self._routes = config, dict[str, Route]()

    def claim(self, key: str) -> str | None:
        route = self._router(key)
        if self.sites.keys().isdisjoint(route.targets):
            return None
        self._routes[key] = route
        return route.targets[0]

    def values(self, target: str, readers: dict[str, Any], like: Tensor) -> dict[str, Any]:
        def read(key: str) -> Tensor:
            if self.checkpoint is None or key not in self.checkpoint:
                return readers[key]().to(self.own[target].dtype)  # type: ignore[no-any-return]
            return reading.as_floats(reading.read(self.checkpoint, key, like), self.own[target].dtype)

        sources = {key: self._routes[key] for key in readers}
        values: dict[str, Any] = convert_floats(self.model, sources, {key: read(key) for key in sources})
        for name in values.keys() & self.sites.keys():
            self.check_shape(name, values[name].shape, self.own[name].shape)
            values[name] = sites.quantize(self.sites[name], values[name], self._config.block)
            values[name].weight_only = self._config.weight_only
        return values


class FromFp8(Loading):
    """Loads an FP8 checkpoint.

    The files' tensors decide which modules become FP8, as a configuration's names are often not the modules'.
    """

    checkpoint: Mapping[str, Any]

    def divert(self, transforms: list[Any]) -> list[Any]:
        # Some renamings remember what they have seen, so this trial run uses copies.
        router = Router(copy.deepcopy(transforms), self.model, self.own)
        self._groups: dict[str, dict[str, Route]] = {}
        fp8, shapes = set(), {}
        for key in sorted(self.checkpoint, key=dot_natural_key):
            route = router(key)
            if route.targets[0] in self.own:
                self._groups.setdefault(route.targets[0], {})[key] = route
                value = self.checkpoint[key]
                if isinstance(value, Quantized | Sparse24):
                    fp8.update(route.targets)
                    shapes[route.targets[0]] = None if route.converter else reading.stored_shape(value)
        self._groups = {target: group for target, group in self._groups.items() if target in fp8}
        self._target_of = {key: target for target, group in self._groups.items() for key in group}
        # This is settled before anything loads, as a module's two stacks are both FP8 or both floats.
        self._kept = {
            name
            for group in self._groups.values()
            if stays_fp8(self.model, group, self.checkpoint)
            for name in next(iter(group.values())).targets
        }
        self.sites = {name: self.sites[name] for name in reading.whole_modules(self._kept, self.sites)}
        own = {name: tuple(self.own[name].shape) for name in self.sites}
        found = {site: (shapes.get(name) or own[name], own[name]) for name, site in self.sites.items()}
        self._turned: set[Site] = reading.stored_transposed(found)
        self._widened: list[str] = []
        return super().divert(transforms)

    def claim(self, key: str) -> str | None:
        if key in self.checkpoint:
            if key in self._target_of:
                # Routing the key marks its transforms as used, and transformers saves only through used ones.
                self._router(key)
            return self._target_of.get(key)
        # The key is a scale or another part of a weight, which `fp8mm.load` has already joined to that
        # weight.
        return self._target_of.get(f"{key.rpartition('.')[0]}.weight") or next(iter(self._groups), None)

    def values(self, target: str, readers: dict[str, Any], like: Tensor) -> dict[str, Any]:
        sources = self._groups[target]
        parts = {key: reading.read(self.checkpoint, key, like) for key in sources}
        is_kept = target in self._kept
        values = convert_fp8(self.model, sources, parts) if is_kept else self._in_floats(target, parts)
        for name, value in values.items():
            if name in self.sites and isinstance(value, Quantized):
                values[name] = reading.oriented(value, self.sites[name] in self._turned)
            else:
                values[name] = reading.as_floats(value, self.own[name].dtype)
                self._widened.append(name)
        return values

    def _in_floats(self, target: str, parts: dict[str, Any]) -> dict[str, Any]:
        floats = {key: reading.as_floats(part, self.own[target].dtype) for key, part in parts.items()}
        return convert_floats(self.model, self._groups[target], floats)

    def finish(self) -> None:
        super().finish()
        if self._widened:
            warnings.warn(
                f"{len(self._widened)} FP8 weights were widened to floats, such as {self._widened[0]}: "
                "they are tied, are stacked with experts of another form, or belong to modules that fp8mm "
                "has no layer for",
                stacklevel=2,
            )
