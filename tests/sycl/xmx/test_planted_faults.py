"""The checks can fail: each of these changes one constant in the SPIR-V of a copy of a smallest kernel."""

import pytest

from sycl import spirv
from sycl.harness import PLUGIN, package_with, python

CHECK = """
import sys
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.placement import PADDED
from fp8mm._check.problems import make_problem
problem = make_problem(8, 64, 130, kind=sys.argv[1])
CheckedGemm("sycl:0", problem, a=PADDED, b=PADDED).check(kernel=sys.argv[2])
"""
# In the order of the kernels' own enum, each with a kind of problem that it takes.
KINDS = {"dense": "rows", "block": "blocks", "weight_only": "weight_only"}
SIGNS, WIDTH_MASK = 0x80008000, -4 % 2**32
WIDTH_RULE = "XMX rule 5 broken"


def check_with(folder, old, new, kind="dense"):
    mangled = f"KindE{list(KINDS).index(kind)}EJLi8E"
    (module,) = [each for each in spirv.modules_of(PLUGIN, folder) if mangled in each.kernels[0]]
    plugin = PLUGIN.read_bytes().replace(module.image, module.with_constant(old, new))
    return python("-c", CHECK, KINDS[kind], f"xmx_{kind}_8x64x32", package=package_with(plugin, folder))


def test_an_unchanged_copy_passes(tmp_path):
    done = check_with(tmp_path, SIGNS, SIGNS)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(
    ("kind", "old", "new", "report"),
    [*((kind, SIGNS, SIGNS >> 16, "") for kind in KINDS), ("dense", WIDTH_MASK, WIDTH_MASK + 2, WIDTH_RULE)],
    ids=[*(f"{kind} loses a sign" for kind in KINDS), "a region's width is no multiple of 4"],
)
def test_a_fault_fails(tmp_path, kind, old, new, report):
    done = check_with(tmp_path, old, new, kind)
    assert done.returncode == 1 and "wrong, in [0, 0] to [7, 63]" in done.stderr
    assert done.stdout.partition("\n")[0] == report
