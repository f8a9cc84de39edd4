"""The `quantization_config` that quantises a float checkpoint while it loads."""

from collections.abc import Iterable

from transformers.quantizers import auto
from transformers.utils.quantization_config import QuantizationConfigMixin

from fp8mm import InvalidArgument, _blocks
from fp8mm.transformers._quantizers import FloatLoader

_METHOD = "fp8mm"


class Fp8mmConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """A `quantization_config` that makes a float model's linear layers and experts FP8 as it loads.

    The output head, tied weights and routers stay floats.

    block: what one scale covers, which is "row", "tensor" or (rows, cols).
    weight_only: leaves activations unquantised.
    fast_accum: as for `fp8mm.gemm`.
    modules_to_not_convert: more modules to leave as floats. Each is a part of a dotted name, such as "visual"
        or "layers.0.mlp", or a shell pattern for the whole name.
    quant_method: is for transformers, which passes it when it rebuilds a configuration. Leave it out.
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
