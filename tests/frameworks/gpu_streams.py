"""One face for torch's and CuPy's streams, graphs and devices."""

import contextlib

# Some tens of milliseconds: far longer than the host takes to enqueue a call.
DELAY_CYCLES = 50_000_000


class TorchStreams:
    def __init__(self, place):
        self.cuda = place.torch.cuda
        self.new, self.use, self.synchronize = self.cuda.Stream, self.cuda.stream, self.cuda.synchronize
        self.current, self.device, self.current_device = (
            self.cuda.current_stream,
            self.cuda.device,
            self.cuda.current_device,
        )

    def handle(self, stream):
        return stream.cuda_stream

    def delay(self):
        self.cuda._sleep(DELAY_CYCLES)

    def copy(self, target, source):
        target.copy_(source)

    def move(self, array, index):
        return array.to(f"cuda:{index}")

    def capture(self, function):
        graph = self.cuda.CUDAGraph()
        with self.cuda.graph(graph):
            result = function()
        return graph.replay, result


class CupyStreams:
    def __init__(self, place):
        self.cupy, cuda = place.cupy, place.cupy.cuda
        self.synchronize, self.current = cuda.runtime.deviceSynchronize, cuda.get_current_stream
        self.device, self.current_device = cuda.Device, cuda.runtime.getDevice
        spin = f"for (long long start = clock64(); clock64() - start < {DELAY_CYCLES};);"
        self.spin = self.cupy.RawKernel(f'extern "C" __global__ void spin() {{ {spin} }}', "spin")

    def new(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def use(self, stream):
        with stream:
            yield

    def handle(self, stream):
        return stream.ptr

    def delay(self):
        self.spin((1,), (1,), ())

    def copy(self, target, source):
        target.data.copy_from_device_async(source.data, source.nbytes)

    def move(self, array, index):
        with self.device(index):
            return self.cupy.asarray(array.get())

    def capture(self, function):
        # The pool keeps the call's temporary for as long as its stream lives.
        self.capturing = self.new()
        with self.capturing as stream:
            stream.begin_capture()
            result = function()
            graph = stream.end_capture()
        return graph.launch, result


def streams_of(place):
    return TorchStreams(place) if hasattr(place, "torch") else CupyStreams(place)
