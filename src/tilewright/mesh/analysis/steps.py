"""Joins the steps of a short loop over a local buffer, which are often narrower than a tile."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.axes import merge_axes
from tilewright.mesh.analysis.nest import Nest, Node
from tilewright.mesh.analysis.simplify import settle_carried, sum_loops

_LONGEST = 128
"""The joined axis is one block, so it must not take much more room than the kernel's own."""


def join_steps(nest: Nest, scratch: Set[str]) -> Nest:
    """Before: `for t < 4: acc += dot(buffer[m, 16 * t + k], ...)`. After: `acc + dot(buffer[m, k], ...)`, for `k < 64`.

    Loads from memory that is written keep their place among the effects, so their loop is not a plain sum as it stands.
    """
    for loop in nest.all(n.Loop):
        only_reads = all(isinstance(effect, n.Load) and effect.memory.name in scratch for effect in loop.body)
        if loop.body and only_reads and loop.but(body=()).is_plain(nest):
            nest = _joined(nest, loop.counter) or nest
    return nest


def _joined(nest: Nest, counter: str) -> Nest | None:
    def spliced(body: tuple[Node, ...]) -> tuple[Node, ...]:
        parts = (each.body if isinstance(each, n.Loop) and each.counter == counter else (each,) for each in body)
        return tuple(effect for part in parts for effect in part)

    def visit(node: Node) -> Node:
        if isinstance(node, n.Result) and node.loop.counter == counter:
            return node.but(loop=node.loop.but(body=()))
        return node.but(body=spliced(node.body)) if isinstance(node, n.Loop) else node

    trial = nest.rewrite(visit)
    trial = sum_loops(replace(trial, body=spliced(trial.body)))
    summed = {axis for node in trial.nodes if counter in node.binds for axis in node.binds}
    if counter in trial.counters or not summed <= trial.lanes | {counter}:
        return None
    trial = merge_axes(replace(trial, frozen=frozenset(trial.axes) - summed))
    if trial.extents[counter] > 1 or any(trial.extents[axis] > _LONGEST for axis in summed):
        return None
    return settle_carried(replace(trial, frozen=nest.frozen))
