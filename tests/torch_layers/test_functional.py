"""fp8mm.torch.functional, against exact sums and against torch's own functions."""

import inspect
from itertools import pairwise

import pytest

from fp8mm import InvalidArgument, Unsupported
from fp8mm._library import device_info
from frameworks.examples import floats

torch = pytest.importorskip("torch")

from torch.nn import functional as theirs  # noqa: E402
from torch.nn.functional import ScalingType, SwizzleType  # noqa: E402

from fp8mm.torch import functional as ours  # noqa: E402

TENSOR, ROW, MX = ScalingType.TensorWise, ScalingType.RowWise, ScalingType.BlockWise1x32
STRIP, TILE = ScalingType.BlockWise1x128, ScalingType.BlockWise128x128
SWIZZLED = SwizzleType.SWIZZLE_32_4_4
PAIRS = [(TENSOR, TENSOR), (ROW, ROW), (STRIP, STRIP), (STRIP, TILE), (TILE, STRIP)]
FORMS = ["rows", "columns", "depth", "batch"]


def codes(place, *shape, seed=0):
    """Small integers, which with power-of-two scales give the same bits in any order of summing."""
    return place.put(floats(*shape, type=place.fp8, seed=seed))


def powers(place, *shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-1, 2, shape, generator=generator).float().exp2().to(place.torch_device)


