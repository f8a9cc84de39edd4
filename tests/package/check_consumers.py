"""C and C++ programs against the wheel and against `cmake --install`."""

import os
import re
import shlex
import sysconfig
from pathlib import Path

import pytest

import fp8mm
from c.toolchain import CC, CXX, EXAMPLE_OUTPUT, EXAMPLES, REPOSITORY, run
from guards import binaries

CONSUMER = Path(__file__).with_name("consumer")
C_EXAMPLE = EXAMPLES / "c" / "cpu.c"


@pytest.fixture(scope="module")
def cmake_build():
    build = os.environ["FP8MM_CMAKE_BUILD"]
    options = [f"-DFP8MM_{part}=OFF" for part in ("PYTHON", "CUDA", "HIP", "SYCL")]
    # ccache tells g++ from c++, so this names the compiler as pip's build does.
    named = {"CXX": sysconfig.get_config_var("CXX")} | os.environ
    run("cmake", "-S", REPOSITORY, "-B", build, "-G", "Ninja", "-DFP8MM_WERROR=ON", *options, env=named)
    return build


@pytest.fixture(scope="module")
def cmake_prefix(cmake_build, tmp_path_factory):
    """Moved after `cmake --install`, so that a path fixed at that time would show."""
    folder = tmp_path_factory.mktemp("cmake")
    return install(cmake_build, folder / "installed").rename(folder / "moved")


@pytest.fixture(params=["wheel", "cmake"])
def prefix(request):
    if request.param == "wheel":
        return request.getfixturevalue("from_wheel").package
    return request.getfixturevalue("cmake_prefix")


def needed(program):
    return re.findall(r"\(NEEDED\).*\[(libfp8mm.*)\]", run("readelf", "--dynamic", program))


def assert_runs(c_program, cpp_program, **options):
    assert run(c_program, **options) == EXAMPLE_OUTPUT
    assert run(cpp_program, **options) == f"{fp8mm.__version__} 6\n"
    assert needed(c_program) == needed(cpp_program) == ["libfp8mm.so.0"]


def compile_both(folder, flags):
    run(*CC, C_EXAMPLE, *shlex.split(flags), "-o", folder / "c")
    run(*CXX, CONSUMER / "main.cpp", *shlex.split(flags), "-o", folder / "cpp")
    return folder / "c", folder / "cpp"


def assert_cmake_finds(folder, option):
    run("cmake", "-S", CONSUMER, "-B", folder, option)
    run("cmake", "--build", folder)
    assert_runs(folder / "examples" / "cpu", folder / "consumer")


def install(build, prefix, libdir=""):
    run("cmake", f"-DCMAKE_INSTALL_LIBDIR:STRING={libdir}", build)
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", prefix)
    return prefix


def test_find_package(prefix, tmp_path):
    assert_cmake_finds(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_pkg_config(prefix, cmake_prefix, tmp_path):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    assert run("pkg-config", "--modversion", "fp8mm", env=environment).strip() == fp8mm.__version__
    programs = compile_both(tmp_path, run("pkg-config", "--cflags", "--libs", "fp8mm", env=environment))
    # Only the wheel's file gives a run path.
    assert_runs(*programs, env={"LD_LIBRARY_PATH": prefix / "lib"} if prefix == cmake_prefix else {})


def test_what_fp8mm_info_prints(from_wheel, tmp_path):
    assert_runs(*compile_both(tmp_path, from_wheel.fp8mm("info", "--cflags", "--libs")), env={})
    assert_cmake_finds(
        tmp_path / "consumer", "-Dfp8mm_DIR=" + from_wheel.fp8mm("info", "--cmake-dir").strip()
    )


def test_a_distributions_library_folder(cmake_build, tmp_path):
    libraries = tmp_path / "lib" / run(*CC, "-dumpmachine").strip()
    install(cmake_build, tmp_path, libraries.relative_to(tmp_path))
    assert list((tmp_path / "lib").iterdir()) == [libraries]
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    programs = compile_both(tmp_path, run("pkg-config", "--cflags", "--libs", "fp8mm", env=environment))
    assert_runs(*programs, env={"LD_LIBRARY_PATH": libraries})
    assert_cmake_finds(tmp_path / "consumer", f"-Dfp8mm_DIR={libraries}/cmake/fp8mm")


def test_the_static_library(cmake_prefix, tmp_path):
    run("cmake", "-S", CONSUMER / "static", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={cmake_prefix}")
    run("cmake", "--build", tmp_path)
    environment = os.environ | {"PKG_CONFIG_PATH": str(cmake_prefix / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--static", "--cflags", "--libs", "fp8mm", env=environment)
    run(*CC, "-static", C_EXAMPLE, *shlex.split(flags), "-o", tmp_path / "all_static")
    for program in (tmp_path / "cpu", tmp_path / "all_static"):
        assert run(program, env={}) == EXAMPLE_OUTPUT
        assert needed(program) == []
    assert "the device is cuda, but the static library has only the CPU back end" in run(tmp_path / "no_gpu")


def test_the_licences_are_installed(cmake_prefix, from_wheel):
    (in_wheel,) = from_wheel.package.parent.glob("fp8mm-*.dist-info/licenses")
    for folder in (in_wheel, cmake_prefix / "share" / "licenses" / "fp8mm"):
        for source in (REPOSITORY / "LICENSE", *(REPOSITORY / "notices").iterdir()):
            assert (folder / source.relative_to(REPOSITORY)).read_bytes() == source.read_bytes()


def test_cmake_installs_only_the_c_library(cmake_prefix):
    assert [path.name for path in binaries.binaries(cmake_prefix / "lib")] == ["libfp8mm.so"]
    assert binaries.faults(cmake_prefix / "lib") == []
