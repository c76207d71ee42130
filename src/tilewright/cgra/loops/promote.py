"""Keeps values out of memory: fewer accesses need fewer I/O blocks, and a recurrence through a bank is a slow one."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import replace
from functools import reduce
from operator import and_

from tilewright.cgra.loops.dependences import Meeting, Site, sites
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import (
    Access,
    Body,
    Carry,
    Loop,
    Statement,
    accesses,
    pruned,
    rewritten,
    rewritten_loop,
    statements,
)
from tilewright.cgra.loops.values import FALSE, TRUE, Substitution, Value, conjuncts, make, select, settled, variable
from tilewright.ir.dtypes import DType


def promote(body: Body, kept: Iterable[Value] = ()) -> Body:
    """`kept` are the values that later code may use."""
    wanted = frozenset(kept)
    return pruned(_block(body, (), Substitution(), wanted), wanted)


def _apart(a: Access, b: Access) -> int | None:
    """How far apart two accesses are, if that is constant. Different memories are always apart."""
    gap = linear(a.offset) - linear(b.offset) if a.space is b.space else Linear(1)
    return None if gap.terms else gap.constant


def _block(body: Body, loops: tuple[Loop, ...], known: Substitution, kept: Set[Value] = frozenset()) -> Body:
    """Promote within each loop, then forward along the block. `known` gains the loads that are dropped."""
    done: list[Statement] = []
    for original in body:
        (statement,) = rewritten([original], known) if known.replacements else [original]
        for part in _loop(statement, loops) if isinstance(statement, Loop) else [statement]:
            (each,) = rewritten([part], Substitution(known.replacements)) if known.replacements else [part]
            if isinstance(each, Access) and (each.stores or each.value not in kept):
                _append(done, each, known, loops)
            else:
                done.append(each)
    return tuple(done)


def _append(done: list[Statement], access: Access, known: Substitution, loops: tuple[Loop, ...]) -> None:
    """Add an access to a block, unless it can be merged with an earlier one to the same element.

    a[i] = x if c; a[i] = y if d; z = a[i]     =>     a[i] = select(y, x, d) if c or d; z is that, where it was stored
    """
    for place in reversed(range(len(done))):
        earlier = done[place]
        if not isinstance(earlier, Access):
            if any(each.space is access.space and (each.stores or access.stores) for each in accesses([earlier])):
                break
            continue
        gap = _apart(earlier, access)
        if gap == 0 and earlier.stores and access.stores:
            guard = settled(make("or", earlier.guard, access.guard))
            del done[place]
            sure = conjuncts(guard) if loops and loops[-1].aim else []
            chosen = Substitution(dict.fromkeys(sure, TRUE))(access.guard)
            access = replace(access, value=select(chosen, access.value, earlier.value), guard=guard)
            break
        covered = set(conjuncts(earlier.guard)) <= set(conjuncts(access.guard))
        if gap == 0 and not access.stores and (covered or not earlier.stores):
            done[place] = earlier if covered else replace(earlier, guard=TRUE)
            known.add(access.value, earlier.value)
            return
        if gap == 0 and earlier.stores and not access.stores:
            # The load goes ahead of the store, which leaves that free to merge with a later one.
            old, later = variable(access.value.name, access.value.dtype), done[place:]
            del done[place:]
            _append(done, replace(access, offset=earlier.offset, value=old, guard=TRUE), known, loops)
            done += later
            stored = FALSE if settled(earlier.guard & access.guard) is FALSE else earlier.guard
            known.add(access.value, select(stored, earlier.value, known(old)))
            return
        if not gap and (earlier.stores or access.stores) and _may_meet(earlier, access, loops):
            break
    done.append(access)


def _may_meet(a: Access, b: Access, loops: tuple[Loop, ...]) -> bool:
    """Within one trip. Only a transformed loop is worth asking isl about. Guards are left out, since they may widen."""
    if not (loops and loops[-1].aim):
        return True
    first, second = (Site(replace(each, guard=TRUE), loops) for each in (a, b))
    return Meeting(first, second, frozenset()).happens()


def _loop(loop: Loop, loops: tuple[Loop, ...]) -> list[Statement]:
    known = Substitution()
    body = _block(loop.body, (*loops, loop), known)
    loop = replace(rewritten_loop(replace(loop, body=()), known), body=body)
    before: list[Statement] = []
    after: list[Statement] = []
    place = 0
    while place < len(loop.body):
        access = loop.body[place]
        hoisted = _hoist(loop, access, loops, before, after) if isinstance(access, Access) else None
        loop, place = hoisted or loop, place + (hoisted is None)
    for access in loop.body:
        if isinstance(access, Access) and not access.stores and loop.is_innermost:
            loop = _recycle(loop, access.value, before) or loop
    return [*before, loop, *after]


def _hoist(
    loop: Loop, access: Access, loops: tuple[Loop, ...], before: list[Statement], after: list[Statement]
) -> Loop | None:
    """Keep an element in a carried value, if the loop reaches it by one unchanging offset and in no other way.

    for k: c[i] += a[k]     =>     s = c[i]; for k: s += a[k]; c[i] = s
    """
    if not access.offset.variables.isdisjoint(loop.defined):
        return None
    group = [each for each in loop.body if isinstance(each, Access) and _apart(each, access) == 0]
    stores, own = any(each.stores for each in group), Site(replace(access, guard=TRUE), (*loops, loop))
    others = [site for site in sites([loop], loops) if site.access.space is access.space and site.access not in group]
    if any((stores or site.access.stores) and Meeting(own, site, loop.defined).happens() for site in others):
        return None
    if len(group) == 1 and not stores:
        before.append(replace(access, guard=loop.guard))
        return replace(loop, body=tuple(each for each in loop.body if each is not access))
    name, dtype = access.space.name, access.space.dtype
    initial, held, result = (variable(name, dtype) for _ in range(3))
    ever, stored = variable("stored", DType.BOOL), variable("stored", DType.BOOL)
    loads: dict[Value, Value] = {}
    steady = _steady_guards(loop, group)
    now, written = held if stores else initial, ever
    for each in group:
        if each.stores:
            fill = Substitution(loads)
            guard = fill(Substitution(dict.fromkeys(steady, TRUE))(each.guard))
            now, written = select(guard, fill(each.value), now), make("or", written, guard)
        else:
            loads[each.value] = now
    carries = (Carry(held, initial, now, now, result), Carry(ever, FALSE, written, written, stored))
    before.append(
        Access(False, access.space, access.offset, initial, reduce(and_, steady, loop.guard), access.location)
    )
    if stores:
        guard = reduce(and_, steady, loop.guard & (loop.repeats if written is TRUE else stored))
        after.append(Access(True, access.space, access.offset, result, guard, access.location))
    body = tuple(each for each in loop.body if each not in group)
    return rewritten_loop(replace(loop, body=body, carries=loop.carries + carries * stores), Substitution(loads))


def _steady_guards(loop: Loop, group: list[Access]) -> list[Value]:
    """The tests for an unrolled copy's ragged end can wait for the last store, and stay out of the recurrence."""
    if not any(isinstance(each, Loop) and each.aim for each in statements([loop])):
        return []
    shared = (test for test in conjuncts(group[0].guard) if all(test in conjuncts(each.guard) for each in group))
    return [test for test in shared if test.variables.isdisjoint(loop.defined)]


def _recycle(loop: Loop, loaded: Value, before: list[Statement]) -> Loop | None:
    """Carry what one trip stores to the load of the next.

    for i: a[i + 1] = f(a[i])     =>     x = a[0]; for i: x = f(x); a[i + 1] = x
    """
    load = next(each for each in accesses(loop.body) if each.value is loaded and not each.stores)
    stores = [each for each in accesses(loop.body) if each.stores and each.space is load.space]
    form = linear(load.offset)
    moving = form.only(lambda atom: not atom.variables.isdisjoint(loop.defined))
    if len(stores) != 1 or stores[0].guard is not TRUE or list(moving.terms) != [loop.counter]:
        return None
    if _apart(stores[0], load) != moving.terms[loop.counter]:
        return None
    initial = variable(loaded.name, loaded.dtype)
    before.append(replace(load, offset=(form - moving).value, value=initial, guard=loop.guard))
    carry = Carry(loaded, initial, stores[0].value, stores[0].value, variable("result", loaded.dtype))
    return replace(loop, body=tuple(each for each in loop.body if each is not load), carries=(*loop.carries, carry))
