"""C99 programs against the installed header and library."""

import re
import tomllib

import pytest

from c.toolchain import CXX, HEADER, REPOSITORY, SOURCES, STRICT, compile_and_run, run


@pytest.mark.parametrize(
    "name", ["product", "kinds", "bad_arguments", "struct_sizes", "threads_and_fork", "thread_pool"]
)
def test_program(name, tmp_path):
    assert compile_and_run(SOURCES / f"{name}.c", tmp_path) == ""


def test_the_manuals_example_prints_what_it_says(tmp_path):
    manual = (REPOSITORY / "docs" / "c.md").read_text()
    code, output = (re.search(rf"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("c", "text"))
    (tmp_path / "example.c").write_text(code)
    assert compile_and_run(tmp_path / "example.c", tmp_path) == output


def test_the_header_is_also_cpp():
    run(*CXX, "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", HEADER)


def test_the_headers_version_is_the_projects(tmp_path):
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    major, minor, patch = map(int, version.split(".")[:3])
    source = tmp_path / "version.c"
    source.write_text(f"""#include <fp8mm.h>
#include <stdio.h>
#if FP8MM_VERSION_NUMBER != {major * 10000 + minor * 100 + patch}
#error The version is not that of pyproject.toml.
#endif
int main(void) {{
  printf("%d.%d.%d %s", FP8MM_VERSION_MAJOR, FP8MM_VERSION_MINOR, FP8MM_VERSION_PATCH, fp8mm_version());
  return 0;
}}
""")
    assert compile_and_run(source, tmp_path) == f"{major}.{minor}.{patch} {version}"
