"""Finds the axes that cores may share although the kernel has atomics. A core's own atomics are atomic to it alone."""

from __future__ import annotations

import math
from collections.abc import Set

from tilewright.ir.index import Expr
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node
from tilewright.mesh.analysis.ordering import ordered_accesses

_Residue = tuple[Expr, int]
"""A sum of axes, and the modulus to which a value equals it. A modulus of 0 means exactly."""


def contended_axes(nest: Nest, scratch: Set[str]) -> frozenset[str]:
    """Those along which two indices may bring atomics to one address. In `out[row[i], j] += x[i, j]`, that is `i`.

    Each program has its own part of the `scratch` memories. Cores that meet take turns at their atomics.
    """
    apart = set(nest.axes)
    for first, *others in ordered_accesses(nest).values():
        if any(isinstance(access, n.Store) and access.primitive for access in (first, *others)):
            if first.memory.name in scratch:
                apart.intersection_update(*(_owners(access, nest) - nest.bound for access in (first, *others)))
            else:
                apart &= set() if others else _separating(first, nest) - nest.bound
    return frozenset(nest.axes).difference(apart, nest.placed)


def scattering_axes(nest: Nest, scratch: Set[str]) -> frozenset[str]:
    """Those of programs that gather or scatter in local buffers. Only more cores speed up such scalar code."""
    local = (access for access in nest.all(n.Access) if access.memory.name in scratch)
    irregular = (access for access in local if access.indirect or not access.offset.is_affine_in(*nest.lanes))
    return frozenset[str]().union(*(_owners(access, nest) for access in irregular))


def _owners(access: n.Access, nest: Nest) -> set[str]:
    """The axes that step from one program's part of a local buffer to another's."""
    total = _of_index(access.offset, nest)[0] + (_residue(access.indirect, nest)[0] if access.indirect else 0)
    return {str(axis) for axis, step in total.terms if axis not in nest.lanes and not step % _part(access)}


def _part(access: n.Access) -> int:
    return access.memory.size // access.memory.views[0].shape[0]


def _separating(atomic: n.Access, nest: Nest) -> set[str]:
    """The axes that can be read back from the address, as digits of its residue."""
    total, modulus = _of_index(atomic.offset, nest)
    if atomic.indirect:
        more, other = _residue(atomic.indirect, nest)
        total, modulus = total + more, math.gcd(modulus, other)
    steps = {str(axis): abs(step) for axis, step in total.terms if not modulus or step % modulus}
    reach = 0
    for axis in sorted(steps, key=steps.__getitem__):
        if steps[axis] <= reach:
            return set()
        reach += steps[axis] * (nest.extents[axis] - 1)
    return set(steps) if not modulus or reach < modulus else set()


def _of_index(value: Expr, nest: Nest) -> _Residue:
    known = tuple(term for term in value.terms if term[0] in nest.extents)
    return Expr(0, known), math.gcd(*(step for atom, step in value.terms if atom not in nest.extents))


def _residue(node: Node, nest: Nest) -> _Residue:
    """Constants shift every address alike, so they are left out. An address is trusted not to overflow."""
    match node:
        case n.Constant():
            return Expr(), 0
        case n.Index(value):
            return _of_index(value, nest)
        case n.Apply("cast", (source,)) if not source.dtype.is_float and node.dtype.numpy.itemsize >= 4:
            return _residue(source, nest)
        case n.Apply("mul", (value, n.Constant(factor))) if node.dtype.numpy.itemsize >= 4:
            total, modulus = _residue(value, nest)
            return total * int(factor), modulus * abs(int(factor))
        case n.Apply("add" | "sub" as primitive, (left, right)) if node.dtype.numpy.itemsize >= 4:
            (first, one), (second, other) = _residue(left, nest), _residue(right, nest)
            return first + second * (1 if primitive == "add" else -1), math.gcd(one, other)
    return Expr(), 1
