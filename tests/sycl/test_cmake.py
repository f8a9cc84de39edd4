"""How the native targets reach the compiler. Compiling for them needs a GPU's driver, which CI lacks."""

import json
import os
import re
from pathlib import Path

from c.cmake_script import decide_plugin
from c.toolchain import REPOSITORY, run


def decide(folder, **settings):
    return decide_plugin("sycl", folder, CMAKE_PROGRAM_PATH=str(folder), **settings)


def test_auto_builds_nothing_without_a_gpu(tmp_path):
    status, output = decide(tmp_path, FP8MM_SYCL="AUTO")
    assert status == 0 and "has no Intel GPU" in output and "builds sycl" not in output


def test_on_fails_with_another_compiler(tmp_path):
    status, output = decide(tmp_path, FP8MM_SYCL="ON", FP8MM_SYCL_COMPILER="c++")
    assert status != 0 and "is not icpx 2025.3 or later" in output


def test_native_targets_need_ocloc(tmp_path):
    settings = {"FP8MM_SYCL": "ON", "FP8MM_SYCL_TARGETS": "intel_gpu_pvc acm_g10"}
    status, output = decide(tmp_path, **settings)
    assert status != 0 and "there is no ocloc" in output
    (tmp_path / "ocloc").touch(0o755)
    status, output = decide(tmp_path, **settings)
    assert status == 0 and "-DFP8MM_SYCL_TARGETS=pvc,acm_g10;" in output


def test_xmx_kernels_are_compiled_only_for_targets_that_have_the_instructions(tmp_path):
    compiler = f"-DCMAKE_CXX_COMPILER={os.environ['FP8MM_SYCL_COMPILER']}"
    options = "-DFP8MM_SYCL_TARGETS=pvc;pvc_vg;acm_g10", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
    run("cmake", "-S", REPOSITORY / "cpp/backends/sycl", "-B", tmp_path, compiler, *options)
    targets = {
        Path(entry["file"]).stem: re.findall(r"intel_gpu_(\w+)", entry["command"])
        for entry in json.loads((tmp_path / "compile_commands.json").read_text())
    }
    assert targets["general"] == ["pvc", "pvc_vg", "acm_g10"]
    assert targets["instances"] == ["pvc"]
