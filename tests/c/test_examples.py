"""The examples that call the C library, against the installed package."""

import shutil
import subprocess
import sys

import pytest

import fp8mm
from c.toolchain import EXAMPLE_OUTPUT, EXAMPLES, HEADER, LIBRARY, compile_and_run, run


def test_c_on_the_cpu(tmp_path):
    assert compile_and_run(EXAMPLES / "c" / "cpu.c", tmp_path) == EXAMPLE_OUTPUT


def test_ctypes():
    assert run(sys.executable, "-I", "-S", EXAMPLES / "plain_ctypes.py", LIBRARY) == EXAMPLE_OUTPUT


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_c_on_a_cuda_stream_runs_or_says_what_is_missing(tmp_path):
    link = [f"-L{LIBRARY.parent}", f"-Xlinker=-rpath,{LIBRARY.parent}", "-lfp8mm"]
    options = ["-Xcompiler=-Wall,-Wextra,-Werror", f"-I{HEADER.parent}"]
    run("nvcc", *options, EXAMPLES / "c" / "cuda.c", *link, "-o", tmp_path / "cuda")
    if "cuda:0" in fp8mm.devices():
        assert run(tmp_path / "cuda") == EXAMPLE_OUTPUT
    else:
        done = subprocess.run(tmp_path / "cuda", capture_output=True, text=True)
        assert (done.returncode, done.stderr.strip()) == (1, fp8mm._library.backend_problems()["cuda"])
