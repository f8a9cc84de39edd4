"""The notices cover what each binary's build takes from others, and the metadata names their licences."""

import re
import tomllib

import pytest

from c.toolchain import REPOSITORY

NOTICES = REPOSITORY / "notices"
# The folders under cpp/ that make a binary. The CPU back end and the shared GPU code go into those of others.
PARTS = [
    path.parent for path in sorted(REPOSITORY.glob("cpp/**/CMakeLists.txt")) if path.parent.name != "cpu"
]
PARTS = [part for part in PARTS if part.parent.name in ("cpp", "backends") and part.name != "bench"]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.name)
def test_a_binary_has_a_notice_for_each_pinned_dependency(part):
    scripts = "".join(path.read_text() for path in (*part.rglob("CMakeLists.txt"), *part.rglob("*.cmake")))
    pinned = re.findall(r"REQUIREMENT (\S+)==(\S+)", scripts)
    noticed = re.findall(r"from (\S+) (\d\S*)\nSPDX", (NOTICES / f"{part.name}.txt").read_text())
    assert pinned and sorted(noticed) == sorted(pinned)


def test_the_metadata_names_every_licence():
    text = "".join(path.read_text() for path in NOTICES.iterdir())
    expression = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["license"]
    assert set(expression.split(" AND ")) == set(re.findall(r"SPDX-License-Identifier: (\S+)", text))
