"""`fp8mm info CHECKPOINT`: its layout, its weights by kind, and what can't be read."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from fp8mm._checkpoints import layouts, saved_format
from fp8mm._checkpoints.loading import Contents, open_checkpoint
from fp8mm._checkpoints.scales import block_name
from fp8mm._checkpoints.shards import as_path
from fp8mm._errors import Error
from fp8mm._quantized import Quantized
from fp8mm._sparse import Sparse24

_MAX_REASONS = 20


def summary(path: Path) -> str:
    contents = open_checkpoint(as_path(path, "CHECKPOINT"))
    counts: Counter[str] = Counter()
    elements: Counter[str] = Counter()
    # The same fault in every layer is one reason, with the first message as its example.
    faults: dict[str, list[tuple[str, str]]] = {}
    for name, maker in contents.makers.items():
        try:
            value = maker()
        except Error as error:
            message = str(error).replace(f"{contents.shards.folder}/", "").replace(f"{path}/", "")
            faults.setdefault(re.sub(r"\d+", "", message), []).append((name, message))
            continue
        kind = _kind(value)
        counts[kind] += 1
        elements[kind] += math.prod(value.shape)
    files = contents.shards.files
    size = sum(file.version.size for file in files)
    place = f"{len(files)} files" if len(files) > 1 else "one file"
    lines = [
        f"{path}: {len(contents.makers)} entries, {size / 1e6:.1f} MB in {place}",
        f"Layout: {'; '.join(_layouts(contents)) or 'no FP8 weights'}",
        "",
        f"{'count':>7}  {'elements':>15}  kind",
        *(f"{counts[kind]:7}  {total:15,}  {kind}" for kind, total in elements.most_common()),
        "",
        f"Can't be read: {sum(map(len, faults.values())) or 'nothing'}",
    ]
    for same in list(faults.values())[:_MAX_REASONS]:
        (name, message), more = same[0], f" and {len(same) - 1} like it" * (len(same) > 1)
        lines.append(f"  {name if name.isprintable() else ascii(name)}{more}: {message}")
    if len(faults) > _MAX_REASONS:
        lines.append(f"  and more, for {len(faults) - _MAX_REASONS} other reasons")
    return "\n".join(lines)


def _layouts(contents: Contents) -> list[str]:
    found = ["saved by fp8mm"] * any(map(saved_format.describes, contents.shards.files))
    methods = ", ".join(dict.fromkeys(each.method for each in contents.published.configurations))
    for parts in contents.published.weights.values():
        scale = next((name for name in parts.scale_names if name in parts.known), None)
        rows = (row for row in layouts.LAYOUTS if scale == (row.scale if parts.is_layer else row.stack_scale))
        writers = methods or ", ".join(row.writers for row in rows)
        found.append(f"{writers} ({scale})" if scale else "no scales (a plain cast)")
    return list(dict.fromkeys(found))


def _kind(value: Any) -> str:
    if not isinstance(value, Quantized | Sparse24):
        return f"array, {value.dtype}"
    inputs = "dynamic activations" if value.input_scale is None else "static activations"
    inputs = "weight-only" if value.weight_only else inputs
    if isinstance(value, Sparse24):
        return f"Sparse24, {value.format}, {inputs}"
    scales = f"{value.scale.dtype} scales {'in ' * isinstance(value.block, tuple)}{block_name(value.block)}"
    stack = " stack" * (len(value.shape) == 3)
    return f"Quantized{stack}, {value.format}, {scales}, {inputs}"
