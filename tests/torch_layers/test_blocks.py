"""The gradients of grouped_linear, feed_forward and moe."""

import functools

import numpy as np
import pytest

import fp8mm
from fp8mm import InvalidArgument, Unsupported, reference
from fp8mm._check.compare import assert_same_bits
from jax_layers import blocks
from jax_layers.blocks import DOWN, IDS, UP, WEIGHTS, X, assert_all_close, case, function_of
from jax_layers.expected import assert_product

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import fp8mm.torch  # noqa: E402
from fp8mm.torch import _sum_by_groups, _weights, feed_forward, moe  # noqa: E402


def check(place, call, transform=lambda function: function, **kind):
    arrays, fixed, options, dy, expected = case(place.device, call, **kind)
    tensors = {name: place.put(array).requires_grad_() for name, array in arrays.items()}
    for name, each in fixed.items():
        options[name] = each.to(tensors["x"]) if isinstance(each, fp8mm.Quantized) else place.put(each)
    function = functools.partial(function_of(fp8mm.torch, call), **tensors, **options)
    y = transform(lambda: function())()
    gradients = torch.autograd.grad(y, list(tensors.values()), place.put(dy))
    results = {"y": y.detach(), **dict(zip(tensors, gradients, strict=True))}
    assert_all_close({name: place.get(result) for name, result in results.items()}, expected)
    return function, results


@pytest.mark.parametrize("call", ["consecutive", "masked", "feed_forward", "moe"])
@pytest.mark.parametrize("recipe", ["row", "block"])
@pytest.mark.parametrize(("biases", "frozen"), [(False, False), (True, False), (True, True)])
def test_results_and_gradients(place, call, recipe, biases, frozen):
    function, results = check(place, call, recipe=recipe, biases=biases, frozen=frozen)
    with torch.no_grad():
        blocks.assert_close(place.get(function()), place.get(results["y"]), "y without gradients")
    if call == "moe":
        assert not results["expert_weights"][0, 0] and (frozen or not results["up"][2].any())


@pytest.mark.parametrize("call", ["consecutive", "feed_forward", "moe"])
def test_the_result_may_be_changed_in_place(place, call):
    arrays, fixed, options, dy, expected = case(place.device, call)
    # A residual would make the result a new tensor.
    arrays.pop("residual", None)
    tensors = {name: place.put(array) for name, array in (arrays | fixed).items()}
    x = tensors["x"].requires_grad_()
    y = function_of(fp8mm.torch, call)(**tensors, **options)
    assert not y._is_view()
    y.mul_(2).backward(place.put(dy) / 2)
    blocks.assert_close(place.get(x.grad), expected["x"], "x")


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(
    ("call", "kind"),
    [
        ("moe", {}),
        ("moe", {"recipe": "block"}),
        ("masked", {"biases": True}),
        ("feed_forward", {"frozen": True}),
        ("feed_forward", {}),
    ],
)
def test_compiled(place, call, kind):
    check(place, call, functools.partial(torch.compile, fullgraph=True, backend="aot_eager"), **kind)


@pytest.mark.parametrize("recipe", ["row", "block"])
def test_a_layer_with_either_recipe(place, recipe):
    layer = torch.nn.Linear(blocks.WIDTH, blocks.HIDDEN, False, place.torch_device)
    layer.load_state_dict({"weight": place.put(UP[0, : blocks.HIDDEN])})
    layer, x = fp8mm.torch.convert(layer, trainable=True, recipe=recipe), place.put(X).requires_grad_()
    y, backward = blocks.grouped(place.device, X, UP[:1, : blocks.HIDDEN], None, np.zeros(len(X)), recipe)
    dx, dweight, _ = backward(dy := blocks.DY[:, : blocks.HIDDEN])
    for create_graph in False, True:
        result = layer(x)
        gradients = torch.autograd.grad(result, [x, layer.weight], place.put(dy), create_graph=create_graph)
        for actual, expected in zip((result, *gradients), (y, dx, dweight[0]), strict=True):
            blocks.assert_close(place.get(actual.detach()), expected, f"create_graph={create_graph}")


