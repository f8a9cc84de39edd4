"""Products with a 2:4 operand."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fp8mm
from fp8mm._check import calls
from fp8mm._check.dtypes import FLOATS, cast
from fp8mm._check.gemm import CheckedGemm, Gemm
from fp8mm._check.layers import make_layer
from fp8mm._check.packing import PAIRS
from fp8mm._check.placement import COLUMN_MAJOR, PADDED_COLUMNS, REVERSED, SCATTERED, Layout
from fp8mm._check.problems import make_problem, unscaled
from fp8mm._check.quantizing import make_rows
from support.fast_paths import has_hopper_kernels
from support.variations import all_arrays_in

each_side = pytest.mark.parametrize("kind", ["sparse_a", "sparse_b"])


@each_side
@pytest.mark.parametrize("k", [1, 2, 3, 5, 6, 63, 65, 127, 129, 160, 255, 257, 383])
def test_k_is_padded_inside_the_format(device, kind, k):
    """The dense operand has no padding to read: NaN or an unmapped page follows its rows."""
    problem = make_problem(70, 72, k, kind=kind)
    dense = "b" if kind == "sparse_a" else "a"
    for layout in (Layout(align=16), Layout(guard="end")):
        CheckedGemm(device, problem, **{dense: layout}).check()


@each_side
def test_every_pair_in_every_place(device, kind):
    """Against the identity, the product is the 2:4 matrix itself."""
    k = 384
    matrix = np.zeros((130, k // 4, 4))
    choices = np.random.default_rng(0).integers(len(PAIRS), size=matrix.shape[:2])
    np.put_along_axis(matrix, np.array(PAIRS)[choices], np.array([1.0, -2.0]), axis=-1)
    matrix = matrix.reshape(-1, k)
    operands = [cast(matrix, "e4m3"), cast(np.eye(k), "e4m3")][:: 1 if kind == "sparse_a" else -1]
    d = Gemm(device, unscaled(*operands, kind)).run()
    assert np.array_equal(d if kind == "sparse_a" else d.T, matrix)


@each_side
@pytest.mark.parametrize("size", [8, 128, 264])
def test_the_bias_runs_along_n_when_m_equals_n(device, kind, size):
    problem = make_problem(size, size, 160, kind=kind)
    problem = replace(
        problem, bias=np.arange(size, dtype=np.float32), **{kind[-1]: cast(np.zeros((size, 160)), "e4m3")}
    )
    assert np.array_equal(Gemm(device, problem).run(), np.tile(problem.bias, (size, 1)))


@pytest.mark.parametrize(
    "shape", [(1, 136, 272), (70, 77, 1031), (520, 1040, 1040), (1030, 528, 1000)], ids=str
)
def test_column_major_weights_beside_sparse_activations(device, shape):
    for out_dtype, layout in zip(FLOATS, (PADDED_COLUMNS, COLUMN_MAJOR, PADDED_COLUMNS), strict=True):
        gemm = CheckedGemm(device, make_problem(*shape, kind="sparse_a", out_dtype=out_dtype), b=layout)
        fast_accum = out_dtype == "bfloat16"
        if has_hopper_kernels(device) and shape[0] > 512:
            assert gemm.chosen_kernel(fast_accum=fast_accum).startswith("sm90_sparse_a")
        gemm.check(fast_accum=fast_accum)
    gemm.check(scratch=None)


@pytest.mark.edge
@pytest.mark.parametrize("n", [768, 1000, 1008])
def test_column_major_weights_go_through_scratch_in_slices(device, n):
    """The scratch holds only a part of the weights. Unless n is 768, the last slice is a short one."""
    if not has_hopper_kernels(device):
        pytest.skip("only Hopper's 2:4 kernels need a copy")
    m, k, scratch = 130, 1040, 600_000
    problem = make_problem(m, n, k, kind="sparse_a", out_dtype="bfloat16")
    layer = make_layer(problem, residual_dtype="bfloat16", output_activation="relu2")
    awkward = {"d": REVERSED, "b_scale": REVERSED, "bias": SCATTERED}
    tensor_scaled = make_problem(m, n, k, kind="sparse_a", blocks=("row", "tensor"), bias_dtype=None)
    cases = [(problem, {}), (problem, awkward), (tensor_scaled, {}), (layer, {})]
    if n % 16 == 0:  # Otherwise a pass applies the gate, which takes more scratch.
        narrow = make_problem(
            m, n, k, kind="sparse_a", scale_dtypes=("float32", "e8m0"), bias_dtype="float16"
        )
        gated = [
            make_layer(each, residual_dtype=each.out_dtype, output_activation="swiglu")
            for each in (problem, narrow, tensor_scaled)
        ]
        backwards = {"b_scale": REVERSED, "bias": SCATTERED}
        guarded = dict.fromkeys(("b_scale", "bias"), Layout(guard="end"))
        cases += itertools.product(gated, ({}, backwards, guarded))
    assert scratch < n * k
    for (each, layouts), kernel in itertools.product(cases, fp8mm.kernels(device)):
        if kernel.startswith("sm90_sparse_a"):
            gemm = CheckedGemm(device, each, b=PADDED_COLUMNS, **layouts)
            gemm.check(scratch=scratch, kernel=kernel, fast_accum=True)


@each_side
def test_the_gemm_reads_what_sparsify_writes(device, kind):
    side = kind[-1]
    values, meta, scale = calls.sparsify(device, make_rows(137, 413), activation="relu")
    codes = cast(calls.dequantize(device, values, np.ones((), "f4"), "float32", meta=meta, cols=413), "e4m3")
    problem = replace(
        make_problem(137, 137, 413, "normal", kind), **{side: codes, f"{side}_scale": scale[:, 0]}
    )
    problem.arrays.update({side: values, f"{side}_meta": meta})
    CheckedGemm(device, problem).check()


def corrupt(meta):
    rng = np.random.default_rng(0)
    return [
        rng.integers(0, 256, meta.shape, np.uint8),
        *(np.full_like(meta, byte) for byte in (0, 0xEE, 0xFF)),
    ]


@pytest.mark.edge
@each_side
@pytest.mark.parametrize("shape", [(1, 5, 1), (3, 24, 6), (130, 136, 144)], ids=str)
def test_corrupt_metadata_causes_no_access_out_of_bounds(device, kind, shape):
    """The result is unspecified, but only d's elements change, and the next call is right."""
    name = f"{kind[-1]}_meta"
    problem = make_problem(*shape, kind=kind)
    for meta, guard in zip(corrupt(problem.arrays[name]), itertools.cycle(("end", "start", "end"))):
        broken = replace(problem)
        broken.arrays[name] = meta
        layouts = all_arrays_in(problem, Layout(guard=guard))
        assert Gemm(device, broken, **layouts).run().shape == shape[:2]
        Gemm(device, broken, **layouts | {"b": Layout(column_major=True, guard=guard)}).run()
    CheckedGemm(device, problem).check()


