"""Undoes a kernel's own tiling, wherever the nest shows that its block sizes do not matter."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from tilewright.ir.index import Call, Expr, call, ceil_div, less
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node
from tilewright.mesh.analysis.simplify import simplify
from tilewright.mesh.analysis.views import dense_shape


def _is_rigid(nest: Nest, axis: str) -> bool:
    """Whether something depends on exactly this axis, and not just on the indices made from it."""
    return axis in nest.frozen or axis in nest.placed or _is_walked(nest, axis)


def _is_walked(nest: Nest, axis: str) -> bool:
    relabels = (found for found in nest.all(n.Relabel) if any(axis in index.variables for index in found.indices))
    return any(relabels) or any(axis in found.binds for found in nest.nodes if isinstance(found, n.Scan | n.Relabel))


def merge_axes(nest: Nest) -> Nest:
    """Before: `x[64 * p + i]` for `p < 8, i < 64`. After: `x[i]` for `i < 512`.

    Two axes merge if every index uses them in that one combination, and every reduction takes both or neither.
    The outer one may run backwards.
    """
    while pair := _mergeable(nest):
        outer, inner = pair
        if any(total.coefficient(outer) * total.coefficient(inner) < 0 for total in nest.sums()):
            nest = simplify(nest, {outer: nest.extents[outer] - 1 - Expr.of(outer)})
        extents = {**nest.extents, inner: nest.extents[outer] * nest.extents[inner], outer: 1}
        lanes = nest.lanes | {inner} if outer in nest.lanes else nest.lanes
        nest = simplify(replace(nest, extents=extents, lanes=lanes))
    return nest


def _mergeable(nest: Nest) -> tuple[str, str] | None:
    sums = list(set(nest.sums()))
    steps = {axis: [total.coefficient(axis) for total in sums] for axis in nest.axes if not _is_rigid(nest, axis)}
    for outer, inner in itertools.permutations(steps, 2):
        size = nest.extents[inner]
        if not any(steps[inner]) or steps[outer] not in ([s * by for s in steps[inner]] for by in (size, -size)):
            continue
        is_alike = all((outer in found.binds) == (inner in found.binds) for found in nest.nodes)
        if is_alike and not _starts_dimension(nest, outer):
            return outer, inner
    return None


def _starts_dimension(nest: Nest, axis: str) -> bool:
    """Whether it steps from row to row of tiles that are fixed, or over the padding below a matrix of them."""
    for access in (access for access in nest.all(n.Access) if access.memory.is_tiled):
        *_, rows, columns = dense_shape(access.memory).sizes
        if abs(access.offset.coefficient(axis)) in (columns, rows * columns if rows % TILE else columns):
            return True
    return False


def outer_axis(axis: str, size: int) -> str:
    return f"{axis}_by{size}"


def split_axis(nest: Nest, axis: str, size: int, walk: Callable[[Node], Node] | None = None) -> Nest:
    """Before: `x[i]`. After: `x[size * outer + i]`."""
    outer, extent = outer_axis(axis, size), nest.extents[axis]
    assert extent % size == 0 or axis not in nest.bound or walk
    guard = Expr.of(axis) - extent

    def guarded(node: Node) -> Node:
        if isinstance(node, n.Load) and axis in node.free:
            return node.but(assumed=(*node.assumed, guard))
        if isinstance(node, n.Store | n.Message) and axis in node.free:
            return node.but(guards=(*node.guards, guard))
        if isinstance(node, n.Loop) and node.defines and axis in node.steering:
            return node.but(count=node.count * less(guard, 0))  # Beyond the end, garbage would steer it.
        return node

    nest = nest.rewrite(guarded) if extent % size else nest
    extents = {**nest.extents, outer: ceil_div(extent, size), axis: size}
    lanes = nest.lanes | {outer} if axis in nest.lanes else nest.lanes
    frozen = nest.frozen | {outer} if axis in nest.frozen else nest.frozen
    nest = replace(nest, extents=extents, lanes=lanes, frozen=frozen)
    return simplify(nest, {axis: Expr.of(outer) * size + Expr.of(axis)}, walk=walk)


def can_split(nest: Nest, axis: str, size: int) -> bool:
    summed = any(axis in dot.over for dot in nest.all(n.Dot))
    even = axis not in nest.bound or nest.extents[axis] % size == 0
    return even and 1 < size < nest.extents[axis] and not (summed or axis in nest.placed or _is_walked(nest, axis))


def split_divisions(nest: Nest) -> Nest:
    """Before: `x[i // 8], y[i % 8]`. After: `x[outer], y[i]`."""
    while found := _division(nest):
        nest = split_axis(nest, *found)
    return nest


def _division(nest: Nest) -> tuple[str, int] | None:
    atoms = {atom for total in nest.sums() for atom, _ in total.terms if isinstance(atom, Call)}
    for atom in sorted(atoms, key=str):
        if atom.function not in ("div", "rem") or not atom.arguments[1].is_constant:
            continue
        dividend, divisor = atom.arguments[0], atom.arguments[1].constant
        for axis in nest.axes:
            step = dividend.coefficient(axis)
            if step <= 0 or divisor % step or axis in nest.frozen or not can_split(nest, axis, size := divisor // step):
                continue
            ranges = {**nest.ranges, axis: (0, size - 1), "outer": (0, nest.extents[axis])}
            after = call("div", dividend + Expr.of("outer") * divisor, divisor, ranges=ranges)
            if after.is_affine_in(*after.variables):
                return axis, size
    return None


def identify_axes(nest: Nest) -> Nest:
    """Give one name to axes along which separate passes read the same elements, so that the loads become one."""
    while pair := _identical(nest):
        nest = simplify(nest, renamed=dict([pair]))
    return nest


def _identical(nest: Nest) -> tuple[str, str] | None:
    for first, second in itertools.permutations([load for load in nest.all(n.Load) if not load.order], 2):
        if first.memory != second.memory or len(first.free - second.free) != 1 or len(second.free - first.free) != 1:
            continue
        (old,), (new,) = first.free - second.free, second.free - first.free
        if old not in nest.bound or new not in nest.axes or _is_rigid(nest, old) or _is_rigid(nest, new):
            continue
        if any(old in effect.free for effect in nest.body) or nest.extents[old] != nest.extents[new]:
            continue
        apart = not any({old, new} <= found.free.union(found.binds) for found in nest.nodes)
        if apart and first.offset.substitute({old: Expr.of(new)}) == second.offset:
            return old, new
    return None