@pytest.mark.parametrize("block", ["row", (128, 128)])
@pytest.mark.parametrize("rows", [256, 136])
def test_a_stack_is_quantised_as_each_expert_would_be(place, rows, block):
    stack = blocks.normal(3, rows, 144) * np.float32([[[1]], [[100]], [[0.01]]])
    forward = _weights.for_forward(place.put(stack), block)
    for q, floats in (
        (forward, stack),
        (_weights.for_backward(place.put(stack), block, forward.format), stack.mT),
    ):
        expected = reference.quantize(floats, block=block, format=q.format)
        assert_same_bits(place.get(q.data), expected.data, "codes")
        assert_same_bits(place.get(q.scale), expected.scale, "scales")


@pytest.mark.parametrize("block", ["row", (1, 128)])
@pytest.mark.parametrize("width", [0, 1, 2, 3])
def test_the_gradient_of_a_stack_in_a_batch_of_any_width(place, block, width, monkeypatch):
    monkeypatch.setattr(_sum_by_groups, "_batch_width", lambda *_: width)
    sizes = np.array([256, 0, 384, 128])
    floats = (blocks.normal(rows, 1024) * (np.arange(1024) < sizes.sum()) for rows in (48, 32))
    a, b = (reference.quantize(each, block=block, format=place.format) for each in floats)
    arrays = map(place.put, (a.data, a.scale, b.data, b.scale, sizes))
    stack = place.get(_sum_by_groups.sum_by_groups(*arrays, block != "row", torch.float32))
    parts = (np.split(reference.dequantize(each), sizes.cumsum(), 1)[:-1] for each in (a, b))
    for actual, *operands in zip(stack, *parts, strict=True):
        assert_product(actual, *operands, None, place.device)


@pytest.mark.parametrize("width", [0, 1, 2])
def test_small_experts_in_a_batch_of_any_width(place, width, monkeypatch):
    monkeypatch.setattr(_sum_by_groups, "_batch_width", lambda *_: width)
    check(place, "moe")


def test_large_experts(place, monkeypatch):
    monkeypatch.setattr(_weights, "_LARGE_EXPERT", 1)
    check(place, "moe")


def test_a_row_without_an_expert_changes_no_gradient(place):
    assert not np.isin(IDS[50], range(blocks.EXPERTS)).any()
    results = []
    for value in 0, 1e6:
        x = np.where(np.arange(len(X))[:, None] == 50, np.float32(value), X)
        x, up, down, weights = tensors = [place.put(a).requires_grad_() for a in (x, UP, DOWN, WEIGHTS)]
        y = moe(x, up, down, place.put(IDS), weights)
        results.append(torch.autograd.grad(y, tensors, place.put(blocks.DY)))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("recipe", ["row", "block"])
def test_checkpointed_experts(place, recipe):
    check(place, "moe", lambda function: lambda: checkpoint(function, use_reentrant=False), recipe=recipe)


def test_only_small_experts_share_a_batch():
    assert _sum_by_groups._batch_width([4] * 127 + [100], 1536, 2048) == 4
    assert _sum_by_groups._batch_width([16] * 8, 28672, 4096) == 0


