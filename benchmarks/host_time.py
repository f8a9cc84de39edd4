"""The time that the host spends on a call with torch tensors on a GPU, beside torch's own calls."""

import statistics
import time
from collections.abc import Callable

import torch

import fp8mm
import fp8mm.torch

M, N, K = 512, 1024, 1024
ROUNDS = 31
# Few enough that the GPU's queue never fills, so that no call waits for it.
CALLS = 100


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return 1e6 * (time.perf_counter() - start) / CALLS


@torch.no_grad()
def main() -> None:
    x, weight = (torch.randn(rows, K, device="cuda", dtype=torch.bfloat16) for rows in (M, N))
    a, w = fp8mm.quantize(x), fp8mm.quantize(weight)
    out = x.new_empty(M, N)
    ours, theirs = (a.data, w.data, a.scale, w.scale), (a.data, w.data.T, a.scale, w.scale.T)
    token, plain = x[:1], torch.nn.Linear(K, N, bias=False, device="cuda", dtype=torch.bfloat16)
    converted = fp8mm.torch.Linear.from_quantized(w)
    calls: dict[str, Callable[[], object]] = {
        "gemm(out=)": lambda: fp8mm.gemm(*ours, out=out),
        "_scaled_mm(out=)": lambda: torch._scaled_mm(*theirs, out_dtype=out.dtype, out=out),
        "_scaled_mm": lambda: torch._scaled_mm(*theirs, out_dtype=out.dtype),
        "linear": lambda: fp8mm.linear(x, w),
        "fp8mm.torch.Linear, M = 1": lambda: converted(token),
        "nn.Linear in bfloat16, M = 1": lambda: plain(token),
    }
    rounds = [[microseconds(call) for call in calls.values()] for _ in range(ROUNDS)]
    for name, times in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.1f} us")


if __name__ == "__main__":
    main()
