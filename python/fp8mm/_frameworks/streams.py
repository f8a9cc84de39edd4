"""Streams as their handles and as DLPack names them, and the errors of `stream=`."""

from typing import Any

from fp8mm._errors import InvalidArgument

# DLPack's device types.
CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, CUDA_MANAGED, ONE_API = 1, 2, 3, 10, 11, 13, 14
HOST_MEMORY = (CPU, CUDA_HOST, ROCM_HOST)

# __dlpack__ takes NO_STREAM for "no ordering needed". DEFAULT_STREAMS has its number for the default stream
# of each device type that has streams.
NO_STREAM = -1
DEFAULT_STREAMS = {CUDA: 1, CUDA_MANAGED: 1, ROCM: 0}


def stream_handle(stream: Any) -> int:
    """The cudaStream_t, hipStream_t or sycl::queue* of any framework's stream."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    elif hasattr(stream, "addressof_ref"):
        handle = stream.addressof_ref()
    else:
        names = (name for name in ("cuda_stream", "sycl_queue", "ptr") if hasattr(stream, name))
        handle = next((getattr(stream, name) for name in names), stream)
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise InvalidArgument(f"stream is {stream!r}; pass a framework's stream, or its handle as an integer")
    return handle


def stream_on_cpu(stream: Any) -> InvalidArgument:
    return InvalidArgument(
        f"stream is {stream!r}, but the arrays are on the CPU, which has none; leave it out"
    )


def stream_elsewhere(stream_device: object, array_device: object) -> InvalidArgument:
    return InvalidArgument(
        f"stream belongs to {stream_device}, but the arrays are on {array_device}; pass a stream of theirs"
    )