@pytest.mark.edge
@pytest.mark.parametrize("cols", [1, 6, 144])
def test_dequantizing_corrupt_metadata_writes_only_its_output(device, cols):
    problem = make_problem(5, 1, cols, kind="sparse_a")
    layouts = dict.fromkeys(("q", "meta", "x"), Layout(guard="end"))
    for meta in corrupt(problem.arrays["a_meta"]):
        for placing in (layouts, {"x": Layout(pad=4)}):
            x = calls.dequantize(
                device, problem.arrays["a"], problem.a_scale, "float32", placing, meta=meta, cols=cols
            )
            assert x.shape == (5, cols)


@pytest.mark.parametrize(
    ("kind", "field", "donor", "word"),
    [
        ("sparse_a", "b_meta", "sparse_b", "meta"),
        ("sparse_b", "batch", "batched_rows", "batch"),
        ("sparse_a", "b_scale", "blocks", "b_scale"),
        ("selective", "a_meta", "sparse_a", "(?i)selective"),
        ("selective", "b_scale", "blocks", "b_scale"),
        ("selective", "b", "rows", "column.major"),
    ],
)
def test_features_that_exclude_each_other(device, kind, field, donor, word):
    gemm, other = (Gemm(device, make_problem(136, 136, 272, kind=name)) for name in (kind, donor))
    gemm.fields[field] = other.fields[field]
    with pytest.raises((fp8mm.InvalidArgument, fp8mm.Unsupported), match=word):
        gemm.run(scratch=None)
