"""A copy of libfp8mm.so in its own folder. It has state of its own, so it opens plug-ins and reads
FP8MM_TUNING as a new process would."""

import shutil

import numpy as np

from c.toolchain import LIBRARY
from fp8mm._abi import ffi

CPU, CUDA, HIP, SYCL = range(4)
INVALID, UNSUPPORTED, DEVICE_ERROR, OUT_OF_MEMORY = range(1, 5)
FAST_ACCUM, BATCH_INVARIANT, SELECTIVE = 1, 2, 8
E4M3, E5M2, BFLOAT16, FLOAT32, UINT8, INT32 = 1, 2, 5, 7, 8, 9
WHOLE = 0x7FFFFFFF
ONE_IN_E4M3 = 0x38


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def pointer(array):
    return ffi.cast("void*", array.ctypes.data)


def matrix(array, type_):
    row_stride, col_stride = (stride // array.itemsize for stride in array.strides)
    return {"data": pointer(array), "type": type_, "row_stride": row_stride, "col_stride": col_stride}


def block_scale(rows, cols):
    """For queries, which need no pointer."""
    return {"values": {"type": FLOAT32}, "block_rows": rows, "block_cols": cols}


class Product:
    """Arguments that multiply matrices of ones, and the arrays that they point to."""

    def __init__(self, m, n, k, *, backend=CUDA, index=0, kernel=None, scratch=None, **fields):
        self.a = np.full((m, k), ONE_IN_E4M3, np.uint8)
        self.b = np.full((n, k), ONE_IN_E4M3, np.uint8)
        self.d = np.full((m, n), -1, np.float32)
        self.one = np.ones((1, 1), np.float32)
        self.kernel = ffi.NULL if kernel is None else ffi.new("char[]", kernel.encode())
        scale = {"values": matrix(self.one, FLOAT32), "block_rows": WHOLE, "block_cols": WHOLE}
        defaults = {
            "struct_size": ffi.sizeof("fp8mm_gemm_args"),
            "device": (backend, index),
            "m": m,
            "n": n,
            "k": k,
            "a": matrix(self.a, E4M3),
            "b": matrix(self.b, E4M3),
            "a_scale": scale,
            "b_scale": scale,
            "d": matrix(self.d, FLOAT32),
            "kernel": self.kernel,
        }
        if scratch is not None:
            defaults |= {"scratch": pointer(scratch), "scratch_bytes": scratch.nbytes}
        self.args = ffi.new("fp8mm_gemm_args*", defaults | fields)


class LibraryCopy:
    def __init__(self, folder, plugin=None):
        folder.mkdir(exist_ok=True)
        if plugin:
            shutil.copy(plugin, folder)
        self.lib = ffi.dlopen(str(shutil.copy(LIBRARY, folder)))

    def check(self, status):
        if status:
            raise Failure(status, ffi.string(self.lib.fp8mm_last_error()).decode())

    def count(self, backend):
        count = ffi.new("int32_t*", -1)
        status = self.lib.fp8mm_device_count(backend, count)
        assert (count[0] == 0) == (status != 0)
        self.check(status)
        return count[0]

    def device(self, backend):
        """The device's name and units, and the names of its kernels."""
        info = ffi.new("fp8mm_device_info*", [ffi.sizeof("fp8mm_device_info")])
        self.check(self.lib.fp8mm_get_device_info((backend, 0), info))
        kernel = ffi.new("fp8mm_kernel_info*", [ffi.sizeof("fp8mm_kernel_info")])
        names = []
        for index in range(info.kernel_count):
            self.check(self.lib.fp8mm_get_kernel_info((backend, 0), index, kernel))
            names.append(ffi.string(kernel.name).decode())
        return ffi.string(info.name).decode(), info.units, names

    def gemm(self, product):
        self.check(self.lib.fp8mm_gemm(product.args))
        return product.d

    def launched(self, product):
        """What the stand-in plug-in says that it ran: it writes that into d."""
        return self.gemm(product).tobytes().split(b"\0")[0].decode()

    def scratch_bytes(self, product):
        size = ffi.new("size_t*")
        self.check(self.lib.fp8mm_gemm_scratch_bytes(product.args, size))
        return size[0]

    def explain(self, product):
        text = ffi.new("const char**")
        self.check(self.lib.fp8mm_gemm_explain(product.args, text))
        return ffi.string(text[0]).decode()
