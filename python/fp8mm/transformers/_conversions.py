"""Takes FP8 weights through the conversions that transformers has between a model's files and its modules.

Those stack experts, join or split projections and reorder rows. They know nothing of scales, so they are run
twice: on the data, and on scales that have a row for each of the data's.
"""

import copy
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import core_model_loading

from fp8mm import InvalidArgument, Quantized, Sparse24
from fp8mm._blocks import Block
from fp8mm._quantized import assemble
from fp8mm.torch._models.reading import oriented

# Each of these only moves whole rows, unless its `dim` is the last.
_ROW_OPERATIONS = (
    "Chunk",
    "Concatenate",
    "ErnieFuseAndSplitTextVisionExperts",
    "ErnieSplitAndDecoupleTextVisionExperts",
    "Interleave",
    "MergeModulelist",
    "PermuteForRope",
    "Split",
    "SplitModulelist",
)
# The last number in the name of an expert's tensor is that of the expert.
_EXPERT = re.compile(r"(.*\.)(\d+)(\..*)")


@dataclasses.dataclass
class Route:
    """Where a file's tensor goes. A converter may make several tensors from it, or one from several."""

    targets: list[str]
    converter: Any = None
    pattern: str | None = None


class Router:
    def __init__(self, transforms: Sequence[Any], model: Any, names: Mapping[str, Any]) -> None:
        self._converters = [
            each for each in transforms if isinstance(each, core_model_loading.WeightConverter)
        ]
        self._renamings = [each for each in transforms if isinstance(each, core_model_loading.WeightRenaming)]
        self._by_pattern = {pattern: each for each in self._converters for pattern in each.source_patterns}
        self._prefix, self._names = model.base_model_prefix, names

    def __call__(self, key: str) -> Route:
        rename = core_model_loading.rename_source_key
        target, pattern = rename(key, self._renamings, self._converters, self._prefix, self._names)
        if target not in self._names and key in self._names:
            return Route([key])
        if pattern is None:
            return Route([target])
        converter = self._by_pattern[pattern]
        first = converter.target_patterns[0]
        return Route([target.replace(first, each) for each in converter.target_patterns], converter, pattern)


