"""The contenders that take torch's tensors. Importing this package imports torch."""

from fp8mm.bench.layers import Layers
from fp8mm.bench.quantizers import Quantize
from fp8mm.bench.timing import Work
from fp8mm.bench.torch_peers import chains, products
from fp8mm.bench.workload import Workload


def work(library: str, subject: Workload | Layers | Quantize, fast: bool) -> Work:
    if isinstance(subject, Quantize):
        return products.mslk_quantize(subject)
    if isinstance(subject, Layers):
        return (chains.mixture if subject.calls[0].expert_ids else chains.dense)(library, subject, fast)
    return (products.grouped if subject.batch else products.single)(library, subject, fast)
