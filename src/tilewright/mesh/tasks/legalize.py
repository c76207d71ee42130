"""Rewrites what the tile hardware cannot do directly into what it can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir.dtypes import DType
from tilewright.mesh.analysis import Analysis
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.indices import guards_of, negation
from tilewright.mesh.analysis.nest import Node, apply
from tilewright.mesh.analysis.views import is_edge, tilings
from tilewright.mesh.tasks.units import is_wide, separate
from tilewright.mesh.tasks.weights import sum_rounded_weights


def legalize(analysis: Analysis) -> Analysis:
    nest, vector = analysis.nest, analysis.vector
    ranges = {**nest.ranges, **{name: (0, 0) for node in nest.nodes for name in node.free - nest.extents.keys()}}
    ranges |= {define.name: (0, 0) for define in nest.all(n.Define)} | dict.fromkeys(nest.counters, (0, 0))

    def visit(node: Node) -> Node:
        axes = sorted((axis for axis in vector if axis in node.free), key=nest.extents.__getitem__)
        if isinstance(node, n.Index) and len(axes) == 2:
            fits = all(max(map(abs, total.range(ranges))) < 1 << 30 for total in node.value.sums())
            split = separate(node, axes[0], axes[1], fits)
            return split.but(operands=tuple(map(visit, split.operands))) if isinstance(split, n.Apply) else node
        if isinstance(node, n.Apply) and node.primitive == "cast" and node.dtype is DType.BOOL:
            return node.but(primitive="ne", operands=(*node.operands, n.Constant(0, dtype=node.operands[0].dtype)))
        if isinstance(node, n.Load) and not node.order:
            return _unmasked(node, axes)
        if (
            isinstance(node, n.Reduce)
            and len(both := sorted({*node.over} & {*vector}, key=nest.extents.__getitem__)) == 2
        ):
            # The long axis goes first: folding tiles together is cheaper than reducing within each.
            inner = node.but(over=tuple(axis for axis in node.over if axis != both[0]))
            return node.but(operand=inner, over=(both[0],), by_product=False)
        return node

    def _unmasked(load: n.Load, axes: list[str]) -> Node:
        """Read whole tiles and select afterwards, where a mask is not a set of straight edges."""
        curved = [guard for guard in load.guards if not is_edge(guard, axes)]
        plain = load.but(mask=None, guards=tuple(guard for guard in load.guards if guard not in curved))
        if not (load.mask or curved) or not any(tilings(plain, vector, nest.ranges)):
            return load
        other = n.Constant(load.other, dtype=load.dtype)
        result: Node = plain
        for condition in filter(None, (load.mask, visit(n.all_hold(curved, load)) if curved else None)):
            assert condition.dtype is DType.BOOL
            result = apply("select", condition, result, other, location=load.location)
        return result

    masked = sum_rounded_weights(nest).rewrite(lambda node: _as_masked(node, vector))
    return replace(analysis, nest=masked.rewrite(visit))


def _as_masked(node: Node, vector: Sequence[str]) -> Node:
    """Before: `select(Index(n <= m), x, -inf)`. After: `Masked(x, n - m - 1, -inf)`, which needs no tile of indices."""
    match node:
        case n.Apply("select", (n.Index(holds) as condition, value, n.Constant(other))):
            guards = guards_of(holds)
        case n.Apply("select", (n.Index(fails) as condition, n.Constant(other), value)):
            guards = guards_of(negation(fails))
        case _:
            return node
    is_straight = all(is_edge(g, vector) and all(abs(g.coefficient(axis)) <= 1 for axis in vector) for g in guards)
    if not is_straight or not node.dtype.is_float or is_wide(node.dtype):
        return node
    where, defines = node.location, condition.defines
    return n.Masked("mask", (value,), tuple(guards), other, dtype=node.dtype, location=where, defines=defines)
