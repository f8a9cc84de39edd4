"""Contenders that only move the bytes. No kernel that also computes can be much faster."""

from __future__ import annotations

import numpy as np

from fp8mm.bench.errors import WrongResult
from fp8mm.bench.matrix import Matrix
from fp8mm.bench.quantizers import Quantize
from fp8mm.bench.rig import CudaRig
from fp8mm.bench.timing import Work
from fp8mm.bench.workload import Workload

_VECTOR_BYTES = 16


def read_weights(rig: CudaRig, problem: Workload, early: bool) -> Work:
    b, checksum = problem.b, Matrix(rig, (1, 1), "int32")
    vectors = b.nbytes // _VECTOR_BYTES

    def call() -> None:
        rig.kernels.read(b.address_at(problem.rotation.next_copy()), vectors, early, False, checksum.address)

    def check() -> float:
        # Summing across threads costs time, so the timed call doesn't.
        rig.runtime.fill(checksum.address, 0, checksum.nbytes)
        rig.kernels.read(b.address, vectors, early, True, checksum.address)
        words = b.block.view(np.uint32)
        periods, rest = divmod(vectors * _VECTOR_BYTES // words.itemsize, len(words))
        expected = (periods * int(words.sum()) + int(words[:rest].sum())) % 2**32
        if rig.runtime.read(checksum.address, checksum.nbytes).view(np.uint32)[0] != expected:
            raise WrongResult("wrong result: the checksum of the weights differs")
        return 0.0

    return Work(call, problem.rotation, [], check)


def copy(problem: Quantize) -> Work:
    """Moves as many bytes as the quantiser, half of them read and half written."""
    x, rig = problem.x, problem.x.rig
    size = (x.nbytes + problem.q.nbytes) // 2
    target = Matrix(rig, (1, size), "uint8")

    def check() -> float:
        tail = min(size, x.cols)
        if (
            rig.runtime.read(target.address + size - tail, tail)
            != rig.runtime.read(x.address + size - tail, tail)
        ).any():
            raise WrongResult("wrong result: the copy differs from its source")
        return 0.0

    def call() -> None:
        rig.runtime.copy(target.address, x.address_at(problem.rotation.next_copy()), size)

    return Work(call, problem.rotation, [target], check)
