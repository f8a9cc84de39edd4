"""The linear layers of a float safetensors file, as a suite."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

import fp8mm
from fp8mm._check.dtypes import Array
from fp8mm.bench.check import relative_error
from fp8mm.bench.errors import UsageError, WrongResult, one_line
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.peers import Peers
from fp8mm.bench.report import Case, make_case
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.steps import product_contest
from fp8mm.bench.timing import Contender, Timing, Work, measure, verify
from fp8mm.bench.workload import Workload, make_workload

_TOKENS = 16
_MODE = "accurate"
_FLOAT_TYPES = ("BF16", "F16", "F32")
# Matrices that models index or scale by, and never multiply.
_NOT_LINEAR = re.compile(r"(embed\w*|\bwte|\bwpe|^shared|attention_bias)\.weight$|(bias|scale\w*)$")
_ROWS_AT_ONCE = 4096


def plan(path: Path) -> list[Callable[[Rig, Peers], Case]]:
    file = _open(path)
    names = [name for name in file.keys() if _is_linear(name, file.get_slice(name))]  # noqa: SIM118
    if not names:
        raise UsageError(f"--weights {path} has no 2-D bfloat16, float16 or float32 linear weight")
    # Numbers sort by value, so that layer 10 follows layer 9.
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(9), name))
    timed: dict[Shape, list[Timing]] = {}
    return [partial(_layer, file, name, timed) for name in names]


def _open(path: Path) -> Any:
    if not path.is_file():
        raise UsageError(
            f"--weights {path} is {'not a file' if path.exists() else 'missing'}; name a .safetensors file"
        )
    try:
        return safetensors.safe_open(path, "numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise UsageError(f"--weights {path} can't be read as a safetensors file: {one_line(error)}") from None


def _is_linear(name: str, tensor: Any) -> bool:
    shape = tensor.get_shape()
    is_matrix = len(shape) == 2 and all(shape)
    return is_matrix and tensor.get_dtype() in _FLOAT_TYPES and not _NOT_LINEAR.search(name)


def _layer(file: Any, name: str, timed: dict[Shape, list[Timing]], rig: Rig, peers: Peers) -> Case:
    weight = file.get_tensor(name)
    if not np.isfinite(weight).all():
        raise UsageError(f"--weights: {name} holds NaN or infinity, so it has no error to measure")
    shape = Shape(_TOKENS, *weight.shape)
    problem = make_workload(rig, shape, rotation=Rotation() if shape in timed else None)
    quantized = fp8mm.quantize(weight, format=rig.format)
    problem.b.repeat(quantized.data.ravel())
    problem = problem.from_floats(b_scale=Matrix.of(rig, quantized.scale))
    work = _against_unquantized(problem, weight)
    if shape in timed:
        timings = copy.deepcopy(timed[shape])
        try:
            timings[0].error = verify(rig, work)
        except WrongResult as error:
            timings[0] = Timing("fp8mm", "ours", _MODE, kernel=work.kernel, problem=one_line(error))
    else:
        timings = measure(
            rig, [Contender("fp8mm", "ours", _MODE, lambda: work), *peers.on(problem, "bfloat16")]
        )
        if timings[0].problem is None:
            timed[shape] = timings
    return make_case("weights", str(shape), shape, *product_contest(problem, [])[1:], timings) | {
        "layer": name
    }


def _against_unquantized(problem: Workload, weight: Array) -> Work:
    """fp8mm's work, checked against the reference, but reporting its error against the float weight."""
    work, rows = problem.work(_MODE), np.arange(_TOKENS)

    def check() -> float:
        work.check()
        x = problem.a.known_rows(rows).astype(np.float32)
        parts = np.split(weight, range(_ROWS_AT_ONCE, len(weight), _ROWS_AT_ONCE))
        exact = np.hstack([x @ part.astype(np.float32).T for part in parts])
        return relative_error(problem.d.read_rows(rows), exact.astype(np.float64))

    return dataclasses.replace(work, check=check)
