"""What the CK kernels leave to the general one, and above all what CK's own check wrongly accepts."""

import re
from dataclasses import replace

import numpy as np
import pytest

import fp8mm
from fp8mm._check import abi
from fp8mm._check.compare import assert_same_values
from fp8mm._check.dtypes import DTYPES
from fp8mm._check.gemm import CheckedGemm, Gemm, Query
from fp8mm._check.placement import COLUMN_MAJOR, MISALIGNED, PADDED, Layout
from fp8mm._check.problems import make_problem
from fp8mm._library import check, ffi, lib, text
from fp8mm._runtime import open_runtime
from hip.harness import GFX942, GFX950, ck_kernels, native_problem


def assert_goes_to_the_general_kernel(gemm, reason, explained=True):
    for ck in ck_kernels():
        with pytest.raises(fp8mm.Unsupported, match=reason):
            gemm.run(scratch=None, kernel=ck.name)
    explanation = ffi.new("const char**")
    flags = abi.flags(**gemm.problem.flags)
    arguments = abi.arguments("fp8mm_gemm_args", gemm.device, flags=flags, **gemm.fields)
    check(lib.fp8mm_gemm_explain(arguments, explanation))
    assert text(explanation[0]).startswith("general")
    assert bool(re.search(reason, text(explanation[0]))) == explained
    gemm.check()


def assert_is_copied_first(gemm):
    """Without scratch for the copy, only the general kernel takes the call."""
    for ck in ck_kernels():
        with pytest.raises(fp8mm.Unsupported, match="bytes of scratch"):
            gemm.run(scratch=None, kernel=ck.name)
    gemm.check(kernel=ck_kernels()[0].name)
    gemm.check(scratch=None)


@pytest.mark.parametrize("operand", "ab")
@pytest.mark.parametrize("layout", [MISALIGNED, Layout(offset=8), Layout(pad=8), COLUMN_MAJOR], ids=repr)
def test_misaligned_rows(gpu, operand, layout):
    gemm = CheckedGemm(gpu, native_problem(gpu, 16, 32, 64), **{operand: layout})
    assert_is_copied_first(gemm)


def test_misaligned_matrices_of_a_batch(gpu):
    gemm = CheckedGemm(gpu, native_problem(gpu, 3, 5, 64, kind="batched_rows"), b=Layout(gap=4))
    assert_is_copied_first(gemm)


def test_rows_in_reverse(gpu):
    gemm = CheckedGemm(gpu, native_problem(gpu, 3, 5, 64), a=Layout(flip_rows=True))
    assert_is_copied_first(gemm)


@pytest.mark.parametrize(("k", "reason"), [(0, "k is 0"), (7, "multiple of 16"), (136, "multiple of 16")])
def test_k(gpu, k, reason):
    gemm = CheckedGemm(gpu, native_problem(gpu, 3, 5, k), a=PADDED, b=PADDED)
    assert_goes_to_the_general_kernel(gemm, reason)


@pytest.mark.parametrize("kind", ["sparse_a", "sparse_b", "selective"])
def test_other_kinds(gpu, kind):
    """`explain` leaves out kernels that are for another kind of problem."""
    gemm = CheckedGemm(gpu, native_problem(gpu, 3, 16, 256, kind=kind))
    assert_goes_to_the_general_kernel(gemm, "because it", explained=False)


@pytest.mark.parametrize(
    ("gpu", "formats", "reason"),
    [
        (GFX942, ("e4m3", "e4m3"), r"Quantized\.to"),
        (GFX942, ("e4m3fnuz", "e4m3"), r"Quantized\.to"),
        (GFX942, ("e4m3", "e4m3fnuz"), "a is not e4m3fnuz"),
        (GFX942, ("e4m3fnuz", "e5m2fnuz"), "b is not e4m3fnuz"),
        (GFX950, ("e4m3fnuz", "e4m3fnuz"), "this GPU multiplies e4m3"),
        (GFX950, ("e5m2", "e4m3"), "a is not e4m3"),
    ],
)
def test_formats_that_the_hardware_would_misread(gpu, formats, reason):
    assert_goes_to_the_general_kernel(CheckedGemm(gpu, make_problem(3, 5, 64, formats=formats)), reason)


@pytest.mark.parametrize("shape", [(0, 32, 64), (16, 0, 64)], ids=str)
def test_an_empty_result_launches_nothing(stand_in, gpu, ck, shape):
    with stand_in.observing() as launches:
        CheckedGemm(gpu, native_problem(gpu, *shape)).check(kernel=ck.name)
    assert not launches


