"""Runs the models of Hugging Face's transformers on fp8mm.

>>> fp8mm.transformers.enable()
>>> model = AutoModelForCausalLM.from_pretrained(fp8_checkpoint)
>>> model = AutoModelForCausalLM.from_pretrained(float_checkpoint, quantization_config=Fp8mmConfig())
"""

import contextlib
import warnings
from typing import TYPE_CHECKING

from fp8mm import Unsupported
from fp8mm.transformers._versions import version_problem

__all__ = ["Fp8mmConfig", "enable"]


def enable(*, fast_accum: bool = False) -> contextlib.AbstractContextManager[object]:
    """Makes `from_pretrained` keep FP8 checkpoints in FP8, and run them on fp8mm.

    Returns a context manager. In a `with` statement the effect ends with the block, though models that were
    loaded inside it stay on fp8mm. Otherwise it lasts for the process. `fast_accum` sets that option of
    `fp8mm.gemm` on the loaded layers. If the installed transformers isn't supported, it warns and changes
    nothing.
    """
    if problem := version_problem():
        warnings.warn(f"{problem}. transformers stays as it is.", stacklevel=2)
        return contextlib.nullcontext()
    from fp8mm.transformers._registry import take_over

    return take_over(fast_accum)


if TYPE_CHECKING:
    from fp8mm.transformers._config import Fp8mmConfig
else:

    def __getattr__(name):
        if name != "Fp8mmConfig":
            raise AttributeError(f"module 'fp8mm.transformers' has no attribute {name!r}")
        if problem := version_problem():
            raise Unsupported(problem)
        from fp8mm.transformers._config import Fp8mmConfig

        return Fp8mmConfig
