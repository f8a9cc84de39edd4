"""Tensor parallelism, FSDP2 and distributed checkpoints. Both processes of test_parallel.py run these."""

import copy

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

import fp8mm.torch
from fp8mm import InvalidArgument, Unsupported
from jax_layers.expected import assert_product, normal, rounded

X, DY, WEIGHT, BIAS = normal(8, 256), normal(8, 256, seed=1), normal(256, 256), normal(256)
KINDS = [{}, {"block": (128, 128)}, {"trainable": True}, {"trainable": True, "recipe": "block"}]


def linear():
    layer = nn.Linear(256, 256)
    layer.load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(BIAS)})
    return layer


def block(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.RMSNorm(256), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))


def replicate(layer, mesh):
    """distribute_module would broadcast the weight, and gloo has no FP8."""
    if layer.weight_scale is not None:
        layer.weight = DTensor.from_local(layer.weight, mesh, [Replicate()])
    distribute_module(layer, mesh)


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().numpy()


def side_by_side(array, parts, block):
    return np.hstack([rounded(part, block) for part in np.hsplit(array, parts)])


def step(model, x, dy):
    x = x.clone().requires_grad_()
    model.zero_grad()
    (y := model(x)).backward(dy)
    return y, x.grad, *(parameter.grad for parameter in model.parameters())


def check_one_layer(mesh, kind, split):
    """`split` is the dimension of the product that the processes share."""
    style = {
        "n": ColwiseParallel(output_layouts=Replicate()),
        "k": RowwiseParallel(input_layouts=Replicate()),
    }
    layer, x, dy = fp8mm.torch.convert(linear(), **kind), torch.tensor(X), torch.tensor(DY)
    if split == "m":
        replicate(layer, mesh)
        x, dy = (distribute_tensor(each, mesh, [Shard(0)]) for each in (x, dy))
    else:
        layer = parallelize_module(layer, mesh, style[split])
    y, dx, *dweight, dbias = map(whole, step(layer, x, dy))
    m, n, k = (1 + (split == each) for each in "mnk")
    weights, rows = ((128, 128), (1, 128)) if kind.keys() & {"block", "recipe"} else ("row", "row")
    w = side_by_side(WEIGHT, k if dweight else 1, weights)
    assert_product(y, side_by_side(X, k, rows), w, BIAS, what="y")
    assert_product(dbias, np.ones(len(DY)), DY.T, what="dbias")
    if dweight:
        assert_product(dx, side_by_side(DY, n, rows), side_by_side(WEIGHT.T, n, weights), what="dx")
        assert_product(dweight[0], side_by_side(DY.T, m, rows), side_by_side(X.T, m, rows), what="dweight")
    else:
        folded = fp8mm.reference.quantize(WEIGHT).scale.T if rows == "row" else np.float32(1)
        assert_product(dx, side_by_side(DY * folded, n, rows) / folded, w.T, what="dx")


def sequence_parallel(model, mesh):
    styles = {
        "0": SequenceParallel(sequence_dim=0),
        "1": ColwiseParallel(input_layouts=Shard(0)),
        "3": RowwiseParallel(output_layouts=Shard(0)),
    }
    return parallelize_module(model, mesh, styles)


def own_rows(mesh):
    return (torch.tensor(each).chunk(mesh.size())[mesh.get_local_rank()] for each in (X, DY))


def check_collectives_and_compiling(mesh, kind):
    (x, dy), counts = own_rows(mesh), []
    for model in block(), fp8mm.torch.convert(block(), **kind):
        sequence_parallel(model, mesh)
        with CommDebugMode() as recorded:
            results = step(model, x, dy)
        counts.append(recorded.get_comm_counts())
    assert counts[0] == counts[1] and counts[0]
    torch.compiler.reset()
    compiled = step(torch.compile(model, fullgraph=True, backend="aot_eager"), x, dy)
    for actual, expected in zip(compiled, results, strict=True):
        np.testing.assert_allclose(whole(actual), whole(expected), rtol=1e-4, atol=1e-5)


def check_fsdp(mesh, kind, compile=False):
    """Each process multiplies its own rows by the whole weights, and the gradients are the mean."""
    model, (x, dy) = fp8mm.torch.convert(block(), **kind), own_rows(mesh)
    y, _, *gradients = step(copy.deepcopy(model), x, dy)
    for part in model[1], model[3], model:
        if compile and part is not model:
            part.compile(backend="aot_eager")
        fully_shard(part, mesh=mesh)
    result = model(x)
    result.backward(dy)
    assert torch.equal(result, y)
    for parameter, own in zip(model.parameters(), gradients, strict=True):
        mean = DTensor.from_local(own / mesh.size(), mesh, [Partial()])
        np.testing.assert_allclose(whole(parameter.grad), whole(mean), rtol=1e-5, atol=1e-6)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gate, self.up, self.down = (nn.Linear(256, 256, False) for _ in range(3))

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


def check_a_fused_block_under_fsdp(mesh):
    """Its result is changed in place, which would drop FSDP's hook from a view."""
    x, dy = (torch.tensor(each).view(2, 4, -1) for each in (X, DY))
    blocks = [fp8mm.torch.convert(Block(), trainable=True, extended=True) for _ in range(2)]
    fully_shard(blocks[0], mesh=mesh, reshard_after_forward=True)
    for each in blocks:
        each(x).add_(x).backward(dy)
    for sharded, alone in zip(*(each.parameters() for each in blocks), strict=True):
        np.testing.assert_array_equal(whole(sharded.grad), whole(alone.grad))


