"""The last resort for a value with three or more axes that must each be one block, where a tile has two.

A reduction steps through one of them an index at a time. Any other such value is laid out with all but one of them as a
single axis. Scalar code picks the elements out of the blocks that have them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import N, Nest, Node
from tilewright.mesh.analysis.simplify import as_reduction, settle_carried, simplify
from tilewright.mesh.analysis.vectorize import suits, whole_axes


def peel(nest: Nest) -> Nest | None:
    """A nest with one obstacle less, if there is a way to remove one."""
    whole = whole_axes(nest)
    deep = {node for node in nest.nodes if len(node.free & whole) > 2 and not isinstance(node, n.Loop)}
    for node in reversed(nest.nodes):
        if isinstance(node, n.Reduce) and node.operand in deep and (axes := whole & {*node.over}):
            return _peel_reduction(nest, node, min(sorted(axes), key=nest.extents.__getitem__), whole)
        if isinstance(node, n.Scan) and len((node.free | {node.axis}) & whole) > 2:
            return _Flattener(nest, node, whole).value(node)
        if isinstance(node, n.Relabel) and node.operand in deep and not _is_held(node.operand):
            return _Flattener(nest, node.operand, whole).operand(node)
        if node in deep and isinstance(node, n.Carried | n.Result):
            carried = node.loop.carried[node.number] if isinstance(node, n.Result) else node
            return _Flattener(nest, node, whole).carried(carried)
        if node in deep and _is_held(node):
            return _Flattener(nest, node, whole).value(node)
    dots = nest.all(n.Dot)
    awkward = [dot for dot in dots if not any(_is_possible(dot, whole | {axis}) for axis in dot.over)]
    return next((_replaced(nest, dot, as_reduction(dot)) for dot in reversed(awkward or dots)), None)


def _is_held(node: Node) -> bool:
    """Whether it is made once, and cannot be computed again at other indices."""
    return isinstance(node, n.Carried | n.Result | n.Store) or (isinstance(node, n.Load) and node.order > 0)


def _is_possible(dot: n.Dot, vector: frozenset[str]) -> bool:
    return suits(dot, vector) and all(len(side.free & vector) <= 2 for side in (dot.lhs, dot.rhs))


def _replaced(nest: Nest, old: Node, new: Node) -> Nest:
    return nest.rewrite(lambda node: new if node is old else node)


def _peel_reduction(nest: Nest, total: n.Reduce, axis: str, whole: frozenset[str]) -> Nest:
    """Before: `sum over k of a[i, k] * b[k, j]`. After: `sum over each of a[i, k = each] * b[k = each, j]`."""
    each = f"{axis}_each"
    over = tuple(each if other == axis else other for other in total.over)
    peeled = total.but(operand=_Mover({axis: Expr.of(each)}, whole).value(total.operand), over=over)
    return _replaced(replace(nest, extents={**nest.extents, each: nest.extents[axis]}), total, peeled)


class _Flattener:
    """Before: `x[a, b, c]`. After: `x[ab, c]`, which its users read at `ab = B * a + b`."""

    def __init__(self, nest: Nest, node: Node, whole: frozenset[str]) -> None:
        axes = sorted(node.free & whole)
        kept = node.axis if isinstance(node, n.Scan) else max(axes, key=nest.extents.__getitem__)
        sizes = {axis: nest.extents[axis] for axis in axes if axis != kept}
        self._axis, self._place, moves = "_and_".join(sizes), Expr(), dict[str, Expr]()
        self._nest = replace(nest, extents={**nest.extents, self._axis: math.prod(sizes.values())})
        rest = Expr.of(self._axis)
        for axis, size in reversed(sizes.items()):
            stride = math.prod(sizes[inner] for inner in moves)
            self._place += Expr.of(axis) * stride
            moves[axis], rest = (call(part, rest, size, ranges=self._nest.ranges) for part in ("rem", "div"))
        self._mover = _Mover(moves, whole)

    def _read(self, flat: Node) -> Node:
        return n.Relabel(flat, (self._axis,), (self._place,), dtype=flat.dtype, location=flat.location)

    def value(self, node: Node) -> Nest:
        """An effect keeps its place among the others, and its lanes stay in one block."""
        flat = self._mover.rebuilt(node)
        read = self._read(flat)

        def effects(body: tuple[Node, ...]) -> tuple[Node, ...]:
            return tuple(flat if effect is read else effect for effect in body)

        def visit(other: Node) -> Node:
            if isinstance(other, n.Loop) and read in other.body:
                return other.but(body=effects(other.body))
            return read if other is node else other

        nest = self._nest.rewrite(visit)
        nest = replace(nest, body=effects(nest.body))
        added = {self._axis} if _is_held(node) else set()
        held = frozenset[str]().union(*(other.free for other in nest.all(n.Access) if other.order))
        return simplify(replace(nest, lanes=nest.lanes | added, frozen=(nest.frozen | added) & held))

    def operand(self, relabel: n.Relabel) -> Nest:
        moves = dict(zip(relabel.over, relabel.indices, strict=True))
        kept = {axis: index for axis, index in moves.items() if axis not in self._place.variables}
        indices = (*kept.values(), self._place.substitute(moves))
        flat = relabel.but(operand=self._mover.value(relabel.operand), over=(*kept, self._axis), indices=indices)
        return _replaced(self._nest, relabel, flat)

    def carried(self, carried: n.Carried) -> Nest:
        flat, number = self._mover.rebuilt(carried), carried.number
        read = self._read(flat)

        def moved(values: tuple[Node, ...]) -> tuple[Node, ...]:
            return (*values[:number], self._mover.value(values[number]), *values[number + 1 :])

        def visit(node: Node) -> Node:
            if isinstance(node, n.Loop) and read in node.carried:
                places = tuple(flat if place is read else place for place in node.carried)
                return node.but(carried=places, initial=moved(node.initial), following=moved(node.following))
            if isinstance(node, n.Result) and node.loop.carried[node.number] is flat:
                return self._read(node)
            return read if node is carried else node

        return settle_carried(self._nest.rewrite(visit))


class _Mover:
    """Gives values at other indices of some axes."""

    def __init__(self, moves: Mapping[str, Expr], whole: frozenset[str]) -> None:
        self._moves, self._whole = moves, whole
        self._values: dict[Node, Node] = {}

    def value(self, node: Node) -> Node:
        if node.free.isdisjoint(self._moves):
            return node
        if node not in self._values:
            self._values[node] = self.rebuilt(node) if self._is_repeated(node) else self._picked(node)
        return self._values[node]

    def _is_repeated(self, node: Node) -> bool:
        """Whether to compute it at the new indices. Scalar code does integers and loads on the spot anyway."""
        if _is_held(node) or (isinstance(node, n.Scan) and node.axis in self._moves):
            return False
        is_scalar = isinstance(node, n.Apply) and (not node.dtype.is_float or node.dtype is DType.F64)
        return is_scalar or isinstance(node, n.Index | n.Load | n.Relabel) or len(node.free & self._whole) > 2

    def _picked(self, node: Node) -> Node:
        moves = {axis: index for axis, index in self._moves.items() if axis in node.free}
        return n.Relabel(node, tuple(moves), tuple(moves.values()), dtype=node.dtype, location=node.location)

    def rebuilt(self, node: N) -> N:
        outside = {axis: index for axis, index in self._moves.items() if axis not in node.binds}
        inner = self if len(outside) == len(self._moves) else _Mover(outside, self._whole)
        return node.mapped(inner.value, partial(Expr.substitute, values=self._moves))
