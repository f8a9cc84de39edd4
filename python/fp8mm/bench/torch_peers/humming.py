"""Humming's product, on weights that it has repacked, with the one kernel that it picks for the rows."""

from __future__ import annotations

import importlib
import json

from fp8mm.bench.torch_peers.glue import Routing
from fp8mm.bench.torch_peers.tensors import Tensor, clones, tensor, torch
from fp8mm.bench.workload import Workload


class Humming:
    """Humming on one workload's weights. A stack of experts uses its indexed form, which gathers the rows."""

    def __init__(self, problem: Workload, rows: int, top: int = 1) -> None:
        schema, transform, tune, forward, operators = (
            importlib.import_module(f"humming.{name}")
            for name in ("schema", "transform", "tune", "forward", "ops")
        )
        _, n, k = problem.shape
        weight, scale = tensor(problem.b).view(torch.int32), tensor(problem.b_scale)
        height, width = problem.b_block if isinstance(problem.b_block, tuple) else (0, 0)
        if height and problem.weight_only:
            # Humming loads a block-scaled checkpoint this way, with a scale for each row of a block.
            scale, height = scale.repeat_interleave(height, -2)[..., :n, :].contiguous(), 0
        self._config, stored = transform.prepare_and_transform_humming_tensors(
            {"weight": weight, "weight_scale": scale if height else scale.bfloat16()},
            n,
            k,
            schema.HummingWeightSchema(
                b_dtype="float8e4m3", weight_scale_group_size=width, weight_scale_group_size_n=height
            ),
            None
            if problem.weight_only
            else schema.HummingInputSchema(a_dtype="float8e4m3", input_scale_group_size=width),
            num_experts=problem.batch or None,
            torch_dtype=torch.bfloat16,
            device=weight.device,
        )
        self._forward, self._weights = forward.humming_forward, clones(stored.pop("weight"), problem.b)
        compute = {"gemm_type": "indexed" if problem.batch else "dense"}
        tuning = tune.get_heuristics_config(self._config, rows, device=weight.device, **compute)
        self.tile = int(tuning["block_shape"][0])
        self._arguments = stored | {
            "locks": weight.new_zeros(operators.get_stream_k_locks_numel(weight.device)),
            "top_k": top,
            "compute_config": json.dumps(compute),
            "tuning_config": json.dumps(tuning),
        }

    def multiply(self, a: Tensor, a_scale: Tensor, turn: int, routing: Routing | None = None) -> Tensor:
        arguments = self._arguments | {
            "weight": self._weights[turn % len(self._weights)],
            "input_scale": a_scale,
        }
        if routing:
            arguments |= {"sorted_ids": routing.choices, "expert_ids": routing.owners}
            arguments["num_tokens_padded"] = routing.ends[-1]
        return self._forward(self._config, a, **arguments)