def convert_floats(
    model: Any, sources: Mapping[str, Route], values: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Runs transformers' conversion on float tensors. All `sources` must have the same targets."""
    first = next(iter(sources.values()))
    if first.converter is None:
        return {first.targets[0]: next(iter(values.values()))}
    return _run(model, sources, first.converter.operations, values)


def stays_fp8(model: Any, sources: Mapping[str, Route], values: Mapping[str, Any]) -> bool:
    """Whether transformers' conversion of these entries of a checkpoint can be done without widening them."""
    first, parts = next(iter(sources.values())), [values[key] for key in sources]
    if not all(isinstance(part, Quantized | Sparse24) for part in parts):
        return False
    if first.converter is None:
        return True
    operations, last = _without_transpose(first.converter)
    rank = model.get_parameter(first.targets[0]).ndim
    if last and {last.dim0 % rank, last.dim1 % rank} != {rank - 2, rank - 1}:
        return False
    return moves_only_rows(operations, rank) and len({_traits(part) for part in parts}) == 1


def convert_fp8(model: Any, sources: Mapping[str, Route], values: Mapping[str, Any]) -> dict[str, Any]:
    """Runs transformers' conversion on weights for which `stays_fp8` holds."""
    first = next(iter(sources.values()))
    if first.converter is None:
        return {first.targets[0]: next(iter(values.values()))}
    operations, last = _without_transpose(first.converter)
    results = through(lambda tensors: _run(model, sources, operations, tensors), values)
    if last:
        for name, w in results.items():
            results[name] = oriented(w, not last.check_dims or w.shape != model.get_parameter(name).shape)
    return results


def moves_only_rows(operations: Sequence[Any], rank: int) -> bool:
    return all(
        type(each).__name__ in _ROW_OPERATIONS
        and getattr(each, "dim", getattr(each, "concat_dim", 0)) not in (-1, rank - 1)
        for each in operations
    )


def through(
    move_rows: Callable[[dict[str, Tensor]], dict[str, Tensor]], weights: Mapping[str, Quantized]
) -> dict[str, Quantized]:
    """Applies `move_rows` to the data and the scales of weights that share their format and block."""
    first = next(iter(weights.values()))
    data = move_rows({name: w.data.view(torch.uint8) for name, w in weights.items()})
    # Each column is doubled, since transformers 5.17 drops every axis of length 1 as it splits experts.
    scales = move_rows({name: scale_rows(w).repeat_interleave(2, -1) for name, w in weights.items()})
    fixed = [w.input_scale.float().max() for w in weights.values() if w.input_scale is not None]
    results = {}
    for name, codes in data.items():
        scale, block = _coarsest(scales[name][..., ::2], first.block)
        w = assemble(codes.contiguous().view(first.data.dtype), scale, block, first.format)
        w.input_scale = torch.stack(fixed).max() if fixed else None
        w.input_amax_limit, w.input_power_of_two = first.input_amax_limit, first.input_power_of_two
        w.weight_only = first.weight_only
        results[name] = w
    return results


def scale_rows(w: Quantized) -> Tensor:
    """The scales as [..., rows, blocks along K]."""
    *stack, rows, _ = w.shape
    scale: Tensor = w.scale.float()
    if isinstance(w.block, tuple):
        return scale.repeat_interleave(min(w.block[0], rows), -2)[..., :rows, :].contiguous()
    scale = scale.reshape(*stack, -1, 1) if scale.numel() != 1 else scale.reshape(())
    return scale.expand(*stack, rows, 1).contiguous()


def _coarsest(scale: Tensor, block: Block) -> tuple[Tensor, Block]:
    """Merges row-by-row scales back into `block`, unless the rows of some block no longer share theirs."""
    rows = scale.shape[-2]
    step = min(block[0], rows) if isinstance(block, tuple) else rows if block == "tensor" else 1
    kept = scale[..., ::step, :].contiguous()
    if not torch.equal(kept.repeat_interleave(step, -2)[..., :rows, :], scale):
        return scale.contiguous(), (1, block[1]) if isinstance(block, tuple) else "row"
    return kept.reshape(()) if block == "tensor" and kept.ndim == 2 else kept, block


def _without_transpose(converter: Any) -> tuple[list[Any], Any]:
    """The converter's operations, and apart from them its final transpose, or None."""
    *others, last = converter.operations
    return (others, last) if isinstance(last, core_model_loading.Transpose) else ([*others, last], None)


def _traits(w: Quantized | Sparse24) -> tuple[Any, ...]:
    """What the parts of one weight have to agree on."""
    if isinstance(w, Sparse24):
        return w.format, None, w.input_scale is None, None, False, w.weight_only
    inputs = w.input_scale is None, w.input_amax_limit, w.input_power_of_two, w.weight_only
    return w.format, w.block if isinstance(w.block, tuple) else None, *inputs


def _expect_every_expert(model: Any, sources: Mapping[str, Route]) -> None:
    """transformers stacks whichever experts it finds, without looking at their numbers."""
    numbers: dict[tuple[str, str], set[int]] = {}
    for key, route in sources.items():
        if "*" in (route.pattern or "") and (match := _EXPERT.fullmatch(key)):
            numbers.setdefault((match[1], match[3]), set()).add(int(match[2]))
    target = next(iter(sources.values())).targets[0]
    if not numbers or (stack := model.get_parameter_or_buffer(target)).ndim != 3:
        return
    count = max(len(stack), *(max(found) + 1 for found in numbers.values()))
    for (start, end), found in numbers.items():
        if missing := set(range(count)) - found:
            raise InvalidArgument(
                f"the checkpoint lacks {start}{min(missing)}{end}, which is a part of the model's {target}; "
                "load a complete checkpoint, with its own configuration"
            )


def _run(
    model: Any, sources: Mapping[str, Route], operations: Sequence[Any], values: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    first = next(iter(sources.values()))
    if not operations:
        return {first.targets[0]: next(iter(values.values()))}
    _expect_every_expert(model, sources)
    converter = copy.deepcopy(first.converter)
    converter.operations = operations
    for key in sorted(sources, key=core_model_loading.dot_natural_key):
        converter.add_tensor(first.targets[0], key, sources[key].pattern, values[key])
    results = converter.convert(first.targets[0], model=model, config=model.config)
    return {name: each[0] if isinstance(each, list) else each for name, each in results.items()}
