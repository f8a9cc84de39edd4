"""The real models that some tests download."""

import os

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"


def model_folder(name):
    """Skips the test if the model is neither cached nor in reach, but fails it in CI, which must run it."""
    hub = pytest.importorskip("huggingface_hub", reason="needs the `models` extra")
    try:
        return hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} can't be downloaded from Hugging Face: {error}")
