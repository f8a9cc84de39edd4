"""The reference's layers, against values worked out from the definitions."""

from types import SimpleNamespace

import numpy as np
import pytest

from fp8mm import InvalidArgument, Quantized, reference
from fp8mm._check.dtypes import cast


def weight(rows, **attributes):
    return Quantized(cast(rows, "e4m3"), np.float32(1), **attributes)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("relu", [0, 2, 3, 4]),
        ("relu2", [0, 4, 9, 16]),
        ("silu", [-0.26894142, 1.76159416, 2.85772238, 3.92805516]),
        ("gelu", [-0.15865525, 1.95449974, 2.99595031, 3.99987332]),
        ("gelu_tanh", [-0.15880801, 1.95459769, 2.99636261, 3.99992975]),
        ("swiglu", [-0.26894142 * 3, 1.76159416 * 4]),
        ("geglu", [-0.15880801 * 3, 1.95459769 * 4]),
    ],
)
def test_activations_of_the_input_and_the_output(activation, expected):
    x = np.float32([-1, 2, 3, 4])
    before = reference.linear(x, weight(np.eye(len(expected))), activation=activation, weight_only=True)
    after = reference.linear(x, weight(np.eye(4)), output_activation=activation, weight_only=True)
    assert before.tolist() == after.tolist() == pytest.approx(expected, rel=2e-7)


def test_norm():
    x, norm = np.float32([[3, -3, 3, 1]]), SimpleNamespace(weight=np.float16([1, 2, 4, 8]), eps=9)
    assert reference.dequantize(reference.quantize(x, norm=norm, scale=1.0)).tolist() == [[0.75, -1.5, 3, 2]]
    assert (reference.dequantize(reference.sparsify(x, norm=norm)) != 0).tolist() == [[0, 0, 1, 1]]
    with pytest.raises(InvalidArgument, match="norm is set too"):
        reference.quantize(x, norm=norm, activation="relu")


def test_the_residual_comes_last_and_does_not_set_the_type():
    y = reference.linear(
        np.float16([[448, 2]]),
        weight([[0, -1], [0, 1]]),
        np.ones(2),
        output_activation="relu2",
        residual=[[-5, 1]],
    )
    assert (y.dtype, y.tolist()) == (np.float16, [[-5, 10]])
    with pytest.raises(InvalidArgument, match=r"residual is \[2\]"):
        reference.linear(np.float16([[448, 2]]), weight(np.eye(2)), residual=np.ones(2))


def test_weight_only_rounds_to_the_type_of_x():
    w = weight(np.eye(2), input_amax_limit=1)
    assert reference.linear(np.float32([448, 17]), w, weight_only=True).tolist() == [448, 17]
    y = reference.linear(
        cast([17, 3], "bfloat16"), w, activation="relu2", weight_only=True, out_dtype="float32"
    )
    assert y.tolist() == [288, 9]


def test_float64_is_read_as_float32():
    y = reference.linear(np.float64([1 + 2.0**-30, -1]), weight([[1, 1]]), weight_only=True)
    assert (y.dtype, y.tolist()) == (np.float32, [0])


def test_no_scale_counts_without_k():
    empty = cast(np.zeros((2, 0)), "e4m3")
    d = reference.gemm(empty, empty, -np.inf, np.nan, bias=[1, 2], out_dtype="float32")
    assert d.tolist() == [[1, 2], [1, 2]]


def test_masked_groups_and_int64_sizes():
    w, bias = weight([[[1], [2]], [[3], [4]], [[5], [6]]]), np.ones((3, 2))
    options = {"weight_only": True, "output_activation": "relu2"}
    y = reference.grouped_linear(np.ones((3, 2, 1)), w, np.int64([1, -1, 2**40]), bias, **options)
    assert y.tolist() == [[[4, 9], [0, 0]], [[0, 0], [0, 0]], [[36, 49], [36, 49]]]
    y = reference.grouped_linear(np.ones((2, 1)), w, np.int64([1, 2**63 - 1, 2**63 - 1]), bias, **options)
    assert y.tolist() == [[4, 9], [16, 25]]


def test_feed_forward_saturates_hidden_values_but_does_not_round_them():
    def result(**attributes):
        up, down = weight([[0, 1], [0, -1]]), weight([[1, 1]], **attributes)
        options = {"up_bias": [1, 0], "down_bias": [10], "residual": [[100]]}
        return reference.feed_forward(np.float32([[448, 16]]), up, down, activation="relu2", **options).item()

    assert result() == result(input_power_of_two=True) == 17 * 17 + 110
    assert result(input_scale=0.5) == result(input_amax_limit=200, input_power_of_two=True) == 224 + 110


def test_moe():
    up, down = weight([[[0, 1]], [[0, 2]], [[np.nan, np.nan]]]), weight([[[1], [2]], [[4], [8]], [[1], [1]]])
    x, ids = np.float32([[448, 1], [448, 2], [448, 3]]), np.int64([[0, 1], [1, 1], [-1, 2**32]])
    weights = np.float32([[1, 0.5], [1, 2], [np.nan, np.inf]])
    options = {"activation": "relu", "down_bias": np.ones((3, 2))}
    y = reference.moe(x, up, down, ids, weights, residual=np.full((3, 2), 100), **options)
    assert y.tolist() == [[106.5, 111.5], [151, 199], [100, 100]]
    assert reference.moe(x[1], up, down, ids[1], weights[1], **options).tolist() == [51, 99]
    with pytest.raises(InvalidArgument, match=r"expert_ids is \[2, 2\]"):
        reference.moe(x, up, down, ids[:2], weights[:2])
