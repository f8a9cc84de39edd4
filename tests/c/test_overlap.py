"""The overlap check against sets of bytes."""

import random
from collections import Counter

import numpy as np
import pytest

from c.library_copy import (
    BFLOAT16,
    CPU,
    E4M3,
    FLOAT32,
    INVALID,
    ONE_IN_E4M3,
    Failure,
    LibraryCopy,
    Product,
    matrix,
    pointer,
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return LibraryCopy(tmp_path_factory.mktemp("library"))


def random_view(rng, memory, batch, rows, cols, type_, size):
    """A matrix near the middle of `memory`, and the offsets of its bytes."""
    start = (len(memory) // 2 + rng.randint(-60, 60)) // size
    step, down, across = rng.randint(-70, 70), rng.randint(-25, 25), rng.randint(-6, 6)
    elements = [start + i * step + row * down + col * across for i, row, col in np.ndindex(batch, rows, cols)]
    view = {"data": pointer(memory[start * size :]), "type": type_, "row_stride": down, "col_stride": across}
    return view | {"batch_stride": step}, [
        element * size + byte for element in elements for byte in range(size)
    ]


@pytest.mark.parametrize(("batch", "longest"), [(1, 6), (2, 4), (4, 3)])
def test_random_views_are_refused_exactly_when_they_share_a_byte(library, batch, longest):
    rng, memory, seen = random.Random(0), np.zeros(4096, np.uint8), Counter()
    for _ in range(5000):
        m, n, k = (rng.randint(1, longest) for _ in range(3))
        a, a_bytes = random_view(rng, memory, batch, m, k, E4M3, 1)
        d, d_bytes = random_view(rng, memory, batch, m, n, *rng.choice([(BFLOAT16, 2), (FLOAT32, 4)]))
        product = Product(m, n, k, backend=CPU, a=a, d=d, batch=batch)
        if len(set(d_bytes)) < len(d_bytes):
            kind = "overlaps itself"
        elif set(a_bytes) & set(d_bytes):
            kind = "overlaps a;"
        else:
            library.gemm(product)
            seen["interleaved"] += max(min(a_bytes), min(d_bytes)) < min(max(a_bytes), max(d_bytes))
            continue
        with pytest.raises(Failure, match=kind) as failure:
            library.gemm(product)
        assert failure.value.status == INVALID
        seen[kind] += 1
    assert len(seen) == 3
    assert min(seen.values()) > 300


@pytest.mark.parametrize("order", [1, -1])
def test_input_and_output_may_be_column_slices_of_one_array(library, order):
    m, n, k = 3000, 8, 64
    wide = np.full((m, k + 4 * n), ONE_IN_E4M3, np.uint8)
    a, d = wide[::order, :k], wide[:, k:].view(np.float32)
    library.gemm(Product(m, n, k, backend=CPU, a=matrix(a, E4M3), d=matrix(d, FLOAT32)))
    assert (d == k).all()
    assert (a == ONE_IN_E4M3).all()
    with pytest.raises(Failure, match="d overlaps a;"):
        library.gemm(Product(m, n, k, backend=CPU, a=matrix(wide[:, 1:], E4M3), d=matrix(d, FLOAT32)))
