"""The C ABI's three operations, from numpy arrays to numpy arrays, on any device.

Each takes `layouts`, a Layout for any of its arrays by name; the others are contiguous.
"""

from types import SimpleNamespace

import numpy as np

import fp8mm
from fp8mm._library import check, ffi, lib, parse_device
from support.placement import CONTIGUOUS, Input, Layout, Output


def _constant(name):
    return getattr(lib, f"FP8MM_{name.upper()}")


def _flags(**flags):
    return sum(_constant(name) for name, wanted in flags.items() if wanted)


def _matrix(placed):
    row_stride, col_stride = placed.strides
    data = ffi.cast("void*", placed.address)
    return {"data": data, "type": _constant(placed.dtype), "row_stride": row_stride, "col_stride": col_stride}


def _scale(placed, per_tensor):
    rows = lib.FP8MM_WHOLE if per_tensor else 1
    return {"values": _matrix(placed), "block_rows": rows, "block_cols": lib.FP8MM_WHOLE}


def _place_scale(device, scale, layout):
    """`scale` has shape () for the tensor, else one value for each row."""
    return Input(device, scale.reshape(scale.size, 1), layout)


def _arguments(struct, device, **fields):
    return ffi.new(
        f"{struct}*", {"struct_size": ffi.sizeof(struct), "device": parse_device(device), **fields}
    )


class Gemm:
    """A problem's arrays on a device, placed once for any number of calls.

    The options of a call are `kernel`, `max_sms` and the flags, named as in Python.
    """

    def __init__(self, device, problem, **layouts):
        self.device, self.problem = device, problem
        self.layouts = dict.fromkeys(("a", "b", "a_scale", "b_scale", "bias", "d"), CONTIGUOUS) | layouts
        self.inputs, self.fields = {}, dict(zip("mnk", problem.shape, strict=True))
        for name in ("a", "b"):
            scale = getattr(problem, f"{name}_scale")
            self.inputs[name] = Input(device, getattr(problem, name), self.layouts[name])
            self.inputs[f"{name}_scale"] = _place_scale(device, scale, self.layouts[f"{name}_scale"])
            self.fields[name] = _matrix(self.inputs[name])
            self.fields[f"{name}_scale"] = _scale(self.inputs[f"{name}_scale"], per_tensor=scale.ndim == 0)
        if problem.bias is not None:
            self.inputs["bias"] = Input(device, problem.bias[None], self.layouts["bias"])
            self.fields["bias"] = _matrix(self.inputs["bias"])
        self.d = Output(device, problem.shape[:2], problem.out_dtype, self.layouts["d"])
        self.fields["d"] = _matrix(self.d)
        self._written = False

    def _with(self, kernel=None, max_sms=0, **flags):
        self._kernel = ffi.new("char[]", kernel.encode()) if kernel else ffi.NULL
        options = {"kernel": self._kernel, "max_sms": max_sms, "flags": _flags(**flags)}
        return _arguments("fp8mm_gemm_args", self.device, **self.fields, **options)

    def scratch_bytes(self, **options):
        size = ffi.new("size_t*")
        check(lib.fp8mm_gemm_scratch_bytes(self._with(**options), size))
        return size[0]

    def chosen_kernel(self, **options):
        text = ffi.new("const char**")
        check(lib.fp8mm_gemm_explain(self._with(**options), text))
        return ffi.string(text[0]).decode().splitlines()[0]

    def refusal(self, **options):
        """Why the forced kernel can't take the call, or None. It touches no device memory."""
        try:
            self.scratch_bytes(**options)
        except fp8mm.Unsupported as error:
            return str(error)
        return None

    def run(self, scratch="enough", **options):
        """Returns d. `scratch` is "enough", "short" of that by half, or None. It is misaligned and dirty."""
        size = self.scratch_bytes(**options) // {"enough": 1, "short": 2}[scratch] if scratch else 0
        arguments = self._with(**options)
        if size:
            memory = Output(self.device, (1, size), "e4m3", Layout(offset=1))
            arguments.scratch, arguments.scratch_bytes = ffi.cast("void*", memory.address), size
        if self._written:
            self.d.clear()
        self._written = True
        try:
            check(lib.fp8mm_gemm(arguments))
        except (fp8mm.InvalidArgument, fp8mm.Unsupported):
            self.d.assert_untouched()
            raise
        if size:
            memory.fetch()
        return self.d.fetch()


def takes_formats(device, kernel, formats):
    """Whether the kernel takes one aligned tile of these formats. The query needs no arrays."""
    m, n, k = kernel.tile_m, kernel.tile_n, kernel.tile_k
    a, b, d = (
        SimpleNamespace(address=0, dtype=dtype, strides=(width, 1))
        for dtype, width in zip((*formats, "float32"), (k, k, n), strict=True)
    )
    scale, name = _scale(d, per_tensor=True), ffi.new("char[]", kernel.name.encode())
    fields = {"a": _matrix(a), "b": _matrix(b), "d": _matrix(d), "a_scale": scale, "b_scale": scale}
    flags = _flags(fast_accum=kernel.needs_fast_accum)
    arguments = _arguments("fp8mm_gemm_args", device, m=m, n=n, k=k, kernel=name, flags=flags, **fields)
    try:
        check(lib.fp8mm_gemm_scratch_bytes(arguments, ffi.new("size_t*")))
    except fp8mm.Unsupported:
        return False
    return True


def quantize(
    device,
    x,
    *,
    layouts=None,
    block="row",
    format="e4m3",
    scale=None,
    amax_limit=None,
    power_of_two=False,
    activation=None,
):
    """Returns the codes and the scale, shaped as the reference's. A fixed `scale` sets the block."""
    layouts = dict.fromkeys(("x", "q", "scale"), CONTIGUOUS) | (layouts or {})
    rows, cols = len(x), x.shape[1] // (2 if activation == "swiglu" else 1)
    fixed = scale is not None
    per_tensor = scale.ndim == 0 if fixed else block == "tensor"
    source, q = Input(device, x, layouts["x"]), Output(device, (rows, cols), format, layouts["q"])
    if fixed:
        scales = _place_scale(device, scale, layouts["scale"])
    else:
        scales = Output(device, (1 if per_tensor else rows, 1), "float32", layouts["scale"])
    arguments = _arguments(
        "fp8mm_quantize_args",
        device,
        rows=rows,
        cols=cols,
        x=_matrix(source),
        q=_matrix(q),
        scale=_scale(scales, per_tensor),
        flags=_flags(fixed_scale=fixed, power_of_two=power_of_two),
        activation=_constant(activation or "no_activation"),
        amax_limit=amax_limit or 0,
    )
    check(lib.fp8mm_quantize(arguments))
    if fixed:
        scales.assert_unchanged()
    written = scale.astype(np.float32) if fixed else scales.fetch()
    return q.fetch(), written.reshape(() if per_tensor else (rows, 1))


def dequantize(device, codes, scale, dtype, layouts=None):
    layouts = dict.fromkeys(("x", "q", "scale"), CONTIGUOUS) | (layouts or {})
    q, x = Input(device, codes, layouts["q"]), Output(device, codes.shape, dtype, layouts["x"])
    scales = _place_scale(device, scale, layouts["scale"])
    rows, cols = codes.shape
    fields = {"q": _matrix(q), "scale": _scale(scales, per_tensor=scale.ndim == 0), "x": _matrix(x)}
    check(lib.fp8mm_dequantize(_arguments("fp8mm_dequantize_args", device, rows=rows, cols=cols, **fields)))
    return x.fetch()
