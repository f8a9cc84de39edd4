"""`fp8mm bench` from end to end, on the CPU."""

import dataclasses
import json
import sys
import time

import ml_dtypes
import numpy as np
import pytest

from fp8mm._check.description import Description
from fp8mm.bench import host_peers, rig
from fp8mm.bench.layers import squared_relu_block
from fp8mm.bench.plot import plot
from fp8mm.bench.shapes import Shape, default_shapes
from fp8mm.bench.sparse_suites import selective_workload
from fp8mm.bench.workload import Workload
from fp8mm.cli import main


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(rig, "_SPIN_SECONDS", 0)
    monkeypatch.setattr(rig.CpuRig, "run_microseconds", 200)
    monkeypatch.setattr("fp8mm.bench.matrix._MOST_COPIES", 4)


@pytest.fixture
def bench(tmp_path, capsys):
    def run(*arguments):
        path = tmp_path / "report.json"
        status = main(["bench", "--device", "cpu", "--json", str(path), *map(str, arguments)])
        return status, json.loads(path.read_text()) if path.exists() else None, capsys.readouterr()

    return run


def test_figures_follow_from_the_times(bench):
    status, report, printed = bench("--shape", "5x96x160", "--shape", "70x33x47")
    assert (status, report["complete"]) == (0, True)
    assert [(case["label"], case["regime"]) for case in report["cases"]] == [
        ("5x96x160", "decode"),
        ("70x33x47", "mid"),
    ]
    case = report["cases"][0]
    (row,) = case["ours"]
    peers = {other["name"]: other["microseconds"] for other in case["others"] if not other["problem"]}
    assert {"numpy", "JAX"} <= set(peers)
    assert row["ratios"]["peer"] == pytest.approx(min(peers.values()) / row["microseconds"])
    assert row["tflops"] == pytest.approx(2 * 5 * 96 * 160 / row["microseconds"] / 1e6)
    moved = 5 * 160 + 96 * 160 + 2 * 5 * 96
    assert row["gigabytes_per_second"] == pytest.approx(moved / row["microseconds"] / 1e3)
    assert 0 < row["error"] < 2**-8
    assert row["kernel"] in printed.out


def test_a_pattern_forces_the_fastest_kernel_that_matches(bench, monkeypatch):
    right = Workload.work

    def slow_if_it_streams(problem, mode, kernel):
        work = right(problem, mode, kernel)
        return dataclasses.replace(work, call=lambda: (work.call(), time.sleep(0.05 * ("stream" in kernel))))

    monkeypatch.setattr(Workload, "work", slow_if_it_streams)
    status, report, _ = bench("--suite", "linear", "--shape", "1x32x64", "--kernel", "portable_*")
    assert (status, report["cases"][0]["ours"][0]["kernel"]) == (0, "portable_packed")
    status, _, printed = bench("--suite", "linear", "--shape", "1x32x64", "--kernel", "*_selective")
    assert status == 1
    assert "portable_selective" in printed.err


def test_the_other_suites(bench):
    suites = ["--suite", "layouts", "--suite", "quantize", "--suite", "linear"]
    status, report, _ = bench(*suites, "--shape", "9x33x50", "--shape", "9x32x48")
    assert status == 0
    cases = {(case["suite"], case["label"]): case for case in report["cases"]}
    layouts = ("9x33x50", "9x33x50 a.T b.T", "9x32x48 a.T", "9x32x48 b.T", "9x32x48 a.T b.T")
    baselines = {("layouts", label): "aligned" for label in layouts} | {("quantize", "9x50"): "copy"}
    for key, baseline in baselines.items():
        ours = cases[key]["ours"][0]
        (theirs,) = (other["microseconds"] for other in cases[key]["others"] if other["name"] == baseline)
        assert 0 < ours["ratios"][baseline] == pytest.approx(theirs / ours["microseconds"])
    assert cases["linear", "9x33x50"]["ours"][0]["error"] < 2**-8


@pytest.mark.parametrize(
    ("suite", "labels", "baseline"),
    [
        ("sparse-activations", [""], "dense"),
        ("sparse-columns", [""], "row-major"),
        ("sparsify", [""], "dense"),
        ("sparse-weights", [""], "dense"),
        ("selective", [" 10%", " 30%", " 100%"], "dense"),
        ("blocks", [""], "rows"),
        ("grouped", [" G=8", " G=128"], None),
        ("grouped-blocks", [" G=8", " G=128"], "rows"),
    ],
)
def test_sparse_block_and_grouped_suites(bench, monkeypatch, suite, labels, baseline):
    shapes = ("3x136x272", "70x33x150")
    status, report, printed = bench("--suite", suite, "--shape", shapes[0], "--shape", shapes[1])
    assert status == 0, printed.err
    assert [case["label"] for case in report["cases"]] == [x + label for x in shapes for label in labels]
    for case in report["cases"]:
        (row,) = case["ours"]
        assert 0 < row["error"] < 2**-8
        assert list(row["ratios"]) == [baseline] * bool(baseline)

    right = Description.fields
    monkeypatch.setattr(
        Workload, "fields", lambda self, placed: right(self, placed) | {"k": self.shape[2] - 128}
    )
    status, report, _ = bench("--suite", suite, "--shape", "9x400x400")
    assert status == 1
    assert all("wrong result" in case["ours"][0]["problem"] for case in report["cases"])


