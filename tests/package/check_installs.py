"""The wheel, the sdist and a git address, each in a clean environment."""

import json
import re
import shutil
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

from c.toolchain import CXX, REPOSITORY, run
from guards import binaries
from package.environment import PLATFORM, Environment, auditwheel

ENTRY_POINTS = Path(__file__).with_name("entry_points.py")


def assert_works(environment):
    assert environment.package.is_relative_to(environment.folder)
    frameworks = ("torch", "jax", "transformers", "vllm")
    assert not [name for name in frameworks if (environment.package.parent / name).exists()]
    assert environment.run(environment.python, ENTRY_POINTS, sysconfig.get_path("purelib")).split() == [
        "vllm",
        "transformers",
    ]
    environment.fp8mm("bench", "--shape", "4x64x64", "--json", "bench.json")
    (case,) = json.loads((environment.folder / "bench.json").read_text())["cases"]
    result = case["ours"][0]
    assert result["microseconds"] > 0 and 0 < result["error"] < 2**-8  # The rounding to bfloat16.
    assert binaries.faults(environment.package / "lib") == []


def test_the_wheel(from_wheel):
    assert_works(from_wheel)


def test_the_sdist(sdist, tmp_path):
    assert_works(Environment(tmp_path, sdist))


def test_a_git_address(tmp_path):
    assert_works(Environment(tmp_path, f"git+{REPOSITORY.as_uri()}"))


def test_the_sdist_holds_the_tracked_sources_and_nothing_else(sdist):
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    tracked = run("git", "ls-files", "-z", cwd=REPOSITORY).split("\0")[:-1]
    assert held == {"PKG-INFO", *(name for name in tracked if not name.startswith("."))}


def files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.endswith("/")}


def test_auditwheel_passes_the_wheel_and_adds_no_library(built_wheel, wheel):
    assert "-py3-none-" in wheel.name and PLATFORM in wheel.name
    assert {name for name in files(wheel) - files(built_wheel) if ".dist-info/" not in name} == set()


def test_auditwheel_refuses_a_planted_newer_symbol(built_wheel, tmp_path):
    source = "#include <condition_variable>\n"
    source += "void f(std::condition_variable& c, std::unique_lock<std::mutex>& lock) { c.wait(lock); }"
    run(*CXX, "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "planted.so", input=source)
    planted = shutil.copy(built_wheel, tmp_path)
    with zipfile.ZipFile(planted) as archive:
        record = next(name for name in archive.namelist() if name.endswith("/RECORD"))
        contents = {name: archive.read(name) for name in archive.namelist()}
    contents["fp8mm/lib/planted.so"] = (tmp_path / "planted.so").read_bytes()
    contents[record] += b"fp8mm/lib/planted.so,,\n"
    with zipfile.ZipFile(planted, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    with pytest.raises(AssertionError, match="too-recent versioned symbols"):
        auditwheel(planted, tmp_path / "repaired")


def test_each_plugin_in_the_wheel_is_ready_or_says_what_the_machine_lacks(from_wheel):
    plugins = [path.stem.removeprefix("libfp8mm_") for path in (from_wheel.package / "lib").glob("*_*.so")]
    plugins.remove("bindings")
    if not plugins:
        pytest.skip("the wheel has no plug-in")
    report = from_wheel.fp8mm("info").partition("Back ends")[2]
    for plugin in plugins:
        state = re.search(rf"^ +{plugin} +(.*)", report, re.MULTILINE)[1]
        assert re.search("ready|driver|runtime|no .*(GPU|device)", state) and "build" not in state, state
