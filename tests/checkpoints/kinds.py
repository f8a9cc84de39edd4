"""One value of each kind that `save` takes, from arithmetic alone. version_1.safetensors holds these."""

import math

import ml_dtypes
import numpy as np

from checkpoints.files import BF16, E4M3, assert_same_array
from fp8mm import Quantized, Sparse24


def _codes(*shape, dtype=E4M3):
    return (np.arange(math.prod(shape)) * 37).astype(np.uint8).reshape(shape).view(dtype)


def _counting(*shape, dtype=np.float32):
    return np.asarray((np.arange(math.prod(shape)).reshape(shape) + 1) / 8).astype(dtype)


def every_kind():
    meta = np.full((1, 128, 16), 0x44, np.uint8)
    meta[0, :6, 0] = [0x84, 0xC8, 0x9C, 0xD9, 0xED, 0x4E]
    kept = np.zeros((6, 64), E4M3)
    kept[:, :4] = _codes(6, 4)
    return {
        "row": Quantized(_codes(5, 7), _counting(5, 1), input_amax_limit=1200.0),
        "flat row": Quantized(_codes(5, 7, dtype=ml_dtypes.float8_e5m2), _counting(5, dtype=np.float16)),
        "one row": Quantized(_codes(1, 7), _counting(1, 1), block="tensor"),
        "tensor": Quantized(_codes(5, 7), 0.3, input_scale=_counting(1, dtype=BF16)),
        "block": Quantized(_codes(5, 7), _counting(3, 2, dtype=BF16), block=(2, 4), input_power_of_two=True),
        "bytes": Quantized(_codes(5, 7, dtype=np.uint8), _counting(5, 1), format="e5m2fnuz"),
        "fnuz": Quantized(_codes(5, 7, dtype=ml_dtypes.float8_e4m3fnuz), _counting(5, 1)),
        "stack": Quantized(_codes(2, 5, 7), _counting(2, 1, 1)),
        "column major": Quantized(_codes(5, 7), _counting(5, 1)).column_major(),
        "column-major stack": Quantized(_codes(2, 5, 7), _counting(2, 3, 2), block=(2, 4)).column_major(),
        "empty": Quantized(_codes(0, 7), _counting(0, 1)),
        "sparse": Sparse24(kept, meta, _counting(6, 1), (2, 3, 8)),
        "static sparse": Sparse24(kept, meta, 0.5, (6, 7), input_scale=0.25),
        "bias": _counting(5, dtype=BF16),
        "step": np.array(2**40),
        "mask": np.array([[True, False]]),
        # Arrays stay arrays, even with the names of another layout.
        "plain.weight": _codes(16, 16),
        "plain.weight_scale": _counting(3),
    }


def kinds_of_version_2():
    """version_2.safetensors holds these."""
    exponents = np.array([[126, 127], [0, 254]], np.uint8).view(ml_dtypes.float8_e8m0fnu)
    sparse = every_kind()["sparse"]
    return every_kind() | {
        "sparse weight-only": Sparse24(sparse.values, sparse.meta, sparse.scale, (6, 8), weight_only=True),
        "weight-only": Quantized(_codes(5, 7), _counting(5, 1), weight_only=True),
        "column-major weight-only": Quantized(_codes(5, 7), 0.5, weight_only=True).column_major(),
        "mx": Quantized(_codes(2, 64), exponents, block=(1, 32), input_power_of_two=True),
    }


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        assert_same_array(actual, expected)
    elif isinstance(expected, Quantized | Sparse24):
        # Every attribute, so that a new one can't be left out of the format unnoticed.
        for attribute in type(expected).__slots__:
            assert_same(getattr(actual, attribute), getattr(expected, attribute))
    else:
        assert actual == expected