@torch.no_grad()
def check_a_fused_frozen_block_that_is_split(mesh):
    styles = {"gate": ColwiseParallel(), "up": ColwiseParallel(), "down": RowwiseParallel()}
    fused, plain = (
        parallelize_module(fp8mm.torch.convert(Block(), extended=extended), mesh, styles)
        for extended in (True, False)
    )
    fused.load_state_dict(plain.state_dict())
    assert torch.equal(fused.float()(torch.tensor(X)), plain(torch.tensor(X)))


def check_checkpoints(mesh, kind, path):
    saved, loaded = (sequence_parallel(fp8mm.torch.convert(block(seed), **kind), mesh) for seed in (0, 1))
    checkpoint.save(saved.state_dict(), checkpoint_id=path)
    unsharded, (x, _) = fp8mm.torch.convert(block(1), **kind), own_rows(mesh)
    for model in loaded, unsharded:
        checkpoint.load(state := model.state_dict(), checkpoint_id=path)
        model.load_state_dict(state)
    assert torch.equal(loaded.float()(x), saved(x))
    assert torch.equal(unsharded(x), fp8mm.torch.convert(block(), **kind)(x))


def check_loading_into_a_model_that_was_split_on_meta(mesh, kind):
    """The floats come as shards, and a frozen layer quantises them as it would the whole weight."""
    with torch.device("meta"):
        model = fp8mm.torch.convert(block(), **kind)
    sequence_parallel(model, mesh).to_empty(device="cpu")
    model.load_state_dict(sequence_parallel(block(), mesh).state_dict())
    x, _ = own_rows(mesh)
    assert torch.equal(model(x), sequence_parallel(fp8mm.torch.convert(block(), **kind), mesh)(x))


def check_a_process_without_a_shard(mesh):
    torch.manual_seed(0)
    layer, x = fp8mm.torch.convert(nn.Linear(256, 1), block=(128, 128)), torch.tensor(X)
    expected = layer(x)
    assert torch.equal(
        parallelize_module(layer, mesh, ColwiseParallel(output_layouts=Replicate()))(x), expected
    )


def check_the_result_of_a_collective(mesh):
    """torch wraps it in a subclass that has no memory."""
    up, down = torch.tensor(WEIGHT, requires_grad=True), torch.tensor(WEIGHT[:, :128])
    frozen = fp8mm.torch.convert(linear()).requires_grad_(False)
    for call in frozen, lambda x: fp8mm.torch.feed_forward(x, up, down, activation="swiglu"):
        pending = distribute_tensor(torch.tensor(X), mesh, [Shard(0)]).redistribute(
            mesh, [Replicate()], async_op=True
        )
        assert type(x := pending.to_local()) is not torch.Tensor and torch.equal(
            call(x), call(torch.tensor(X))
        )


def check_bad_placements(mesh):
    with pytest.raises(InvalidArgument, match=r"cuts its blocks of \(128, 128\)"):
        parallelize_module(fp8mm.torch.convert(nn.Linear(384, 8), block=(128, 128)), mesh, RowwiseParallel())
    with pytest.raises(Unsupported, match="freeze the layer before parallelising"):
        parallelize_module(fp8mm.torch.convert(linear(), trainable=True), mesh, RowwiseParallel()).freeze()
    layer = fp8mm.torch.convert(linear())
    with pytest.raises(InvalidArgument, match="weight is a plain tensor"):
        layer(distribute_tensor(torch.tensor(X), mesh, [Replicate()]))
    x, stack = distribute_tensor(torch.tensor(X), mesh, [Shard(0)]), torch.tensor(WEIGHT)[None]
    for call in (
        lambda: fp8mm.torch.grouped_linear(x, stack, torch.tensor([8])),
        lambda: fp8mm.torch.moe(
            x, stack, stack, torch.zeros(8, 1).int(), torch.ones(8, 1), activation="relu"
        ),
    ):
        with pytest.raises(Unsupported, match="x is a DTensor"):
            call()
    # A sum can't be quantised in parts, so it is added up first.
    replicate(layer, mesh)
    y = layer(DTensor.from_local(torch.tensor(X) / 2, mesh, [Partial()]))
    assert_product(whole(y), rounded(X), rounded(WEIGHT), BIAS)


def check_all(folder):
    mesh = init_device_mesh("cpu", (2,))
    for index, kind in enumerate(KINDS):
        for split in "mnk":
            check_one_layer(mesh, kind, split)
        check_fsdp(mesh, kind, compile=index == 2)
        check_checkpoints(mesh, kind, f"{folder}/{index}")
        check_loading_into_a_model_that_was_split_on_meta(mesh, kind)
    for kind in KINDS[0], KINDS[3]:
        check_collectives_and_compiling(mesh, kind)
    check_a_fused_block_under_fsdp(mesh)
    check_a_fused_frozen_block_that_is_split(mesh)
    check_the_result_of_a_collective(mesh)
    check_a_process_without_a_shard(mesh)
    check_bad_placements(mesh)
