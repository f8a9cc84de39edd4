"""Opening a plug-in, and every way in which one can fail."""

import ctypes
import shutil
from pathlib import Path

import pytest

from c.library_copy import (
    CPU,
    CUDA,
    DEVICE_ERROR,
    HIP,
    INVALID,
    OUT_OF_MEMORY,
    SYCL,
    UNSUPPORTED,
    Failure,
    LibraryCopy,
    Product,
)
from c.toolchain import CC, LIBRARY, SOURCES, compile_with_core, run

pytest_plugins = ["c.fixtures"]


def refusal(library, backend):
    with pytest.raises(Failure) as failure:
        library.count(backend)
    assert failure.value.status == UNSUPPORTED
    return str(failure.value)


def test_a_plugin_elsewhere_is_not_used_and_the_message_gives_the_command(stand_in, tmp_path, monkeypatch):
    monkeypatch.chdir(stand_in.parent)
    library, product = LibraryCopy(tmp_path), Product(4, 4, 4)
    assert "FP8MM_CUDA=ON pip install ." in refusal(library, CUDA)
    with pytest.raises(Failure, match="isn't installed"):
        library.gemm(product)
    assert (product.d == -1).all()
    assert library.count(CPU) == 1


def test_a_library_opened_by_a_relative_path_finds_its_plugin_later(stand_in, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = LibraryCopy(Path("relative"), stand_in)
    monkeypatch.chdir("/")
    assert library.count(CUDA) == 2


def test_a_file_that_is_no_library(tmp_path):
    (tmp_path / "libfp8mm_cuda.so").write_text("not a library")
    assert f"failed to load ({tmp_path.resolve()}/libfp8mm_cuda.so: " in refusal(LibraryCopy(tmp_path), CUDA)


def compile_runtime(path, *options):
    source = "void start(void) {}"
    run(*CC, "-shared", "-fPIC", f"-Wl,-soname,{path.name}", *options, "-xc", "-", "-o", path, input=source)
    return path


@pytest.mark.parametrize(
    ("backend", "name", "advice"),
    [(HIP, "hip", "install that library"), (SYCL, "sycl", "pip install intel-sycl-rt")],
)
def test_a_missing_runtime_is_named_and_may_come_later(tmp_path, backend, name, advice):
    runtime = compile_runtime(tmp_path / f"lib{name}_stand_in_runtime.so.6")
    link = ["-shared", "-fPIC", "-Wl,--no-as-needed", runtime]
    plugin = compile_with_core(tmp_path / f"libfp8mm_{name}.so", *link, SOURCES / "stand_in_plugin.cpp")
    library = LibraryCopy(tmp_path / "lib", plugin)
    message = refusal(library, backend)
    assert f"its runtime is missing ({runtime.name}: " in message
    assert advice in message and "rebuild" not in message
    ctypes.CDLL(runtime)
    assert library.count(backend) == 2


def test_a_runtime_that_is_too_old(tmp_path):
    runtime, versions = tmp_path / "libold_stand_in_runtime.so", tmp_path / "versions"
    versions.write_text("NEW { global: start; };")
    compile_runtime(runtime, f"-Wl,--version-script={versions}")
    link = ["-shared", "-fPIC", runtime, f"-Wl,-rpath,{tmp_path}", "-o", tmp_path / "libfp8mm_hip.so"]
    run(*CC, "-xc", "-", "-xnone", *link, input="void start(void); void use(void) { start(); }")
    versions.write_text("OLD { global: start; };")
    compile_runtime(runtime, f"-Wl,--version-script={versions}")
    message = refusal(LibraryCopy(tmp_path), HIP)
    assert f"can't use this machine's {runtime} " in message and "rebuild" not in message


def test_a_library_that_is_no_plugin(tmp_path):
    shutil.copy(LIBRARY, tmp_path / "libfp8mm_cuda.so")
    assert "is not a plug-in for fp8mm" in refusal(LibraryCopy(tmp_path), CUDA)


@pytest.mark.parametrize(("fault", "words"), [("version", "is not a plug-in for"), ("driver", "no driver")])
def test_a_plugin_that_declines(library, monkeypatch, fault, words):
    monkeypatch.setenv("STAND_IN", fault)
    assert words in refusal(library, CUDA)


def test_each_missing_plugin_names_its_own_option(library):
    assert "FP8MM_HIP=ON pip install" in refusal(library, HIP)
    assert "FP8MM_SYCL=ON pip install" in refusal(library, SYCL)


def test_a_device_is_described_only_when_used_and_again_after_failing(library, monkeypatch):
    monkeypatch.setenv("STAND_IN", "describe")
    assert library.launched(Product(16, 32, 32)) == "wide"
    with pytest.raises(Failure, match="device 1 is busy"):
        library.gemm(Product(16, 32, 32, index=1))
    monkeypatch.delenv("STAND_IN")
    assert library.launched(Product(16, 32, 32, index=1)) == "wide"
    with pytest.raises(Failure, match=r"device is cuda:2.*from 0 to 1") as failure:
        library.gemm(Product(16, 32, 32, index=2))
    assert failure.value.status == INVALID


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("launch", DEVICE_ERROR, "the launch failed"),
        ("throw", DEVICE_ERROR, "the fan stopped"),
        ("bad_alloc", OUT_OF_MEMORY, "out of memory"),
    ],
)
def test_a_failed_launch_becomes_a_status(library, monkeypatch, fault, status, words):
    monkeypatch.setenv("STAND_IN", fault)
    with pytest.raises(Failure, match=words) as failure:
        library.gemm(Product(16, 32, 32))
    assert failure.value.status == status
