"""Joins the linear layers that read one tensor, such as attention's three, into one wider product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tilewright.graph.nodes import Formula, Linear, Node, full, in_layer
from tilewright.graph.ops import reductions, shapes


def joined_products(stored: Iterable[Node], tile: int) -> dict[Node, Formula]:
    """Other formulas for some of the nodes that would each have a kernel: columns of a product that they share.

    A layer that has an epilogue is not stored, and so keeps its own kernel.
    """
    families: dict[Node, dict[Node, Linear]] = defaultdict(dict)
    for node in stored:
        if node.linear and node.shape[-1] % tile == 0:
            families[node.linear.operand][node] = node.linear
    formulas = {}
    for family in (family for family in families.values() if len(family) > 1):
        whole, start = _joined([*family], [*family.values()]), 0
        for node in family:
            formula = shapes.take_slice(whole, -1, slice(start, start := start + node.shape[-1])).formula
            assert formula
            formulas[node] = formula
    return formulas


def _joined(nodes: Sequence[Node], layers: Sequence[Linear]) -> Node:
    name, *others = (node.layer.name for node in nodes)
    stem = name.rpartition(".")[0] + "."
    with in_layer("+".join([name, *(other.removeprefix(stem) for other in others)]), nodes[0].layer.kind):
        biases = [shapes.reshape(bias, [-1]) if bias else full(w.shape[1:], 0, w.dtype) for _, w, bias in layers]
        bias = shapes.concatenate(biases, 0) if any(layer.bias for layer in layers) else None
        product = reductions.matmul(layers[0].operand, shapes.concatenate([layer.weight for layer in layers], 1))
        whole = reductions.affine(product, None, bias)
    # They take their turn just before the first of those that now read them.
    first = min(node.number for node in nodes)
    product.number, whole.number = first - 0.5, first - 0.25
    return whole