def test_block_scales_on_the_random_shapes(bench):
    decode = [str(shape) for shape in default_shapes("random", gpu=False) if shape.m == 2]
    status, report, printed = bench("--suite", "random-blocks", "--case", "* 2x*", "--peer", "none")
    assert status == 0, printed.err
    assert decode and [case["label"] for case in report["cases"]] == decode
    for case in report["cases"]:
        (row,) = case["ours"]
        assert 0 < row["error"] < 2**-8
        assert list(row["ratios"]) == ["rows"]


@pytest.mark.parametrize(
    ("suite", "cases", "baseline"),
    [("feed-forward", 1, "dense"), ("layer", 2, "products"), ("experts", 4, "products")],
)
def test_layer_suites(bench, suite, cases, baseline):
    status, report, printed = bench(
        "--suite", suite, "--shape", "1x272x136", "--shape", "70x128x160", "--peer", "none"
    )
    assert status == 0, printed.err
    assert len(report["cases"]) == len(report["summary"]) == 2 * cases
    for case in report["cases"]:
        (row,) = case["ours"]
        assert 0 < row["error"] < 0.06
        assert list(row["ratios"]) == [baseline]


@pytest.mark.parametrize(
    ("suite", "spoil"),
    [
        ("feed-forward", lambda fields: {"activation": 1}),
        ("layer", lambda fields: {"residual": {}}),
        ("layer", lambda fields: {"norm": fields["norm"] | {"weight": {}}}),
        ("layer", lambda fields: {"k": fields["k"] - 32}),
        ("experts", lambda fields: {"top": fields["top"] - 1}),
    ],
    ids=["activation", "residual", "norm", "k", "expert"],
)
def test_a_layer_that_skips_a_step_is_a_failure(bench, monkeypatch, suite, spoil):
    def spoilt(self, placed):
        fields = Description.fields(self, placed)
        return fields | spoil(fields) if self.down else fields

    monkeypatch.setattr(Workload, "fields", spoilt)
    status, report, _ = bench("--suite", suite, "--shape", "5x128x256", "--peer", "none")
    assert status == 1
    assert all("wrong result" in case["ours"][0]["problem"] for case in report["cases"])


def test_the_formats_suite_has_a_baseline_for_what_is_unusual(bench):
    status, report, printed = bench("--suite", "formats", "--shape", "3x72x144")
    assert status == 0, printed.err
    assert len({case["label"] for case in report["cases"]}) == 4 * 2 * 6 * 2 + 2
    baselines = {"e5m2": ["e4m3"], "column-major weights": ["row-major"], "unaligned rows": ["aligned"]}
    for case in report["cases"]:
        assert 0 < case["ours"][0]["error"] < 2**-8
        assert list(case["ours"][0]["ratios"]) == baselines.get(case["section"], [])


def test_cases_and_peers_can_be_chosen(bench):
    shapes = "--shape", "2x16x16", "--shape", "3x16x16", "--shape", "4x16x16"
    status, report, _ = bench(*shapes, "--case", "* 2x*", "--case", "gemm 4x16x16", "--peer", "numpy")
    assert (status, list(report["software"])) == (0, ["numpy"])
    assert [(case["m"], case["ours"][0]["best_peer"]) for case in report["cases"]] == [
        (2, "numpy"),
        (4, "numpy"),
    ]
    status, _, printed = bench(*shapes, "--case", "2x*")
    assert (status, printed.err) == (
        2,
        "fp8mm: --case '2x*' matches no case; they have names like 'gemm 2x16x16'\n",
    )
    assert bench("--peer", "none", "--peer", "numpy")[0] == 2


def test_selective_rows_need_their_share_and_pass_over_all_columns():
    problem = selective_workload(rig.open_rig("cpu"), Shape(8, 16, 1000), 300)
    used = problem.a.block.reshape(3, -1)[:, :8000].reshape(3, 8, 1000) != 0
    assert used.any(axis=1).sum(axis=1).tolist() == [300] * 3
    assert used.any(axis=(0, 1)).sum() == 900
    assert used.sum(axis=2).max() < 150
    calls_made = {(problem.a.address_at(i), problem.b.address_at(i)) for i in range(problem.rotation.copies)}
    assert len(calls_made) == 3 * problem.b.copies


