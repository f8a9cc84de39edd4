"""Offsets past 32 bits, and more rows than HIP allows a grid blocks, in the kernels that CUDA shares."""

import numpy as np
import pytest

from fp8mm import reference
from fp8mm._check import abi, calls
from fp8mm._check.compare import assert_same_bits, assert_same_values
from fp8mm._check.dtypes import DTYPES, NAMES
from fp8mm._check.gemm import Gemm
from fp8mm._check.problems import make_problem
from fp8mm._check.quantizing import make_rows
from fp8mm._library import check, lib
from fp8mm._runtime import open_runtime

FAR = 2**32 + 64  # Elements.
MOST_BLOCKS = 2**21
PADDING = lib.FP8MM_SPARSE_PADDING


class Spread:
    """A matrix whose lines lie FAR apart, in memory of which only they are touched."""

    def __init__(self, gpu, values, column_major=False):
        self.dtype, self.strides = NAMES[values.dtype], (1, FAR) if column_major else (FAR, 1)
        self._runtime, self._lines = open_runtime(gpu), values.T if column_major else values
        self._memory = self._runtime.allocate(len(self._lines) * FAR * values.itemsize)
        self.address = self._memory.address
        self._starts = range(self.address, self.address + self._memory.size, FAR * values.itemsize)
        for start, line in zip(self._starts, self._lines, strict=True):
            self._runtime.write(start, line)

    def fetch(self):
        lines = [self._runtime.read(start, self._lines[0].nbytes) for start in self._starts]
        return np.stack(lines).view(self._lines.dtype)


@pytest.mark.parametrize("kind", ["rows", "selective"])
def test_a_product_of_spread_arrays(gpu, kind):
    problem = make_problem(3, 4, 5, kind=kind, needed=1)
    gemm = Gemm(gpu, problem)
    a, b = Spread(gpu, problem.a), Spread(gpu, problem.b, column_major=problem.selective)
    d = Spread(gpu, np.full_like(problem.expected, np.nan))
    gemm.fields.update(a=abi.matrix(a), b=abi.matrix(b), d=abi.matrix(d))
    check(lib.fp8mm_gemm(abi.arguments("fp8mm_gemm_args", gpu, **gemm.fields)))
    assert_same_values(d.fetch(), problem.expected, kind)


@pytest.mark.parametrize("block", ["row", "tensor", (1, 8), (2, 8)], ids=str)
@pytest.mark.parametrize("column_major", [False, True])
def test_there_and_back_between_spread_arrays(gpu, block, column_major):
    values = make_rows(4, 8, "float32")
    expected = reference.quantize(values, block=block)
    x, q = Spread(gpu, values, column_major), Spread(gpu, np.zeros(values.shape, DTYPES["e4m3"]))
    scale = Spread(gpu, np.zeros(abi.scale_shape(*values.shape, block), np.float32))
    fields = {"rows": 4, "cols": 8, "q": abi.matrix(q), "scale": abi.scale(scale, block)}
    check(lib.fp8mm_quantize(abi.arguments("fp8mm_quantize_args", gpu, x=abi.matrix(x), **fields)))
    assert_same_bits(q.fetch(), expected.data, "the codes")

    back = Spread(gpu, np.zeros_like(values))
    check(lib.fp8mm_dequantize(abi.arguments("fp8mm_dequantize_args", gpu, x=abi.matrix(back), **fields)))
    assert_same_values(back.fetch(), reference.dequantize(expected), "the values")


def test_more_rows_than_a_grid_has_blocks(stand_in, gpu):
    """The rows then take two runs of the grid. Only the last blocks run."""
    first = MOST_BLOCKS
    x = np.zeros((MOST_BLOCKS + 3, 8), DTYPES["bfloat16"])
    x[first:] = make_rows(len(x) - first, 8)

    def skip_to_the_end(launch):
        launch.first_block[0] = max(launch.blocks - 2 * PADDING, 0)

    with stand_in.observing(skip_to_the_end) as launches:
        codes, scale = calls.quantize(gpu, x)
        values, meta, sparse_scale = calls.sparsify(gpu, x)
    assert [launch.blocks for launch in launches] == [MOST_BLOCKS + 4, MOST_BLOCKS + PADDING]

    dense, sparse = reference.quantize(x[first:]), reference.sparsify(x[first:])
    assert_same_bits(codes[first:], dense.data, "the codes")
    assert_same_bits(scale[first:], dense.scale, "the scales")
    assert_same_bits(values[first:], sparse.values, "the 2:4 values")
    assert_same_bits(meta[:, first:], sparse.meta, "the metadata")
    assert_same_bits(sparse_scale[first:], sparse.scale, "the 2:4 scales")
