"""Compiles against the header and the library of the installed package, as a C user would."""

import importlib.util
import os
import shlex
import subprocess
from pathlib import Path

import pytest

PACKAGE = Path(importlib.util.find_spec("fp8mm").origin).parent
LIBRARY = PACKAGE / "lib" / "libfp8mm.so"
CUDA_PLUGIN = LIBRARY.with_name("libfp8mm_cuda.so")
HEADER = PACKAGE / "include" / "fp8mm.h"
SOURCES = Path(__file__).parent
REPOSITORY = SOURCES.parents[1]
EXAMPLES = REPOSITORY / "examples"
EXAMPLE_OUTPUT = "15.00 -6.00 24.00\n1.50 -3.50 6.00\n"

CC = shlex.split(os.environ.get("CC", "cc"))
CXX = shlex.split(os.environ.get("CXX", "c++"))
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{HEADER.parent}"]

needs_cuda_plugin = pytest.mark.skipif(
    not CUDA_PLUGIN.exists(), reason="needs the CUDA plug-in, which FP8MM_CUDA=ON builds without a GPU"
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{command[0]} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def compile_and_run(source, folder):
    program = folder / source.stem
    link = [f"-L{LIBRARY.parent}", f"-Wl,-rpath,{LIBRARY.parent}", "-lfp8mm", "-lm", "-pthread"]
    run(*CC, "-std=c99", *STRICT, source, "-o", program, *link)
    return run(program)


def compile_with_core(output, *arguments):
    """Compiles C++ that uses the core's private headers."""
    run(*CXX, "-std=c++20", *STRICT, f"-I{REPOSITORY / 'cpp'}", *arguments, "-o", output)
    return output


def compile_stand_in(folder):
    return compile_with_core(folder / CUDA_PLUGIN.name, "-shared", "-fPIC", SOURCES / "stand_in_plugin.cpp")
