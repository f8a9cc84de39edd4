"""What the compiler made of the kernels, for both architectures."""

import functools
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from fp8mm._library import FOLDER
from hip.harness import GPUS, ck_kernels

PLUGIN = Path(FOLDER, "libfp8mm_hip.so")
FP8_MFMA = {"gfx942": r"v_mfma_f32_16x16x32_fp8_fp8", "gfx950": r"v_mfma_f32_16x16x128_f8f6f4"}


@functools.cache
def code_objects(architecture):
    """A bundle has a count, and for each entry an offset, a size and a target's name."""
    binary, objects = PLUGIN.read_bytes(), []
    for bundle in re.finditer(b"__CLANG_OFFLOAD_BUNDLE__", binary):
        position = bundle.end() + 8
        for _ in range(*struct.unpack_from("Q", binary, bundle.end())):
            offset, size, length = struct.unpack_from("3Q", binary, position)
            position += 24 + length
            if binary.endswith(architecture.encode(), 0, position):
                objects.append(binary[bundle.start() + offset :][:size])
    return objects


def inspect(ck, architecture, program, option):
    tile = f"TileELi{ck.tile_m}ELi{ck.tile_n}ELi{ck.tile_k}E".encode()
    (image,) = (image for image in code_objects(architecture) if tile in image)
    command = [Path(os.environ["ROCM_PATH"], "bin", program), option, "-"]
    return subprocess.run(command, input=image, capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize("architecture", GPUS)
def test_fp8_matrix_instructions_and_no_atomics(any_ck, architecture):
    listing = inspect(any_ck, architecture, "llvm-objdump", "--disassemble")
    assert set(re.findall(r"v_mfma\w+", listing)) == {FP8_MFMA[architecture]}
    assert "atomic" not in listing


@pytest.mark.parametrize("architecture", GPUS)
def test_no_spills(any_ck, architecture):
    notes = inspect(any_ck, architecture, "llvm-readelf", "--notes")
    for key in ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size"):
        assert re.findall(rf"\.{key}: +(\d+)", notes) == ["0"], key


@pytest.mark.parametrize("architecture", GPUS)
def test_every_compiled_kernel_is_offered(architecture):
    images = b"".join(code_objects(architecture))
    compiled = {tuple(map(int, tile)) for tile in re.findall(rb"TileELi(\d+)ELi(\d+)ELi(\d+)E", images)}
    assert compiled == {(ck.tile_m, ck.tile_n, ck.tile_k) for ck in ck_kernels("ck_")} != set()
