"""What only the CPU has: its two settings, its threads, and the caller's floating-point mode.

The settings are read once, so each case runs in a process of its own.
"""

import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

X86 = platform.machine() == "x86_64"
INSTRUCTION_SETS = ["portable", "avx2", "avx512", "amx"] if X86 else ["portable", "neon"]

PRELUDE = """
import hashlib, os, time
import numpy as np
import fp8mm
from fp8mm._library import device_info

random = np.random.default_rng(0)
x, weight = random.standard_normal((300, 1100), np.float32), random.standard_normal((700, 1100), np.float32)

def digest(*arrays):
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()

def quantized():
    arrays = []
    for options in ({}, {"block": "tensor", "format": "e5m2"}, {"activation": "swiglu"},
                    {"block": (128, 128)}, {"block": (400, 600)}):
        q = fp8mm.quantize(weight, **options)
        arrays += [q.data, q.scale, fp8mm.dequantize(q), fp8mm.dequantize(q, "float16")]
    sparse = fp8mm.sparsify(weight, activation="swiglu")
    return digest(*arrays, sparse.values, sparse.meta, sparse.scale, fp8mm.dequantize(sparse))

def multiplied(kernel=None):
    w, linear = fp8mm.quantize(weight), fp8mm.linear
    if kernel and kernel.endswith("selective"):
        w, linear = w.column_major(), fp8mm.selective_linear
    return digest(*(linear(x[:m], w, weight[:, 0], kernel=kernel) for m in (1, 3, 7, 9, 16, 40, 300)))

def other_kinds():
    experts, sizes = weight.reshape(4, 175, 1100), np.array([3, 0, 280, 9], np.int32)
    results = [fp8mm.linear(x[:40], fp8mm.sparsify(weight))]
    for block in ("row", (128, 128), (5, 100)):
        w = fp8mm.quantize(experts, block=block)
        results += [fp8mm.grouped_linear(x, w, sizes), fp8mm.linear(x[:24].reshape(4, 6, 1100), w)]
    return digest(*results)

def threads():
    return len(os.listdir("/proc/self/task"))
"""


def run(code, threads="", isa=""):
    settings = {"FP8MM_NUM_THREADS": str(threads), "FP8MM_CPU_ISA": isa, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def best_instruction_set():
    if not X86:
        return "neon"
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if {"avx512vbmi", "avx512bw"} <= flags:
        return "amx" if "amx_bf16" in flags else "avx512"
    return "avx2" if {"avx2", "fma", "f16c"} <= flags else "portable"


@pytest.fixture(scope="module")
def best():
    return run("print(device_info('cpu').architecture)")


def test_the_default_instruction_set_is_the_best(best):
    expected = best_instruction_set()
    # A sandbox may refuse the tile registers of a CPU that has them.
    assert best in ((expected, "avx512") if expected == "amx" else (expected,))


@pytest.mark.parametrize("cap", INSTRUCTION_SETS)
def test_the_cap_bounds_the_kernels_and_the_choice(cap, best):
    allowed = INSTRUCTION_SETS[: min(INSTRUCTION_SETS.index(cap), INSTRUCTION_SETS.index(best)) + 1]
    code = """
        print(device_info("cpu").architecture, fp8mm.explain(x, fp8mm.quantize(weight)).split()[0])
        print(*fp8mm.kernels("cpu"))
    """
    architecture, chosen, *kernels = run(code, isa=cap).split()
    assert architecture == allowed[-1]
    assert chosen.startswith(architecture) and chosen.endswith("packed")
    assert {name.split("_")[0] for name in kernels} == set(allowed)


def test_one_row_takes_a_streaming_kernel():
    assert run("print(fp8mm.explain(x[:1], fp8mm.quantize(weight)).split()[0])").endswith("stream")


def test_every_instruction_set_quantizes_to_the_same_bytes():
    assert len({run("print(quantized())", isa=isa) for isa in INSTRUCTION_SETS}) == 1


@pytest.mark.parametrize(
    ("setting", "name", "value"),
    [("threads", "FP8MM_NUM_THREADS", value) for value in ("0", "-2", "two", "2.5", "1025", "99999999999")]
    + [("isa", "FP8MM_CPU_ISA", value) for value in ("sse", "neon" if X86 else "avx2")],
)
def test_a_bad_setting_is_named(setting, name, value):
    code = """
        for _ in range(2):
            try:
                fp8mm.quantize(x)
            except fp8mm.InvalidArgument as error:
                print(error)
    """
    assert run(code, **{setting: value}).count(f'{name} is "{value}"') == 2


def test_the_default_thread_count_follows_the_affinity():
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(device_info("cpu").units)
    """
    assert run(code) == "1"


@pytest.mark.parametrize("count", [1, 3])
def test_threads_start_on_demand_and_no_more_than_asked(count):
    code = """
        before = threads()
        fp8mm.linear(x[:2, :64], fp8mm.quantize(weight[:8, :64]))
        small = threads()
        multiplied()
        print(small - before, threads() - before)
    """
    assert run(code, threads=count) == f"0 {count - 1}"


def test_results_do_not_depend_on_the_thread_count():
    code = "print(quantized(), multiplied(), other_kinds(), *map(multiplied, fp8mm.kernels('cpu')))"
    assert len({run(code, threads=count) for count in (1, 2, 3, 17)}) == 1


def test_many_callers_share_the_pool():
    code = """
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(6) as callers:
            results = set(callers.map(lambda _: quantized() + multiplied(), range(12)))
        assert results == {quantized() + multiplied()}
    """
    run(code, threads=4)


def test_a_child_forked_during_a_call_has_threads_of_its_own():
    code = """
        import signal, threading

        def keep_busy():
            while True:
                multiplied()

        expected = multiplied()
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(0 if multiplied() == expected and threads() == 3 else 1)
            assert os.waitpid(child, 0)[1] == 0
    """
    run(code, threads=3)


def test_idle_threads_use_no_cpu():
    code = """
        multiplied()
        time.sleep(0.2)
        start = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - start)
    """
    assert float(run(code, threads=4)) < 0.02


@pytest.mark.skipif(not X86 or platform.libc_ver()[0] != "glibc", reason="sets MXCSR through glibc's fenv_t")
@pytest.mark.parametrize("count", [1, 3])
def test_the_callers_floating_point_mode_is_ignored_and_kept(count):
    code = """
        import ctypes

        weight[::2] *= 1e-38  # Subnormal inputs, scales at their floor, and subnormal results.
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(mode)
        mode[7] |= {bits}
        libm.fesetenv(mode)
        print(quantized(), multiplied())
        libm.fegetenv(mode)
        assert mode[7] & {bits} == {bits}
    """
    toward_zero, flush_to_zero, denormals_are_zero = 0x6000, 0x8000, 0x40
    changed = run(code.format(bits=toward_zero | flush_to_zero | denormals_are_zero), threads=count)
    assert changed == run(code.format(bits=0), threads=count)


def test_without_memory_for_packing_nothing_is_written():
    code = """
        import resource

        # Repeated rows, so that no large block has been freed for the allocator to hand out again.
        a = np.broadcast_to(fp8mm.quantize(x[:1]).data, (1024, 1100))
        scale, out = np.ones(1, np.float32), np.full((1024, 1024), 7, np.float32)
        fp8mm.gemm(a[:1], a[:1], scale, scale)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 128 * 1024, limits[1]))
        try:
            fp8mm.gemm(a, a, scale, scale, out=out)
        except MemoryError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert (out == 7).all()
        assert (fp8mm.gemm(a, a, scale, scale, out=out) != 7).all()
    """
    assert "packing buffers" in run(code, threads=2)
