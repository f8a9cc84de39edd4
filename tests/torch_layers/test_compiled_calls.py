"""Every operation under torch.compile and torch.export, against the same call in eager mode."""

import pytest

import fp8mm
from fp8mm import InvalidArgument, Quantized, RMSNorm, Sparse24, Unsupported
from frameworks.examples import run_python

torch = pytest.importorskip("torch")

from torch.utils import _pytree  # noqa: E402

pytestmark = pytest.mark.usefixtures("fresh_compiler")

K, H, G = 64, 32, 3


def weights_on(device):
    def floats(*shape):
        return torch.randn(shape, device=device)

    w = fp8mm.quantize(floats(2 * H, K))
    return {
        "w": w,
        "blocks": fp8mm.quantize(floats(2 * H - 4, K), block=(16, 32)),
        "fixed": Quantized(w.data, 0.5, input_scale=0.01),
        "limited": Quantized(w.data, w.scale, input_amax_limit=1.5, input_power_of_two=True),
        "columns": w.column_major(),
        "sparse": fp8mm.sparsify(floats(2 * H, K)),
        "down": fp8mm.quantize(floats(K, H)),
        "ups": fp8mm.quantize(floats(G, 2 * H, K)),
        "downs": fp8mm.quantize(floats(G, K, H)),
        "norm": RMSNorm(floats(K), 1e-5),
        "bias": floats(2 * H),
        "sizes": torch.tensor([2, 0, 3], device=device),
    }


def products(x, p):
    q = fp8mm.quantize(x)
    choices = x[:, :G].topk(2)
    return (
        fp8mm.gemm(q.data, p["w"].data, q.scale, 0.25, bias=p["bias"], fast_accum=True),
        fp8mm.linear(x, p["w"], p["bias"], norm=p["norm"], output_activation="swiglu", residual=x[:, :H]),
        fp8mm.linear(x, p["down"], activation="geglu", out_dtype=torch.float16, weight_only=True),
        *(fp8mm.linear(x[None], p[name]) for name in ("blocks", "fixed", "limited", "sparse")),
        fp8mm.linear(q, p["w"], out_dtype="float32", batch_invariant=True, max_sms=4),
        fp8mm.linear(fp8mm.sparsify(x), p["w"]),
        fp8mm.selective_linear(x, p["columns"]),
        fp8mm.grouped_linear(x, p["ups"], p["sizes"], output_activation="swiglu"),
        fp8mm.grouped_linear(x.expand(G, -1, -1), p["ups"], p["sizes"]),
        fp8mm.feed_forward(x, p["w"], p["down"], activation="swiglu", norm=RMSNorm(eps=0.5), residual=x),
        fp8mm.moe(x, p["ups"], p["downs"], choices.indices, choices.values),
    )


def conversions(x, p):
    return (
        fp8mm.quantize(x, norm=p["norm"], format=torch.float8_e5m2),
        fp8mm.quantize(x, block=(1, 16), activation="swiglu", power_of_two=True, amax_limit=2.5),
        fp8mm.quantize(x.view(-1, 4, 16)[:, :2], block="tensor"),
        fp8mm.quantize(x, scale=0.125),
        fp8mm.quantize(x, scale=x[:, 0].abs() + 1),
        fp8mm.dequantize(fp8mm.sparsify(x, activation="relu"), "bfloat16"),
        *(fp8mm.dequantize(p[name]) for name in ("blocks", "columns", "sparse")),
    )


def into_out(x, p):
    out, hidden = x.new_zeros(x.shape[0], 3 * H), x.clone()
    q = fp8mm.quantize(x)
    fp8mm.gemm(q.data, p["w"].data, 2, p["w"].scale, out=out[:, H:])
    fp8mm.feed_forward(hidden, p["w"], p["down"], activation="swiglu", residual=hidden, out=hidden)
    return out, hidden, fp8mm.linear(x, p["w"], out=torch.empty_like(x))


def weights(x, p):
    w, sparse = p["w"], p["sparse"]
    return (
        fp8mm.stack([w, p["w"]]),
        fp8mm.concatenate([w, w[3:9]]),
        p["ups"][1],
        p["blocks"][16:40],
        p["blocks"][3:40],
        w[[4, 1]],
        sparse[8:24],
        w.column_major(),
        Quantized(w.data.view(torch.uint8), w.scale[:, 0], format="e4m3", weight_only=True),
        Quantized(w.data, 0.5, input_scale=2.0),
        Quantized(p["blocks"].data, p["blocks"].scale, block=(16, 32)),
        Sparse24(sparse.values, sparse.meta, sparse.scale, sparse.shape),
        fp8mm.sparsify(p["bias"].view(2, 2, 16)),
        RMSNorm(x[0], 1e-3),
    )


