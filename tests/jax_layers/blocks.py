"""What grouped_linear, feed_forward and moe must give in any framework, with their gradients.

Each model is written out by hand, on operands that are rounded as the recipe says. A product's result is
often rounded to FP8 again, where an error of 1 in 30,000 can tip a value to the next code, a tenth away.
Hopper's sums err that much. So the models take such products from the device, check each against float64,
and do everything else in float64.
"""

import numpy as np

from fp8mm import Quantized, reference
from fp8mm._check.compare import assert_within
from fp8mm._check.gemm import CheckedGemm
from fp8mm._check.problem import Problem
from jax_layers.expected import normal, rounded

BLOCKS = {"row": ("row", "row"), "block": ((128, 128), (1, 128))}
ROWS, WIDTH, HIDDEN, EXPERTS = 150, 144, 136, 3


def small(*shape, seed=0):
    return normal(*shape, seed=seed) * np.float32(shape[-1] ** -0.5)


X, DY, RESIDUAL = (normal(ROWS, WIDTH, seed=seed) for seed in range(3))
UP, DOWN = small(EXPERTS, 2 * HIDDEN, WIDTH), small(EXPERTS, WIDTH, HIDDEN)
UP_BIAS, DOWN_BIAS = normal(EXPERTS, 2 * HIDDEN), normal(EXPERTS, WIDTH)
# Expert 0 has over 128 rows and expert 2 none. Some ids repeat, and some name no expert.
IDS = np.stack([np.where(np.arange(ROWS) % 25, 0, -1), np.resize([1, 0, EXPERTS, 1], ROWS)], 1).astype(
    np.int32
)
WEIGHTS = normal(ROWS, 2)


def assert_close(actual, expected, what):
    """A sum that differs in its last bits may round to the next FP8 value, but few do. Rounding an operand
    in another way, or not at all, changes a result by over 2.5% of its norm.
    """
    assert actual.shape == expected.shape, what
    size = np.sqrt(np.mean(expected**2))
    assert_within(actual, expected, 0.05 * abs(expected) + 0.15 * size, what)
    assert np.linalg.norm(actual - expected) <= 0.012 * np.linalg.norm(expected), what


def assert_all_close(actual, expected):
    for name in actual:
        assert_close(actual[name], expected[name], name)


def q(x, block):
    return rounded(x.astype(np.float32), block)


def quantized(x, block):
    return reference.quantize(x.astype(np.float32), block=block)


def product(device, a, b):
    """`a @ b.T` for two Quantized, as the device sums it."""
    scales = [each.scale.ravel() if each.block == "row" else each.scale for each in (a, b)]
    blocks = {
        f"{name}_block": None if each.block == "row" else each.block for name, each in (("a", a), ("b", b))
    }
    return CheckedGemm(device, Problem(a.data, b.data, *scales, **blocks, accuracy="any")).check()


def grouped(device, x, w, bias, owners, recipe="row", frozen=False):
    """Row i meets expert owners[i]. Returns the result, and a function from its gradient to the others."""
    weights, rows = BLOCKS[recipe]
    groups = [owners == expert for expert in range(len(w))]
    y = np.zeros((len(x), w.shape[1]))
    used = [(expert, own) for expert, own in enumerate(groups) if own.any()]
    for expert, own in used:
        y[own] = product(device, quantized(x[own], rows), quantized(w[expert], weights))
        y[own] += 0 if bias is None else bias[expert]

    def columns(matrix, own):
        # Row scales span the rows of all experts, and blocks start anew for each.
        return (
            q((matrix * np.any(groups, 0)[:, None]).T, rows)[:, own]
            if rows == "row"
            else q(matrix[own].T, rows)
        )

    def backward(dy):
        dx = np.zeros(x.shape)
        for expert, own in used:
            a, b = dy[own], quantized(w[expert].T, weights)
            if frozen and recipe == "row":
                stored = quantized(w[expert], weights)
                a, b = a * stored.scale.T, Quantized(stored.data.T.copy(), np.ones_like(b.scale))
            dx[own] = product(device, quantized(a, rows), b)
        dw = np.stack([columns(dy, own) @ columns(x, own).T for own in groups])
        return dx, dw, np.stack([dy[own].sum(0) for own in groups])

    return y, backward


