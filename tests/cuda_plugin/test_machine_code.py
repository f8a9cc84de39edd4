"""The CUDA plug-in's machine code, also for the GPUs that no test runs on."""

import importlib.metadata
import re

import pytest

from c.toolchain import CUDA_PLUGIN, needs_cuda_plugin, run

pytestmark = needs_cuda_plugin

# By family: its instructions that multiply, and those that load ahead of them.
INSTRUCTIONS = {
    80: (r"HMMA\.16816\.F32", "LDGSTS"),
    89: (r"QMMA\.16832\.F32\.E4M3", "LDGSTS"),
    100: ("UTCQMMA", "UTMALDG"),
    120: (r"QMMA(\.SF)?\.16832\.F32\.E4M3\.E4M3", "UTMALDG"),
}
KERNEL = re.compile(rb"\.text\.(_Z\w+)")


def tool(name):
    try:
        files = importlib.metadata.files(f"nvidia-cuda-{name}")
    except importlib.metadata.PackageNotFoundError:
        return name  # The toolkit's.
    return next(file for file in files if file.name == name).locate()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for kind in ("--extract-elf", "--extract-ptx"):
        run(tool("cuobjdump"), kind, "all", CUDA_PLUGIN, cwd=folder)
    return folder


def cubins(images, capability):
    """Each with the names of its kernels."""
    paths = [path for path in images.iterdir() if re.search(rf"sm_{capability}[af]?\.cubin$", path.name)]
    if not paths:
        pytest.skip(f"the plug-in was built without sm{capability}")
    return {path: {name.decode() for name in KERNEL.findall(path.read_bytes())} for path in paths}


@pytest.mark.parametrize("family", INSTRUCTIONS)
def test_each_kernel_of_a_family_has_its_tensor_core_instructions(images, family):
    own = {
        path: names
        for path, names in cubins(images, family).items()
        if re.search(rf"sm{family}_(dense|block|mx|weight)", str(names))
    }
    assert len(own) >= 1
    for path, names in own.items():
        functions = run(tool("nvdisasm"), "--print-code", "--no-dataflow", path).split("\t.section\t.text.")[
            1:
        ]
        assert len(functions) == len(names)
        for code in functions:
            name = code.partition(",")[0]
            assert all(re.search(instruction, code) for instruction in INSTRUCTIONS[family]), name
            assert ("UTCQMMA.2CTA" in code) == ("sm100_dense_256x" in name), name
            # These bring the tensor cores their scales.
            assert bool(re.search(r"UTCCP|QMMA\.SF", code)) == ("_mx_" in name), name
            assert not re.search(r"\b(STL|LDL)\b", code), f"{name} spills registers"


@pytest.mark.parametrize("capability", [80, 89, 90, 100, 120])
def test_each_gpu_has_every_portable_kernel_and_later_ones_its_ptx(images, capability):
    def plain(names):
        """An unnamed namespace's name may differ between passes of the compiler."""
        return {re.sub(r"\d+_GLOBAL__N__\w+?_cu_[0-9a-f]{8}", "", name) for name in names}

    ptx = "".join(path.read_text() for path in images.glob("*.ptx"))
    portable = plain(re.findall(r"\.entry (\w+)", ptx))
    native = plain(set().union(*cubins(images, capability).values()))
    assert all(any(word in name for name in portable) for word in ("sm80_dense", "general", "quantize"))
    assert {name for name in portable - native if capability > 80 or "sm89_" not in name} == set()
    assert [
        name
        for name in native - portable
        if not re.search(rf"sm{capability}(_(dense|block|mx|sparse|registers)|\d+quantizer)", name)
    ] == []


def test_no_hopper_kernel_keeps_its_sums_in_memory(images):
    """A few spills in the warps that serve are harmless. An epilogue that isn't inlined halves the speed."""
    cubins(images, 90)
    usage = run(tool("cuobjdump"), "--dump-resource-usage", CUDA_PLUGIN)
    stacks = re.findall(
        r"(sm90_(?:dense|block|sparse|registers)_\w+?)_(?:gemm|config).*\n.*STACK:(\d+)", usage
    )
    assert stacks
    # The sums of a wide tile take at least this many bytes in each thread.
    assert [name for name, stack in stacks if int(stack) >= 256] == []
