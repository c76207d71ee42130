"""Folds a long scan into rows, so that its values fill their tiles and fit L1."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, ceil_div, less
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.axes import outer_axis, split_axis
from tilewright.mesh.analysis.nest import Nest, Node, apply, reachable


def can_fold(nest: Nest, axis: str) -> bool:
    """A scan's last row may be short only if nothing needs its total."""
    is_summed = any(axis in dot.over for dot in nest.all(n.Dot))
    needs_all = any(axis in node.binds and not _gives_prefixes(node) for node in nest.nodes)
    return not is_summed and (nest.extents[axis] % TILE == 0 or not needs_all)


def _gives_prefixes(node: Node) -> bool:
    return isinstance(node, n.Scan) and not node.total


def fold_axis(nest: Nest, axis: str) -> Nest:
    """`split_axis` for an axis that scans walk along, or that is indexed.

    Before: `scan over i of x[i]`. After: the scan within row `outer`, combined with that of the rows' totals before it.
    """
    outer, rows = outer_axis(axis, TILE), ceil_div(nest.extents[axis], TILE)

    def visit(node: Node) -> Node:
        if isinstance(node, n.Scan) and node.axis == axis:
            return _in_rows(node, outer, rows)
        if isinstance(node, n.Relabel) and axis in node.over:
            moves = dict(zip(node.over, node.indices, strict=True))
            moves |= {outer: call("div", moves[axis], TILE), axis: call("rem", moves[axis], TILE)}
            return node.but(over=tuple(moves), indices=tuple(moves.values()))
        return node

    return split_axis(nest, axis, TILE, visit)


def _in_rows(scan: n.Scan, outer: str, rows: int) -> Node:
    within = [scan.but(length=TILE, number=k, dtype=operand.dtype) for k, operand in enumerate(scan.operands)]
    totals = tuple(map(_last, within))
    across = [row.but(operands=totals, axis=outer, length=rows) for row in within]
    if scan.total:
        return across[scan.number]
    where, previous = scan.location, (Expr.of(outer) - 1,)
    before = [n.Relabel(prefix, (outer,), previous, dtype=prefix.dtype, location=where) for prefix in across]
    is_later = n.Index(less(0, Expr.of(outer)), dtype=DType.BOOL, location=where)
    return apply("select", is_later, _combined(scan.combined[scan.number], [*before, *within]), within[scan.number])


def _last(row: n.Scan) -> Node:
    if row.total:
        return row
    return n.Relabel(row, (row.axis,), (Expr(TILE - 1),), dtype=row.dtype, location=row.location)


def _combined(result: Node, arguments: Sequence[Node]) -> Node:
    """A combiner's result, with values in place of its parameters."""
    values: dict[Node, Node] = {}
    for node in reachable([result]):
        values[node] = arguments[node.number] if isinstance(node, n.Parameter) else node.mapped(values.__getitem__)
    return values[result]