@pytest.mark.parametrize("activation", [None, "relu2", "gelu", "geglu"])
def test_a_norm_and_other_activations_follow_floats(place, activation):
    up, down = UP[0, : blocks.HIDDEN * (2 if activation == "geglu" else 1)], DOWN[0]
    x, up, down, gain = tensors = [place.put(each).requires_grad_() for each in (X, up, down, X[0])]
    y = feed_forward(x, up, down, activation=activation, norm=fp8mm.RMSNorm(gain, 0.1))
    z = functional.rms_norm(x, gain.shape, gain, 0.1) @ up.T
    curves = {None: lambda z: z, "relu2": lambda z: z.relu() ** 2, "gelu": functional.gelu}
    gate, rest = z.chunk(2, 1)
    hidden = (
        curves[activation](z) if activation in curves else functional.gelu(gate, approximate="tanh") * rest
    )
    ours, theirs = (
        (each, *torch.autograd.grad(each, tensors, place.put(blocks.DY))) for each in (y, hidden @ down.T)
    )
    assert all((a - b).norm() < 0.1 * b.norm() for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("recipe", ["row", "block"])
def test_the_backward_pass_keeps_under_70_percent_of_what_bfloat16_does(place, recipe):
    shapes = (256, 128), (896, 128), (128, 448)
    x, up, down = (place.put(blocks.normal(*shape, type="bfloat16")).requires_grad_() for shape in shapes)

    def kept(function):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            function()
        return sum(storages.values()) - up.nbytes - down.nbytes

    def in_bfloat16():
        gate, rest = (x @ up.T).chunk(2, 1)
        return functional.silu(gate) * rest @ down.T

    assert (
        0
        < kept(lambda: feed_forward(x, up, down, activation="swiglu", recipe=recipe))
        < 0.7 * kept(in_bfloat16)
    )


@pytest.mark.parametrize("recipe", ["row", "block"])
@pytest.mark.parametrize(("rows", "top"), [(0, 2), (3, 0)])
def test_no_rows_and_no_choices(place, recipe, rows, top):
    x, up, down, weights = tensors = [
        place.put(a).requires_grad_() for a in (X[:rows], UP, DOWN, WEIGHTS[:rows, :top])
    ]
    y = moe(x, up, down, place.put(IDS[:rows, :top]), weights, recipe=recipe)
    assert y.shape == x.shape and not any(each.any() for each in (y, *torch.autograd.grad(y.sum(), tensors)))


@pytest.mark.filterwarnings("ignore:.*performance")
def test_vmap_and_batched_gradients_work_or_say_why_not():
    x, up, down, ids, weights = map(torch.tensor, (X[:4], UP, DOWN, IDS[:4], WEIGHTS[:4]))
    jacobian = torch.autograd.functional.jacobian
    layer = fp8mm.torch.Linear(blocks.WIDTH, 8, output_activation="swiglu")
    torch.testing.assert_close(jacobian(layer, x, vectorize=True), jacobian(layer, x))

    def mixture(x, up=up, ids=ids, weights=weights):
        return moe(x, up, down, ids, weights, activation="geglu")

    def grouped(up):
        return fp8mm.torch.grouped_linear(x, up, torch.tensor([1, 0, 2])).sum()

    mapped = torch.vmap(mixture, (0, None, 0, 0))(x, up.requires_grad_(), ids, weights)
    blocks.assert_close(mapped.detach().numpy(), mixture(x).detach().numpy(), "y")
    for call in (
        lambda: jacobian(lambda x: feed_forward(x, up[0], down[0], activation="swiglu"), x, vectorize=True),
        lambda: jacobian(mixture, x, vectorize=True),
        lambda: torch.func.grad(grouped)(up),
        lambda: torch.vmap(grouped)(up[None]).sum().backward(),
    ):
        with pytest.raises(Unsupported, match=r"can't be batched, or taken by torch\.func"):
            call()


def test_bad_input():
    x, up, down, ids, weights = map(torch.tensor, (X, UP, DOWN, IDS, WEIGHTS))
    for call, message in [
        (lambda: moe(X, up, down, ids, weights), "x is a ndarray"),
        (lambda: moe(x, up.mT, down, ids, weights), r"up is \[3, 144, 272\], but its input has 144"),
        (lambda: moe(x, up, down[:2], ids, weights), "pass as many experts"),
        (lambda: moe(x, up, down, weights, weights), "expert_ids is torch.float32"),
        (lambda: moe(x, up, down, ids[:, :1], weights), r"expert_ids is \[150, 1\]"),
        (lambda: moe(x, up, down, ids, weights, recipe="tensor"), "recipe is 'tensor'"),
        (lambda: moe(x, up[:, 1:], down, ids, weights), "needs an even number"),
        (lambda: moe(x, up, down, ids, weights, residual=x[:1]), r"residual is \[1, 144\]"),
        (lambda: fp8mm.torch.grouped_linear(x, up, ids[0]), r"group_sizes is \[2\]"),
        (lambda: fp8mm.torch.convert(torch.nn.Linear(2, 2), recipe="block"), "pass trainable=True"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            call()
    y = feed_forward(x.requires_grad_(), up[0], down[0], activation="swiglu")
    with pytest.raises(Unsupported, match="no second derivatives"):
        torch.autograd.grad(y.sum(), x, create_graph=True)
    y = moe(x, fp8mm.quantize(up), fp8mm.quantize(down), ids, weights.requires_grad_())
    with pytest.raises(Unsupported, match="no second derivatives"):
        torch.autograd.grad(y.sum(), weights, create_graph=True)
