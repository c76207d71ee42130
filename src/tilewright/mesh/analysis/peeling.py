"""The last resort for a value with three axes that must each be one block, where a tile has two.

Whatever consumes the value steps through one of the three an index at a time. Scalar code then picks that row or column
out of the blocks that have it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node
from tilewright.mesh.analysis.simplify import as_reduction
from tilewright.mesh.analysis.vectorize import suits, whole_axes


def peel(nest: Nest) -> Nest | None:
    """A nest with one obstacle less, if there is a way to remove one."""
    whole = whole_axes(nest)
    for node in reversed(nest.nodes):
        if isinstance(node, n.Reduce) and len(node.operand.free & whole) > 2 and (axes := whole & {*node.over}):
            return _peel_reduction(nest, node, _shortest(nest, axes), whole)
        if isinstance(node, n.Store) and len(node.free & whole) > 2 and _is_unused(nest, node):
            return _peel_store(nest, node, _shortest(nest, node.free & whole), whole)
    dots = nest.all(n.Dot)
    awkward = [dot for dot in dots if not any(_is_possible(nest, dot, whole | {axis}) for axis in dot.over)]
    if not awkward and any(len(node.free & whole) > 2 for node in nest.nodes if not isinstance(node, n.Loop)):
        return None
    return next((_replaced(nest, dot, as_reduction(dot)) for dot in reversed(awkward or dots)), None)


def _is_possible(nest: Nest, dot: n.Dot, vector: frozenset[str]) -> bool:
    return suits(dot, vector) and all(len(side.free & vector) <= 2 for side in (dot.lhs, dot.rhs))


def _is_unused(nest: Nest, store: n.Store) -> bool:
    return all(isinstance(user, n.Loop) and store not in (*user.initial, *user.following) for user in nest.users[store])


def _shortest(nest: Nest, axes: frozenset[str]) -> str:
    return min(sorted(axes), key=nest.extents.__getitem__)


def _replaced(nest: Nest, old: Node, new: Node) -> Nest:
    return nest.rewrite(lambda node: new if node is old else node)


def _peel_reduction(nest: Nest, total: n.Reduce, axis: str, whole: frozenset[str]) -> Nest:
    """Before: `sum over k of a[i, k] * b[k, j]`. After: `sum over each of a[i, k = each] * b[k = each, j]`."""
    each = f"{axis}_each"
    over = tuple(each if other == axis else other for other in total.over)
    peeled = total.but(operand=_Stepper(axis, each, whole).value(total.operand), over=over)
    return _replaced(replace(nest, extents={**nest.extents, each: nest.extents[axis]}), total, peeled)


def _peel_store(nest: Nest, store: n.Store, axis: str, whole: frozenset[str]) -> Nest:
    """A loop around the store alone keeps its place among the other effects."""
    counter, count = f"{axis}_trip{len(nest.extents)}", nest.extents[axis]
    body = (_Stepper(axis, counter, whole).rebuilt(store),)
    loop = n.Loop(counter, Expr(count), (), (), (), body, dtype=DType.I32, location=store.location)
    return _replaced(replace(nest, extents={**nest.extents, counter: count}), store, loop)


class _Stepper:
    """Gives values at one index of an axis."""

    def __init__(self, axis: str, index: str, whole: frozenset[str]) -> None:
        self._axis, self._index, self._whole = axis, Expr.of(index), whole
        self._values: dict[Node, Node] = {}

    def value(self, node: Node) -> Node:
        if self._axis not in node.free:
            return node
        if node not in self._values:
            self._values[node] = self.rebuilt(node) if self._is_repeated(node) else self._picked(node)
        return self._values[node]

    def _is_repeated(self, node: Node) -> bool:
        """Whether to compute it for each index. Scalar code does integers and loads on the spot anyway."""
        if isinstance(node, n.Carried | n.Result | n.Store) or (isinstance(node, n.Load) and node.order):
            return False
        if isinstance(node, n.Scan) and node.axis == self._axis:
            return False
        is_cheap = isinstance(node, n.Index | n.Load | n.Relabel) or (isinstance(node, n.Apply) and _is_scalar(node))
        return is_cheap or len(node.free & self._whole) > 2

    def _picked(self, node: Node) -> Node:
        return n.Relabel(node, (self._axis,), (self._index,), dtype=node.dtype, location=node.location)

    def rebuilt(self, node: Node) -> Node:
        is_hidden = isinstance(node, n.Relabel) and self._axis in node.over
        inner: Callable[[Node], Node] = (lambda operand: operand) if is_hidden else self.value
        return node.mapped(inner, lambda value: value.substitute({self._axis: self._index}))


def _is_scalar(node: n.Apply) -> bool:
    return not node.dtype.is_float or node.dtype is DType.F64
