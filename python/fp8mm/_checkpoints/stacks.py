"""Models store stacks of experts as [G, N, K] or as [G, K, N]. A layer's two stacks together show which."""

from collections.abc import Mapping

from fp8mm._checkpoints.tensor_file import Tensor

GATE_UP, DOWN = "gate_up_proj", "down_proj"


def halves(stack: Tensor, scale: Tensor) -> tuple[int, int] | None:
    """The block of gate or up, where transformers has joined the two and kept the tensor scale of each."""
    if len(stack.shape) != 3 or not scale.name.endswith(f"{GATE_UP}_scale_inv") or not stack.size:
        return None
    experts, rows, cols = stack.shape
    return (rows // 2, cols) if scale.size == 2 * experts and rows % 2 == 0 else None


def is_k_first(name: str, tensors: Mapping[str, Tensor]) -> bool | None:
    """Whether the stack `name` is [G, K, N], or None unless it is one of a gate_up and down pair."""
    parent, dot, last = name.rpartition(".")
    gate_up, down = (tensors.get(parent + dot + each) for each in (GATE_UP, DOWN))
    if last not in (GATE_UP, DOWN) or gate_up is None or down is None or len(down.shape) != 3:
        return None
    experts, rows, cols = down.shape
    return {(experts, cols, 2 * rows): True, (experts, 2 * cols, rows): False}.get(gate_up.shape)  # type: ignore[arg-type]
