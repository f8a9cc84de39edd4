"""safetensors checkpoints: reading every FP8 layout, saving fp8mm's own, and converting float models."""

from fp8mm._checkpoints.loading import load
from fp8mm._checkpoints.saving import save

__all__ = ["load", "save"]
