"""The command line as a user meets it: its output, its exit status and its errors."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import fp8mm
from checkpoints.files import codes, floats, scales, write_model
from fp8mm.cli import main

SMALL = ["--device", "cpu", "--shape", "3x80x96"]


def test_info_lists_devices_and_why_a_back_end_has_none(capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out.splitlines()
    lines = {line.split()[0]: line for line in reversed(printed) if line}
    for device in fp8mm.devices():
        assert f"{len(fp8mm.kernels(device))} kernels" in lines[device]
    for name, problem in fp8mm._library.backend_problems().items():
        assert any(line.split(maxsplit=1) == [name, problem or "ready"] for line in printed)


def test_info_starts_without_the_other_commands():
    program = "import sys, fp8mm.cli; sys.exit(fp8mm.cli.main(['info']) or 'ml_dtypes' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)


def test_info_summarises_a_checkpoint(tmp_path, capsys):
    parts = {"weight": codes(4, 8), "weight_scale_inv": scales(2, 2)}
    tensors = {f"{layer}.fc.{name}": each for layer in range(5) for name, each in parts.items()}
    tensors |= {"norm": floats(8), "3.fc.weight_g_idx": floats(8), "4.fc.weight_g_idx": floats(8)}
    write_model(tmp_path, tensors, quantization={"quant_method": "fp8", "weight_block_size": [2, 4]})
    assert main(["info", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Layout: fp8 (weight_scale_inv)" in lines
    assert "3 96 Quantized, e4m3, float32 scales in 2x4 blocks, dynamic activations" in lines
    assert "3 24 array, float32" in lines and "Can't be read: 2" in lines
    assert lines[-1].startswith("3.fc.weight and 1 like it: ") and "'3.fc.weight_g_idx'" in lines[-1]


def test_info_says_which_weights_are_weight_only(tmp_path, capsys):
    fp8mm.save(tmp_path / "w", {"w": fp8mm.Quantized(codes(4, 8), 2.0, weight_only=True)})
    assert main(["info", str(tmp_path / "w")]) == 0
    out = capsys.readouterr().out
    assert (
        "Layout: saved by fp8mm" in out and "Quantized, e4m3, float32 scales per tensor, weight-only" in out
    )


def test_a_device_that_cannot_be_used_hides_no_other(capsys, monkeypatch):
    monkeypatch.setattr(fp8mm._library, "devices", lambda: ["cpu:7", "cpu"])
    assert main(["info"]) == 0
    unusable, usable = capsys.readouterr().out.splitlines()[3:5]
    assert "can't be used: device is cpu:7" in unusable
    assert usable.endswith(" kernels")


def test_info_says_where_a_c_program_finds_the_library(capsys):
    def printed(*flags):
        assert main(["info", *flags]) == 0
        return capsys.readouterr().out.removesuffix("\n")

    (include,), (folder, rpath, library) = (shlex.split(printed(flag)) for flag in ("--cflags", "--libs"))
    assert Path(include.removeprefix("-I"), "fp8mm.h").is_file()
    assert Path(folder.removeprefix("-L"), "libfp8mm.so").is_file()
    assert (rpath, library) == (folder.replace("-L", "-Wl,-rpath,", 1), "-lfp8mm")
    assert shlex.split(printed("--libs", "--cflags")) == [include, folder, rpath, library]
    assert list(Path(printed("--cmake-dir")).glob("fp8mm*onfig.cmake"))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "command"),
        (["benchmark"], "'benchmark'"),
        (["bench", "--sha", "1x1x1"], "--sha"),
        (["bench", "--shape", "16x4096"], "'16x4096'"),
        (["bench", "--shape", "0x16x16"], "'0x16x16'"),
        (["tune", "--shape", "1x1x2147483648"], "2^31"),
        (["bench", "--suite", "all"], "layouts"),
        (["tune", "--suite", "linear"], "'linear'"),
        (["bench", "--suite", "random", *SMALL], "leave out --shape"),
        (["bench", "--suite", "random-blocks", *SMALL], "random-blocks brings its own shapes"),
        (["info", "--device", "cpu"], "--check"),
        (["info", "absent"], "absent is missing"),
        (["info", ".", "--check"], "takes no flags"),
        (["info", "--check", "--device", "hip:99"], "choose from"),
        (["info", "--check", "--libs"], "one of them"),
        (["info", "--cflags", "--cmake-dir"], "one of them"),
        (["bench", *SMALL, "--kernel", "sm80_*"], "portable_stream"),
        (["bench", *SMALL, "--kernel", "*", "--suite", "blocks"], "only with --suite gemm"),
        (["bench", "--device", "tpu"], "--device tpu"),
        (["tune", "--device", "cuda:99"], "choose from"),
        (["bench", *SMALL, "--json", "missing/report.json"], "doesn't exist"),
        (["bench", *SMALL, "--json", "."], "not a regular file"),
        (["bench", *SMALL, "--plot", "ratios.txt"], ".png"),
        (["bench", *SMALL, "--json", "same.png", "--plot", "./same.png"], "its own"),
        (["tune", "same.json", *SMALL, "--json", "same.json"], "its own"),
        (["bench", "--weights", "absent.safetensors"], "absent.safetensors is missing"),
        (["bench", "--weights", "."], "not a file"),
        (["bench", "--weights", "model.safetensors", *SMALL], "leave out --shape"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(arguments, named, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert named in err
    assert not list(tmp_path.iterdir())


def test_a_shape_beyond_memory_gets_one_line(capsys):
    assert (
        main(["bench", "--device", "cpu", "--suite", "layouts", "--shape", "x".join(["2000000000"] * 3)]) == 1
    )
    assert capsys.readouterr().err == "fp8mm: out of memory; try a smaller --shape\n"


def test_piped_output_is_plain_text():
    command = [sys.executable, "-m", "fp8mm", "bench", "--suite", "quantize", *SMALL]
    result = subprocess.run(command, capture_output=True, check=True)
    assert result.stderr == b""
    assert b"3x96" in result.stdout
    assert not set(result.stdout) & set(b"\r\x1b")


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "fp8mm", "info"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(("redirection", "words"), [(">&-", "is closed"), (">/dev/full", "No space left")])
def test_an_output_that_cannot_be_written_gets_one_line(redirection, words):
    command = f"{shlex.quote(sys.executable)} -m fp8mm info {redirection}"
    result = subprocess.run(command, shell=True, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "standard output" in result.stderr and words in result.stderr


def test_an_import_without_cffi_names_it():
    program = "import sys; sys.modules['_cffi_backend'] = None; import fp8mm"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install cffi" in result.stderr.splitlines()[-1]
