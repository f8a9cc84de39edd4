"""Float models whose weights FP8 holds exactly.

With weight-only layers such a model gives the same logits up to float32's rounding, so a wrong formula, scale
or row can't hide in the few percent that quantising costs.
"""

import collections
import contextlib
from unittest import mock

import pytest

import fp8mm

torch = pytest.importorskip("torch")

from fp8mm.torch._models import sites  # noqa: E402
from support import tiny_models  # noqa: E402

CLOSE = 2e-4


def build(model_type, block="row", **options):
    model = tiny_models.build(model_type, **options)
    generator = torch.Generator().manual_seed(0)
    # Norms start as ones and biases as zeros, which would hide one that is left out.
    for name, parameter in model.named_parameters():
        if name.endswith(("norm.weight", "bias")):
            parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=0.1)
    return round_weights(model, block)


@torch.no_grad()
def round_weights(model, block="row"):
    for site in sites.find_sites(model):
        weight = model.get_parameter(site.name)
        values = fp8mm.dequantize(sites.quantize(site, weight, block))
        weight.copy_(values.mT if site.transposed else values)
    return model


def fp8_weights(model):
    return {name for name, each in model.state_dict().items() if each.dtype == torch.float8_e4m3fn}


def error(model, expected):
    """Against a model, or its logits."""
    logits = expected if isinstance(expected, torch.Tensor) else tiny_models.logits(expected)
    return tiny_models.difference(tiny_models.logits(model).cpu(), logits.cpu())


@contextlib.contextmanager
def counting_calls():
    """Counts the calls that fused blocks make. Separate layers go another way."""
    counts = collections.Counter()

    def counted(name):
        function = getattr(fp8mm, name)

        def call(*arguments, **options):
            if name != "linear" or options.get("norm"):
                counts[name] += 1
            return function(*arguments, **options)

        return call

    names = ("linear", "feed_forward", "moe", "grouped_linear")
    with mock.patch.multiple(fp8mm, **{name: counted(name) for name in names}):
        yield counts
