"""The checks that rest on the interpreter can fail."""

import pytest

import fp8mm
from fp8mm._check.gemm import CheckedGemm
from fp8mm._library import ffi
from fp8mm._runtime import open_runtime
from hip.harness import GFX942, native_problem


def test_swapped_scales_are_found(stand_in, gpu, any_ck):
    """The last schedule splits k if any does, and then the kernel that adds the parts applies row scales."""
    ck, kind = any_ck, "thin_blocks" if "block" in any_ck.name else "rows"
    gemm = CheckedGemm(gpu, native_problem(gpu, 24, 24, 2 * ck.tile_k + 16, kind=kind))
    a_scale, b_scale = (gemm.inputs[name].address for name in ("a_scale", "b_scale"))

    def swap(launch):
        for i, word in enumerate(launch.arguments[: launch.argument_bytes // 8]):
            launch.arguments[i] = {a_scale: b_scale, b_scale: a_scale}.get(word, word)

    for variant in {ck.variants[0], ck.variants[-1]}:
        gemm.check(kernel=variant)
        with stand_in.observing(swap), pytest.raises(AssertionError, match="are wrong"):
            gemm.check(kernel=variant)


@pytest.mark.parametrize("name", ["a", "b", "a_scale", "b_scale", "bias", "d"])
def test_an_array_that_is_one_byte_short_is_found(ck, name):
    problem = native_problem(GFX942, 5, 24, 64)
    gemm = CheckedGemm(GFX942, problem)
    memory = open_runtime(GFX942).allocate((problem.arrays | {"d": problem.expected})[name].nbytes - 1)
    gemm.fields[name].get("values", gemm.fields[name])["data"] = ffi.cast("void*", memory.address)
    with pytest.raises(fp8mm.Error, match="out of bounds"):
        gemm.run(kernel=ck.name)


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [
        ("v_add_f32_e32 v0, v1, v2", None),
        ("v_sin_f32_e32 v0, v1", "unknown instruction v_sin_f32"),
        ("v_add_f32_e64 v0, v1, v2 mul:2", "unknown modifier mul"),
        ("v_add_f32_e32 v0, ttmp1, v2", "unknown modifier ttmp1"),
        ("ds_write_b8 v0, v1", None),
        ("ds_write_b16 v0, v1", "out of bounds, at byte 63 of LDS"),
        ("global_load_dword v1, v0, s[0:1]", "out of bounds"),
        ("s_branch 9", "left the program"),
    ],
)
def test_faults(stand_in, instruction, fault):
    found = stand_in.fault_of(instruction, lds_bytes=64)
    assert found is None if fault is None else fault in found


READ, WRITE, ATOMIC = "ds_read_b32 v2, v1", "ds_write_b32 v1, v0", "ds_max_u32 v1, v0"


@pytest.mark.parametrize("second", [READ, WRITE, ATOMIC])
@pytest.mark.parametrize("first", [READ, WRITE, ATOMIC])
def test_a_missing_barrier_is_found(stand_in, first, second):
    """Two waves use one word in turn."""

    def in_wave(index, instruction):
        return (
            f"v_cmp_eq_u32_e32 vcc, {64 * index}, v0",
            "s_mov_b64 exec, vcc",
            instruction,
            "s_mov_b64 exec, -1",
        )

    def fault(between):
        listing = "v_mov_b32_e32 v1, 8", *in_wave(0, first), between, *in_wave(1, second)
        return stand_in.fault_of(*listing, lds_bytes=16, waves=2)

    assert fault("s_barrier") is None
    race = f"two waves race, at byte 8 of LDS, in {second}"
    assert fault("s_nop 0") == (None if first == second != WRITE else race)
