"""The benchmark's GPU peers, on the CPU: their glue is real, and plain torch stands in for their kernels.

The stand-ins insist on the layouts that the libraries document, and each result passes the benchmark's check.
"""

import dataclasses
import sys
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fp8mm.bench import command, precompile  # noqa: E402
from fp8mm.bench.layers import mixture  # noqa: E402
from fp8mm.bench.peers import Peers  # noqa: E402
from fp8mm.bench.rig import open_rig  # noqa: E402
from fp8mm.bench.shapes import Shape  # noqa: E402
from fp8mm.bench.timing import verify  # noqa: E402
from fp8mm.bench.torch_peers import libraries  # noqa: E402

TILE = 16


def values(codes, scale):
    """The scales cover rows, the tensor, or blocks that divide the matrix."""
    if scale is None:
        return codes.float()
    for axis, count in enumerate(scale.shape if scale.ndim == 2 else ()):
        scale = scale.repeat_interleave(codes.shape[axis] // count, axis)
    return codes.float() * (scale[:, None] if scale.ndim == 1 else scale)


def product(a, a_scale, b, b_scale):
    assert a.is_contiguous() and b.is_contiguous()
    return (values(a, a_scale) @ values(b, b_scale).T).bfloat16()


def by_owner(a, a_scale, b, b_scale, owners):
    d = torch.full((len(a), b.shape[1]), torch.nan, dtype=torch.bfloat16)
    for expert in owners[owners >= 0].unique():
        rows = owners == expert
        d[rows] = product(a, a_scale, b[expert], None if b_scale is None else b_scale[expert])[rows]
    return d


def by_ends(a, a_scale, b, b_scale, ends):
    return by_owner(a, a_scale, b, b_scale, torch.bucketize(torch.arange(len(a)), ends, right=True))


def by_column(scale):
    assert scale.stride(-2) == 1 and scale.stride(-1) % 4 == 0
    return scale


def scaled_mm(a, b, a_scale, b_scale, out_dtype, use_fast_accum):
    if a_scale.ndim and a_scale.shape[1] > 1:
        by_column(a_scale)
        if b_scale.shape[1] < b.shape[1]:  # cuBLAS takes 128x128 scales to be padded to fours along k.
            b_scale = b_scale.as_strided(b_scale.shape, (1, (len(b_scale) + 3) // 4 * 4))
    return product(a, a_scale, b.t(), b_scale.t())


def contiguous_groups(a, b, d, owners):
    assert owners.dtype == torch.int32 and len(owners) == len(d)
    assert all(((tile == tile[0]) | (tile == -1)).all() for tile in owners.view(-1, TILE))
    d.copy_(by_owner(a[0], by_column(a[1]), *b, owners))


def masked_groups(a, b, d, counts, _):
    for group, count in enumerate(counts):
        d[group, :count] = product(a[0][group], by_column(a[1])[group], b[0][group], b[1][group])[:count]


class Humming:
    """The second product of a mixture has another tile than the first."""

    def __init__(self, problem, rows, top=1):
        self.b, self.b_scale = libraries.tensor(problem.b), libraries.tensor(problem.b_scale)
        self.rows, self.top, self.tile = rows, top, TILE if top > 1 else 8

    def multiply(self, a, a_scale, turn, routing=None):
        assert a_scale is None or a_scale.is_contiguous()
        if routing is None:
            return product(a, a_scale, self.b, self.b_scale)
        used = torch.arange(int(routing.ends[-1]))
        used = used[routing.choices[used] < self.rows]
        owners = torch.full((self.rows,), -1, dtype=torch.int32)
        owners[routing.choices[used]] = routing.owners[used // self.tile]
        a = values(a, a_scale).repeat_interleave(self.top, 0)
        return by_owner(a, None, self.b, self.b_scale, owners)


@pytest.fixture
def rig(monkeypatch):
    def stand_in(owner, name, function):
        monkeypatch.setattr(owner, name, function, raising=False)

    stand_in(torch, "_scaled_mm", scaled_mm)
    stand_in(torch, "_grouped_mm", lambda a, b, offs: by_ends(a, None, b.mT, None, offs))
    stand_in(torch, "_scaled_grouped_mm", lambda a, b, x, y, offs, **_: by_ends(a, x, b.mT, y, offs))
    stand_in(torch.ops.mslk, "f8f8bf16_rowwise", lambda a, b, x, y, **_: product(a, x, b, y))
    stand_in(
        torch.ops.mslk,
        "f8f8bf16_rowwise_grouped_stacked",
        lambda a, b, x, y, sizes: by_ends(a, x, b, y, sizes.cumsum(0)),
    )
    stand_in(libraries, "Humming", Humming)
    deep_gemm = SimpleNamespace(
        fp8_gemm_nt=lambda a, b, d: d.copy_(product(a[0], by_column(a[1]), *b)),
        m_grouped_fp8_gemm_nt_contiguous=contiguous_groups,
        fp8_m_grouped_gemm_nt_masked=masked_groups,
        get_mk_alignment_for_contiguous_layout=lambda: TILE,
    )
    monkeypatch.setitem(sys.modules, "deep_gemm", deep_gemm)
    flashinfer = SimpleNamespace(fp8_blockscale_gemm_sm90=lambda a, b, x, y: product(a, by_column(x), b, y))
    monkeypatch.setitem(sys.modules, "flashinfer.gemm", flashinfer)
    monkeypatch.setattr(Peers, "_has", lambda _, name: name != "torchao")
    monkeypatch.setattr(Peers, "on_gpu", Peers.on)
    rig = open_rig("cpu")
    rig.info, rig.modes = dataclasses.replace(rig.info, cache_bytes=1 << 15), ("fast", "accurate")
    return rig


@pytest.mark.parametrize(
    ("suite", "shape", "names"),
    [
        ("gemm", (5, 128, 256), {"torch", "bfloat16", "DeepGEMM"}),
        ("blocks", (5, 256, 384), {"torch", "DeepGEMM", "Humming", "FlashInfer"}),
        ("grouped", (150, 128, 256), {"torch", "MSLK", "DeepGEMM"}),
        ("formats", (5, 128, 256), {"torch", "bfloat16", "Humming"}),
        ("sparsify", (5, 128, 256), {"torch", "MSLK"}),
        ("feed-forward", (5, 512, 256), {"torch", "MSLK", "bfloat16"}),
        ("layer", (5, 384, 256), {"torch", "MSLK", "DeepGEMM", "bfloat16"}),
        ("experts", (37, 384, 256), {"torch", "MSLK", "DeepGEMM", "Humming", "bfloat16"}),
        ("experts", (1, 128, 256), {"torch", "MSLK", "DeepGEMM", "Humming", "bfloat16"}),
    ],
)
def test_each_peer_gives_the_checked_result(rig, suite, shape, names):
    found, peers = set(), Peers(rig, ["torch"])
    for step in command._plan(suite, [Shape(*shape)], None):
        for contender in step.set_up(step.shape, rig, peers).contenders:
            if contender.role in ("peer", "limit"):
                assert verify(rig, contender.prepare()) < 0.06, (step.name, contender)
                found.add(contender.name)
    assert found == names


@pytest.mark.parametrize("skewed", [False, True])
def test_routing_is_even_or_skewed_and_moves_on_to_other_experts(rig, skewed):
    def turns(tokens):
        (layer,) = mixture(rig, Shape(tokens, 16, 32), ("row", "row"), skewed).calls
        return np.stack([ids.numpy().copy() for ids in libraries.copies(layer.expert_ids)])

    assert sorted(turns(1).ravel()) == list(range(128))
    ids = turns(2048)[0]
    assert all(len(set(choices)) == 8 for choices in ids)
    busiest = np.bincount(ids.ravel()).max() / (2048 * 8 / 128)
    assert busiest > 8 if skewed else busiest < 1.5


def test_glue_is_compiled_once_and_other_kernels_for_each_shape():
    steps = command._plan("experts", [Shape(1, 128, 256), Shape(64, 128, 256)], None)
    jobs = precompile.jobs_for(steps, ["torch", "MSLK", "Humming"])
    assert [(name, step.shape.m, step.section[:3]) for step, name in jobs] == [
        ("torch", 1, "row"),
        ("Humming", 1, "blo"),
        ("Humming", 64, "blo"),
    ]