def test_the_feed_forward_block_is_as_sparse_as_its_title_says():
    block = squared_relu_block(rig.open_rig("cpu"), Shape(24, 512, 1024))
    problem = block.products[0].from_floats(block.calls[0].a)
    problem.work("accurate").call()
    assert (problem.d.read_rows(np.arange(24)) <= 0).mean() == pytest.approx(0.95, abs=0.015)


def test_a_wrong_result_of_ours_is_a_failure(bench, monkeypatch):
    right = Workload.work

    def misses_the_last_element(problem, mode, _):
        work, d = right(problem, mode), problem.d
        return dataclasses.replace(
            work, call=lambda: (work.call(), d.rig.runtime.fill(d.address + d.nbytes - 2, 0x7E, 2))
        )

    monkeypatch.setattr(Workload, "work", misses_the_last_element)
    status, report, printed = bench("--shape", "100x300x64")
    assert status == 1
    assert "wrong result: d[99, 299]" in printed.err
    assert report["cases"][0]["ours"][0]["microseconds"] is None


def test_a_peer_that_fails_is_reported_and_left_out(bench, monkeypatch):
    def refuse(problem):
        raise RuntimeError("K must be a multiple of 16\nand a long trace")

    monkeypatch.setattr(host_peers, "numpy_float32", refuse)
    monkeypatch.setitem(sys.modules, "torch", None)
    status, report, printed = bench("--shape", "2x16x17")
    assert status == 0
    assert "numpy on 2x16x17 (accurate): K must be a multiple of 16\n" in printed.out
    assert "torch not installed" in printed.out
    assert report["cases"][0]["ours"][0]["best_peer"] == "JAX"


def test_an_interrupted_run_keeps_what_it_measured(bench, monkeypatch):
    right = Workload.work

    def interrupted_on_the_third(problem, mode, _):
        if problem.a.rows == 3:
            raise KeyboardInterrupt
        return right(problem, mode)

    monkeypatch.setattr(Workload, "work", interrupted_on_the_third)
    status, report, _ = bench("--shape", "1x16x16", "--shape", "2x16x16", "--shape", "3x16x16")
    assert (status, report["complete"], len(report["cases"])) == (130, False, 2)


def test_a_saved_report_plots_with_its_losses(bench, tmp_path):
    _, report, _ = bench("--shape", "4x32x32", "--plot", tmp_path / "now.png")
    assert (tmp_path / "now.png").read_bytes().startswith(b"\x89PNG")
    report["cases"][0]["ours"][0]["ratios"] = {"peer": 0.5, "cuBLAS": 0.4}
    plot(report, tmp_path / "later.svg")
    drawn = (tmp_path / "later.svg").read_text()
    assert all(text in drawn for text in ("4x32x32", "best peer: a loss", "cuBLAS"))


def save(path, tensors):
    pytest.importorskip("safetensors.numpy").save_file(tensors, path)
    return path


def test_weights_checks_every_linear_layer(bench, tmp_path):
    normal = np.random.default_rng(0).standard_normal
    tensors = {
        "layers.10.up.weight": normal((48, 64)).astype(ml_dtypes.bfloat16),
        "layers.2.up.weight": normal((48, 64)).astype(np.float16),
        "layers.2.zero.weight": np.zeros((5, 7), np.float32),
        "layers.2.norm.weight": np.ones(64, np.float32),
        "embed_tokens.weight": np.ones((10, 64), np.float32),
        "positions": np.ones((4, 4), np.int64),
    }
    status, report, _ = bench("--weights", save(tmp_path / "model.safetensors", tensors))
    assert status == 0
    rows = {case["layer"]: case["ours"][0] for case in report["cases"]}
    assert list(rows) == ["layers.2.up.weight", "layers.2.zero.weight", "layers.10.up.weight"]
    first, zero, second = rows.values()
    # Each e4m3 operand is off by about 2.6%.
    assert 0.03 < first["error"] < 0.045 and 0.03 < second["error"] < 0.045
    assert first["error"] != second["error"] and zero["error"] == 0
    assert first["microseconds"] == second["microseconds"]


@pytest.mark.parametrize(
    ("tensor", "cut", "named"),
    [
        (np.ones((8, 8), np.float32), 5, "can't be read"),
        (np.ones(8, np.float32), 0, "has no 2-D"),
        (np.full((8, 8), np.nan, np.float32), 0, "up.weight holds NaN"),
    ],
)
def test_bad_weights_get_one_line(bench, tmp_path, tensor, cut, named):
    path = save(tmp_path / "model.safetensors", {"up.weight": tensor})
    path.write_bytes(path.read_bytes()[: -cut or None])
    status, _, printed = bench("--weights", path)
    assert (status, printed.err.count("\n")) == (2, 1)
    assert named in printed.err


def test_the_report_never_replaces_the_weights(tmp_path):
    path = save(tmp_path / "model.safetensors", {"up.weight": np.ones((8, 8), np.float32)})
    before = path.read_bytes()
    assert main(["bench", "--weights", str(path), "--json", str(path)]) == 2
    assert path.read_bytes() == before
