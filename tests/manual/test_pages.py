"""Runs every Python example of the README and the manual, each program in an empty folder.

An example that imports fp8mm starts a program, and the others continue the one before them.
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


def programs(text):
    """The sources, padded so that their lines have the page's numbers."""
    sources = []
    for example in EXAMPLE.finditer(text):
        if not sources or re.search(r"^import fp8mm\b", example[1], re.MULTILINE):
            sources.append("")
        padding = text.count("\n", 0, example.start(1)) - sources[-1].count("\n")
        sources[-1] += "\n" * padding + example[1]
    return sources


PROGRAMS = [
    pytest.param(
        page, source, id="-".join([page.stem, str(number), *sorted(BACKENDS.keys() & IMPORT.findall(source))])
    )
    for page in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
    for number, source in enumerate(programs(page.read_text()), 1)
]


@pytest.mark.parametrize(("page", "source"), PROGRAMS)
def test_example(page, source, tmp_path, monkeypatch):
    present = {device.partition(":")[0] for device in fp8mm.devices()}
    for module in IMPORT.findall(source):
        if not importlib.util.find_spec(module) or not BACKENDS.get(module, present) & present:
            pytest.skip(f"{module} can't run here")
    monkeypatch.chdir(tmp_path)
    exec(compile(source, page, "exec"), {"__name__": "__main__"})


def test_examples_are_found_joined_and_numbered():
    blocks = "python\nimport fp8mm", "c\nno", "python\nx", "python\nimport fp8mm.jax"
    page = "# A\n" + "".join(f"```{block}\n```\n" for block in blocks)
    first, second = (source.splitlines() for source in programs(page))
    assert [(number, line) for number, line in enumerate(first, 1) if line] == [(3, "import fp8mm"), (9, "x")]
    assert second[-1] == "import fp8mm.jax" and len(second) == 12
    assert {"README-1", "python-1", "migrating-1"} <= {program.id for program in PROGRAMS}
