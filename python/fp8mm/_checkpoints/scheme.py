"""How a checkpoint's settings say that one layer is quantised."""

import dataclasses

from fp8mm._blocks import Block

USUAL_BLOCK = (128, 128)
MX_BLOCK = (1, 32)


@dataclasses.dataclass(frozen=True)
class Scheme:
    # What a weight's scale may cover, likeliest first. Empty if the settings don't say.
    blocks: tuple[Block, ...] = ()
    # True if each layer must have a stored input scale, False if none applies, and None if one applies
    # wherever it is stored.
    static_inputs: bool | None = None
    weight_only: bool = False
    input_amax_limit: float | None = None
    input_power_of_two: bool = False
    # Whether scales of type uint8 are exponents, which mean 2^(byte - 127).
    exponent_bytes: bool = False
    # Whether stacks of experts are [G, K, N]. None if the writer has no one layout.
    k_first: bool | None = None
    # The first setting that fp8mm doesn't understand, in words. Such a layer can't be read.
    refusal: str | None = None


@dataclasses.dataclass(frozen=True)
class Group:
    """The layers that share a scheme, which is None where they aren't FP8."""

    scheme: Scheme | None
    # As in compressed-tensors: names of layers, "re:" and a pattern, or classes of modules.
    targets: tuple[str, ...] = ("Linear",)