def swiglu(x):
    gate, up = np.hsplit(x, 2)
    sigmoid = 1 / (1 + np.exp(-gate))
    slopes = np.hstack([up * sigmoid * (1 + gate * (1 - sigmoid)), gate * sigmoid])
    return gate * sigmoid * up, lambda dy: np.tile(dy, 2) * slopes


def mixture(device, ids, weights, biases=False, **options):
    """The result on this file's arrays, and the gradients."""
    top, owners = ids.shape[1], ids.ravel()
    z, through_up = grouped(device, X.repeat(top, 0), UP, UP_BIAS if biases else None, owners, **options)
    hidden, through_swiglu = swiglu(z)
    each, through_down = grouped(device, hidden, DOWN, DOWN_BIAS if biases else None, owners, **options)
    each = each.reshape(ROWS, top, -1)
    dhidden, ddown, ddown_bias = through_down((DY[:, None] * weights[..., None]).reshape(ROWS * top, -1))
    dx, dup, dup_bias = through_up(through_swiglu(dhidden))
    return {
        "y": (each * weights[..., None]).sum(1) + RESIDUAL,
        "x": dx.reshape(ROWS, top, -1).sum(1),
        "up": dup,
        "down": ddown,
        "up_bias": dup_bias,
        "down_bias": ddown_bias,
        "expert_weights": (each * DY[:, None]).sum(2),
        "residual": DY,
    }


def case(device, call, recipe="row", biases=False, frozen=False):
    """The arrays with gradients, those without, the options, the result's gradient, and what must come."""
    arrays, fixed, options, dy = {"x": X}, {}, {"recipe": recipe}, DY
    if call in ("moe", "feed_forward"):
        arrays |= {"up": UP, "down": DOWN, "residual": RESIDUAL}
        arrays |= {"up_bias": UP_BIAS, "down_bias": DOWN_BIAS} if biases else {}
        options["activation"] = "swiglu"
    if call == "moe":
        arrays["expert_weights"], fixed["expert_ids"] = WEIGHTS, IDS
        expected = mixture(device, IDS, WEIGHTS, biases, recipe=recipe, frozen=frozen)
    elif call == "feed_forward":
        expected = mixture(
            device, np.zeros((ROWS, 1), int), np.ones((ROWS, 1)), biases, recipe=recipe, frozen=frozen
        )
        for name in arrays.keys() - {"x", "residual"}:
            arrays[name], expected[name] = arrays[name][0], expected[name][0]
    else:
        arrays |= {"w": UP, "bias": UP_BIAS} if biases else {"w": UP}
        options["output_activation"] = "swiglu"
        if call == "masked":
            sizes, leading = [60, -1, 7], (EXPERTS, ROWS // EXPERTS)
            owners = np.repeat([0, -1, 2, -1], [50, 50, 7, 43])
        else:
            sizes, leading, owners = [130, 0, 9], (ROWS,), np.repeat([0, 2, -1], [130, 9, 11])
        z, backward = grouped(device, X, UP, arrays.get("bias"), owners, recipe, frozen)
        y, through_swiglu = swiglu(z)
        dx, dw, dbias = backward(through_swiglu(DY[:, :HIDDEN]))
        arrays["x"], dy, y, dx = (each.reshape(*leading, -1) for each in (X, DY[:, :HIDDEN], y, dx))
        fixed["group_sizes"], expected = np.int32(sizes), {"y": y, "x": dx, "w": dw, "bias": dbias}
    for name in arrays.keys() & {"w", "up", "down"} if frozen else ():
        fixed[name] = reference.quantize(arrays.pop(name), block=BLOCKS[recipe][0])
    return arrays, fixed, options, dy, expected


def function_of(module, call):
    return getattr(module, call if call in ("moe", "feed_forward") else "grouped_linear")
