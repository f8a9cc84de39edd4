"""A wrong call of a layer through the C ABI: the error names the argument, and nothing is written."""

import pytest

import fp8mm
from fp8mm._check import abi
from fp8mm._check.gemm import Gemm
from fp8mm._check.layers import make_feed_forward, make_layer, random_ids
from fp8mm._check.problems import make_problem

SCRATCH = 1 << 20


def layer_for(operation):
    options = {"norm_dtype": "float32", "residual_dtype": "bfloat16"}
    if operation == "linear":
        return make_layer(make_problem(4, 16, 16, out_dtype="bfloat16"), "bfloat16", **options)
    routing = {"expert_ids": random_ids(4, 2, 3), "experts": 3} if operation == "moe" else {}
    return make_feed_forward(4, 16, 16, 16, **options, **routing)


def shifted(name):
    """One row into the output."""
    return lambda fields: {name: fields["out"] | {"data": fields["out"]["data"] + 32}}


def changed(name, **changes):
    return lambda fields: {name: fields[name] | changes}


def given(**changes):
    return lambda _: changes


SHARED = [
    ("residual", shifted("residual")),
    ("x", shifted("x")),
    ("residual", lambda fields: {"residual": fields["out"] | {"row_stride": 1, "col_stride": 4}}),
    ("residual", lambda fields: {"residual": fields["out"] | {"type": abi.constant("float16")}}),
    ("residual", changed("residual", type=abi.constant("e4m3"))),
    ("norm", changed("norm", kind=2)),
    ("norm", changed("norm", eps=-1.0)),
    ("norm", changed("norm", eps=float("nan"))),
    ("norm", lambda fields: {"norm": fields["norm"] | {"weight": fields["out"]}}),
    ("activation", given(activation=99, norm={})),
    ("out", changed("out", row_stride=0)),
    ("m", given(m=-1)),
]
CASES = [
    *((operation, *case) for operation in ("linear", "feed_forward", "moe") for case in SHARED),
    ("linear", "norm", given(activation=abi.activation("relu"))),
    ("linear", "output_activation", given(output_activation=abi.activation("swiglu"), n=15)),
    ("linear", "output_activation", given(output_activation=-1)),
    ("linear", "x", changed("x", type=abi.constant("int32"))),
    ("feed_forward", "x", changed("x", type=abi.constant("e4m3"))),
    ("feed_forward", "hidden", given(hidden=-1)),
    ("feed_forward", "down_bias", lambda fields: {"down": fields["down"] | {"bias": fields["out"]}}),
    ("feed_forward", "experts", given(experts=3)),
    ("moe", "experts", given(experts=-1)),
    ("moe", "top", given(top=-1)),
    ("moe", "top", given(top=2**30)),
    ("moe", "expert_ids", changed("expert_ids", type=abi.constant("float32"))),
    ("moe", "expert_ids", given(expert_ids={})),
    ("moe", "expert_weights", changed("expert_weights", type=abi.constant("int32"))),
    ("moe", "expert_weights", lambda fields: {"expert_weights": fields["out"]}),
]


@pytest.mark.parametrize(("operation", "name", "spoil"), CASES, ids=lambda x: x if isinstance(x, str) else "")
def test_a_wrong_argument(device, operation, name, spoil):
    gemm = Gemm(device, layer_for(operation))
    gemm.run(scratch=SCRATCH)
    gemm.fields |= spoil(gemm.fields)
    with pytest.raises(fp8mm.InvalidArgument, match=rf"\b{name}\b"):
        gemm.run(scratch=SCRATCH)
