"""The layer calls from every framework. Small integers and power-of-two scales make each result exact."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import fp8mm
from fp8mm import InvalidArgument, Quantized, RMSNorm, reference
from fp8mm._check.dtypes import DTYPES
from frameworks.places import ALL, MUTABLE, on

K, H, N, EXPERTS = 32, 16, 24, 3


def integers(*shape, seed=0, dtype=np.float16):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def signs(*shape):
    """Rows whose root mean square is 4."""
    return np.where(integers(*shape) > 0, 4, -4).astype(np.float16)


def weight(*shape, format="e4m3", **options):
    scale = np.exp2(-np.abs(integers(*shape[:-1], 1, seed=1, dtype=np.float32)))
    return Quantized(integers(*shape, dtype=np.float32).astype(DTYPES[format]), scale, **options)


def moved(place, value):
    if isinstance(value, RMSNorm):
        return RMSNorm(moved(place, value.weight), value.eps)
    if isinstance(value, Quantized):
        return value.to(place.put(np.zeros(1, np.float32)))
    return place.put(value) if isinstance(value, np.ndarray) else value


def assert_as_reference(place, name, *arguments, **options):
    expected = getattr(reference, name)(*arguments, **options)
    placed = [moved(place, each) for each in arguments]
    options = {key: moved(place, each) for key, each in options.items()}
    np.testing.assert_array_equal(place.get(getattr(fp8mm, name)(*placed, **options)), expected, strict=True)
    np.testing.assert_array_equal(getattr(reference, name)(*placed, **options), expected, strict=True)
    assert expected.any()


@on("torch-cpu", "torch-cuda")
def test_the_reference_reads_types_that_numpy_cannot(place):
    x, w, bias = (integers(*shape, dtype=ml_dtypes.bfloat16) for shape in ((5, K), (N, K), (N,)))
    expected = x.astype(np.float32) @ w.astype(np.float32).T + bias.astype(np.float32)
    a, b = (place.put(each.astype(ml_dtypes.float8_e4m3fn)) for each in (x, w))
    options = {"bias": place.put(bias), "out_dtype": place.dtype("float32")}
    np.testing.assert_array_equal(reference.gemm(a, b, 1.0, 1.0, **options), expected, strict=True)
    found = reference.linear(place.put(x), Quantized(b, 1.0, weight_only=True), **options)
    np.testing.assert_array_equal(found, expected, strict=True)


@on(*ALL)
@pytest.mark.parametrize("leading", [(), (5,), (2, 3)])
def test_linear_applies_a_norm_an_activation_and_a_residual(place, leading):
    assert_as_reference(
        place,
        "linear",
        signs(*leading, K),
        weight(N, K),
        integers(N),
        norm=RMSNorm(integers(K, seed=2), eps=0),
        output_activation="relu",
        residual=integers(*leading, N, dtype=np.float32),
        weight_only=True,
    )


@on(*ALL)
@pytest.mark.parametrize(
    ("attribute", "argument", "second"),
    [(False, None, 16), (True, None, 17), (True, False, 16), (False, True, 17)],
)
def test_weight_only_leaves_the_input_unquantised(place, attribute, argument, second):
    identity = np.eye(16, dtype=np.float32).astype(ml_dtypes.float8_e4m3fn)
    w = moved(place, Quantized(identity, 1.0, input_scale=1.0, weight_only=attribute))
    x = np.zeros((1, 16), np.float16)
    x[0, :2] = 448, 17
    assert place.get(fp8mm.linear(place.put(x), w, weight_only=argument))[0, :3].tolist() == [448, second, 0]


@on(*ALL)
@pytest.mark.parametrize("activation", ["swiglu", "geglu"])
def test_gates_are_the_first_rows_of_the_weight(place, activation):
    # Both gate functions are the identity at 64, and the weights of the gates are zero.
    ups = weight(H, K, weight_only=True)
    w = fp8mm.concatenate([Quantized(np.zeros_like(ups.data), ups.scale, weight_only=True), ups])
    bias = np.concatenate([np.full(H, 64, np.float16), integers(H)])
    assert_as_reference(place, "linear", integers(5, K), w, bias, output_activation=activation)


@on(*ALL)
def test_e8m0_scales_are_powers_of_two(place):
    scale = np.exp2(integers(N, 2, dtype=np.float32)).astype(ml_dtypes.float8_e8m0fnu)
    w = Quantized(weight(N, 64).data, scale, block=(1, 32), weight_only=True)
    assert_as_reference(place, "linear", integers(5, 64), w)
    assert_as_reference(place, "dequantize", w)


@on(*ALL)
@pytest.mark.parametrize("leading", [(), (5,), (2, 3)])
def test_feed_forward(place, leading):
    assert_as_reference(
        place,
        "feed_forward",
        signs(*leading, K),
        weight(H, K, weight_only=True),
        weight(N, H, weight_only=True),
        activation="relu",
        up_bias=integers(H),
        down_bias=integers(N),
        norm=RMSNorm(eps=0),
        residual=integers(*leading, N),
    )


@on(*ALL)
@pytest.mark.parametrize("leading", [(), (7,), (2, 3)])
def test_moe_skips_ids_out_of_range(place, leading):
    ids = np.random.default_rng(1).integers(-1, EXPERTS + 1, (*leading, 4)).astype(np.int32)
    assert_as_reference(
        place,
        "moe",
        integers(*leading, K),
        weight(EXPERTS, H, K, weight_only=True),
        weight(EXPERTS, N, H, weight_only=True),
        ids,
        integers(*leading, 4, dtype=np.float32),
        activation="relu",
        up_bias=integers(EXPERTS, H),
        down_bias=integers(EXPERTS, N),
        residual=integers(*leading, N),
        out_dtype="float32",
    )


@on(*ALL)
@pytest.mark.parametrize("shape", [(9, K), (EXPERTS, 4, K)], ids=["consecutive", "masked"])
def test_grouped_linear_takes_the_options_of_linear(place, shape):
    sizes = np.array([3, 0, 4], np.int32)
    options = {"activation": "relu2", "output_activation": "relu", "weight_only": True}
    assert_as_reference(place, "grouped_linear", integers(*shape), weight(EXPERTS, N, K), sizes, **options)


@on(*MUTABLE)
def test_masked_rows_of_out_stay(place):
    x, w, sizes = integers(EXPERTS, 4, K), weight(EXPERTS, N, K, weight_only=True), np.array([3, 0, 4])
    out = place.put(np.full((EXPERTS, 4, N), 7, np.float16))
    fp8mm.grouped_linear(place.put(x), moved(place, w), place.put(sizes), out=out)
    in_use = np.arange(4)[:, None] < sizes[:, None, None]
    np.testing.assert_array_equal(place.get(out), np.where(in_use, reference.grouped_linear(x, w, sizes), 7))


@on(*MUTABLE)
@pytest.mark.parametrize("function", ["linear", "feed_forward", "moe"])
def test_out_may_be_x_and_the_residual(place, function):
    x, stack = integers(300, K), (EXPERTS,) * (function == "moe")
    arguments, options = [weight(*stack, K, K, weight_only=True)], {}
    if function != "linear":
        arguments = [weight(*stack, H, K, weight_only=True), weight(*stack, K, H, weight_only=True)]
        options = {"activation": "relu"}
    if stack:
        arguments += [np.abs(integers(300, 2, dtype=np.int32)), np.ones((300, 2), np.float32)]
    call, arguments, state = (
        getattr(fp8mm, function),
        [moved(place, each) for each in arguments],
        place.put(x),
    )
    expected = place.get(call(state, *arguments, residual=state, **options))
    assert call(state, *arguments, residual=state, out=state, **options) is state
    np.testing.assert_array_equal(place.get(state), expected)


@on(*ALL)
@pytest.mark.parametrize("function", ["quantize", "sparsify"])
def test_the_quantisers_take_a_norm(place, function):
    x, gains = signs(5, K), integers(K, seed=2)
    found = getattr(fp8mm, function)(place.put(x), norm=RMSNorm(place.put(gains), 0))
    expected = getattr(reference, function)(x / 4 * gains)
    np.testing.assert_allclose(place.get(fp8mm.dequantize(found)), reference.dequantize(expected), rtol=1e-6)


@on(*MUTABLE)
@pytest.mark.parametrize("block", ["row", (8, 16)])
@pytest.mark.parametrize(
    "rule",
    [{}, {"input_scale": 0.5}, {"input_amax_limit": 1, "input_power_of_two": True}, {"weight_only": True}],
)
def test_rows_that_no_one_stride_spans_give_the_same_result(place, block, rule):
    q = reference.quantize(integers(N, K), block=block)
    w, whole = moved(place, Quantized(q.data, q.scale, block=block, **rule)), integers(3, 5, K)
    options = {"norm": RMSNorm(), "residual": place.put(integers(3, 2, N)), "batch_invariant": True}
    found = fp8mm.linear(place.put(whole)[:, 1:3], w, **options)
    np.testing.assert_array_equal(
        place.get(found), place.get(fp8mm.linear(place.put(whole[:, 1:3]), w, **options))
    )


def test_numpy_defaults_work():
    rng = np.random.default_rng(0)
    x, floats, bias = rng.normal(size=(6, K)), rng.normal(size=(2, N, K)), rng.normal(size=(2, N))
    single = [each.astype(np.float32) for each in (x, floats, bias)]
    found = fp8mm.grouped_linear(x, fp8mm.quantize(floats), np.array([2, 4]), bias)
    expected = fp8mm.grouped_linear(single[0], fp8mm.quantize(single[1]), np.int32([2, 4]), single[2])
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("library", [fp8mm, fp8mm.reference])
def test_numpys_whole_numbers_pass_for_floats(library):
    def results(dtype):
        x, bias, square, gains = (integers(*shape, dtype=dtype) for shape in [(5, K), (K,), (K, K), (5, 1)])
        w, shared = library.quantize(square), {"norm": fp8mm.RMSNorm(bias), "residual": x}
        experts, ids = fp8mm.stack([w]), np.zeros((5, 1), int)
        return [
            library.linear(x, w, bias, **shared),
            library.linear(x, w, weight_only=True),
            library.feed_forward(x, w, w, activation="relu", up_bias=bias, down_bias=bias, **shared),
            library.moe(x, experts, experts, ids, gains, activation="relu"),
            library.dequantize(library.sparsify(x)),
        ]

    for found, expected in zip(results(np.int64), results(np.float32), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("layout", ["shifted", "packed"])
def test_host_arrays_may_have_any_alignment(dtype, layout):
    def misaligned(array):
        if layout == "shifted":
            result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
        else:
            result = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])["value"]
        result[...] = array
        return result

    x, bias, residual, w = integers(5, K, dtype=dtype), integers(N, dtype=dtype), integers(5, N), weight(N, K)
    out = misaligned(np.zeros((5, N), np.float32))
    odd = Quantized(w.data, misaligned(w.scale))
    assert fp8mm.linear(misaligned(x), odd, misaligned(bias), residual=misaligned(residual), out=out) is out
    np.testing.assert_array_equal(out, fp8mm.linear(x, w, bias, residual=residual, out_dtype="float32"))


@on(*ALL)
def test_without_columns_the_result_is_the_bias_whatever_the_scales(place):
    w = Quantized(weight(N, 0).data, np.full((N, 1), -np.inf, np.float32))
    found = fp8mm.linear(place.put(integers(3, 0)), moved(place, w), place.put(integers(N)))
    np.testing.assert_array_equal(place.get(found), np.tile(integers(N), (3, 1)))


def test_weight_only_survives_copies_and_joins():
    w = weight(N, K, weight_only=True)
    copies = [pickle.loads(pickle.dumps(w)), copy.deepcopy(w), w.column_major(), w[1:], fp8mm.stack([w, w])]
    assert all(each.weight_only for each in copies)
    with pytest.raises(
        InvalidArgument, match=r"weights\[1\] has weight_only False, but weights\[0\] has True"
    ):
        fp8mm.concatenate([w, weight(N, K)])


@pytest.mark.parametrize("make", [fp8mm.quantize, fp8mm.sparsify])
def test_a_pickle_without_weight_only_opens(make):
    w = make(integers(N, K))
    del w.weight_only
    assert pickle.loads(pickle.dumps(w)).weight_only is False


def test_explain_gives_a_kernel_for_every_call():
    x, up, down, ids = integers(5, K), weight(EXPERTS, 2 * H, K), weight(EXPERTS, N, H), np.zeros((5, 2), int)
    kernel = fp8mm.explain(x, up, down=down, expert_ids=ids).splitlines()[0]
    shares = np.ones((5, 2))
    np.testing.assert_array_equal(
        fp8mm.moe(x, up, down, ids, shares, kernel=kernel), fp8mm.moe(x, up, down, ids, shares)
    )
    kernel = fp8mm.explain(x, up[0], down=down[0], activation="geglu", norm=RMSNorm()).splitlines()[0]
    assert set(kernel.split(",")) <= set(fp8mm.kernels("cpu"))


X, W, STACK = integers(4, K), weight(N, K), weight(EXPERTS, 2 * H, K)
IDS, SHARES, DOWNS = np.zeros((4, 2), np.int32), np.ones((4, 2), np.float32), weight(EXPERTS, N, H)


def block(**changes):
    arguments = {"x": X, "up": STACK[0], "down": DOWNS[0], "activation": "swiglu", **changes}
    return lambda out: fp8mm.feed_forward(**arguments, out=out)


def experts(**changes):
    arguments = {"x": X, "up": STACK, "down": DOWNS, "expert_ids": IDS, "expert_weights": SHARES, **changes}
    return lambda out: fp8mm.moe(**arguments, out=out)


def layer(x=X, w=W, **options):
    return lambda out: fp8mm.linear(x, w, **options, out=out)


MISTAKES = {
    "activation is 'relu', but norm is set too": layer(norm=RMSNorm(), activation="relu"),
    "norm is a str; pass fp8mm.RMSNorm": layer(norm="rms"),
    r"norm.weight is \[31\], but x is \[4, 32\]": layer(norm=RMSNorm(integers(31))),
    r"norm is RMSNorm\(eps=1e-06\), but x is already quantised": layer(weight(4, K), norm=RMSNorm()),
    "weight_only is True, but x is already quantised": layer(weight(4, K), weight_only=True),
    "weight_only is 'no'; pass True or False": layer(weight_only="no"),
    "output_activation is 'tanh'; pass .*'gelu_tanh'": layer(output_activation="tanh"),
    "w has 49 rows, but the output_activation geglu needs an even": layer(
        w=weight(49, K), output_activation="geglu"
    ),
    "x has 65 columns, but the activation geglu needs an even": layer(integers(4, 65), activation="geglu"),
    r"residual is \[24\], but the result is \[4, 24\]": layer(residual=integers(N)),
    "residual is int32": layer(residual=integers(4, N, dtype=np.int32)),
    "out overlaps residual": lambda out: fp8mm.linear(X, W, residual=out.base[1:], out=out),
    "overlaps residual": lambda out: fp8mm.linear(X, W, residual=out[::-1], out=out),
    "x is a Quantized, but feed_forward quantises": block(x=weight(4, K)),
    "down is a ndarray; pass fp8mm.quantize": block(down=X),
    r"down is \[24, 16\], but up is \[32, 32\], which gives 32 hidden": block(activation="relu"),
    "up has 33 rows, but the activation swiglu": block(up=weight(33, K)),
    r"up_bias is \[16\], but up has 32 rows": block(up_bias=integers(H)),
    "for a stack of experts, call moe": block(up=STACK),
    "pass as many experts in both": experts(down=DOWNS[:2]),
    "expert_ids is float32, but must be int32 or int64": experts(expert_ids=SHARES),
    r"expert_ids is \[3, 2\], but x is \[4, 32\]": experts(expert_ids=IDS[:3]),
    r"expert_weights is \[4, 1\], but expert_ids is \[4, 2\]": experts(expert_weights=SHARES[:, :1]),
    "expert_weights is None": experts(expert_weights=None),
    "residual and group_sizes belong to different functions": lambda out: fp8mm.explain(
        X, STACK, group_sizes=IDS[0], residual=out
    ),
    "sparse is given, but linear doesn't take it": lambda out: fp8mm.explain(X, W, sparse=True),
    "eps is -1; pass a finite number": lambda out: RMSNorm(eps=-1),
    "eps is above 1e308": lambda out: RMSNorm(eps=10**400),
    "scale is above 1e308": lambda out: fp8mm.quantize(X, scale=10**5000),
    "amax_limit is above 1e308": lambda out: fp8mm.quantize(X, amax_limit=10**400),
    "b_scale is above 1e308": lambda out: fp8mm.gemm(W.data[:4], W.data, 1, -(10**400), out=out),
    r"scale is 1e\+300, which is too large for float32": lambda out: Quantized(W.data, 1e300),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_writes_nothing(message):
    memory = np.full((5, N), 7, np.float16)
    with pytest.raises(InvalidArgument, match=message):
        MISTAKES[message](memory[:4])
    assert (memory == 7).all()
