"""Which releases of transformers have the loader that this package is written for."""

import re
import warnings
from typing import Any

_FIRST, _END = (5, 17), (6, 0)


def version_problem() -> str | None:
    import transformers

    version = transformers.__version__
    if _FIRST <= tuple(map(int, re.findall(r"\d+", version)[:2])) < _END:
        return None
    return (
        f"transformers is {version}, but fp8mm.transformers needs 5.17 or a later 5.x; install one of those"
    )


def prepare_for_saving(model: Any) -> None:
    """After `fp8mm.torch.convert`, makes `save_pretrained` say in the checkpoint what is FP8."""
    if problem := version_problem():
        warnings.warn(f"{problem}. The model runs, but what save_pretrained writes won't open.", stacklevel=4)
        return
    from fp8mm.transformers._saving import attach_saver

    attach_saver(model)
