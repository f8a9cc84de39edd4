"""torch.compile, the other tracers and CUDA graphs."""

import pytest

import fp8mm

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from fp8mm.torch import Linear, f8f8bf16_rowwise, scaled_mm  # noqa: E402

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def model_on(device):
    """Without biases, whose gradients the compiler may sum in another order."""
    first, second, third = (Linear(k, n, False, device) for k, n in ((32, 256), (256, 144), (144, 16)))
    return nn.Sequential(first.freeze(), nn.ReLU(), second.freeze((128, 128)), third)


def step(model, x, dy):
    y = model(x)
    return y, *torch.autograd.grad(y, [x, *model.parameters()], dy)


def assert_all_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_compile_forward_and_backward_for_any_number_of_rows(place):
    model = model_on(place.torch_device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows, stance in (6, "default"), (19, "fail_on_recompile"):
        x = torch.randn(rows, 32, device=place.torch_device, requires_grad=True)
        dy = torch.randn(rows, 16, device=place.torch_device)
        with torch.compiler.set_stance(stance):
            assert_all_equal(step(compiled, x, dy), step(model, x, dy))


@torch.no_grad()
def test_compile_the_stand_ins(place):
    a, b = (fp8mm.quantize(torch.randn(rows, 64, device=place.torch_device)) for rows in (6, 32))

    def products(a, b, a_scale, b_scale, out):
        scaled_mm(a, b.t(), a_scale, b_scale.t(), out=out)
        return out, f8f8bf16_rowwise(a.view(2, 3, -1), b, a_scale, b_scale)

    arguments = a.data, b.data, a.scale, b.scale
    first, second = (torch.zeros(6, 32, device=place.torch_device) for _ in range(2))
    compiled = torch.compile(products, fullgraph=True)
    assert_all_equal(compiled(*arguments, first), products(*arguments, second))
    assert_all_equal(first, second)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_other_tracers_record_the_product():
    from torch.fx.experimental.proxy_tensor import make_fx

    model, (x, other) = model_on("cpu"), torch.randn(2, 4, 32)
    for traced in torch.export.export(model, (x,)).module(), make_fx(model)(x), torch.jit.trace(model, x):
        assert_all_equal(traced(other), model(other))


def test_opcheck(place, monkeypatch):
    # opcheck looks for changed inputs with torch.allclose, which has no FP8 kernel. Widening is exact.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda a, b, **options: allclose(a.float(), b.float(), **options))

    def floats(*shape):
        return torch.randn(shape, device=place.torch_device, requires_grad=True)

    a, w = (fp8mm.quantize(floats(rows, 48).detach()) for rows in (6, 32))
    linear, gemm = torch.ops.fp8mm.linear.default, torch.ops.fp8mm.gemm.default
    for operator, arguments in [
        (linear, (floats(2, 3, 48), floats(32, 48), None, floats(32), torch.bfloat16)),
        (linear, (floats(6, 48), w.data, w.scale, floats(32), torch.float32, True)),
        (gemm, (a.data, w.data, a.scale, w.scale, None, torch.bfloat16)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
@pytest.mark.parametrize("training", [False, True])
def test_a_cuda_graph_sees_new_values(place, training):
    model, graph, stream = model_on(place.torch_device), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    x, dy = torch.randn(8, 32, device="cuda", requires_grad=True), torch.randn(8, 16, device="cuda")

    def run():
        with torch.set_grad_enabled(training):
            return [t.detach() for t in (step(model, x, dy) if training else [model(x)])]

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        results = run()
    for _ in range(2):
        x.detach().normal_()
        model[-1].weight.detach().normal_()
        graph.replay()
        assert_all_equal(results, run())


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
@torch.no_grad()
def test_the_compilers_own_cuda_graphs(place):
    model, counters = model_on(place.torch_device), torch._dynamo.utils.counters["inductor"]
    compiled, skips = (
        torch.compile(model, fullgraph=True, mode="reduce-overhead"),
        counters["cudagraph_skips"],
    )
    for _ in range(4):
        x = torch.randn(8, 32, device="cuda")
        assert_all_equal(compiled(x), model(x))
    assert counters["cudagraph_skips"] == skips
