"""What the owner of an AMD GPU runs first. The times are the interpreter's, and mean nothing."""

import json
import sys

from fp8mm import cli
from fp8mm._check.trials import OPERATIONS
from fp8mm._library import kernel_table
from fp8mm.bench.rig import Rig
from hip.harness import GFX942


def test_check_passes_every_kernel(capsys):
    assert cli.main(["info", "--check", "--device", GFX942]) == 0
    passed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if " ok " in line]
    assert passed == [kernel.name for kernel in kernel_table(GFX942)] + [each.__name__ for each in OPERATIONS]


def test_bench_has_row_scales_beside_tensor_scales(gpu, monkeypatch, tmp_path):
    # One copy of the weights and one round, in place of thousands of calls.
    monkeypatch.setattr(Rig, "cache_bytes", 1)
    monkeypatch.setattr(Rig, "rounds", 1)
    monkeypatch.setitem(sys.modules, "torch", None)  # No build of it can use the stand-in.
    file = tmp_path / "bench.json"
    assert cli.main(["bench", "--device", gpu, "--shape", "16x64x128", "--json", str(file)]) == 0
    (case,) = json.loads(file.read_text())["cases"]
    assert [(ours["kernel"][:3], list(ours["ratios"])) for ours in case["ours"]] == [("ck_", ["tensor"])] * 2
