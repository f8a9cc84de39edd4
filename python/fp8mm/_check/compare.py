"""Element-by-element comparisons that say where they fail."""

from typing import Any

import numpy as np

from fp8mm._check.dtypes import Array, bits


def require(holds: object, failure: str) -> None:
    """An assert that `python -O` doesn't remove."""
    if not holds:
        raise AssertionError(failure)


def assert_none(wrong: Array, actual: Array, expected: Array, what: str) -> None:
    if not wrong.any():
        return
    where = np.argwhere(wrong)
    samples = [f"{index}: {actual[index]}, not {expected[index]}" for index in map(tuple, where[:4].tolist())]
    span = f"{where.min(axis=0).tolist()} to {where.max(axis=0).tolist()}"
    raise AssertionError(f"{what}: {len(where)} of {wrong.shape} are wrong, in {span}; {'; '.join(samples)}")


def assert_same_bits(actual: Array, expected: Array, what: str) -> None:
    require((actual.shape, actual.dtype) == (expected.shape, expected.dtype), what)
    assert_none(bits(actual) != bits(expected), actual, expected, what)


@np.errstate(invalid="ignore")
def assert_same_values(actual: Array, expected: Array, what: str, signed_zeros: bool = False) -> None:
    """Any NaN equals any other."""
    require((actual.shape, actual.dtype) == (expected.shape, expected.dtype), what)
    wrong = bits(actual) != bits(expected)
    if wrong.any():
        left, right = actual[wrong].astype(np.float32), expected[wrong].astype(np.float32)
        wrong[wrong] = ~((np.isnan(left) & np.isnan(right)) | ((left == right) & (not signed_zeros)))
        assert_none(wrong, actual, expected, what)


@np.errstate(invalid="ignore")
def assert_within(actual: Array, expected: Array, tolerance: Array | float, what: str) -> None:
    require(actual.shape == expected.shape, what)
    assert_none(~(np.abs(actual.astype(np.float64) - expected) <= tolerance), actual, expected, what)


def assert_between(actual: Array, allowed: Any, what: str) -> None:
    """Checks that each element lies in `allowed`, an Interval."""
    require(actual.shape == allowed.low.shape, what)
    wrong = ~allowed.holds(actual)
    assert_none(wrong, actual, np.stack(allowed, axis=-1) if wrong.any() else actual, what)
