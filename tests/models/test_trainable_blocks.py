"""The SwiGLU blocks that `convert(trainable=True, extended=True)` fuses."""

import copy

import pytest

from support import tiny_models

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils import checkpoint  # noqa: E402

from fp8mm.torch import convert, feed_forward  # noqa: E402


class Block(nn.Module):
    def __init__(self, hidden=256, bias=False):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.gate = nn.Linear(64, hidden, bias), nn.Linear(64, hidden, False)
        self.down, self.activation = nn.Linear(hidden, 64), nn.SiLU()
        self.dropout, self.gain = nn.Dropout(0), None

    def forward(self, x):
        y = self.dropout(self.down(self.up(x) * self.activation(self.gate(x))))
        return y if self.gain is None else y * self.gain


def both_passes(function, parameters, device):
    x, dy = torch.randn(2, 2, 75, 64, generator=torch.Generator().manual_seed(1)).to(device)
    y = function(x.requires_grad_())
    return y.detach(), *torch.autograd.grad(y, [x, *(each for each in parameters if each.requires_grad)], dy)


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("fixed", [None, "gate", "up", "down"])
@pytest.mark.parametrize("recipe", ["row", "block"])
def test_a_block_trains_as_feed_forward_does(recipe, fixed, device):
    block = convert(Block().to(device), trainable=True, extended=True, recipe=recipe)
    if fixed:
        block.get_submodule(fixed).requires_grad_(False)

    def joined(x):
        up, down = torch.cat([block.gate.weight, block.up.weight]), block.down
        return feed_forward(x, up, down.weight, activation="swiglu", down_bias=down.bias, recipe=recipe)

    ours, theirs = (both_passes(each, list(block.parameters()), device) for each in (block, joined))
    # With row scales, each of two transposed weights has scales of its own, which only x's gradient sees.
    limits = [1e-3, 0.06 if recipe == "row" else 1e-3] + [1e-3] * (len(ours) - 2)
    assert all(error(*pair) < limit for *pair, limit in zip(ours, theirs, limits, strict=True))
    x = torch.randn(5, 64, device=device)
    with torch.no_grad():
        assert error(block(x), joined(x)) < 1e-3


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"bias": True}, lambda block: None),
        ({"hidden": 136}, lambda block: None),
        ({}, lambda block: block.gate.register_forward_hook(lambda module, x, y: 2 * y)),
        ({}, lambda block: block.up.register_full_backward_hook(lambda module, dx, dy: (2 * dx[0],))),
        ({}, lambda block: setattr(block, "activation", nn.Tanh())),
        ({}, lambda block: setattr(block.up, "output_activation", "relu")),
        ({}, lambda block: setattr(block.up, "recipe", "row")),
        ({}, lambda block: block.gate.freeze()),
        ({}, lambda block: setattr(block.dropout, "p", 1)),
        ({}, lambda block: setattr(block, "gain", 2)),
    ],
)
def test_any_other_block_runs_its_own_forward(settings, change):
    blocks = [
        convert(Block(**settings), trainable=True, extended=each, recipe="block") for each in (True, False)
    ]
    for block in blocks:
        change(block)
    fused, plain = (both_passes(block, block.parameters(), "cpu") for block in blocks)
    assert all(map(torch.equal, fused, plain))


def test_a_trained_block_can_be_frozen_and_fused_again():
    block = convert(Block(), trainable=True, extended=True)
    for layer in block.gate, block.up, block.down:
        layer.freeze()
    blocks = convert(block, extended=True), convert(Block(), extended=True)
    assert all(map(torch.equal, *(both_passes(each, each.parameters(), "cpu") for each in blocks)))
    with torch.no_grad():
        assert torch.equal(*(each(torch.ones(5, 64)) for each in blocks))


@pytest.mark.parametrize("kept", ["nothing", "fp8mm", ""])
def test_selective_checkpointing_changes_no_gradient(kept):
    block = convert(Block(), trainable=True, extended=True)

    def contexts():
        return checkpoint.create_selective_checkpoint_contexts(lambda ctx, op, *_, **__: kept in str(op))

    def checkpointed(x):
        return checkpoint.checkpoint(block, x, use_reentrant=False, context_fn=contexts)

    ours, theirs = (both_passes(each, list(block.parameters()), "cpu") for each in (checkpointed, block))
    assert all(map(torch.equal, ours, theirs))


@pytest.mark.filterwarnings("ignore:.*torch.jit.* is deprecated:DeprecationWarning")
def test_a_traced_block_runs_its_own_forward():
    fused, plain = (convert(Block(), trainable=True, extended=each) for each in (True, False))
    x = torch.randn(5, 64)
    assert torch.equal(torch.jit.trace(fused, x)(x), plain(x))


@pytest.mark.parametrize("model_type", ["llama", "phi3"])
def test_a_model_and_its_copy_follow_floats(model_type):
    model, ids = tiny_models.build(model_type).requires_grad_(), torch.arange(32).view(2, 16)
    converted = copy.deepcopy(convert(copy.deepcopy(model), trainable=True, extended=True))
    for each in model, converted:
        functional.cross_entropy(each(ids).logits.flatten(0, 1), ids.flatten()).backward()
    mlp = converted.model.layers[0].mlp
    assert "_Block" in mlp(torch.randn(4, model.config.hidden_size)).grad_fn.next_functions[0][0].name()
    for ours, theirs in zip(mlp.parameters(), model.model.layers[0].mlp.parameters(), strict=True):
        assert error(ours.grad, theirs.grad) < 0.15