class SpreadGemm(Gemm):
    """The rows of `name` lie `stride` bytes apart, in memory of which only they are touched."""

    def __init__(self, gpu, problem, name, stride):
        super().__init__(gpu, problem)
        rows, runtime = getattr(problem, name), open_runtime(gpu)
        self._memory = runtime.allocate((len(rows) - 1) * stride + rows.shape[1])
        for i, row in enumerate(rows):
            runtime.write(self._memory.address + i * stride, row)
        self.fields[name].update(data=ffi.cast("void*", self._memory.address), row_stride=stride)


@pytest.mark.parametrize("name", "ab")
def test_an_operand_of_over_4_gib(gpu, ck, name):
    """A tile's rows span just under 1 GiB, which is the most that the kernel reads in place."""
    tile = max(ck.tile_m, ck.tile_n)
    problem = native_problem(gpu, *((5 * tile, 3) if name == "a" else (3, 5 * tile)), 32)
    stride = (2**30 - 32) // tile // 16 * 16
    gemm = SpreadGemm(gpu, problem, name, stride)
    assert_same_values(gemm.run(scratch=None, kernel=ck.variants[0]), problem.expected, name)
    assert SpreadGemm(gpu, problem, name, stride + 16).scratch_bytes(kernel=ck.variants[0]) > 0


@pytest.mark.parametrize("name", "ab")
def test_rows_too_far_apart_for_32_bits(gpu, name):
    problem = native_problem(gpu, 3, 3, 32)
    gemm = SpreadGemm(gpu, problem, name, 2**32 + 64)
    assert gemm.chosen_kernel().startswith("general")
    assert_same_values(gemm.run(), problem.expected, name)


def test_the_far_corner_of_65536_by_65536(stand_in, gpu, ck):
    """CK's size check overflows here, and so would its offsets. Only the last block runs, in 16 GiB of d."""
    side, runtime = 65536, open_runtime(gpu)
    problem = native_problem(gpu, side, side, 16)
    query = Query(gpu, problem)
    d = runtime.allocate(4 * side * side)
    query.fields["d"]["data"] = ffi.cast("void*", d.address)
    inputs = {name: runtime.allocate(values.nbytes) for name, values in problem.arrays.items()}
    for name, memory in inputs.items():
        runtime.write(memory.address, problem.arrays[name])
        query.fields[name].get("values", query.fields[name])["data"] = ffi.cast("void*", memory.address)

    def skip_to_the_last_tile(launch):
        launch.first_block[0] = launch.blocks - 1

    name = ffi.new("char[]", ck.name.encode())
    tiles = -(-side // ck.tile_m) * (side // ck.tile_n)
    with stand_in.observing(skip_to_the_last_tile) as launches:
        check(lib.fp8mm_gemm(abi.arguments("fp8mm_gemm_args", gpu, **query.fields, kernel=name)))
    assert tiles % launches[0].blocks == 0, "the last block must end with the last tile"

    last = slice(-16, None)
    corner = replace(
        problem.rows(last), b=problem.b[last], b_scale=problem.b_scale[last], bias=problem.bias[last]
    )
    rows = [runtime.read(d.address + 4 * (side * (row + 1) - 16), 4 * 16) for row in range(side)[last]]
    assert_same_values(np.stack(rows).view(DTYPES["float32"]), corner.expected, "the corner")


def choice(gpu, m, n, k, **options):
    query = Query(gpu, native_problem(gpu, 2, 2, 16, out_dtype="bfloat16"))
    query.fields.update(m=m, n=n, k=k)
    for name, width in {"a": k, "b": k, "d": n}.items():
        query.fields[name]["row_stride"] = width
    name = query.chosen_kernel(**options).partition("/")[0]
    return next((ck for ck in ck_kernels() if ck.name == name), None)


def test_the_tile_grows_with_m(gpu):
    chosen = [choice(gpu, 2**power, 8192, 8192) for power in range(15)]
    assert None not in chosen
    heights = [ck.tile_m for ck in chosen]
    assert heights == sorted(heights)
    assert (heights[0], heights[-1]) == tuple(f(ck.tile_m for ck in ck_kernels()) for f in (min, max))


def test_every_kernel_is_chosen_for_some_shape(gpu):
    shapes = [(2**m, n, k) for m in range(14) for n in (1024, 4096, 14336) for k in (512, 4096)]
    assert {choice(gpu, *shape) for shape in shapes} == set(ck_kernels())
