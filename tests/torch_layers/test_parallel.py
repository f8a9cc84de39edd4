"""Layers on two torch.distributed processes: split by hand, and as DTensors."""

import datetime
import sys

import numpy as np
import pytest

from jax_layers.expected import assert_layer, assert_product, normal, rounded
from jax_layers.processes import ranks_running

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402

import fp8mm.torch  # noqa: E402
from torch_layers import dtensors  # noqa: E402

RANKS = 2
X, WEIGHT, BIAS, DY = normal(6, 64), normal(48, 64), normal(48), normal(6, 48)


@pytest.mark.filterwarnings("ignore::UserWarning:torch.distributed")
def test_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with ranks_running(__name__, range(1, RANKS), tmp_path / "store", CUDA_VISIBLE_DEVICES=""):
        take_part(0, str(tmp_path / "store"))


def summed(tensor):
    total = tensor.detach().clone()
    dist.all_reduce(total)
    return total.numpy()


def side_by_side(array):
    """A sum of products is one product of the operands side by side, each with its own scales."""
    return np.hstack([rounded(part) for part in np.hsplit(array, RANKS)])


def train(x, weight, bias, dy):
    layer, input = fp8mm.torch.Linear(*weight.shape[::-1]), torch.tensor(x, requires_grad=True)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    y = layer(input)
    y.backward(torch.tensor(dy))
    results = y.detach(), input.grad, layer.weight.grad, layer.bias.grad
    assert_layer([result.numpy() for result in results], x, weight, bias, dy)
    return results


def check_training(rank):
    def mine(array, axis):
        return np.split(array, RANKS, axis)[rank]

    _, dx, *_ = train(X, mine(WEIGHT, 0), mine(BIAS, 0), mine(DY, 1))
    assert_product(summed(dx), side_by_side(DY), side_by_side(WEIGHT.T), what="column-parallel dx")
    y, *_ = train(mine(X, 1), mine(WEIGHT, 1), BIAS * (rank == 0), DY)
    assert_product(summed(y), side_by_side(X), side_by_side(WEIGHT), BIAS, what="row-parallel y")


def check_slices_of_one_quantised_weight(rank):
    x, w = torch.tensor(X), fp8mm.quantize(torch.tensor(WEIGHT))
    column = fp8mm.Quantized(w.data.chunk(RANKS)[rank], w.scale.chunk(RANKS)[rank])
    parts = [torch.empty(len(X), len(WEIGHT) // RANKS) for _ in range(RANKS)]
    dist.all_gather(parts, fp8mm.torch.Linear.from_quantized(column)(x))
    assert_product(torch.cat(parts, 1).numpy(), rounded(X), rounded(WEIGHT), what="column-parallel y")

    row = fp8mm.torch.Linear.from_quantized(fp8mm.Quantized(w.data.chunk(RANKS, 1)[rank], w.scale))
    y = summed(row(x.chunk(RANKS, 1)[rank]))
    assert_product(y, side_by_side(X), rounded(WEIGHT), what="row-parallel y")


def take_part(rank, path):
    store, timeout = dist.FileStore(path, RANKS), datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=timeout)
    try:
        check_training(rank)
        check_slices_of_one_quantised_weight(rank)
        dtensors.check_all(f"{path}-checkpoints")
    finally:
        dist.destroy_process_group()
    print(f"rank {rank} passed")


if __name__ == "__main__":
    take_part(int(sys.argv[1]), sys.argv[2])
