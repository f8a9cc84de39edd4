"""`fp8mm tune` on the CPU, and its care for the file that it writes."""

import dataclasses
import json
import os
import subprocess
import sys

import pytest

import fp8mm
from fp8mm.bench import rig
from fp8mm.bench.workload import Workload
from fp8mm.cli import main

EXPLAIN = """
import numpy as np, fp8mm
print(fp8mm.explain(*(fp8mm.quantize(np.ones((rows, 64), np.float32)) for rows in (3, 48))))
"""
BRIEF_MAIN = """
import sys, fp8mm.cli, fp8mm.bench.rig as rig
rig._SPIN_SECONDS, rig.CpuRig.run_microseconds = 0, 200
sys.exit(fp8mm.cli.main())
"""


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(rig, "_SPIN_SECONDS", 0)
    monkeypatch.setattr(rig.CpuRig, "run_microseconds", 200)
    monkeypatch.delenv("FP8MM_TUNING", raising=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.json"


def tune(path, *arguments, shape="3x48x64"):
    return main(["tune", str(path), "--device", "cpu", "--shape", shape, *map(str, arguments)])


def entries(path):
    return json.loads(path.read_text())["entries"]


def python(path, *arguments):
    environment = {**os.environ, "FP8MM_TUNING": str(path)}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
    )


def test_it_records_the_fastest_and_the_library_uses_it(path, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fp8mm.tune._FINALISTS", 1)
    assert tune(path, "--json", tmp_path / "times.json") == 0
    (case,) = json.loads((tmp_path / "times.json").read_text())["cases"]
    times = {timing["name"]: timing["microseconds"] for timing in case["careful"]}
    (entry,) = entries(path)
    assert entry["kernel"] == min(times, key=times.get)
    assert case["behind"] == pytest.approx(times[case["model"]] / min(times.values()) - 1)
    assert f"{case['behind']:.1%} behind the best on average" in capsys.readouterr().out
    dense = {name for name in fp8mm.kernels("cpu") if "selective" not in name}
    assert {name.partition("/")[0] for name in case["quick"]} == dense
    kernel, reason = python(path, "-c", EXPLAIN).stdout.splitlines()[:2]
    assert kernel == entry["kernel"]
    assert "tuning file" in reason


def test_a_second_run_keeps_other_shapes(path, tmp_path):
    for shape in ("3x48x64", "5x16x16", "3x48x64"):
        assert tune(path, shape=shape) == 0
    assert [entry["m"] for entry in entries(path)] == [3, 5]
    assert list(tmp_path.iterdir()) == [path]


SPOILERS = {
    "missing": None,
    "empty": lambda text: "",
    "cut short": lambda text: text[: len(text) // 2],
    "old": lambda text: text.replace('"version": 1', '"version": 0'),
    "another device": lambda text: text.replace('"name": "', '"name": "Other '),
    "bad entry": lambda text: text.replace('"m": 5', '"m": "five"'),
}


@pytest.mark.parametrize("state", SPOILERS)
def test_it_works_while_the_variable_names_an_unusable_file(path, state):
    if spoil := SPOILERS[state]:
        assert tune(path, shape="5x16x16") == 0
        path.write_text(spoil(path.read_text()))
    result = python(path, "-c", BRIEF_MAIN, "tune", str(path), "--device", "cpu", "--shape", "3x48x64")
    assert [entry["m"] for entry in entries(path)] == [3]
    assert ("Replacing" in result.stdout) == (state not in ("missing", "empty"))


@pytest.mark.parametrize(
    "content",
    [b"notes on fp8mm-tuning", b'{"format": "fp8mm-bench"}', b"[1, 2]", b'{"model": ', b"\xff\x00\x01"],
)
def test_it_leaves_any_other_file_alone(path, content, capsys):
    path.write_bytes(content)
    assert tune(path) == 2
    assert "not a tuning file" in capsys.readouterr().err
    assert path.read_bytes() == content


def test_a_failed_write_leaves_the_old_file(path, tmp_path, monkeypatch):
    assert tune(path) == 0
    before = path.read_bytes()

    def disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    assert tune(path, shape="5x16x16") == 1
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_wrong_kernel_is_never_recorded(path, monkeypatch, capsys):
    right = Workload.work
    monkeypatch.setattr(Workload, "work", lambda *args: dataclasses.replace(right(*args), call=lambda: None))
    assert tune(path) == 1
    assert "wrong result" in capsys.readouterr().err
    assert not path.exists()
