"""The plug-in for vLLM. vLLM calls `register` in each of its processes, through the wheel's entry point."""

import importlib.metadata
import logging
import os
import re

# vLLM's interface for quantisation changes often, and a new option that fp8mm ignored would change results
# silently. So only these releases are accepted.
OLDEST, NEWEST = (0, 32), (0, 35)

# vLLM prints only what is logged under its own name.
_logger = logging.getLogger("vllm.fp8mm")


def register() -> None:
    switch = os.environ.get("FP8MM_VLLM", "")
    if switch in ("", "0"):
        return
    problem = _install() if switch == "1" else f"FP8MM_VLLM is {switch!r}; set it to 1 or 0"
    if problem:
        _logger.warning("fp8mm is not in use, and vLLM keeps its own kernels: %s.", problem)


def _install() -> str | None:
    """Installs the plug-in and returns None, or leaves vLLM unchanged and returns the reason."""
    version = importlib.metadata.version("vllm")
    remedy = "install a release from {}.{} to {}.{}, or unset FP8MM_VLLM".format(*OLDEST, *NEWEST)
    if not OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST:
        return f"vLLM is {version}; {remedy}"
    try:
        from fp8mm._vllm.configs import replace_vllms_configs
    except ImportError as error:
        return f"vLLM {version} lacks a part that fp8mm needs ({error}); {remedy}"
    replace_vllms_configs()
    return None
