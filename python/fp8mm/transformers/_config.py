"""The `quantization_config` that quantises a float checkpoint while it loads."""

from collections.abc import Iterable

from transformers.quantizers import auto
from transformers.utils.quantization_config import QuantizationConfigMixin

from fp8mm import InvalidArgument, _blocks
from fp8mm.transformers._quantizers import FloatLoader

_METHOD = "fp8mm"


class Fp8mmConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """Makes linear layers and experts FP8, with a scale for each `block`.

    The output head, tied weights and routers stay floats, and so do `modules_to_not_convert`: each is a run
    of a module's dotted name, such as "visual" or "layers.0.mlp", or a shell pattern for the whole name.
    With `weight_only`, activations aren't quantised.
    """

    __module__ = "fp8mm.transformers"

    def __init__(
        self,
        block: str | tuple[int, int] = "row",
        *,
        weight_only: bool = False,
        fast_accum: bool = False,
        modules_to_not_convert: Iterable[str] = (),
        quant_method: str = _METHOD,
    ) -> None:
        names = list(modules_to_not_convert) if isinstance(modules_to_not_convert, Iterable) else [None]
        if isinstance(modules_to_not_convert, str) or not all(isinstance(name, str) for name in names):
            raise InvalidArgument(
                f"modules_to_not_convert is {modules_to_not_convert!r}; pass a list of names"
            )
        if quant_method != _METHOD:
            raise InvalidArgument(f"quant_method is {quant_method!r}; leave it out")
        self.quant_method, self.block, self.modules_to_not_convert = _METHOD, _blocks.check(block), names
        self.weight_only, self.fast_accum = bool(weight_only), bool(fast_accum)


auto.AUTO_QUANTIZATION_CONFIG_MAPPING[_METHOD] = Fp8mmConfig
auto.AUTO_QUANTIZER_MAPPING[_METHOD] = FloatLoader
