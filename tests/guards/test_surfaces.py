"""All that was released still holds. Planted changes show what that check refuses and what it lets pass."""

import pytest

import fp8mm
from c.toolchain import HEADER
from fp8mm import cli
from guards import c_surface, cli_surface, python_surface, record


def names_broken(kind, current, prefix=""):
    return [line.partition(" was ")[0] for line in record.breaks(kind, current, prefix)]


def test_c():
    assert record.breaks("c", c_surface.describe()) == []


def test_python():
    frameworks = tuple(f"fp8mm.{name}." for name in python_surface.MODULES if name)
    found = record.breaks("python", python_surface.describe(python_surface.MODULES[None]))
    assert [line for line in found if not line.startswith(frameworks)] == []


@pytest.mark.parametrize("framework", filter(None, python_surface.MODULES))
def test_python_with_a_framework(framework):
    pytest.importorskip(framework)
    current = python_surface.describe(python_surface.MODULES[framework])
    assert record.breaks("python", current, f"fp8mm.{framework}.") == []


def test_command_line():
    assert record.breaks("cli", cli_surface.describe()) == []


@pytest.mark.parametrize(
    ("before", "after", "broken"),
    [
        ("fp8mm_preload(fp8mm_device", "fp8mm_load(fp8mm_device", "fp8mm_preload"),
        ("int32_t* count", "int64_t* count", "fp8mm_device_count"),
        ("fp8mm_gemm(const ", "fp8mm_gemm(", "fp8mm_gemm"),
        ("fp8mm_vector(const void* data,", "fp8mm_vector(const void* data, int size,", "fp8mm_vector"),
        ("FP8MM_RELU2 = 2", "FP8MM_RELU2 = 4", "FP8MM_RELU2"),
        ("typedef int32_t fp8mm_status", "typedef uint32_t fp8mm_status", "fp8mm_status"),
        ("int64_t m, n, k;", "int64_t n, m, k;", "fp8mm_gemm_args.m"),
        ("double amax_limit;", "float amax_limit;", "fp8mm_quantize_args.amax_limit"),
        ("} fp8mm_device;", "int32_t more; } fp8mm_device;", "fp8mm_device"),
        ("int32_t* count", "int32_t* devices", None),
        ("FP8MM_RELU2 = 2", "FP8MM_NEWER = 99, FP8MM_RELU2 = 2", None),
        ("} fp8mm_gemm_args;", "int64_t more; } fp8mm_gemm_args; int fp8mm_more(void);", None),
    ],
)
def test_a_planted_change_in_the_header(before, after, broken):
    header = HEADER.read_text()
    assert before in header
    found = names_broken("c", c_surface.describe(header.replace(before, after)))
    assert broken in found if broken else found == []


@pytest.mark.parametrize(
    ("replacement", "breaks"),
    [
        (lambda q: None, True),
        (lambda weight, dtype="float32": None, True),
        (lambda q, dtype: None, True),
        (lambda q, dtype="bfloat16": None, True),
        (lambda q, *, dtype="float32": None, True),
        (lambda q, /, dtype="float32": None, True),
        (lambda q, out=None, dtype="float32": None, True),
        (lambda q, dtype="float32", *, out: None, True),
        (0, True),
        (lambda q=None, dtype="float32", out=None, *, stream=None: None, False),
    ],
)
def test_a_planted_change_in_a_python_function(monkeypatch, replacement, breaks):
    monkeypatch.setattr(fp8mm, "dequantize", replacement)
    assert bool(names_broken("python", python_surface.describe(["fp8mm"]), "fp8mm.dequantize")) == breaks


def test_planted_losses_of_python_names(monkeypatch):
    monkeypatch.setattr(fp8mm, "__all__", [name for name in fp8mm.__all__ if name != "stack"])
    monkeypatch.delattr(fp8mm.Quantized, "column_major")
    monkeypatch.setattr(fp8mm, "InvalidArgument", type("InvalidArgument", (fp8mm.Error,), {}))
    found = names_broken("python", python_surface.describe(["fp8mm"]))
    assert {"fp8mm.stack", "fp8mm.Quantized.column_major", "fp8mm.InvalidArgument as ValueError"} <= set(
        found
    )


def flag(parser, name):
    return next(action for action in parser._actions if name in action.option_strings)


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        (lambda bench: setattr(flag(bench, "--plot"), "option_strings", ["--draw"]), ["bench --plot"]),
        (lambda bench: setattr(flag(bench, "--json"), "nargs", 0), ["bench --json"]),
        (lambda bench: setattr(flag(bench, "--device"), "default", "cpu"), ["bench --device"]),
        (lambda bench: flag(bench, "--suite").choices.remove("gemm"), ["bench --suite gemm"]),
        (lambda bench: bench.add_argument("model"), ["bench"]),
        (lambda bench: bench.add_argument("--model"), []),
    ],
)
def test_a_planted_change_in_the_command_line(change, broken):
    parser = cli._parser()
    bench = next(action for action in parser._actions if action.dest == "command").choices["bench"]
    flag(bench, "--suite").choices = list(flag(bench, "--suite").choices)
    change(bench)
    assert names_broken("cli", cli_surface.describe(parser)) == broken
