"""numpy and JAX as contenders on the CPU."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from fp8mm._check.dtypes import Array, cast
from fp8mm.bench.matrix import Matrix, Rotation
from fp8mm.bench.timing import Work
from fp8mm.bench.workload import Workload


def host_bytes(matrix: Matrix) -> Array:
    """All copies of a matrix in the CPU's memory, as [copies, pitch], which keeps the matrix alive."""
    memory = (ctypes.c_uint8 * (matrix.copies * matrix.pitch)).from_address(matrix.address)
    vars(memory)["owner"] = matrix
    return np.frombuffer(memoryview(memory), np.uint8).reshape(matrix.copies, matrix.pitch)


def _views(matrix: Matrix | None) -> list[Array]:
    assert matrix
    return [copy[: matrix.nbytes].view(matrix.dtype).reshape(matrix.shape) for copy in host_bytes(matrix)]


def numpy_float32(problem: Workload) -> Work:
    """BLAS on operands that are already decoded, at four times the memory."""
    b, rotation = problem.b, Rotation.beyond_cache(problem.rig, 4 * problem.b.nbytes)
    decoded = Matrix(problem.rig, b.shape, "float32", rotation.copies).repeat(b.block.astype(np.float32))
    a, b_scale = (
        _views(problem.a)[0].astype(np.float32) * _views(problem.a_scale)[0],
        _views(problem.b_scale)[0].T,
    )
    weights, d = _views(decoded), np.empty(problem.shape[:2], np.float32)

    def call() -> Array:
        return np.multiply(np.matmul(a, weights[rotation.next_copy()].T, out=d), b_scale, out=d)

    return _work(problem, call, rotation)


def jax_fp8(jax: Any, problem: Workload) -> Work:
    def product(a: Any, b: Any, a_scale: Any, b_scale: Any) -> Any:
        sums = jax.lax.dot_general(a, b, (((1,), (1,)), ((), ())), preferred_element_type=np.float32)
        return (sums * a_scale * b_scale.T).astype(problem.d.dtype)

    compiled = jax.jit(product)
    (a,), weights, (a_scale,), (b_scale,) = jax.device_put(
        [_views(matrix) for matrix in (problem.a, problem.b, problem.a_scale, problem.b_scale)],
        jax.devices("cpu")[0],
    )

    def call() -> Any:
        return compiled(a, weights[problem.rotation.next_copy()], a_scale, b_scale).block_until_ready()

    return _work(problem, call, problem.rotation)


def _work(problem: Workload, call: Any, rotating: Rotation) -> Work:
    def deliver(result: Any) -> None:
        problem.rig.runtime.write(problem.d.address, cast(result, "bfloat16"))

    return Work(call, rotating, [problem.d], lambda: problem.check(fast=False), deliver)
