"""The suites for a decoder layer and for a mixture of experts, with fast accumulation on every side."""

from __future__ import annotations

from functools import partial

from fp8mm._blocks import Block
from fp8mm._check.problems import USUAL_BLOCKS
from fp8mm.bench.layers import Layers, decoder_layer, mixture
from fp8mm.bench.peers import Peers
from fp8mm.bench.rig import Rig
from fp8mm.bench.shapes import Shape, chosen_experts
from fp8mm.bench.steps import Contest, Step, baseline, ours, with_constant

_SCALINGS: dict[str, tuple[Block, Block]] = {"row scales": ("row", "row"), "block scales": USUAL_BLOCKS}


def plan(suite: str, shape: Shape) -> list[Step]:
    if suite == "layer":
        return [Step(suite, shape, partial(_layer, scaling), str(shape), scaling) for scaling in _SCALINGS]
    label = "{} {} of {}".format(shape, *chosen_experts(shape))
    return [
        Step(
            suite,
            shape,
            partial(_experts, scaling, routing == "skewed"),
            label,
            f"{scaling}, {routing} routing",
        )
        for scaling in _SCALINGS
        for routing in ("even", "skewed")
    ]


def _layer(scaling: str, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    rivals = ("torch", "MSLK") if scaling == "row scales" else ("DeepGEMM",)
    return _contest(decoder_layer(rig, shape, _SCALINGS[scaling]), rivals, shape, rig, peers)


def _experts(scaling: str, skewed: bool, shape: Shape, rig: Rig, peers: Peers) -> Contest:
    rivals = ("torch", "MSLK") if scaling == "row scales" else ("DeepGEMM", "Humming")
    return _contest(mixture(rig, shape, _SCALINGS[scaling], skewed), rivals, shape, rig, peers)


def _contest(layers: Layers, rivals: tuple[str, ...], shape: Shape, rig: Rig, peers: Peers) -> Contest:
    modes = with_constant(rig.modes[:1], rig, shape)
    contenders = ours(layers.work, modes) + baseline("products", layers.products_alone, modes)
    contenders += [each for each in peers.on_gpu(layers, *rivals) if each.mode != "accurate"]
    return Contest(
        contenders + peers.on(layers, "bfloat16", role="limit"), layers.flops, layers.moved, layers.rotation
    )
