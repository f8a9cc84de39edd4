"""Tells the user when converting has left most of a model in floats."""

import collections
import warnings

from torch import nn

from fp8mm.torch._linear import Linear
from fp8mm.torch._models.experts import Stacks
from fp8mm.torch._models.sites import join

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)


def warn_if_mostly_floats(model: nn.Module, reasons: dict[str, str]) -> None:
    """Warns if most weights are still floats. `reasons` says, by name, why a weight wasn't converted.

    Embeddings, and heads that share them, aren't counted.
    """
    tables = {id(module.weight) for module in model.modules() if isinstance(module, _EMBEDDINGS)}
    table_shapes = {module.weight.shape for module in model.modules() if isinstance(module, _EMBEDDINGS)}
    converted, stayed = 0, collections.Counter[str]()
    for path, module in model.named_modules():
        if isinstance(module, Stacks):
            converted += sum(module.stack(name).data.numel() for name in module.fp8_forms)
        elif isinstance(module, Linear):
            is_head = (module.out_features, module.in_features) in table_shapes and "." not in path
            converted += 0 if is_head else module.in_features * module.out_features
        else:
            for name, parameter in module.named_parameters(recurse=False):
                if not nn.parameter.is_lazy(parameter) and parameter.ndim > 1 and id(parameter) not in tables:
                    unknown = f"{type(module).__name__}, which fp8mm has no layer for"
                    stayed[reasons.get(join(path, name), unknown)] += parameter.numel()
    total = converted + stayed.total()
    if stayed.total() > converted:
        causes = "; ".join(f"{count / total:.0%} in {reason}" for reason, count in stayed.most_common(3))
        share = f"{stayed.total() / total:.0%} of this model's weights, embeddings aside,"
        warnings.warn(f"{share} stayed in floats: {causes}", stacklevel=3)
