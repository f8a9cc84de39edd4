"""`fp8mm info --check`, the conformance suite and the benchmark, on a plug-in with planted faults."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

import fp8mm
from c.toolchain import PACKAGE, REPOSITORY, compile_with_core
from fp8mm._check import trials
from fp8mm._runtime import RUNTIMES, open_runtime
from fp8mm.cli import main

# The planted device's memory is the host's. Its passes write nothing, so no kernel is checked in a layer.
PROGRAM = """
import sys, fp8mm._runtime as runtime, fp8mm._check.trials as trials, {module}
trials._in_layers = lambda *_: 0
runtime.RUNTIMES["hip"] = runtime.RUNTIMES["cpu"]
sys.exit({module}.main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Runs a module's `main` on a copy of the package whose only plug-in is the planted one."""
    folder = tmp_path_factory.mktemp("planted")
    plug_ins = shutil.ignore_patterns("libfp8mm_cuda*", "libfp8mm_hip*", "libfp8mm_sycl*")
    package = shutil.copytree(PACKAGE, folder / "fp8mm", ignore=plug_ins)
    source = REPOSITORY / "tests" / "support" / "planted_plugin.cpp"
    compile_with_core(package / "lib" / "libfp8mm_hip.so", "-shared", "-fPIC", "-O1", source)

    def run(module, *arguments):
        environment = os.environ | {
            "PYTHONPATH": str(folder),
            "PYTEST_ADDOPTS": "",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        command = [sys.executable, "-c", PROGRAM.format(module=module), *arguments, "--device", "hip"]
        return subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)

    return run


def verdicts(printed):
    rows = [line.split(maxsplit=2) for line in printed.splitlines()]
    return {row[0]: row[1:] for row in rows if len(row) == 3 and row[1] in ("ok", "FAILED")}


def test_every_kernel_of_the_cpu_passes(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("fp8mm.bench.rig.CpuRig.run_microseconds", 200)
    start = time.perf_counter()
    assert main(["info", "--check", "--device", "cpu", "--json", str(tmp_path / "report.json")]) == 0
    elapsed = time.perf_counter() - start
    names = [*fp8mm.kernels("cpu"), "quantize", "sparsify", "dequantize", "linear", "feed_forward", "moe"]
    found = verdicts(capsys.readouterr().out)
    assert {name: verdict for name, (verdict, _) in found.items()} == dict.fromkeys(names, "ok")

    report = json.loads((tmp_path / "report.json").read_text())
    (device,) = report["devices"]
    assert (report["fp8mm"], report["complete"], device["failure"]) == (fp8mm.__version__, True, None)
    assert device["checks"] == {name: {"passed": True, "detail": text} for name, (_, text) in found.items()}
    assert {timing["name"] for timing in device["timings"]} == {"rows", "blocks", "linear"}
    for timing in device["timings"]:
        assert timing["problem"] is None and timing["kernel"] in fp8mm.kernels("cpu")
        # No CPU does one of these products in a microsecond, so this also catches seconds.
        assert 1 < timing["microseconds"] < 1e6 * elapsed


@pytest.mark.parametrize(
    "arguments", [["--json", "report.json"], ["--check", "--json", "missing/report.json"]]
)
def test_a_report_that_cannot_be_written_is_refused_at_once(arguments, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["info", *arguments]) == 2
    printed = capsys.readouterr()
    assert (printed.out, list(tmp_path.iterdir())) == ("", [])
    assert "--json" in printed.err


def test_each_planted_fault_fails_and_says_what_differs(planted, tmp_path):
    result = planted("fp8mm.cli", "info", "--check", "--json", str(tmp_path / "report.json"))
    found = verdicts(result.stdout)
    assert found.pop("right")[0] == "ok", result.stdout
    evidence = {
        "wrong_in_a_partial_tile": "are wrong, in [8, 0] to [8, 19]",
        "wrong_on_one_schedule": "wrong_on_one_schedule/two",
        "wrong_in_one_format": "a e5m2fnuz",
        "writes_too_far": "outside the output's elements",
        "fails_to_launch": "the launch failed",
        "refuses_everything": "it is shy",
        "refuses_on_one_schedule": "refuses_on_one_schedule/two refused every problem",
        "quantize": "are wrong",
        "sparsify": "are wrong",
        "dequantize": "are wrong",
        "linear": "are wrong",
        "feed_forward": "no kernel takes",
        "moe": "no kernel takes",
    }
    assert list(found) == list(evidence)
    for name, (verdict, text) in found.items():
        assert verdict == "FAILED"
        assert evidence[name] in text
    checks = json.loads((tmp_path / "report.json").read_text())["devices"][0]["checks"]
    assert [name for name, check in checks.items() if not check["passed"]] == list(evidence)
    assert (result.returncode, result.stderr) == (1, f"fp8mm: hip:0 failed {', '.join(evidence)}\n")


def test_a_device_whose_memory_is_out_of_reach_fails(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "dpctl.memory", None)
    monkeypatch.setattr("fp8mm._check.command.open_runtime", lambda _: RUNTIMES["sycl"](0))
    assert main(["info", "--check", "--device", "cpu"]) == 1
    assert "pip install dpctl" in capsys.readouterr().err


def test_a_device_that_stops_working_ends_its_check(monkeypatch, capsys):
    def fault(*_):
        raise fp8mm.Error("an illegal address")

    monkeypatch.setattr(trials, "gemm_kernel", fault)
    monkeypatch.setattr(open_runtime("cpu"), "synchronize", fault)
    assert main(["info", "--check", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert verdicts(printed.out) == {fp8mm.kernels("cpu")[0]: ["FAILED", "an illegal address"]}
    assert "the rest is unchecked" in printed.err


def test_the_conformance_suite_exercises_a_choosy_kernel_and_fails_an_idle_one(planted):
    tests = REPOSITORY / "tests" / "conformance" / "test_kernels.py"
    result = planted(
        "pytest",
        str(tests),
        "-k",
        "right or (refuses and takes_some)",
        "--tb=no",
        "--assert=plain",
        "-pno:cacheprovider",
    )
    failed = [line for line in result.stdout.splitlines() if line.startswith("FAILED")]
    assert len(failed) == 2, result.stdout
    assert all("-refuses_" in line for line in failed)
    assert re.search(r"2 failed, \d\d passed", result.stdout)


def test_the_benchmark_uses_the_format_that_the_device_computes_in(planted, tmp_path):
    report = tmp_path / "report.json"
    result = planted("fp8mm.cli", "bench", "--shape", "3x16x32", "--kernel", "right", "--json", str(report))
    (case,) = json.loads(report.read_text())["cases"]
    assert "e4m3fnuz" in result.stdout
    assert case["ours"][0]["kernel"].startswith("right/")
    assert 0 < case["ours"][0]["error"] < 2**-8
    (tensor,) = (other["microseconds"] for other in case["others"] if other["name"] == "tensor")
    assert case["ours"][0]["ratios"]["tensor"] == pytest.approx(tensor / case["ours"][0]["microseconds"])
    assert result.returncode == 0, result.stderr
