"""A plan that is kept for a call never mistakes one weight for another."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fp8mm
from fp8mm._check.dtypes import DTYPES
from frameworks.places import on

K = 128
PLACES = ("numpy-cpu", "torch-cpu", "torch-cuda", "cupy-cuda")


def codes(place, value, rows):
    return place.put(np.full((rows, K), value, np.float32).astype(DTYPES[place.format]))


def constant(place, value, rows, scale=1):
    scales = place.put(np.full((rows, 1), scale, np.float32))
    return fp8mm.Quantized(codes(place, value, rows), scales, format=place.format, input_scale=1.0)


def assert_product(place, w, value):
    found = place.get(fp8mm.linear(place.put(np.ones((3, K), np.float16)), w))
    np.testing.assert_array_equal(found, np.full((3, w.shape[0]), value * K))


def churn(place, seed):
    rng = np.random.default_rng(seed)
    for value, rows in zip(rng.integers(1, 8, 30), rng.choice([16, 24], 30), strict=True):
        # The last round's weight has been freed, and its memory is likely this one's.
        w = constant(place, value, rows)
        assert_product(place, w, value)
        w.data[...] = codes(place, -value, rows)
        w.scale[...] = 2
        assert_product(place, w, -2 * value)
        w.data = codes(place, 3, rows)
        assert_product(place, w, 6)
        del w


@on(*PLACES)
def test_weights_that_are_freed_replaced_and_written_from_many_threads(place):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(churn, [place] * 8, range(8)))


@on("torch-cpu", "torch-cuda")
def test_a_weight_that_is_resized_in_place(place):
    w = constant(place, 1, 16)
    for rows in 16, 8, 4096, 16:
        w.data.resize_(rows, K).copy_(codes(place, 2, rows))
        w.scale.resize_(rows, 1).fill_(0.25)
        assert_product(place, w, 0.5)


@on(*PLACES)
def test_more_shapes_than_are_kept(place):
    w, x = constant(place, 1, 1100), place.put(np.ones((1, K), np.float16))
    for rows in [*range(1, 1101), 1, 2]:
        np.testing.assert_array_equal(place.get(fp8mm.linear(x, w[:rows])), np.full((1, rows), K))
