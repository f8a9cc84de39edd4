"""The Hopper kernels' table and the choice among them, on described devices, so that no GPU is needed."""

import math
import random
from collections import Counter, namedtuple

import pytest

import fp8mm
from c.toolchain import CUDA_PLUGIN, REPOSITORY, SOURCES, compile_with_core, needs_cuda_plugin, run

pytestmark = needs_cuda_plugin

# By multiprocessors: how many clusters of 1 to 8 blocks run at once. The first is an H100 SXM's.
CLUSTERS = {
    132: (132, 66, 39, 30, 22, 17, 15, 15),
    114: (114, 57, 36, 28, 21, 15, 14, 14),
    16: (16, 8, 5, 4, 3, 2, 2, 2),
}
FAMILIES = {
    "dense": "sm90_dense_",
    "e5m2_a": "sm90_dense_",
    "block": "sm90_block_",
    "grouped": "sm90_dense_",
    "grouped_block": "sm90_block_",
    "sparse_a": "sm90_sparse_a_",
    "sparse_b": "sm90_sparse_b_",
}
OUTPUTS = ("bfloat16", "float16", "float32")
MAX_SMS = (0, 1, 2, 7, 16, 100, 1000)
# Up to one tile of the general kernel, a launch is all that any kernel costs.
TINY = 64
WIDEST_INVARIANT_SPLIT = 4

Kernel = namedtuple("Kernel", "name tile schedules")
Call = namedtuple("Call", "kind out m n k groups max_sms fast_accum batch_invariant")
Choice = namedtuple("Choice", "variant microseconds scratch_bytes")


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    program = tmp_path_factory.mktemp("hopper") / "hopper_table"
    sources = SOURCES / "hopper_table.cpp", REPOSITORY / "cpp" / "core" / "choice.cpp"
    return compile_with_core(program, *sources, "-ldl"), CUDA_PLUGIN, fp8mm.__version__


@pytest.fixture(scope="module")
def kernels(command):
    rows = [line.split() for line in run(*command).splitlines()]
    return [Kernel(name, tile, schedules) for name, tile, *schedules in rows if name.startswith("sm90_")]


def choose(command, units, calls):
    lines = "".join(" ".join(map(str, call)) + "\n" for call in calls)
    output = run(*command, *map(str, (units, *CLUSTERS[units])), input=lines)
    rows = [line.split() for line in output.splitlines()]
    choices = [Choice(variant, float(time), int(scratch)) for variant, time, scratch in rows]
    return list(zip(calls, choices, strict=True))


def random_call(rng, kind, out, max_sms, batch_invariant):
    m, n, k = (round(2 ** rng.uniform(0, most)) for most in (15, 12, 12))
    groups = round(2 ** rng.uniform(0, 9)) if kind.startswith("grouped") else 0
    return Call(kind, out, m, 16 * n, 16 * k, groups, max_sms, rng.randrange(2), batch_invariant)


def random_calls(kind, count, batch_invariant=0):
    rng = random.Random(kind)
    options = [(out, max_sms) for out in OUTPUTS for max_sms in MAX_SMS]
    return [random_call(rng, kind, *each, batch_invariant) for each in options for _ in range(count)]


def test_every_kernel_has_a_schedule(kernels):
    assert all(any(kernel.name.startswith(family) for kernel in kernels) for family in FAMILIES.values())
    assert [kernel.name for kernel in kernels if not kernel.schedules] == []


def test_the_table_stays_small(kernels):
    assert len({kernel.name for kernel in kernels}) == len(kernels) <= 40
    tile, count = Counter(kernel.tile for kernel in kernels).most_common(1)[0]
    assert count <= 4, tile


def test_the_plugin_stays_small():
    assert CUDA_PLUGIN.stat().st_size <= 15_000_000


@pytest.mark.parametrize("units", CLUSTERS)
@pytest.mark.parametrize("kind", FAMILIES)
def test_aligned_problems_get_a_hopper_kernel_without_scratch(command, kind, units):
    for call, choice in choose(command, units, random_calls(kind, 100)):
        assert 0 < choice.microseconds < math.inf, (call, choice)
        assert choice.scratch_bytes == 0, (call, choice)
        if max(call.m, call.n, call.k) > TINY:
            assert choice.variant.startswith(FAMILIES[kind]), (call, choice)


@pytest.mark.parametrize("units", CLUSTERS)
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_batch_invariant_split_does_not_depend_on_m(command, kind, units):
    batches = (1, 2, 16, 17, 33, 64, 100, 128, 257, 1000, 4096, 50000)
    calls = [call._replace(m=m) for call in random_calls(kind, 20, batch_invariant=1) for m in batches]
    splits = {}
    for call, choice in choose(command, units, calls):
        on_hopper = choice.variant.startswith(FAMILIES[kind])
        # Only the general kernel is left when max_sms is too small for the cluster that splits k.
        assert on_hopper or 0 < call.max_sms < WIDEST_INVARIANT_SPLIT, (call, choice)
        split = choice.variant.rpartition("x")[2] if on_hopper else choice.variant
        assert splits.setdefault(call._replace(m=None), split) == split, (call, choice)
    if kind == "dense":
        assert {"1", str(WIDEST_INVARIANT_SPLIT)} <= set(splits.values())
