"""Recovers the iteration space that a kernel's program order hides.

A grouped or swizzled order computes tile coordinates from one program id with `//`, `%` and `min`. Rather than match
such code, this evaluates it over the grid, and looks for index values that take every point of a box exactly once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.ir.index import Call, Expr
from tilewright.mesh.analysis.nest import Carried, Nest
from tilewright.mesh.analysis.simplify import settle_carried, simplify

_MOST_POINTS = 1 << 22


def recover_space(nest: Nest) -> Nest:
    """Before: `A[group_order_m(pid)], B[group_order_n(pid)]`. After: `A[pid_0], B[pid_1]`."""
    for axis in nest.axes:
        if axis not in nest.lanes.union(nest.bound, nest.placed) and nest.extents[axis] <= _MOST_POINTS:
            nest = _recover(nest, axis) or nest
    return nest


def _part(total: Expr, axis: str) -> Expr:
    """The terms that depend on the axis alone."""
    return Expr(0, tuple(term for term in total.terms if Expr.of(term[0]).variables == {axis}))


def _parts(total: Expr, axis: str) -> Iterator[Expr]:
    if not (part := _part(total, axis)).is_constant:
        yield part
    for atom, _ in (total - part).terms:
        if isinstance(atom, Call):
            for argument in atom.arguments:
                yield from _parts(argument, axis)


def _recover(nest: Nest, axis: str) -> Nest | None:
    values = {value for node in nest.nodes if not isinstance(node, Carried) for value in node.expressions}
    parts = {part for value in values for part in _parts(value, axis)}
    if all(part.is_affine_in(axis) for part in parts):
        return None
    points = {axis: np.arange(nest.extents[axis])}
    tables = {part: part.evaluate(points) for part in sorted(parts, key=str)}
    atoms = sorted({Expr.of(atom) for part in parts for atom, _ in part.terms}, key=str)
    box = _find_box([*tables.values(), *(atom.evaluate(points) for atom in atoms)], list(tables.values()))
    if box is None:
        return None
    names = [f"{axis}_{dim}" for dim in range(len(box))]
    affine = {part: _as_affine(table, box, names) for part, table in tables.items()}

    def express(total: Expr) -> Expr:
        part = _part(total, axis)
        result = (affine.get(part) or Expr()) + total.constant
        for atom, coefficient in (total - part).terms:
            inner = Call(atom.function, tuple(map(express, atom.arguments))) if isinstance(atom, Call) else atom
            result += Expr.of(inner) * coefficient
        return result

    extents = {name: int(coordinate.max()) + 1 for name, coordinate in zip(names, box, strict=True)}
    return simplify(settle_carried(replace(nest.rewrite(expression=express), extents={**nest.extents, **extents})))


def _find_box(candidates: list[Array], needed: list[Array]) -> tuple[Array, ...] | None:
    """Coordinates that number the points one to one, and in which every needed table is affine."""
    coordinates: dict[bytes, Array] = {}
    for table in candidates:
        shifted = table - table.min()
        if shifted.any():
            coordinate = shifted // np.gcd.reduce(shifted)
            coordinates[coordinate.tobytes()] = coordinate
    points = len(needed[0])
    for rank in range(1, 5):
        for box in itertools.combinations(coordinates.values(), rank):
            shape = [int(coordinate.max()) + 1 for coordinate in box]
            is_box = math.prod(shape) == points and np.bincount(np.ravel_multi_index(box, shape)).max() == 1
            if is_box and all(_as_affine(table, box, list("abcd")[:rank]) for table in needed):
                return box
    return None


def _as_affine(table: Array, box: tuple[Array, ...], names: list[str]) -> Expr | None:
    distance = np.sum(box, axis=0)
    origin = int(table[distance == 0][0])
    result = Expr(origin)
    for name, coordinate in zip(names, box, strict=True):
        result += Expr.of(name) * (int(table[(distance == 1) & (coordinate == 1)][0]) - origin)
    return result if np.all(result.evaluate(dict(zip(names, box, strict=True))) == table) else None
