"""What the plug-in ships for a GPU's driver to compile."""

import re

import pytest

from sycl import spirv
from sycl.harness import PLUGIN

XMX_EXTENSIONS = {"SPV_INTEL_2d_block_io", "SPV_INTEL_subgroup_matrix_multiply_accumulate"}
FLOAT16_OPERANDS, BFLOAT16_OPERANDS = 0x400 | 0x800, 0x1000 | 0x2000
KINDS = ("dense", "block", "weight_only")


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    return spirv.modules_of(PLUGIN, tmp_path_factory.mktemp("spirv"))


def test_each_kernel_is_a_module_that_needs_no_other(modules):
    assert modules
    for module in modules:
        assert len(module.kernels) == 1
        assert [name for name in module.imports if not name.startswith(("__spirv_BuiltIn", "llvm."))] == []


def test_xmx_kernels_have_matrix_instructions_and_block_loads(modules, ask):
    tiles = []
    for module in modules:
        if sizes := re.search(r"xmx7ProductI.*?KindE(\d)EJLi(\d+)ELi(\d+)E", module.kernels[0]):
            kind = KINDS[int(sizes[1])]
            tiles.append(f"xmx_{kind}_{sizes[2]}x{sizes[3]}x32")
            types = {FLOAT16_OPERANDS, BFLOAT16_OPERANDS} if kind == "weight_only" else {FLOAT16_OPERANDS}
            products = module.operands(spirv.MATRIX_MULTIPLY)
            assert {operands[-1] for operands in products} == types
            assert module.extensions >= XMX_EXTENSIONS
            for opcode in (spirv.BLOCK_LOAD, spirv.BLOCK_LOAD_TRANSPOSE, spirv.BLOCK_PREFETCH):
                assert module.operands(opcode)
    offered, _ = ask("pvc")
    assert tiles and sorted(tiles) == sorted(name for name in offered if name.startswith("xmx_"))


def test_portable_kernels_need_no_xmx(modules):
    portable = [module for module in modules if "xmx" not in module.kernels[0]]
    assert portable
    for module in portable:
        assert not module.extensions & XMX_EXTENSIONS


def test_drivers_are_told_to_divide_exactly():
    """Quantising gives the same bytes everywhere only with that. The CPU device does it unasked."""
    assert b"-foffload-fp32-prec-div" in PLUGIN.read_bytes()
