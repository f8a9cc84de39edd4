"""What each of the engine's workers imports, through `worker_extension_cls`."""

import torch
from vllm.v1.worker.block_table import BlockTable

from vllm_plugin import stand_ins  # noqa: F401


class Inspector:
    """Becomes part of each worker."""

    def methods(self):
        modules = self.model_runner.get_model().named_modules()
        return {
            name: type(vars(m)["quant_method"]).__name__ for name, m in modules if "quant_method" in vars(m)
        }


def compute_slot_mapping(table, requests, starts, positions):
    """vLLM's own is a compiled operator."""
    request = torch.arange(requests).repeat_interleave(starts[: requests + 1].diff())
    positions, size = positions[: len(request)], table.block_size
    table.slot_mapping.gpu.fill_(-1)
    table.slot_mapping.gpu[: len(request)] = (
        table.block_table.gpu[request, positions // size] * size + positions % size
    )


BlockTable.compute_slot_mapping = compute_slot_mapping
