"""`fp8mm info --check`: a line for each kernel of each device, and what differs where one is wrong."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fp8mm import _info, _library
from fp8mm._check import trials
from fp8mm._check.report import Report
from fp8mm._errors import Error
from fp8mm._runtime import open_runtime

Results = dict[str, dict[str, Any]]


def check_devices(devices: Sequence[str], report_path: Path | None = None) -> list[str]:
    """Returns a line for each device that failed."""
    report = Report(report_path) if report_path else None
    print(_info.backends())
    failures = []
    for device in devices:
        print(f"\n{device}: {_info.describe(device)}", flush=True)
        results: Results = {}
        if failure := _check_device(device, results):
            failures.append(f"{device} {failure}")
        if report:
            report.add(device, results, failure)
    if report:
        report.finish()
    return failures


def _check_device(device: str, results: Results) -> str | None:
    start, failed = time.monotonic(), []
    try:
        kernels, runtime = _library.kernel_table(device), open_runtime(device)
    except Error as error:
        return f"can't be checked: {error}"
    checks: dict[str, Callable[[], str]] = {
        **{kernel.name: partial(trials.gemm_kernel, device, kernel) for kernel in kernels},
        **{trial.__name__: partial(trial, device) for trial in trials.OPERATIONS},
    }
    width = max(map(len, checks))
    for name, check in checks.items():
        # The name comes first, so that it is there if the kernel ends the process.
        print(f"  {name:{width}}  ", end="", flush=True)
        try:
            results[name] = {"passed": True, "detail": check()}
            print(f"ok      {results[name]['detail']}", flush=True)
        except (AssertionError, Error, MemoryError) as error:
            results[name] = {"passed": False, "detail": str(error)}
            print(f"FAILED  {error}", flush=True)
            failed.append(name)
            try:
                runtime.synchronize()
            except Error:
                return f"failed {', '.join(failed)}, and then stopped working; the rest is unchecked"
    print(f"  {len(checks) - len(failed)} of {len(checks)} passed, in {time.monotonic() - start:.1f} s")
    return f"failed {', '.join(failed)}" if failed else None
