"""A DLPack producer that is no framework: it describes numpy's memory in any way that the standard allows."""

import ctypes as c

CPU, CUDA, PINNED, METAL, ROCM, MANAGED, ONE_API = 1, 2, 3, 8, 10, 13, 14
READ_ONLY, COPIED = 1, 2
CODES = {
    "int32": 0,
    "uint8": 1,
    "float16": 2,
    "float32": 2,
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e5m2": 12,
}

Deleter = c.CFUNCTYPE(None, c.c_void_p)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


class Bare:
    def __init__(self, array, *, flags=0, major=1, **fields):
        self.array = array
        self.streams = []
        defaults = {
            "data": array.ctypes.data - fields.get("byte_offset", 0),
            "device_type": CPU,
            "ndim": array.ndim,
            "code": CODES[array.dtype.name],
            "bits": 8 * array.itemsize,
            "lanes": 1,
            "shape": array.shape,
            "strides": [stride // array.itemsize for stride in array.strides],
        }
        fields = defaults | fields
        for name in ("shape", "strides"):
            if fields[name] is not None:
                fields[name] = (c.c_int64 * len(fields[name]))(*fields[name])
        self.managed = Versioned(major=major, flags=flags, tensor=Tensor(**fields))

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, self.managed.tensor.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert max_version[0] == 1 and not copy
        self.streams.append(stream)
        return new_capsule(c.addressof(self.managed), b"dltensor_versioned", None)


class OldBare(Bare):
    def __dlpack__(self, stream=None):
        self.legacy = Legacy(tensor=self.managed.tensor)
        return new_capsule(c.addressof(self.legacy), b"dltensor", None)


Export = c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(c.c_void_p))
CurrentStream = c.CFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))


class Exchange(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("previous", c.c_void_p),
        ("allocate", c.c_void_p),
        ("export", Export),
        ("adopt", c.c_void_p),
        ("borrow", c.c_void_p),
        ("current_stream", CurrentStream),
    )


@Export
def export(array, result):
    FastBare.events.append("export")
    array.managed.deleter = delete
    result[0] = c.addressof(array.managed)
    return 0


@Deleter
def delete(_):
    FastBare.events.append("delete")


@CurrentStream
def current_stream(device_type, device_id, result):
    FastBare.events.append((device_type, device_id))
    result[0] = None
    return 0


# A capsule only points at its name.
EXCHANGE_NAME = b"dlpack_exchange_api"
EXCHANGE = Exchange(major=1, minor=3, export=export, current_stream=current_stream)


class FastBare(Bare):
    events = []  # noqa: RUF012
    __dlpack_c_exchange_api__ = new_capsule(c.addressof(EXCHANGE), EXCHANGE_NAME, None)