def scaled(place, rows, k, recipe, operand):
    """An operand [rows, k], its scales in torch's layout, and its values."""
    height, width = {TENSOR: (rows, k), ROW: (1, k), MX: (1, 32), STRIP: (1, 128), TILE: (128, 128)}[recipe]
    data, plain = codes(place, rows, k, seed=ord(operand)), powers(place, -(-rows // height), -(-k // width))
    values = data.double() * plain.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :k]
    if recipe == TILE:
        scale = torch.nn.functional.pad(plain, (0, -plain.shape[1] % 4), value=torch.nan).t()
    elif recipe == STRIP:
        scale = plain.t().contiguous().t()
    elif recipe == MX:
        scale = plain.to(torch.float8_e8m0fnu)
    else:
        scale = plain if operand == "a" else plain.view(1, -1)
    return data, scale, values


def swizzle(scale):
    """Places each scale by the formula in cuBLAS's manual. The padding is NaN."""
    rows, cols = scale.shape
    row, col, tiles = torch.arange(rows)[:, None], torch.arange(cols), -(-cols // 4)
    flat = torch.full((-(-rows // 128) * tiles * 512,), 255, dtype=torch.uint8, device=scale.device)
    index = (row // 128 * tiles + col // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + col % 4
    flat[index] = scale.view(torch.uint8)
    return flat.view(scale.dtype)


def product(place, m, n, k, recipe_a, recipe_b):
    (a, scale_a, x), (b, scale_b, w) = scaled(place, m, k, recipe_a, "a"), scaled(place, n, k, recipe_b, "b")
    return [a, b.t(), scale_a, recipe_a, scale_b, recipe_b], x @ w.t()


def grouped(place, form, ends=(48, 48, 64, 160), size=160):
    """The arguments of a grouped product, its offs, and the exact result. `size` is what the groups cut."""
    g, cuts = len(ends), [slice(*pair) for pair in pairwise((0, *ends))]
    a_shape, b_shape = {
        "rows": ((size, 64), (g, 32, 64)),
        "columns": ((g, 16, 64), (size, 64)),
        "depth": ((16, size), (32, size)),
        "batch": ((g, 16, 64), (g, 32, 64)),
    }[form]
    a, b = codes(place, *a_shape), codes(place, *b_shape, seed=1)
    stack = (g,) if form == "depth" else ()
    scale_a, scale_b = powers(place, *stack, *a_shape[:-1]), powers(place, *stack, *b_shape[:-1])
    x, w = a.double() * scale_a[..., None], b.double() * scale_b[..., None]
    if form == "rows":
        parts = [x[cut] @ w[i].t() for i, cut in enumerate(cuts)]
        d = torch.cat([*parts, x.new_zeros(size - ends[-1], 32)])
    elif form == "columns":
        parts = [x[i] @ w[cut].t() for i, cut in enumerate(cuts)]
        d = torch.cat([*parts, x.new_zeros(16, size - ends[-1])], 1)
    elif form == "depth":
        d = torch.stack([x[i, :, cut] @ w[i, :, cut].t() for i, cut in enumerate(cuts)])
        scale_a, scale_b = scale_a.flatten(), scale_b.flatten()
    else:
        d = x @ w.mT
    offs = None if form == "batch" else torch.tensor(ends, dtype=torch.int32, device=place.torch_device)
    return [a, b.mT, scale_a, ROW, scale_b, ROW], offs, d


def require_hopper(place):
    if device_info(place.device).architecture != "sm90":
        pytest.skip("torch has all of these only on Hopper")


@pytest.mark.parametrize("name", ours.__all__)
def test_the_signatures_are_torchs(name):
    mine, original = (
        inspect.signature(getattr(module, name)).parameters.values() for module in (ours, theirs)
    )
    assert [(p.name, p.kind, p.default) for p in mine] == [(p.name, p.kind, p.default) for p in original]


# In the first shape, a scale that is read transposed would fit too.
@pytest.mark.parametrize("shape", [(512, 512, 512), (131, 260, 650), (1, 3, 5), (5, 5, 640)], ids=str)
@pytest.mark.parametrize("recipes", [*PAIRS, (MX, MX), (TENSOR, ROW), (ROW, TILE)], ids=str)
def test_scaled_mm_is_exact(place, recipes, shape):
    arguments, exact = product(place, *shape, *recipes)
    bias = place.put(floats(shape[1]))
    d = ours.scaled_mm(*arguments, bias=bias, output_dtype=torch.float32)
    assert d.dtype == torch.float32 and torch.equal(d.double(), exact + bias)


def test_swizzled_scales_and_lists(place):
    (a, b, scale_a, _, scale_b, _), exact = product(place, 131, 260, 200, MX, MX)
    d = ours.scaled_mm(a, b, [swizzle(scale_a)], [MX], swizzle(scale_b), MX, [SWIZZLED], SWIZZLED)
    assert torch.equal(d, exact.bfloat16())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, None], ids=str)
@pytest.mark.parametrize("recipe", [TENSOR, ROW], ids=str)
def test_scaled_mm_equals_torchs(place, recipe, dtype, monkeypatch):
    if place.device == "cpu" and torch.__version__ < "2.13":
        pytest.skip("this torch has no scaled_mm on the CPU")
    if place.device != "cpu" and recipe == ROW and dtype is None:
        pytest.skip("with row scales, torch has no FP8 result on a GPU")
    # On a CPU with AMX torch would go to oneDNN, which has no row scales in some releases.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    arguments, _ = product(place, 32, 48, 16, recipe, recipe)
    d, expected = (module.scaled_mm(*arguments, output_dtype=dtype) for module in (ours, theirs))
    assert d.dtype == expected.dtype and torch.equal(d.float(), expected.float())


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
@pytest.mark.parametrize("k", [512, 640])
@pytest.mark.parametrize("recipes", PAIRS, ids=str)
def test_every_recipe_equals_torchs(place, recipes, k):
    require_hopper(place)
    arguments, _ = product(place, 256, 512, k, *recipes)
    assert torch.equal(ours.scaled_mm(*arguments), theirs.scaled_mm(*arguments))


@pytest.mark.parametrize("form", FORMS)
def test_scaled_grouped_mm_is_exact(place, form):
    arguments, offs, exact = grouped(place, form, ends=(0, 3, 3, 70), size=75)
    d = ours.scaled_grouped_mm(*arguments, offs=offs, output_dtype=torch.float32)
    assert d.is_contiguous() and torch.equal(d.double(), exact)


@pytest.mark.parametrize("place", ["cuda"], indirect=True)
@pytest.mark.parametrize("form", FORMS)
def test_scaled_grouped_mm_equals_torchs(place, form):
    require_hopper(place)
    arguments, offs, _ = grouped(place, form, ends=(48, 64, 96, 160))
    d, expected = (module.scaled_grouped_mm(*arguments, offs=offs) for module in (ours, theirs))
    assert d.dtype == expected.dtype and torch.equal(d, expected)


def test_groups_with_swizzled_scales_and_a_bias(place):
    ends, n, k = (130, 130, 135, 263), 40, 160
    (a, scale_a, x), (b, scale_b, w) = scaled(place, 263, k, MX, "a"), scaled(place, 4 * n, k, MX, "b")
    cuts, bias = [slice(*pair) for pair in pairwise((0, *ends))], place.put(floats(4, n))
    scale_a = torch.cat([swizzle(scale_a[cut]).view(torch.uint8) for cut in cuts]).view(-1, 8)
    scale_b = torch.stack([swizzle(part).view(torch.uint8) for part in scale_b.split(n)])
    offs = torch.tensor(ends, dtype=torch.int32, device=a.device)
    exact = torch.cat([x[cut] @ w.split(n)[i].t() + bias[i] for i, cut in enumerate(cuts)]).bfloat16()

    def multiply(scale_a):
        scales = scale_a.view(torch.float8_e8m0fnu), MX, scale_b.view(torch.float8_e8m0fnu), MX
        return ours.scaled_grouped_mm(a, b.view(4, n, k).mT, *scales, SWIZZLED, SWIZZLED, bias, offs)

    assert torch.equal(multiply(scale_a), exact)
    short = multiply(scale_a[:-128])
    assert torch.equal(short[:135], exact[:135]) and short[135:].isnan().all()


def test_both_compile_and_have_no_gradient(place):
    dense, dense_exact = product(place, 9, 256, 384, STRIP, TILE)
    calls = [(ours.scaled_grouped_mm, *grouped(place, form)) for form in FORMS]
    for function, arguments, offs, exact in [*calls, (ours.scaled_mm, dense, None, dense_exact)]:
        options = {} if offs is None else {"offs": offs}
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        assert torch.equal(compiled(*arguments, **options), exact.bfloat16())
        arguments[2].requires_grad_()
        with pytest.raises(Unsupported, match="no gradient"):
            function(*arguments, **options).sum().backward()


@pytest.mark.parametrize("place", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"scale_b": torch.ones(2, 3)}, InvalidArgument, r"scale_b is \[2, 3\].*pass \[4, 2\]"),
        ({"scale_a": torch.ones(3, 9)}, InvalidArgument, r"scale_a is \[3, 9\].*pass \[9, 3\]"),
        ({"scale_recipe_a": TENSOR}, InvalidArgument, "scale_a .* one element"),
        ({"scale_recipe_b": ROW}, InvalidArgument, r"pass \[1, 256\]"),
        ({"scale_recipe_a": ScalingType.BlockWise1x16}, Unsupported, "scale_recipe_a is BlockWise1x16"),
        ({"scale_recipe_a": [STRIP, TENSOR]}, Unsupported, "scale_recipe_a has 2 items"),
        ({"scale_recipe_a": "row"}, InvalidArgument, "scale_recipe_a is a str"),
        ({"scale_a": 1.0}, InvalidArgument, "scale_a is a float"),
        ({"swizzle_b": SWIZZLED}, InvalidArgument, "swizzle_b"),
        ({"contraction_dim": (1, 1)}, Unsupported, "contraction_dim"),
        ({"mat_a": torch.ones(9, 384)}, InvalidArgument, "mat_a is torch.float32"),
        ({"mat_b": torch.ones(256, 384)}, InvalidArgument, r"mat_b is \[256, 384\]"),
    ],
)
def test_scaled_mm_names_a_bad_argument(place, change, error, words):
    arguments = inspect.signature(ours.scaled_mm).bind(*product(place, 9, 256, 384, STRIP, TILE)[0]).arguments
    with pytest.raises(error, match=words):
        ours.scaled_mm(**arguments | change)


@pytest.mark.parametrize("place", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("form", "change", "error", "words"),
    [
        ("rows", {"offs": None}, InvalidArgument, "offs is None"),
        ("rows", {"offs": torch.ones(4)}, InvalidArgument, "offs is torch.float32"),
        ("columns", {"offs": torch.ones(3, dtype=torch.int32)}, InvalidArgument, r"offs is \[3\]"),
        ("batch", {"offs": torch.ones(4, dtype=torch.int32)}, InvalidArgument, "no offs"),
        ("depth", {"scale_a": torch.ones(16)}, InvalidArgument, r"pass \[64\]"),
        ("depth", {"bias": torch.ones(4, 32)}, InvalidArgument, "bias"),
        ("rows", {"scale_recipe_b": TILE}, Unsupported, "scale_recipe_b is BlockWise128x128"),
    ],
)
def test_scaled_grouped_mm_names_a_bad_argument(place, form, change, error, words):
    arguments, offs, _ = grouped(place, form)
    arguments = inspect.signature(ours.scaled_grouped_mm).bind(*arguments, offs=offs).arguments
    with pytest.raises(error, match=words):
        ours.scaled_grouped_mm(**arguments | change)