class Model(torch.nn.Module):
    """Calls a function on weights that are its attributes, unless it is given some."""

    def __init__(self, function, weights):
        super().__init__()
        self.function, self.names = function, list(weights)
        for name, weight in weights.items():
            setattr(self, name, weight)

    def forward(self, x, given=None):
        return self.function(x, given or {name: getattr(self, name) for name in self.names})


def assert_same(actual, expected):
    (ours, our_structure), (theirs, structure) = map(_pytree.tree_flatten, (actual, expected))
    assert our_structure == structure
    for one, other in zip(ours, theirs, strict=True):
        if other is not None:
            assert (one.dtype, one.shape) == (other.dtype, other.shape)
            assert torch.equal(one.float(), other.float())


@pytest.mark.parametrize(
    ("function", "as_inputs"), [(products, False), (conversions, True), (into_out, False), (weights, True)]
)
def test_compile_for_any_number_of_rows(place, function, as_inputs):
    p = weights_on(place.torch_device)
    model, given = (Model(function, {}), p) if as_inputs else (Model(function, p), None)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in (6, "default"), (19, "fail_on_recompile"):
        x = torch.randn(rows, K, device=place.torch_device)
        with torch.compiler.set_stance(stance):
            assert_same(compiled(x, given), function(x, p))


@pytest.mark.parametrize(
    ("function", "as_inputs", "strict"),
    [(products, True, False), (conversions, False, False), (into_out, True, True), (weights, True, False)],
)
def test_export_for_any_number_of_rows(place, function, as_inputs, strict):
    p = weights_on(place.torch_device)
    model, given = (Model(function, {}), (p,)) if as_inputs else (Model(function, p), ())
    x, other = (torch.randn(rows, K, device=place.torch_device) for rows in (6, 19))
    shapes = torch.export.ShapesCollection()
    shapes[x] = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (x, *given), dynamic_shapes=shapes, strict=strict)
    assert_same(program.module()(other, *given), function(other, p))


def test_inductor(place):
    def function(x, p):
        return products(x, p)[:3], into_out(x, p), fp8mm.quantize(x)

    p, mode = weights_on(place.torch_device), "reduce-overhead" if place.device != "cpu" else None
    counters = torch._dynamo.utils.counters["inductor"]
    compiled, skips = torch.compile(function, fullgraph=True, mode=mode), counters["cudagraph_skips"]
    for _ in range(3):
        x = torch.randn(6, K, device=place.torch_device)
        assert_same(compiled(x, p), function(x, p))
    assert counters["cudagraph_skips"] == skips


def test_a_number_that_changes_is_not_baked_in():
    def function(x, scale, eps):
        q = fp8mm.quantize(x, norm=RMSNorm(eps=eps))
        return fp8mm.gemm(q.data, q.data, scale, 1), fp8mm.quantize(x, scale=scale)

    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), torch.randn(4, K)
    for number in 0.5, 0.25, 3.0:
        assert_same(compiled(x, number, number), function(x, number, number))


def test_a_saved_program_runs_in_a_process_that_imports_only_fp8mm(tmp_path):
    p, x = weights_on("cpu"), torch.randn(6, K)
    model = Model(lambda x, p: fp8mm.quantize(fp8mm.linear(x, p["blocks"], norm=p["norm"])), {})
    torch.export.save(torch.export.export(model, (x, p)), tmp_path / "model.pt2")
    run_python(f"""
        import fp8mm, torch
        program = torch.export.load({str(tmp_path / "model.pt2")!r})
        x, p = program.example_inputs[0]
        expected = fp8mm.quantize(fp8mm.linear(x, p["blocks"], norm=p["norm"]))
        assert torch.equal(fp8mm.dequantize(program.module()(x, p)), fp8mm.dequantize(expected))
        assert "fp8mm.torch" not in sys.modules
    """)


def test_errors_and_gradients_are_those_of_eager_mode():
    w, x = fp8mm.quantize(torch.randn(H, K)), torch.randn(4, K, requires_grad=True)
    with pytest.raises(InvalidArgument, match=r"w is \[32, 64\], but x is \[4, 8\]"):
        torch.compile(fp8mm.linear, fullgraph=True, backend="eager")(torch.ones(4, 8), w)
    with pytest.raises(Unsupported, match="x requires grad, but linear"):
        torch.compile(fp8mm.linear, backend="eager")(x, w)
    program = torch.export.export(Model(lambda x, p: fp8mm.linear(x, p["w"]), {"w": w}), (x,))
    with pytest.raises(Unsupported, match="x requires grad, but linear"):
        program.module()(x).sum().backward()
