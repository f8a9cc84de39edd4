"""examples/expert_parallel.py, on two torch.distributed processes and on four JAX devices."""

import datetime
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fp8mm
from jax_layers.processes import ranks_running

example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples" / "expert_parallel.py"))
LAYER = example.random_layer()


def assert_whole_layer(y):
    np.testing.assert_allclose(y, fp8mm.moe(*LAYER), rtol=1e-5, atol=1e-5)


def test_shard_map(jax_cpus):
    assert_whole_layer(example.with_jax(LAYER, jax_cpus))


def test_two_processes(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with ranks_running(__name__, [1], tmp_path / "store", CUDA_VISIBLE_DEVICES=""):
        take_part(0, tmp_path / "store")


def take_part(rank, store):
    import torch.distributed as dist

    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    try:
        assert_whole_layer(example.with_torch(LAYER))
    finally:
        dist.destroy_process_group()
    print(f"rank {rank} passed")


if __name__ == "__main__":
    take_part(int(sys.argv[1]), sys.argv[2])
