"""C99 programs against the installed header and library."""

import re

import pytest

from c.toolchain import (
    CUDA_PLUGIN,
    CXX,
    HEADER,
    LIBRARY,
    REPOSITORY,
    SOURCES,
    STRICT,
    compile_and_run,
    needs_cuda_plugin,
    run,
)


@pytest.mark.parametrize("name", ["product", "kinds", "bad_arguments", "struct_sizes", "threads_and_fork"])
def test_program(name, tmp_path):
    assert compile_and_run(SOURCES / f"{name}.c", tmp_path) == ""


def test_the_manuals_example_prints_what_it_says(tmp_path):
    manual = (REPOSITORY / "docs" / "c.md").read_text()
    code, output = (re.search(rf"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("c", "text"))
    (tmp_path / "example.c").write_text(code)
    assert compile_and_run(tmp_path / "example.c", tmp_path) == output


def test_the_header_is_also_cpp():
    run(*CXX, "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", HEADER)


def exported(library):
    return {line.split()[-1] for line in run("nm", "--dynamic", "--defined-only", library).splitlines()}


def test_the_library_exports_the_headers_functions_and_no_more():
    declared = set(re.findall(r"^FP8MM_API [^(]*?(\w+)\(", HEADER.read_text(), re.MULTILINE))
    assert "fp8mm_gemm" in declared
    assert exported(LIBRARY) == declared


@needs_cuda_plugin
def test_the_cuda_plugin_exports_one_function():
    assert exported(CUDA_PLUGIN) == {"fp8mm_plugin"}


def test_the_library_links_no_vendor_library():
    needed = re.findall(r"\(NEEDED\).*\[(.*?)\.so", run("readelf", "--dynamic", LIBRARY))
    system = {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s"}
    assert "libc" in needed
    assert [name for name in needed if name not in system and not name.startswith("ld-")] == []
