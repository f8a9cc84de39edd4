"""The peers on whole layers: a library's products, with compiled glue between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fp8mm.bench.layers import Layers
from fp8mm.bench.timing import Work
from fp8mm.bench.torch_peers import glue, libraries
from fp8mm.bench.torch_peers.tensors import Tensor, copies, padded, tensor, torch


def dense(library: str, layers: Layers, fast: bool) -> Work:
    """A library's products on a dense layer. Each residual is added by the kernel of the next norm.

    So a layer starts from two terms, each x / 2, and the sum that ends it is left to the next layer.
    """
    first, form = layers.calls[0], _form(library, layers)
    prologues = []
    for each in layers.calls:
        prologues.append((each, each.norm, each.activation))
        if each.down:
            prologues.append((each.down, None, each.output_activation))
    steps = [
        (
            libraries.single(library, weights, fast),
            weights.b.cols,
            activation,
            norm,
            norm and tensor(norm.weight),
        )
        for weights, norm, activation in prologues
    ]
    start = padded(tensor(first.a)) if form["scaling"] == "columns" else tensor(first.a)
    start = start / 2 if first.norm else start
    same = start.view(start.shape)  # The compiler would make another graph for one tensor given twice.

    def call(turn: int) -> list[Tensor]:
        stream, x = same, start
        for multiply, k, activation, norm, weight in steps:
            if norm:
                stream, a, scale = glue.add_norm(stream, x, weight=weight, eps=norm.eps, **form)
            elif activation or form["scaling"]:
                a, scale = glue.activate(x, activation=activation, k=k, **form)
            else:
                a, scale = x[:, :k], None
            x = multiply(a, scale, turn)
        return [stream, x] if first.norm else [x]

    return _work(library, layers, call)


def mixture(library: str, layers: Layers, fast: bool) -> Work:
    (layer,), form = layers.calls, _form(library, layers)
    assert layer.down and layer.expert_ids
    x, ids, weights = tensor(layer.a), copies(layer.expert_ids), tensor(layer.expert_weights)
    (_, top), choices, hidden = weights.shape, weights.numel(), layer.down.b.cols
    up = libraries.grouped(library, layer, fast, choices, top)
    down = libraries.grouped(library, layer.down, fast, choices)
    in_order = torch.arange(choices, device=x.device).view(-1, top)
    routers = {
        tile: (
            ids[0].new_zeros(libraries.most_rows(choices, layer.batch, tile)),
            {
                "tile": in_order.new_full((1,), tile),
                "step": in_order.new_full((1,), tile if up.gathers else 1),
            },
        )
        for tile in (up.tile, down.tile)
    }

    def call(turn: int) -> list[Tensor]:
        routings = {
            tile: glue.Routing(*glue.route(ids[turn], rows, experts=layer.batch, **padding))
            for tile, (rows, padding) in routers.items()
        }
        first, second = routings[up.tile], routings[down.tile]
        if up.gathers:
            a, scale = glue.activate(x, activation=None, k=layer.b.cols, **form)
        else:
            a, scale = glue.gather(x, first.choices, top=top, **form)
        a, scale = glue.activate(up.multiply(a, scale, turn, first), activation="swiglu", k=hidden, **form)
        results = down.multiply(a, scale, turn, second)
        return [glue.combine(in_order if up.gathers else second.places, weights, results)]

    return _work(library, layers, call)


def _form(library: str, layers: Layers) -> dict[str, Any]:
    first = layers.calls[0]
    return {"scaling": libraries.scaling(library, first), "dtype": getattr(torch, first.b.dtype.name)}


def _work(library: str, layers: Layers, call: Callable[[int], list[Tensor]]) -> Work:
    """Wraps `call`, which returns terms whose sum is the result."""
    d, rotation = tensor(layers.calls[-1].d), layers.rotation
    return Work(
        lambda: call(rotation.next_copy()),
        rotation,
        [layers.calls[-1].d],
        lambda: layers.check(quantized=library != "bfloat16"),
        lambda terms: d.copy_(sum(terms[1:], terms[0])[: len(d)]),
    )
