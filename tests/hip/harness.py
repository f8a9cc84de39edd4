"""The stand-in's devices, its functions for tests, and problems that the CK kernels take."""

import contextlib
import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from types import SimpleNamespace

from fp8mm._check.problems import make_problem
from fp8mm._library import kernel_table

GFX942, GFX950 = "hip:0", "hip:1"
GPUS = {"gfx942": GFX942, "gfx950": GFX950}
NATIVE_FORMAT = {GFX942: "e4m3fnuz", GFX950: "e4m3"}


def ck_kernels(family="ck_dense"):
    kernels = [kernel for kernel in kernel_table(GFX942) if kernel.name.startswith(family)]
    assert kernels
    return kernels


def native_problem(gpu, *arguments, **choices):
    return make_problem(*arguments, formats=(NATIVE_FORMAT[gpu],) * 2, **choices)


class _Observed(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("device", c_int),
        ("blocks", c_uint),
        ("arguments", POINTER(c_uint64)),
        ("argument_bytes", c_size_t),
        ("first_block", POINTER(c_uint64)),
    )


class StandIn:
    def __init__(self, path):
        self.path, self.library = path, ctypes.CDLL(path)
        self.library.hipGetErrorString.restype = c_char_p

    @contextlib.contextmanager
    def observing(self, tamper=None):
        """Gives a list that each launch is added to. `tamper` may change a launch before it runs."""
        launches = []

        @ctypes.CFUNCTYPE(None, POINTER(_Observed))
        def observe(pointer):
            launch = pointer.contents
            launches.append(SimpleNamespace(stream=launch.stream, device=launch.device, blocks=launch.blocks))
            if tamper:
                tamper(launch)

        self.library.stand_in_observe(observe)
        try:
            yield launches
        finally:
            self.library.stand_in_observe(None)

    def fault_of(self, *instructions, lds_bytes=0, waves=1):
        """Runs them in one block, with the thread's index in v0. None if all goes well."""
        lines = (f"\t{text} // {4 * i:X}: 0\n" for i, text in enumerate((*instructions, "s_endpgm")))
        status = self.library.stand_in_run("".join(lines).encode(), c_size_t(lds_bytes), waves)
        return self.library.hipGetErrorString(status).decode() if status else None
