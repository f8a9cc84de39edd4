"""Column- and row-parallel layers under shard_map, on four CPU devices in one process and in two."""

import functools
import socket
import sys

import numpy as np
import pytest

from jax_layers.expected import assert_product, normal, rounded
from jax_layers.processes import ranks_running

jax = pytest.importorskip("jax")

from jax.experimental.multihost_utils import process_allgather  # noqa: E402
from jax.sharding import NamedSharding  # noqa: E402
from jax.sharding import PartitionSpec as P  # noqa: E402

import fp8mm.jax  # noqa: E402

DEVICES, PROCESSES = 4, 2
X, WEIGHT, BIAS, DY = normal(8, 64), normal(48, 64), normal(48), normal(8, 48)


def test_one_process(jax_cpus):
    line, square = check_on_any_processes(jax_cpus)
    check_training(square, "data", None, "model")
    check_training(square, "data", "model", None, check_vma=False)
    check_a_forgotten_psum(line)
    check_without_shard_map(square)
    check_without_shard_map(jax.make_mesh((2, 2), ("model", "data"), devices=jax_cpus))


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(DEVICES // PROCESSES)}
    with ranks_running(__name__, range(PROCESSES), address, **environment):
        pass  # JAX has started in this process, so it can't join them.


def side_by_side(array, parts):
    """A sum of products is one product of the operands side by side, each with its own scales."""
    return np.hstack([rounded(part) for part in np.hsplit(array, parts)])


def put(mesh, array, spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), lambda index: array[index])


def check_training(mesh, m, n, k, check_vma=True):
    """Splits M, N and K over these axes of the mesh. Splitting N is column-parallel, and K row-parallel."""
    specs = P(m, k), P(n, k), P(n), P(m, n)

    @jax.shard_map(mesh=mesh, in_specs=specs[:3], out_specs=specs[3], check_vma=check_vma)
    def layer(x, weight, bias):
        if k is None:
            return fp8mm.jax.linear(x, weight, bias)
        return jax.lax.psum(fp8mm.jax.linear(x, weight), k) + bias

    @jax.jit
    def both_passes(x, weight, bias, dy):
        y, backward = jax.vjp(layer, x, weight, bias)
        return y, *backward(dy)

    arrays = map(functools.partial(put, mesh), (X, WEIGHT, BIAS, DY), specs)
    with jax.set_mesh(mesh):
        results = both_passes(*arrays)
    y, dx, dweight, dbias = process_allgather(results, tiled=True)
    m_parts, n_parts, k_parts = (mesh.shape.get(axis, 1) for axis in (m, n, k))
    assert_product(y, side_by_side(X, k_parts), side_by_side(WEIGHT, k_parts), BIAS, what="y")
    assert_product(dx, side_by_side(DY, n_parts), side_by_side(WEIGHT.T, n_parts), what="dx")
    assert_product(dweight, side_by_side(DY.T, m_parts), side_by_side(X.T, m_parts), what="dweight")
    assert_product(dbias, np.ones(len(DY)), DY.T, what="dbias")


def check_quantised_weights(mesh):
    q = fp8mm.reference.quantize(WEIGHT)

    def run(x_spec, data_spec, scale_spec, y_spec, finish):
        @jax.jit
        @jax.shard_map(mesh=mesh, in_specs=(x_spec, data_spec, scale_spec), out_specs=y_spec)
        def layer(x, data, scale):
            return finish(fp8mm.linear(x, fp8mm.Quantized(data, scale)))

        y = layer(put(mesh, X, x_spec), put(mesh, q.data, data_spec), put(mesh, q.scale, scale_spec))
        return process_allgather(y, tiled=True)

    rows, columns = P("model"), P(None, "model")
    assert_product(run(P(), rows, rows, columns, lambda y: y), rounded(X), rounded(WEIGHT))
    y = run(columns, columns, P(), P(), lambda y: jax.lax.psum(y, "model"))
    assert_product(y, side_by_side(X, DEVICES), rounded(WEIGHT))


def check_a_forgotten_psum(mesh):
    layer = jax.shard_map(fp8mm.jax.linear, mesh=mesh, in_specs=P(None, "model"), out_specs=P())
    with pytest.raises(ValueError, match="replicat"):
        jax.jit(layer)(put(mesh, X, P(None, "model")), put(mesh, WEIGHT, P(None, "model")))


def check_without_shard_map(mesh):
    specs = P("data"), P("model"), P("model")

    def loss(*arrays):
        return (fp8mm.jax.linear(*arrays) * DY).sum()

    arrays = list(map(functools.partial(put, mesh), (X, WEIGHT, BIAS), specs))
    with jax.set_mesh(mesh):
        gradients = jax.jit(jax.grad(loss, (0, 1, 2)))(*arrays)
    dx, dweight, _ = process_allgather(gradients, tiled=True)
    assert_product(dx, side_by_side(DY, 2), side_by_side(WEIGHT.T, 2), what="dx")
    assert_product(dweight, side_by_side(DY.T, 2), side_by_side(X.T, 2), what="dweight")


def check_on_any_processes(devices):
    line = jax.make_mesh((DEVICES,), ("model",), devices=devices)
    square = jax.sharding.Mesh(np.reshape(devices, (2, 2)), ("model", "data"))
    check_training(line, None, "model", None)
    check_training(line, None, None, "model")
    check_training(square, "data", "model", None)
    check_quantised_weights(line)
    return line, square


def join(rank, address):
    from jaxlib import _jax

    # JAX has no option for this, and gloo would listen on the address of the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        address, PROCESSES, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )


if __name__ == "__main__":
    rank = int(sys.argv[1])
    join(rank, sys.argv[2])
    assert (jax.process_count(), jax.device_count()) == (PROCESSES, DEVICES)
    check_on_any_processes(jax.devices())
    print(f"rank {rank} passed")
