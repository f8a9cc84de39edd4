"""Layers of several products: their operands, fp8mm's calls, and the rows that their result must hold."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fp8mm import reference
from fp8mm._blocks import Block
from fp8mm._check.description import Norm
from fp8mm._check.dtypes import Array, cast
from fp8mm.bench.check import check_layer, sample
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape, chosen_experts
from fp8mm.bench.timing import Work
from fp8mm.bench.workload import Workload, make_workload
from fp8mm.reference._activations import activate, prepare

_SAMPLED_TOKENS = 4
_FEWEST_LAYERS = 3  # One graph runs through this many copies of the weights, if there are as many.
_HIDDEN_ZEROS = 0.95  # As in a model that was trained with ReLU.


@dataclass(frozen=True, eq=False)
class Layers:
    """Calls that each read the result of the one before. `products` are their GEMMs, on FP8 inputs."""

    calls: Sequence[Workload]
    products: Sequence[Workload]
    _expected: dict[bool, Array] = field(default_factory=dict, init=False)

    @property
    def rotation(self) -> Rotation:
        return self.calls[0].rotation

    @property
    def flops(self) -> int:
        return sum(product.flops for product in self.products)

    @property
    def moved(self) -> int:
        """The bytes of the input, the result and the weights in use."""
        weights = sum(int(np.count_nonzero(each.sizes)) * each.b.rows * each.b.cols for each in self.products)
        return self.calls[0].a.nbytes + weights + self.calls[-1].d.nbytes

    def work(self, mode: str) -> Work:
        return self._in_sequence(self.calls, mode, self.check)

    def products_alone(self, mode: str) -> Work:
        fast = mode != "accurate"
        return self._in_sequence(self.products, mode, lambda: max(each.check(fast) for each in self.products))

    def _in_sequence(self, workloads: Sequence[Workload], mode: str, check: Callable[[], float]) -> Work:
        callers, kernels = zip(*(each.caller(mode) for each in workloads), strict=True)

        def call() -> None:
            turn = self.rotation.next_copy()
            for caller in callers:
                caller(turn)

        return Work(call, self.rotation, [each.d for each in workloads], check, kernel=",".join(kernels))

    def check(self, quantized: bool = True) -> float:
        """Checks the last result.

        The reference quantises at most the first input, as contenders differ later.
        """
        first, last = self.calls[0], self.calls[-1]
        rows = sample(first.a.rows, _SAMPLED_TOKENS)
        if quantized not in self._expected:
            values = {first.a.address: first.a.known_rows(rows).astype(np.float64)}
            for call in self.calls:
                y = _evaluate(
                    call, values[call.a.address][:, : call.a.cols], rows, quantized and call is first
                )
                values[call.d.address] = y + values[call.residual.address] if call.residual else y
            self._expected[quantized] = values[last.d.address]
        return check_layer(last.d, rows, self._expected[quantized])


def _evaluate(call: Workload, x: Array, rows: Array, quantized: bool) -> Array:
    """The call's result for these rows, whose input is `x`, without the residual."""
    y = prepare(x, call.norm and Norm(call.norm.weight.block, call.norm.eps), call.activation)
    if quantized:
        y = reference.dequantize(reference.quantize(y, **call.input_scaling))
    if call.down is None:
        return activate(_multiplied(y, call), call.output_activation)
    if call.expert_ids is None or call.expert_weights is None:
        return _multiplied(activate(_multiplied(y, call), call.output_activation), call.down)
    ids, weights = call.expert_ids.known_rows(rows), call.expert_weights.known_rows(rows)
    order, sizes = ids.argsort(axis=None), np.bincount(ids.ravel(), minlength=call.batch)
    hidden = activate(_multiplied(y[order // ids.shape[1]], call, sizes), call.output_activation)
    results = _multiplied(hidden, call.down, sizes)[order.argsort()].reshape(*ids.shape, -1)
    return np.asarray((results * weights[..., None]).sum(axis=1))


def _multiplied(x: Array, weights: Workload, sizes: Array | None = None) -> Array:
    """`x @ weights.T` for whole rows, which would take the host seconds.

    The device computes it, weight-only in float32, and a sample of that is compared with the reference.
    """
    rig = weights.rig
    product = Workload(
        Matrix.of(rig, x.astype(np.float32)),
        weights.b,
        None,
        weights.b_scale,
        b_block=weights.b_block,
        group_sizes=None if sizes is None else Matrix.of(rig, sizes[None]),
        weight_only=True,
        d=Matrix(rig, (len(x), weights.b.rows), "float32"),
        rotation=Rotation(),
    )
    work = product.work("accurate")
    work.call()
    work.check()
    return product.d.read_rows(np.arange(len(x))).astype(np.float64)


def decoder_layer(rig: Rig, shape: Shape, blocks: tuple[Block, Block]) -> Layers:
    """A Llama 3 layer without attention, for whose result the queries stand in.

    Keys and values are each a quarter as wide as the queries.
    """
    m, hidden, width = shape
    sides = [(width + width // 2, width), (width, width), (2 * hidden, width), (width, hidden)]
    rotation = Rotation.beyond_cache(rig, sum(n * k for n, k in sides))
    rotation.fewest_copies = max(rotation.fewest_copies, min(rotation.copies, _FEWEST_LAYERS))
    qkv, output, up, down = products = [_projection(rig, Shape(m, *each), blocks, rotation) for each in sides]
    first = qkv.from_floats(norm=_norm(rig, width, seed=5))
    second = output.from_floats(first.d.first_columns(width), residual=first.a)
    block = {"norm": _norm(rig, width, seed=6), "residual": second.d, "output_activation": "swiglu"}
    return Layers([first, second, up.from_floats(second.d, down=down, d=down.d, **block)], products)


def mixture(rig: Rig, shape: Shape, blocks: tuple[Block, Block], skewed: bool) -> Layers:
    """A mixture of experts with one copy of the weights.

    Each turn routes to experts that the last didn't use.
    """
    (m, hidden, width), (top, experts) = shape, chosen_experts(shape)
    generator = np.random.default_rng(experts)
    # Sorting with Gumbel noise draws without replacement. Skewed shares follow Zipf's law.
    scores = generator.gumbel(size=(m, experts)) - skewed * np.log(np.arange(1, experts + 1))
    used, ranks = np.unique(np.argsort(-scores)[:, :top].ravel(), return_inverse=True)
    turns = np.arange(math.ceil(experts / len(used)))[:, None]
    ids = generator.permutation(experts)[(ranks + turns * len(used)) % experts].astype(np.int32)
    sizes = np.stack([np.bincount(each, minlength=experts) for each in ids]).astype(np.int32)
    fits_cache = Rotation.beyond_cache(rig, 3 * experts * hidden * width).fewest_copies > 1
    rotation, group_sizes = Rotation(len(ids), len(ids), fits_cache), Matrix.in_turns(rig, sizes[:, None])
    up, down = (
        replace(
            _projection(rig, Shape(m * top, n, k), blocks, Rotation(), experts),
            group_sizes=group_sizes,
            rotation=rotation,
        )
        for n, k in ((2 * hidden, width), (width, hidden))
    )
    call = up.from_floats(
        Matrix(rig, (m, width), "bfloat16").randomize(seed=1),
        output_activation="swiglu",
        down=down,
        group_sizes=None,
        expert_ids=Matrix.in_turns(rig, ids.reshape(-1, m, top)),
        expert_weights=Matrix.of(rig, cast(generator.uniform(0.5, 1.5, (m, top)) / top, "float32")),
        d=Matrix(rig, (m, width), "bfloat16"),
    )
    return Layers([call], [up, down])


def squared_relu_block(rig: Rig, shape: Shape) -> Layers:
    """A block with squared ReLU. Its inputs have a positive mean and its weights a negative one.

    That makes most hidden values zero.
    """
    m, hidden, width = shape
    up = make_workload(rig, shape)
    down = make_workload(rig, Shape(m, width, hidden), rotation=up.rotation)
    # A sum has the mean -k * mean^2 and the variance k * (1 + 2 * mean^2).
    ratio = statistics.NormalDist().inv_cdf(_HIDDEN_ZEROS) ** 2 / width
    mean = math.sqrt(ratio + math.sqrt(ratio**2 + ratio))
    up.b.randomize(seed=2, mean=-mean)
    x = Matrix(rig, (m, width), "bfloat16").randomize(seed=1, mean=mean)
    return Layers([up.from_floats(x, output_activation="relu2", down=down, d=down.d)], [up, down])


def _projection(
    rig: Rig, shape: Shape, blocks: tuple[Block, Block], rotation: Rotation, experts: int = 0
) -> Workload:
    """A product whose results are about as large as its inputs."""
    return make_workload(rig, shape, experts=experts, rotation=rotation).scaled(*blocks, gain=shape.k**-0.5)


def _norm(rig: Rig, width: int, seed: int) -> Norm:
    return Norm(Matrix.of(rig, cast(np.random.default_rng(seed).uniform(0.5, 1.5, (1, width)), "bfloat16")))
