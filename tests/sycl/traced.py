"""Preloads, then launches every kernel, and prints marks around each call for test_preload.py."""

import ctypes

import fp8mm
from fp8mm._check import calls, gemm
from fp8mm._check.layers import make_feed_forward, random_ids
from fp8mm._check.problems import KINDS, make_problem
from fp8mm._check.quantizing import make_rows
from fp8mm._library import check, lib, parse_device

DEVICE = "sycl:0"


class Marked:
    """The marks go through C's buffer, as the runtime's trace does."""

    def __getattr__(self, name):
        function = getattr(lib, name)

        def marked(arguments):
            ctypes.CDLL(None).puts(b"ENTER")
            status = function(arguments)
            ctypes.CDLL(None).puts(b"LEAVE")
            return status

        return marked if name.endswith(("preload", "gemm", "quantize", "sparsify", "moe")) else function


if __name__ == "__main__":
    calls.lib = gemm.lib = Marked()
    check(calls.lib.fp8mm_preload(parse_device(DEVICE)))
    for kind in KINDS:
        product = gemm.Gemm(DEVICE, make_problem(5, 24, 272, kind=kind))
        for kernel in fp8mm.kernels(DEVICE):
            if not product.refusal(kernel=kernel):
                product.run(kernel=kernel)
    for kind in ("blocks", "weight_only"):
        options = {"expert_ids": random_ids(3, 2, 3), "experts": 3, "norm_dtype": "float32"}
        gemm.Gemm(DEVICE, make_feed_forward(3, 16, 256, 16, kinds=(kind, kind), **options)).run()
    for shape in [(2, 16), (40, 4096)]:
        calls.sparsify(DEVICE, make_rows(*shape))
        for block in ("row", "tensor"):
            calls.dequantize(DEVICE, *calls.quantize(DEVICE, make_rows(*shape), block=block), "float32")
