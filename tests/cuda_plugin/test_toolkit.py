"""What a build makes of each release of the CUDA toolkit."""

import subprocess

import pytest

from c.toolchain import REPOSITORY


def fit(folder, mode, version, *capabilities):
    script = folder / "script.cmake"
    script.write_text(f"""
cmake_minimum_required(VERSION 3.24)
include({REPOSITORY}/cmake/cuda_toolkit.cmake)
fp8mm_fit_to_toolkit(built {mode} {version} {" ".join(map(str, capabilities))})
message("builds [${{built}}]")
""")
    done = subprocess.run(["cmake", "-P", script], capture_output=True, text=True)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("version", "capability", "needed", "rest"),
    [
        ("12.4", 89, "12.5", ""),
        ("12.6", 120, "12.8", "80;90"),
        ("12.8", 103, "12.9", "80;90"),
        ("12.9", 110, "13.0", "80;90"),
    ],
)
def test_a_toolkit_that_is_too_old(tmp_path, version, capability, needed, rest):
    reason = f"needs CUDA {needed} or later, and nvcc is {version}"
    status, output = fit(tmp_path, "AUTO", version, capability, 80)
    assert status == 0 and reason in output and f"builds [{rest}]" in output
    status, output = fit(tmp_path, "ON", version, capability, 80)
    assert status != 0 and reason in output
    assert fit(tmp_path, "ON", needed, capability, 80) == (0, f"builds [80;{capability}]")


@pytest.mark.parametrize(("version", "built"), [("12.6", "80;89;90"), ("13.0", "80;89;90;100;120")])
def test_by_default_it_builds_all_that_the_toolkit_knows(tmp_path, version, built):
    status, output = fit(tmp_path, "ON", version)
    assert status == 0 and f"builds [{built}]" in output
