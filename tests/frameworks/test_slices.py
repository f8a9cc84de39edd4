"""A slice of a weight has the values of the same slice of its floats."""

import numpy as np
import pytest

import fp8mm
from fp8mm import InvalidArgument, reference
from frameworks.places import ALL, on

FLOATS = np.random.default_rng(0).normal(size=(3, 10, 12)).astype(np.float32) * np.arange(1, 11)[:, None]
KEYS = np.s_[1, -1, 1:, ::-1, 2:1, [2, 0, 2], (1, 5), ..., ()] + tuple(
    (slice(None), rows) for rows in np.s_[3, 4:, 4:9, 3:9, ::3, 8:2:-2, 10:, [9, 0]]
)


def kinds(floats):
    for block in "row", "tensor", (4, 8), (1, 4), (16, 16):
        yield reference.quantize(floats, block=block)
    yield fp8mm.stack([reference.quantize(each, block="tensor") for each in floats])
    yield reference.quantize(floats, block=(4, 8)).column_major()
    yield reference.sparsify(floats)


@on(*ALL)
@pytest.mark.parametrize("kind", range(8))
def test_slices_keep_their_values(place, kind):
    q = list(kinds(FLOATS))[kind]
    expected, there = reference.dequantize(q), q.to(place.put(np.zeros(1, np.float32)))
    # JAX compiles for each shape, so it takes a share of the keys.
    for key in KEYS[kind % 3 :: 3] if hasattr(place, "jax") else KEYS:
        part = there[key]
        assert part.shape == expected[key].shape
        np.testing.assert_array_equal(place.get(fp8mm.dequantize(part)), expected[key], err_msg=str(key))


def test_a_sliced_2_4_weight_is_stored_as_sparsify_would():
    floats = np.random.default_rng(1).normal(size=(300, 200)).astype(np.float32)
    for rows in np.s_[5:170, 128:256, 256:]:
        part, expected = fp8mm.sparsify(floats)[rows], fp8mm.sparsify(floats[rows])
        np.testing.assert_array_equal(part.meta, expected.meta)
        np.testing.assert_array_equal(fp8mm.linear(floats[:3], part), fp8mm.linear(floats[:3], expected))


def test_slices_share_memory_where_the_layout_allows():
    for q in kinds(FLOATS):
        part = q[1] if isinstance(q, fp8mm.Sparse24) else q[1:, 4:8]
        assert np.shares_memory(*(getattr(each, each._LEAVES[0]) for each in (q, part)))
        assert np.shares_memory(q.scale, part.scale)
    s = fp8mm.sparsify(np.ones((256, 256), np.float32))
    assert np.shares_memory(s.meta, s[128:].meta)


def test_a_loop_visits_each_expert():
    assert [each.shape for each in fp8mm.quantize(FLOATS)] == [(10, 12)] * 3


@on(*ALL)
def test_nbytes_counts_the_scales_too(place):
    floats = place.put(FLOATS[0].astype(np.float32))
    assert fp8mm.quantize(floats).nbytes == 10 * 12 + 10 * 4
    assert fp8mm.sparsify(floats).nbytes == 10 * 64 + 128 * 16 + 10 * 4


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "the index is 3, but that dimension has 3 entries"),
        ([0, -4], "that dimension has 3 entries"),
        (np.s_[..., :4], "which cuts K"),
        ((0, 0, 0), "which cuts K"),
        ((0, 0, 0, 0), "pass fewer indices"),
        (([0], [1]), "two lists"),
        (1.0, "pass an integer, a slice or a list"),
        (None, "pass an integer, a slice or a list"),
        (np.array([True, False, True]), "pass an integer, a slice or a list"),
        (np.s_[::0], "pass an integer, a slice or a list"),
    ],
)
@pytest.mark.parametrize("make", [fp8mm.quantize, fp8mm.sparsify])
def test_a_bad_index_is_named(make, key, message):
    with pytest.raises(InvalidArgument, match=message):
        make(FLOATS)[key]
