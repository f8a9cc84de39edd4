"""Expert parallelism: each rank keeps a share of the experts, and `moe` skips the ids of all the others.

Every rank sees every token, so one sum over the ranks gives the whole layer.

    torchrun --standalone --nproc-per-node 2 examples/expert_parallel.py torch
    JAX_NUM_CPU_DEVICES=4 python examples/expert_parallel.py jax
"""

import argparse
import os
from typing import Any, NamedTuple

import numpy as np

import fp8mm

TOKENS, WIDTH, HIDDEN, EXPERTS, CHOSEN = 32, 256, 128, 8, 2


class Layer(NamedTuple):
    """The arguments of `moe`."""

    x: Any
    up: fp8mm.Quantized
    down: fp8mm.Quantized
    ids: Any
    weights: Any


def random_layer() -> Layer:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((TOKENS, WIDTH), np.float32)
    up = fp8mm.quantize(rng.normal(size=(EXPERTS, 2 * HIDDEN, WIDTH)) / WIDTH**0.5)
    down = fp8mm.quantize(rng.normal(size=(EXPERTS, WIDTH, HIDDEN)) / HIDDEN**0.5)
    ids = np.argsort(rng.random((TOKENS, EXPERTS)))[:, :CHOSEN].astype(np.int32)
    return Layer(x, up, down, ids, rng.dirichlet(np.ones(CHOSEN), TOKENS).astype(np.float32))


def with_torch(layer: Layer, device: str = "cpu") -> Any:
    """Runs on each process of torch.distributed's default group."""
    import torch
    import torch.distributed as dist

    rank, ranks = dist.get_rank(), dist.get_world_size()
    first, end = EXPERTS * rank // ranks, EXPERTS * (rank + 1) // ranks
    x, ids, weights = (torch.tensor(each, device=device) for each in (layer.x, layer.ids, layer.weights))
    up, down = layer.up[first:end].to(x), layer.down[first:end].to(x)

    y = fp8mm.moe(x, up, down, ids - first, weights)
    dist.all_reduce(y)
    return y.cpu().numpy()


def with_jax(layer: Layer, devices: list[Any]) -> Any:
    import jax

    def on_device(x: Any, up: fp8mm.Quantized, down: fp8mm.Quantized, ids: Any, weights: Any) -> Any:
        first = jax.lax.axis_index("experts") * up.shape[0]
        part = fp8mm.moe(x, up, down, ids - first, weights)
        return jax.lax.psum(part, "experts")  # type: ignore[no-untyped-call]

    spec: Any = jax.P
    whole, split = spec(), spec("experts")
    mesh = jax.sharding.Mesh(devices, ("experts",))
    sharded = jax.shard_map(
        on_device, mesh=mesh, in_specs=(whole, split, split, whole, whole), out_specs=whole
    )
    return np.asarray(jax.jit(sharded)(*layer))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("framework", choices=["torch", "jax"])
    layer = random_layer()
    if parser.parse_args().framework == "jax":
        import jax

        y = with_jax(layer, jax.devices())
    else:
        import torch
        import torch.distributed as dist

        has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        dist.init_process_group("nccl" if has_gpus else "gloo")
        y = with_torch(layer, f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
        dist.destroy_process_group()
    whole = fp8mm.moe(*layer)
    difference = np.linalg.norm(y - whole) / np.linalg.norm(whole)
    print(f"The ranks' sum differs from one CPU's result by {difference:.1e} of its size.")


if __name__ == "__main__":
    main()
