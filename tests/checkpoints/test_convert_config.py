"""The configuration that `convert` writes names exactly the layers that it is given."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fp8mm._checkpoints.configuration import Configuration
from fp8mm._checkpoints.convert_config import quantization_config

PARTS = st.sampled_from(["model", "layers", "vision", "0", "1", "10", "mlp", "up", "up_proj", "a+b"])
NAMES = st.lists(PARTS, min_size=1, max_size=5).map(".".join)


@given(st.dictionaries(NAMES, st.booleans(), min_size=1, max_size=12))
def test_the_targets_take_in_every_fp8_layer_and_no_other(is_fp8):
    layers, floats = ([name for name in is_fp8 if is_fp8[name] == kind] for kind in (True, False))
    config = quantization_config("row", layers, floats) | {"ignore": []}
    assert {name: bool(Configuration(config).scheme_of(name, ())) for name in is_fp8} == is_fp8


@pytest.mark.parametrize("block", ["row", "tensor", (64, 32)])
@pytest.mark.parametrize("options", [{}, {"weight_only": True}, {"static_inputs": True}])
def test_a_scheme_comes_back_under_another_prefix(block, options):
    config = Configuration(quantization_config(block, ["model.layers.0.fc"], **options))
    scheme = config.scheme_of("layers.0.fc")
    assert scheme.blocks == (block,) and config.scheme_of("lm_head.decoder") is None
    assert {key: True for key in ("weight_only", "static_inputs") if getattr(scheme, key)} == options


def test_vllm_finds_experts_by_its_own_names_with_activations_that_it_takes():
    config = quantization_config("tensor", [f"layers.0.moe.experts.0.w{i}" for i in (1, 2, 3)])
    assert all(
        Configuration(config).scheme_of(f"layers.0.moe.experts.0.{n}_proj") for n in ("gate", "up", "down")
    )
    assert config["config_groups"]["group_0"]["input_activations"]["strategy"] == "tensor"
