"""Keeps the order of a program's accesses to memory that it writes.

Programs are independent, so any two may be reordered. Within one, lanes may go their separate ways only if each
touches its own elements and no others.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Set
from dataclasses import replace

import numpy as np

from tilewright.ir.dtypes import DType
from tilewright.ir.index import ceil_div
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.nest import Nest, Node, apply, reachable
from tilewright.mesh.analysis.simplify import identity_of

_MOST_ENUMERATED = 1 << 20
_COMMUTING = ("add", "min", "max", "umin", "umax", "and", "or", "xor")


def ordered_accesses(nest: Nest) -> dict[str, list[n.Access]]:
    """The accesses to each memory that is written, in program order."""
    accesses: dict[str, list[n.Access]] = defaultdict(list)
    for access in sorted(nest.all(n.Access), key=lambda access: access.order):
        if access.order:
            accesses[access.memory.name].append(access)
    return accesses


def overlapping_memories(nest: Nest, trips: Collection[str]) -> set[str]:
    """The memories in which one lane, or one of the `trips`, may touch what another writes. For a nest as lifted."""
    local = nest.lanes | nest.counters | set(trips)
    found = set()
    for name, accesses in ordered_accesses(nest).items():
        pairs = (pair for pair in itertools.combinations(accesses, 2) if any(isinstance(a, n.Store) for a in pair))
        is_reduction = len({access.order for access in accesses}) == 1
        loads = [access for access in accesses if isinstance(access, n.Load) and not is_reduction]
        repeated = any(not set(trips) <= load.offset.variables for load in loads)
        if repeated or not all(_is_same(*pair) or _are_disjoint(*pair, local, nest) for pair in pairs):
            found.add(name)
    return found


def _is_same(first: n.Access, second: n.Access) -> bool:
    return first.offset == second.offset and first.indirect is second.indirect is None


def _are_disjoint(first: n.Access, second: n.Access, local: frozenset[str], nest: Nest) -> bool:
    touched, bases = [], set()
    for access in (first, second):
        axes = sorted(access.offset.variables & local)
        size = math.prod(nest.extents[axis] for axis in axes)
        if access.indirect or not access.offset.is_affine_in(*axes) or size > _MOST_ENUMERATED:
            return False
        base = access.offset.without(*axes) - access.offset.constant
        point = dict(zip(axes, np.ix_(*(np.arange(nest.extents[axis]) for axis in axes)), strict=True))
        offsets = np.asarray((access.offset - base).evaluate(point))
        active = np.ones(offsets.shape, bool)
        for guard in access.guards:
            if guard.variables <= point.keys():
                active &= guard.evaluate(point) < 0
        touched.append(offsets[active])
        bases.add(base)
    return len(bases) == 1 and not np.isin(touched[0], touched[1]).any()


def reorders_atomics(nest: Nest, trips: Set[str]) -> bool:
    """Whether taking the `trips` as axes could show in what atomics leave or return. For a nest as lifted.

    One atomic along one axis still goes in order. Several, or one in nested loops, need not.
    """
    loops = nest.all(n.Loop)
    for accesses in ordered_accesses(nest).values():
        atomics = [access for access in accesses if isinstance(access, n.Store) and access.primitive]
        is_alike = len(atomics) == len(accesses) and len({atomic.primitive for atomic in atomics}) == 1
        if is_alike and all(atomic.primitive in _COMMUTING and not _is_read(atomic, nest) for atomic in atomics):
            continue
        for atomic in atomics:
            depth = len(atomic.free & trips) + any(atomic in loop.body for loop in loops)
            if atomic.free & trips and (depth > 1 or len(accesses) > 1) and not _is_injective(atomic, nest):
                return True
    return False


def _is_read(atomic: n.Store, nest: Nest) -> bool:
    users = nest.users[atomic]
    return any(not isinstance(user, n.Loop) or atomic in (*user.initial, *user.following) for user in users)


def revisited_memories(nest: Nest, repeating: Collection[int]) -> set[str]:
    """The memories in which a store may come back to an element that something else of the kernel cares about.

    `repeating` holds the order of each store that was inside a loop.
    """
    found = set()
    for name, accesses in ordered_accesses(nest).items():
        stores = (access for access in accesses if isinstance(access, n.Store) and not access.primitive)
        if any((len(accesses) > 1 or store.order in repeating) and not _is_injective(store, nest) for store in stores):
            found.add(name)
    return found


def _is_injective(store: n.Store, nest: Nest) -> bool:
    axes = [axis for axis in store.free if axis in nest.axes or axis in store.offset.variables & nest.counters]
    if store.indirect or store.defines or not store.offset.is_affine_in(*axes):
        return False
    reach = 0
    for axis in sorted(axes, key=lambda axis: abs(store.offset.coefficient(axis))):
        extent, stride = nest.extents[axis], abs(store.offset.coefficient(axis))
        for guard in store.guards:
            if (step := guard.coefficient(axis)) > 0:
                extent = min(extent, ceil_div(-guard.without(axis).range(nest.ranges)[0], step))
        if extent > 1 and stride <= reach:
            return False
        reach += (extent - 1) * stride
    return True


def freeze_lanes(nest: Nest, tangled: Collection[str]) -> Nest:
    """Freeze the lanes that touch tangled memories, and those along which an ordered load would be repeated."""
    frozen: set[str] = set()
    written = frozenset[str]().union(*(effect.free for effect in nest.body))
    for name, accesses in ordered_accesses(nest).items():
        for access in accesses:
            if name in tangled:
                frozen |= access.free
            if isinstance(access, n.Load):
                frozen |= written - access.free
    return replace(nest, frozen=nest.lanes & frozen)


def sum_atomics(nest: Nest) -> Nest:
    """Before: `atomic_add(out[n], x[m, n])`. After: `out[n] = out[n] + sum over m of x[m, n]`."""
    accesses = ordered_accesses(nest)
    body: list[Node] = []
    for effect in nest.body:
        alone = isinstance(effect, n.Store) and len(accesses[effect.memory.name]) == 1 and not nest.users[effect]
        body += _as_reduction(effect, nest) if isinstance(effect, n.Store) and alone else (effect,)
    return replace(nest, body=tuple(body))


def _as_reduction(atomic: n.Store, nest: Nest) -> tuple[Node, ...]:
    primitive = atomic.primitive or ""
    depends_on_data = atomic.indirect or atomic.mask or atomic.defines
    if primitive not in ("add", "min", "max") or atomic.dtype is DType.I64 or depends_on_data:
        return (atomic,)
    over = tuple(axis for axis in nest.axes if axis in atomic.free and axis not in atomic.offset.variables)
    inner = [guard for guard in atomic.guards if guard.variables & set(over)]
    has_effects = any(isinstance(found, n.Access) and found.order for found in reachable([atomic.value]))
    if has_effects or any(guard.variables & atomic.offset.variables for guard in inner):
        return (atomic,)
    value, where = atomic.value, atomic.location
    if inner:
        neutral = n.Constant(identity_of(primitive, value.dtype), dtype=value.dtype)
        value = apply("select", n.all_hold(inner, atomic), value, neutral, location=where)
    guards = tuple(guard for guard in atomic.guards if guard not in inner)
    before = n.Load(
        memory=atomic.memory,
        offset=atomic.offset,
        assumed=guards,
        order=atomic.order,
        dtype=value.dtype,
        location=where,
    )
    total = apply(primitive, before, n.Reduce(primitive, value, over, dtype=value.dtype, location=where))
    return before, atomic.but(value=total, guards=guards, primitive=None, repeats=())
