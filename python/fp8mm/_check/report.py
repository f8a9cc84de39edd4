"""The file of `fp8mm info --check --json`: versions, each check's result, and a few timings."""

import dataclasses
import importlib.metadata
import platform
from functools import partial
from pathlib import Path
from typing import Any

from fp8mm import _library
from fp8mm._check.problems import USUAL_BLOCKS
from fp8mm._errors import Error
from fp8mm._runtime import open_runtime
from fp8mm.bench import output
from fp8mm.bench.rig import open_rig
from fp8mm.bench.shapes import Shape
from fp8mm.bench.timing import Contender, measure
from fp8mm.bench.workload import make_workload

_GPU_SHAPES = (Shape(16, 4096, 4096), Shape(256, 4096, 4096), Shape(4096, 4096, 4096))
_CPU_SHAPES = (Shape(1, 2048, 2048), Shape(64, 512, 1024))


class Report:
    """The report. It is saved after each device, so a device that ends the process loses no earlier one."""

    def __init__(self, path: Path) -> None:
        output.check_outputs({"--json": path})
        self._path = path
        self._content: dict[str, Any] = {
            "format": "fp8mm-check",
            "version": 1,
            "fp8mm": _library.VERSION,
            "software": {
                "system": platform.platform(),
                "python": platform.python_version(),
                **{name: importlib.metadata.version(name) for name in ("numpy", "ml_dtypes", "cffi")},
            },
            "backends": {name: problem or "ready" for name, problem in _library.backend_problems().items()},
            "complete": False,
            "devices": [],
        }
        output.write_json(path, self._content)

    def add(self, device: str, checks: dict[str, dict[str, Any]], failure: str | None) -> None:
        entry: dict[str, Any] = {"id": device, "failure": failure, "checks": checks, "timings": []}
        self._content["devices"].append(entry)
        try:
            entry |= dataclasses.asdict(_library.device_info(device))
            entry["driver"] = open_runtime(device).driver_version()
            output.write_json(self._path, self._content)
            entry["timings"] = _timings(device)
        except (Error, MemoryError) as error:
            entry["untimed"] = str(error)
        output.write_json(self._path, self._content)

    def finish(self) -> None:
        output.write_json(self._path, self._content | {"complete": True})


def _timings(device: str) -> list[dict[str, Any]]:
    rig, rows = open_rig(device), []
    for shape in _GPU_SHAPES if rig.is_gpu else _CPU_SHAPES:
        gemm = make_workload(rig, shape)
        products = {"rows": gemm, "blocks": gemm.scaled(*USUAL_BLOCKS), "linear": gemm.from_floats()}
        contenders = [
            Contender(name, "ours", "accurate", partial(x.work, "accurate")) for name, x in products.items()
        ]
        for timing in measure(rig, contenders):
            row = {field: getattr(timing, field) for field in ("name", "kernel", "microseconds", "problem")}
            rows.append({"shape": str(shape), **row})
    return rows
