"""The package's library has two file names, and no way to reach it gives a process a second copy."""

import itertools
import sys

import pytest

from c.toolchain import CC, EXAMPLE_OUTPUT, EXAMPLES, HEADER, LIBRARY, run
from guards.binaries import FUNCTIONS

NAMES = [LIBRARY, LIBRARY.with_name("libfp8mm.so.0")]
SEARCH = [f"-I{HEADER.parent}", f"-Wl,-rpath,{LIBRARY.parent}"]


def test_the_soname_has_a_version():
    assert "Library soname: [libfp8mm.so.0]" in run("readelf", "--dynamic", LIBRARY)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(NAMES)))
def test_both_names_share_their_state(first, second):
    program = f"""
import ctypes
first, second = ctypes.CDLL("{first}"), ctypes.CDLL("{second}")
second.fp8mm_last_error.restype = ctypes.c_char_p
first.fp8mm_gemm(None)
print(second.fp8mm_last_error().decode())"""
    assert run(sys.executable, "-c", program).startswith("args is NULL")


def test_a_program_that_was_linked_to_the_plain_name_still_runs(tmp_path):
    earlier = tmp_path / "libfp8mm.so"
    functions = "".join(f"void {name}() {{}}" for name in FUNCTIONS)
    run(*CC, "-shared", "-fPIC", "-Wl,-soname,libfp8mm.so", "-xc", "-", "-o", earlier, input=functions)
    run(*CC, EXAMPLES / "c" / "cpu.c", *SEARCH, earlier, "-o", tmp_path / "program")
    earlier.unlink()
    assert run(tmp_path / "program") == EXAMPLE_OUTPUT


def test_a_program_links_to_a_library_that_uses_fp8mm(tmp_path):
    middle = tmp_path / "libmiddle.so"
    options = ["-shared", "-fPIC", "-Dmain=example", *SEARCH]
    run(*CC, EXAMPLES / "c" / "cpu.c", *options, f"-L{LIBRARY.parent}", "-lfp8mm", "-o", middle)
    source = "int example(void); int main(void) { return example(); }"
    run(*CC, "-xc", "-", "-xnone", middle, "-o", tmp_path / "program", input=source)
    assert run(tmp_path / "program") == EXAMPLE_OUTPUT
