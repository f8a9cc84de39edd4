"""Compares a sample of a result's rows and columns, edges included, with the reference."""

from __future__ import annotations

import numpy as np

from fp8mm import reference
from fp8mm._check.dtypes import Array
from fp8mm.bench.errors import WrongResult
from fp8mm.bench.matrix import Matrix

SAMPLED_ROWS, SAMPLED_COLS = 24, 96
_ROUNDING = 2.0**-7  # One step of bfloat16.
# Each input that is quantised on the way through a layer adds about 2.6%, and contenders differ in where and
# how they quantise. A dropped expert, norm weight or residual, or a slice of K, costs more than these.
_LAYER_ERROR, _LAYER_ELEMENT_ERROR = 0.1, 0.5


def sample(size: int, count: int) -> Array:
    inner = np.random.default_rng(size).choice(size, min(size, count), replace=False)
    return np.union1d(inner, [0, size - 1])


def relative_error(got: Array, exact: Array) -> float:
    difference = np.linalg.norm(got.astype(np.float64) - exact)
    return float(difference / np.linalg.norm(exact)) if difference else 0.0


class Product:
    """What these rows and columns of d must hold, given the values of the same rows of a and of b."""

    def __init__(self, d: Matrix, rows: Array, cols: Array, a: Array, b: Array) -> None:
        self._d, self._rows, self._cols, self._k = d, rows, cols, a.shape[1]
        self._exact = a @ b.T
        # The size of a sum of these products with random signs. The sum of their magnitudes would be a
        # hundred times that for a long K, and a bound relative to it would let a misplaced element pass.
        self._typical = np.sqrt(np.square(a) @ np.square(b).T)

    def check(self, fast: bool) -> float:
        """Returns the relative error, or raises if any one element is too far off."""
        # Fast accumulation drops low bits of the running sum at every step along K.
        summing = 2.0**-5 + self._k * 2.0**-16 if fast else 2.0**-6
        tolerance = _ROUNDING * np.abs(self._exact) + summing * self._typical
        return _compare(self._d, self._rows, self._cols, self._exact, tolerance)


def check_layer(d: Matrix, rows: Array, exact: Array) -> float:
    """For whole rows that have been through several quantisers. Returns the relative error."""
    sizes = np.sqrt(np.mean(np.square(exact), axis=1, keepdims=True))
    error = _compare(
        d, rows, np.arange(d.cols), exact, _LAYER_ELEMENT_ERROR * np.maximum(sizes, sizes.mean())
    )
    if error > _LAYER_ERROR:
        raise WrongResult(f"wrong result: the sampled rows are off by {error:.0%}")
    return error


def _compare(d: Matrix, rows: Array, cols: Array, exact: Array, tolerance: Array) -> float:
    got = d.read_rows(rows)[:, cols].astype(np.float64)
    wrong = ~(np.abs(got - exact) <= tolerance)
    if wrong.any():
        i, j = np.argwhere(wrong)[0]
        raise WrongResult(
            f"wrong result: d[{rows[i]}, {cols[j]}] is {got[i, j]:.5g}, not {exact[i, j]:.5g} "
            f"({wrong.sum()} of {wrong.size} sampled elements are wrong)"
        )
    return relative_error(got, exact)


def check_quantized(x: Matrix, q: Matrix, scale: Matrix, same_bytes: bool) -> float:
    """Checks a sample of rows, and returns the relative error.

    Without `same_bytes` the codes need only be near x, since a peer may round differently.
    """
    rows = sample(x.rows, SAMPLED_ROWS)
    values, codes, scales = x.read_rows(rows), q.read_rows(rows), scale.read_rows(rows)
    exact, got = values.astype(np.float64), codes.astype(np.float64) * scales
    if same_bytes:
        expected = reference.quantize(values, format=q.rig.format)
        right = (codes.view(np.uint8) == expected.data.view(np.uint8)) & (scales == expected.scale)
    else:
        right = np.abs(got - exact) <= np.abs(exact) / 8 + np.abs(exact).max() / 2**16
    if not right.all():
        i, j = np.argwhere(~right)[0]
        raise WrongResult(f"wrong result: x[{rows[i]}, {j}] = {exact[i, j]:.5g} became {got[i, j]:.5g}")
    return relative_error(got, exact)
