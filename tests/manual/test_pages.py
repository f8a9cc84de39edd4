"""Runs every Python example of the README and the manual, each program in an empty folder.

An example that imports fp8mm starts a program, and the others continue the one before them.
A program that sets `device = "cuda"` uses torch, and runs both on a GPU and on the CPU.
"""

import importlib.util
import re
from pathlib import Path

import pytest

import fp8mm

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```(?:python|py)\n(.*?)^```", re.DOTALL | re.MULTILINE)
IMPORT = re.compile(r"^(?:import|from) (\w+)", re.MULTILINE)
# These frameworks have no arrays on the CPU back end.
BACKENDS = {"cupy": {"cuda", "hip"}, "dpnp": {"sycl"}, "dpctl": {"sycl"}}
ON_A_GPU = '\ndevice = "cuda"'


def programs(text):
    """The sources, padded so that their lines have the page's numbers."""
    sources = []
    for example in EXAMPLE.finditer(text):
        if not sources or re.search(r"^import fp8mm\b", example[1], re.MULTILINE):
            sources.append("")
        padding = text.count("\n", 0, example.start(1)) - sources[-1].count("\n")
        sources[-1] += "\n" * padding + example[1]
    return sources


def variants(source):
    """Each way to run a program, under the words that it adds to the test's name."""
    if ON_A_GPU in source:
        return {("cuda",): source, ("cpu",): source.replace(ON_A_GPU, '\ndevice = "cpu"')}
    return {tuple(sorted(BACKENDS.keys() & IMPORT.findall(source))): source}


PROGRAMS = [
    pytest.param(page, variant, id="-".join([page.stem, str(number), *words]))
    for page in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
    for number, source in enumerate(programs(page.read_text()), 1)
    for words, variant in variants(source).items()
]


@pytest.mark.parametrize(("page", "source"), PROGRAMS)
def test_example(page, source, tmp_path, monkeypatch):
    present = {device.partition(":")[0] for device in fp8mm.devices()}
    for module in IMPORT.findall(source):
        if not importlib.util.find_spec(module) or not BACKENDS.get(module, present) & present:
            pytest.skip(f"{module} can't run here")
    # A ROCm build of torch also calls its GPU "cuda".
    if ON_A_GPU in source and not (
        present & {"cuda", "hip"} and importlib.import_module("torch").cuda.is_available()
    ):
        pytest.skip("needs a GPU that both torch and fp8mm can use")
    monkeypatch.chdir(tmp_path)
    exec(compile(source, page, "exec"), {"__name__": "__main__"})


def test_examples_are_found_joined_and_numbered():
    blocks = "python\nimport fp8mm", "c\nno", "python\nx", "python\nimport fp8mm.jax"
    page = "# A\n" + "".join(f"```{block}\n```\n" for block in blocks)
    first, second = (source.splitlines() for source in programs(page))
    assert [(number, line) for number, line in enumerate(first, 1) if line] == [(3, "import fp8mm"), (9, "x")]
    assert second[-1] == "import fp8mm.jax" and len(second) == 12
    assert {"README-1", "README-2-cuda", "README-2-cpu", "layers-1"} <= {program.id for program in PROGRAMS}
