"""Takes tiny models of transformers' architectures through loading, converting and saving.

FP8MM_SWEEP=all runs every architecture instead of a seeded sample and the hard cases.
"""

import copy
import os

import pytest

from checkpoints import sweep
from models import exact
from support import tiny_models

pytest.importorskip("compressed_tensors")

import fp8mm.torch
import fp8mm.transformers

HARD = [
    "deepseek_v4",
    "falcon",
    "gemma3",
    "gpt2",
    "gpt_oss",
    "hrm_text",
    "llama4_text",
    "mamba",
    "nomic_bert",
    "phimoe",
    "roberta",
    "t5",
]
EVERY = os.environ.get("FP8MM_SWEEP") == "all"

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=tiny_models.architectures() if EVERY else sorted({*HARD, *tiny_models.sample(4, 1)}))
def model(request, tmp_path):
    try:
        model = exact.build(request.param)
    except tiny_models.Unbuildable as error:
        pytest.skip(str(error))
    model.save_pretrained(tmp_path / "float")
    if fault := sweep.fault_on_reopening(model, tmp_path / "float"):
        pytest.skip(f"transformers doesn't reopen the float model: {fault}")
    return model


def reopen(model, folder, **options):
    with fp8mm.transformers.enable():
        reopened, report = tiny_models.reopen(model, folder, **options)
    assert not any(report.values()), report
    return reopened


def assert_within_rounding(converted, model):
    error = exact.error(converted, model)
    assert error < sweep.LOGIT_BOUND or error < 2 * sweep.sensitivity(model)


def test_an_architecture(model, tmp_path):
    config = fp8mm.transformers.Fp8mmConfig(weight_only=True)
    # Some architectures borrow another's class, which would read their configuration as its own.
    loaded = reopen(model, tmp_path / "float", config=model.config, quantization_config=config)
    assert exact.error(loaded, model) < exact.CLOSE
    loaded.save_pretrained(tmp_path / "loaded")
    assert sweep.fault_on_reopening(model, tmp_path / "loaded", encoder_first=True) is None
    assert exact.error(reopen(model, tmp_path / "loaded"), model) < exact.CLOSE

    for extended in False, True:
        converted = fp8mm.torch.convert(copy.deepcopy(model), extended=extended)
        assert_within_rounding(converted, model)
    converted.save_pretrained(tmp_path / "converted")
    assert sweep.fault_on_reopening(model, tmp_path / "converted", encoder_first=True) is None

    if sweep.convert(tmp_path / "float", tmp_path / "command")[0] == 0:
        assert_within_rounding(reopen(model, tmp_path / "command"), model)
