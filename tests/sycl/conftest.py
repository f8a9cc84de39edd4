"""These tests need what .ci/sycl builds, and it names that folder in FP8MM_SYCL_BUILD."""

import os
from pathlib import Path

import pytest

import fp8mm
from c.toolchain import REPOSITORY, SOURCES, compile_with_core, run
from sycl.harness import PLUGIN


@pytest.fixture(scope="session", autouse=True)
def sycl_build():
    """With the variable set nothing is skipped, so a missing piece is a failure."""
    if "FP8MM_SYCL_BUILD" not in os.environ:
        pytest.skip("needs the SYCL toolchain; .ci/sycl sets it up and runs this")
    return Path(os.environ["FP8MM_SYCL_BUILD"])


@pytest.fixture(scope="session")
def ask(tmp_path_factory):
    sources = (
        SOURCES / "kernel_table.cpp",
        *(REPOSITORY / "cpp" / "core" / name for name in ("choice.cpp", "lowering.cpp")),
    )
    program = compile_with_core(tmp_path_factory.mktemp("table") / "table", *sources, "-ldl")

    def ask(architecture, calls=(), cores=32):
        """The kernels that a described GPU is offered, and its choice for each (kind, m, n, k, invariant)."""
        gpu = map(str, (architecture, cores, 128, 20 * cores, *[0] * 8))
        lines = "".join(
            f"{kind} bfloat16 {m} {n} {k} {8 * kind.startswith('grouped')} 0 0 {invariant:d}\n"
            for kind, m, n, k, invariant in calls
        )
        output = run(program, PLUGIN, fp8mm.__version__, *gpu, input=lines)
        return [[line.split()[0] for line in part.splitlines()] for part in output.split("\n\n")]

    return ask
