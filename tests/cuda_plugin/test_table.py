"""The CUDA kernels' table and the choice among them, on described devices, so that no GPU is needed."""

import itertools
import math
import random
import re
from collections import Counter, namedtuple

import pytest

import fp8mm
from c.toolchain import CUDA_PLUGIN, REPOSITORY, SOURCES, compile_with_core, needs_cuda_plugin, run

pytestmark = needs_cuda_plugin

# `clusters` says how many clusters of 1 to 8 blocks run at once.
Gpu = namedtuple("Gpu", "architecture units shared_kb gb_per_s clusters", defaults=[(0,) * 8])
Kernel = namedtuple("Kernel", "name tile schedules")
Call = namedtuple("Call", "kind out m n k groups max_sms fast_accum batch_invariant")
Choice = namedtuple("Choice", "variant microseconds scratch_bytes")


def with_clusters(*properties):
    gpu = Gpu(*properties)
    return gpu._replace(clusters=tuple(gpu.units // size for size in range(1, 9)))


HOPPERS = {
    "H100 SXM": Gpu("sm90", 132, 227, 3350, (132, 66, 39, 30, 22, 17, 15, 15)),
    "H100 PCIe": Gpu("sm90", 114, 227, 2000, (114, 57, 36, 28, 21, 15, 14, 14)),
    "H100 slice": Gpu("sm90", 16, 227, 420, (16, 8, 5, 4, 3, 2, 2, 2)),
}
# With the family of mma kernels that serves each, and the one that large products get.
OTHERS = {
    "A100": (Gpu("sm80", 108, 163, 2039), "sm80", "sm80"),
    "A10": (Gpu("sm86", 72, 99, 600), "sm80", "sm80"),
    "RTX 3060": (Gpu("sm86", 28, 99, 360), "sm80", "sm80"),
    "L4": (Gpu("sm89", 58, 99, 300), "sm89", "sm89"),
    "RTX 4090": (Gpu("sm89", 128, 99, 1008), "sm89", "sm89"),
    "B200": (with_clusters("sm100", 148, 227, 7700), "sm89", "sm100"),
    "RTX 5090": (with_clusters("sm120", 170, 99, 1792), "sm89", "sm120"),
    "a later GPU": (with_clusters("sm130", 200, 227, 12000), "sm89", "sm89"),
}
HOPPER_FAMILIES = {
    "dense": "sm90_dense_",
    "e5m2_a": "sm90_dense_",
    "block": "sm90_block_",
    "grouped": "sm90_dense_",
    "grouped_block": "sm90_block_",
    "sparse_a": "sm90_sparse_a_",
    "sparse_b": "sm90_sparse_b_",
}
ROW_SCALED = ("dense", "e5m2_a", "grouped")
PIPELINED = (*ROW_SCALED, "block", "grouped_block", "weight_only")
FORMATS = ("e4m3", "e5m2")
OUTPUTS = ("bfloat16", "float16", "float32")
MAX_SMS = (0, 1, 2, 7, 16, 100, 1000)
BATCHES = (1, 2, 16, 17, 33, 64, 100, 128, 257, 1000, 4096, 50000)
# Up to one tile of the general kernel, a launch is all that any kernel costs.
TINY = 64
WIDEST_INVARIANT_SPLIT = 4


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    sources = (
        SOURCES / "kernel_table.cpp",
        *(REPOSITORY / "cpp" / "core" / name for name in ("choice.cpp", "lowering.cpp")),
    )
    program = compile_with_core(tmp_path_factory.mktemp("cuda") / "table", *sources, "-ldl")

    def ask(gpu, calls=()):
        """The kernels that run on this GPU, and each call with its choice."""
        lines = "".join(" ".join(map(str, call)) + "\n" for call in calls)
        output = run(
            program, CUDA_PLUGIN, fp8mm.__version__, *map(str, (*gpu[:-1], *gpu.clusters)), input=lines
        )
        table, answers = ([line.split() for line in part.splitlines()] for part in output.split("\n\n"))
        choices = [Choice(variant, float(time), int(scratch)) for variant, time, scratch in answers]
        kernels = [Kernel(name, tile, schedules) for name, tile, *schedules in table]
        return kernels, list(zip(calls, choices, strict=True))

    return ask


@pytest.fixture
def choose(ask):
    def choose(gpu, calls, family):
        kernels, choices = ask(gpu, calls)
        if not any(kernel.name.startswith(family) for kernel in kernels):
            pytest.skip(f"the plug-in was built without {family}")
        return choices

    return choose


def random_call(rng, kind, out, max_sms, batch_invariant):
    m, n, k = (round(2 ** rng.uniform(0, most)) for most in (15, 12, 12))
    groups = round(2 ** rng.uniform(0, 9)) if kind.startswith("grouped") else 0
    return Call(kind, out, m, 16 * n, 16 * k, groups, max_sms, rng.randrange(2), batch_invariant)


def random_calls(kind, count, batch_invariant=0):
    rng = random.Random(kind)
    options = [(out, max_sms) for out in OUTPUTS for max_sms in MAX_SMS]
    return [random_call(rng, kind, *each, batch_invariant) for each in options for _ in range(count)]


def plain_call(m, n, k):
    return Call("dense", "bfloat16", m, n, k, 0, 0, 0, 0)


def with_split(variant):
    """A pair of blocks doesn't split k."""
    return variant.replace("/pair", "/split1")


def tile_and_split(choice):
    tile = re.search(r"_(\d+)x(\d+)x(\d+)_", choice.variant).groups()
    return *map(int, tile), int(choice.variant.partition("/split")[2] or 1)


def test_the_hopper_table_stays_small_and_each_kernel_has_a_schedule(ask, choose):
    choose(HOPPERS["H100 SXM"], [], "sm90_block")
    kernels = [
        each
        for each in ask(HOPPERS["H100 SXM"])[0]
        if each.name.startswith(("sm90_dense", "sm90_block", "sm90_sparse"))
        and not each.name.endswith("_cutlass")  # Blackwell's, in a build that checks them on Hopper.
    ]
    assert all(any(each.name.startswith(family) for each in kernels) for family in HOPPER_FAMILIES.values())
    assert [kernel.name for kernel in kernels if not kernel.schedules] == []
    assert len({kernel.name for kernel in kernels}) == len(kernels)
    tile, count = Counter(kernel.tile for kernel in kernels).most_common(1)[0]
    assert count <= 4, tile


@pytest.mark.parametrize("gpu", HOPPERS)
@pytest.mark.parametrize("kind", HOPPER_FAMILIES)
def test_aligned_problems_get_a_hopper_kernel_without_scratch(choose, kind, gpu):
    for call, choice in choose(HOPPERS[gpu], random_calls(kind, 100), "sm90_block"):
        assert 0 < choice.microseconds < math.inf, (call, choice)
        assert choice.scratch_bytes == 0, (call, choice)
        if max(call.m, call.n, call.k) > TINY:
            assert choice.variant.startswith(HOPPER_FAMILIES[kind]), (call, choice)


@pytest.mark.parametrize("gpu", HOPPERS)
@pytest.mark.parametrize("kind", HOPPER_FAMILIES)
def test_a_batch_invariant_split_does_not_depend_on_m(choose, kind, gpu):
    calls = [call._replace(m=m) for call in random_calls(kind, 20, batch_invariant=1) for m in BATCHES]
    splits = {}
    for call, choice in choose(HOPPERS[gpu], calls, "sm90_block"):
        on_hopper = choice.variant.startswith(HOPPER_FAMILIES[kind])
        # Another family takes the call when max_sms is too small for the cluster that splits k.
        assert on_hopper or 0 < call.max_sms < WIDEST_INVARIANT_SPLIT, (call, choice)
        variant = with_split(choice.variant)
        split = variant.rpartition("x")[2] if on_hopper else re.sub(r"_\d+x\w+", "", variant)
        assert splits.setdefault(call._replace(m=None), split) == split, (call, choice)
    if kind == "dense":
        assert {"1", str(WIDEST_INVARIANT_SPLIT)} <= set(splits.values())


def forms():
    """Every pair of formats, kind of scale, layout and routing, as kernel_table.cpp reads them."""
    blocks = ("0,0", "1,0", "16,0", "128,128", "1,128", "64,64", "32,32", "3,96", "200,256", "1,32")
    scales = [*(f"float32,{block}" for block in blocks), "e8m0,1,32", "bfloat16,128,128"]
    inputs, layouts = (*FORMATS, "bfloat16", "float16"), ("row", "column", "unaligned", "unaligned_column")
    routings = ("single", "batch", "groups", "masked")
    return list(map(",".join, itertools.product(inputs, FORMATS, scales, layouts, routings)))


def form_call(form, m, n=4096, k=7168, batch_invariant=0):
    return Call(form, "bfloat16", m, n, k, 0 if "single" in form else 8, 0, 0, batch_invariant)


def test_no_format_takes_a_general_kernel_on_hopper(choose):
    calls = [form_call(form, m) for form in forms() for m in (1, 48, 300, 5000)]
    choices = choose(HOPPERS["H100 SXM"], calls, "sm90_registers")
    assert [(call, choice) for call, choice in choices if not choice.variant.startswith("sm90_")] == []


def test_decoding_on_hopper_copies_no_weights(choose):
    calls = [form_call(form, m) for form in forms() for m in (1, 16)]
    choices = choose(HOPPERS["H100 SXM"], calls, "sm90_registers")
    assert [(call, choice) for call, choice in choices if choice.scratch_bytes >= call.n * call.k] == []


@pytest.mark.parametrize("steps", ["bias,swiglu,residual", "bias,gelu,residual"])
def test_every_format_fuses_its_epilogue_on_hopper(choose, steps):
    """Without scratch no pass can run, neither to finish the result nor to copy the weights."""
    aligned = [form for form in forms() if "unaligned" not in form]
    calls = [
        form_call(f"{form},{steps},no_scratch", m)
        for form, m in zip(aligned, itertools.cycle((1, 48, 300, 1000, 5000)))
    ]
    choices = choose(HOPPERS["H100 SXM"], calls, "sm90_registers")
    assert [(call, choice) for call, choice in choices if not choice.variant.startswith("sm90_")] == []


@pytest.mark.parametrize("side", ["sparse_a", "sparse_b"])
def test_2_of_4_takes_a_sparse_kernel_in_every_pair_of_formats(choose, side):
    calls = [
        Call(f"{a},{b},float32,1,0,row,single,{side}", "bfloat16", m, 4096, 7168, 0, 0, *mode)
        for a, b, m, mode in itertools.product(FORMATS, FORMATS, BATCHES, ((0, 0), (1, 0), (0, 1)))
    ]
    for call, choice in choose(HOPPERS["H100 SXM"], calls, "sm90_sparse_a"):
        assert choice.variant.startswith(f"sm90_{side}") and choice.scratch_bytes == 0, (call, choice)


def test_mxfp8_widens_its_input_only_for_many_rows(choose):
    calls = [Call("plain_mx", "bfloat16", m, 5120, 3072, 0, 0, 0, each) for m in (8, 3000) for each in (0, 1)]
    for call, choice in choose(HOPPERS["H100 SXM"], calls, "sm90_registers"):
        assert ("bfloat16" in choice.variant) == (call.m > 8 and not call.batch_invariant), (call, choice)


def test_masked_mxfp8_groups_make_no_pass_over_their_capacity(choose):
    calls = [form_call("e4m3,e4m3,e8m0,1,32,row,masked", 3000)]
    ((_, choice),) = choose(HOPPERS["H100 SXM"], calls, "sm90_registers")
    assert choice.variant.startswith("sm90_registers") and choice.scratch_bytes == 0, choice


def test_weights_too_far_apart_for_tma_are_read_without_it(choose):
    calls = [form_call("bfloat16,e4m3,float32,1,0,row,batch", 300, 2**20, 2**20)]
    ((_, choice),) = choose(HOPPERS["H100 SXM"], calls, "sm90_registers")
    assert choice.variant.startswith("sm90_registers") and choice.scratch_bytes == 0, choice


@pytest.mark.parametrize(("steps", "n"), [("bias", 7000), ("bias,swiglu", 7008)])
def test_sparse_activations_copy_column_major_weights_only_in_slices(choose, steps, n):
    layers = ((28672, 4096), (4096, 14336), (128256, 8192), (n, 18432))
    form = f"e4m3,e4m3,float32,1,0,column,single,sparse_a,{steps}"
    calls = [
        Call(form, "bfloat16", m, n, k, 0, 0, *mode)
        for m, (n, k), mode in itertools.product((300, 1024, 9000), layers, ((0, 0), (1, 0), (0, 1)))
    ]
    for call, choice in choose(HOPPERS["H100 SXM"], calls, "sm90_sparse_a"):
        assert choice.variant.startswith("sm90_sparse_a") and choice.scratch_bytes < 26 << 20, (call, choice)


@pytest.mark.parametrize("k", [7168, 1031])
def test_batch_invariant_formats_keep_one_order_of_adding(choose, k):
    """A family's FP8 tiles add alike, but not its weight-only ones. A single row never needs a copy."""
    bare = [f"{form},no_scratch" for form in forms() if form.endswith("single")]
    calls = [
        form_call(form, m, k=k, batch_invariant=1) for form in forms()[::13] + bare[::5] for m in BATCHES
    ]
    ways = {}
    for call, choice in choose(HOPPERS["H100 SXM"], calls, "sm90_registers"):
        way = choice.variant
        if way.startswith("sm90_") and call.kind.startswith(("e4m3", "e5m2")):
            way = way.split("_")[1], re.findall(r"\d+", with_split(way))[-1]
        assert ways.setdefault(call.kind, way) == way, (call, choice)


@pytest.mark.parametrize("gpu", [HOPPERS["H100 SXM"], OTHERS["A100"][0]])
@pytest.mark.parametrize("a", ["e4m3", "bfloat16"])
@pytest.mark.parametrize("scales", ["float32,1,0", "float32,128,128"])
@pytest.mark.parametrize("scratch", ["", ",no_scratch"])
def test_one_unaligned_row_stays_in_the_family_that_several_get(choose, gpu, a, scales, scratch):
    """The weights' rows are padded to be aligned, so only the input may need a copy."""
    calls = [
        form_call(f"{a},e4m3,{scales},padded,single{scratch}", m, k=1031, batch_invariant=1) for m in BATCHES
    ]
    families = {choice.variant.split("_")[0] for _, choice in choose(gpu, calls, gpu.architecture)}
    assert families == {"general" if scratch else gpu.architecture}


@pytest.mark.parametrize("k", [2064, 2080])
def test_batch_invariant_copies_no_2_of_4_input(choose, k):
    """The format pads the rows of kept values, so they are aligned whatever k is."""
    calls = [Call("sparse_a", "bfloat16", m, 4096, k, 0, 0, 0, 1) for m in BATCHES]
    for call, choice in choose(HOPPERS["H100 SXM"], calls, "sm90_sparse_a"):
        assert choice.variant.startswith("sm90_sparse_a") and choice.scratch_bytes == 0, (call, choice)


@pytest.mark.parametrize("kind", ["dense", "sparse_a", "sparse_b"])
@pytest.mark.parametrize("n", [4096, 4099])
def test_batch_invariant_fuses_a_residual_for_every_m_or_for_none(choose, kind, n):
    """Only the pass that finishes a result needs scratch here."""
    calls = [Call(f"{kind}_finished", "bfloat16", m, n, 2048, 0, 0, 0, 1) for m in BATCHES]
    fused = {choice.scratch_bytes == 0 for _, choice in choose(HOPPERS["H100 SXM"], calls, "sm90_sparse_a")}
    assert fused == {kind != "sparse_a" or n % 8 == 0}


@pytest.mark.parametrize("name", OTHERS)
def test_a_gpu_is_offered_only_the_instructions_that_it_has(ask, choose, name):
    gpu, mma, best = OTHERS[name]
    choose(gpu, [], best)
    families = {kernel.name.partition("_")[0] for kernel in ask(gpu)[0]}
    assert families == {"general", "sm80", mma, best} | ({"selective"} if gpu.clusters[0] else set())


@pytest.mark.parametrize("name", OTHERS)
def test_every_kind_gets_a_kernel_and_dense_ones_a_pipelined_one(choose, name):
    gpu, mma, best = OTHERS[name]
    calls = [
        call for kind in (*HOPPER_FAMILIES, "weight_only", "selective") for call in random_calls(kind, 20)
    ]
    for call, choice in choose(gpu, calls, best):
        assert 0 < choice.microseconds < math.inf, (call, choice)
        if call.kind not in PIPELINED:
            assert choice.variant.startswith(("general", "selective")), (call, choice)
            assert ("selective" in choice.variant) == (call.kind == "selective"), (call, choice)
        # The further kinds have few tiles, and the general kernel's may fit a narrow problem better.
        elif min(call.n, call.k) > (2 if call.kind in ("dense", "grouped") else 16) * TINY:
            families = "sm80_weight_only" if call.kind == "weight_only" else (mma, best)
            assert choice.variant.startswith(families), (call, choice)


@pytest.mark.parametrize("name", OTHERS)
def test_large_products_get_a_large_tile_of_the_newest_family(choose, name):
    gpu, _, best = OTHERS[name]
    calls = [plain_call(m, n, k) for m in (8192, 9000) for n in (6144, 11008) for k in (1024, 8192)]
    for call, choice in choose(gpu, calls, best):
        m, n, _, split = tile_and_split(choice)
        assert choice.variant.startswith(best) and min(m, n) >= 64 and split == 1, (call, choice)


def layer_calls(scales, tokens):
    """A plain product and the two of a feed-forward block, alone and for experts."""
    return [
        Call(f"{part}_{scales}", "bfloat16", m, 4096, 4096, groups, 0, 0, 0)
        for part in ("plain", "up", "down")
        for groups in (0, 8)
        for m in tokens
    ]


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("scales", ["row", "block"])
def test_products_groups_and_feed_forward_take_the_gpus_own_kernels(choose, name, scales):
    gpu, mma, best = OTHERS[name]
    kind = "dense" if scales == "row" else scales
    for call, choice in choose(gpu, layer_calls(scales, (1, 64, 1000, 16384)), best):
        families = (best,) if call.m > 1000 else (mma, best)
        assert choice.variant.startswith(tuple(f"{family}_{kind}_" for family in families)), (call, choice)


@pytest.mark.parametrize("name", ["B200", "RTX 5090"])
def test_mxfp8_takes_blackwells_scaled_instructions(choose, name):
    gpu, _, best = OTHERS[name]
    for call, choice in choose(gpu, layer_calls("mx", (1, 64, 1000, 16384)), best):
        assert choice.variant.startswith(f"{best}_mx_"), (call, choice)


@pytest.mark.parametrize("name", OTHERS)
def test_decoding_keeps_enough_multiprocessors_busy(choose, name):
    gpu, _, best = OTHERS[name]
    calls = [plain_call(m, n, k) for m in (1, 16) for n in (512, 1280, 4096, 28672) for k in (8192, 28672)]
    for call, choice in choose(gpu, calls, best):
        m, n, _, split = tile_and_split(choice)
        assert math.ceil(call.n / n) * split >= gpu.units / 4, (call, choice)
        assert m <= 32 or choice.variant.startswith("sm100"), (call, choice)


def warps_along_k(variant):
    """How many warps of an Ampere or Ada kernel split k, according to the table that it was built from."""
    generation, kind, m, n, k = re.match(r"sm(\d+)_([a-z]+)_(\d+)x(\d+)x(\d+)", variant).groups()
    table = (REPOSITORY / "cpp/backends/cuda/sm80/CMakeLists.txt").read_text()
    lists = re.findall(rf"set\({kind}(?:_{generation})?\n(.*?)\n\)", table, re.DOTALL)
    return int(re.search(rf'"{m} +{n} +{k} +\d+ \d+ (\d+)', "".join(lists))[1])


@pytest.mark.parametrize("name", OTHERS)
def test_batch_invariant_calls_add_in_one_order(choose, name):
    gpu, mma, best = OTHERS[name]
    calls = [
        call._replace(m=m) for kind in PIPELINED[:-1] for call in random_calls(kind, 2, 1) for m in BATCHES
    ]
    for variant in {choice.variant for _, choice in choose(gpu, calls, best)}:
        assert variant.startswith(mma) and variant.endswith("/split1"), variant
        assert warps_along_k(variant) == 1, variant


def test_kernels_are_offered_only_where_their_shared_memory_fits(ask):
    def offered(shared_kb):
        gpu = OTHERS["A100"][0]._replace(shared_kb=shared_kb)
        kernels, choices = ask(gpu, random_calls("dense", 5))
        names = {kernel.name for kernel in kernels}
        assert {choice.variant.partition("/")[0] for _, choice in choices} <= names
        return names

    assert offered(32) < offered(64) < offered(99) == offered(227)
    assert all(name.startswith("general") for name in offered(32))
