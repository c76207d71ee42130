"""Keeps values out of memory: fewer accesses need fewer I/O blocks, and a recurrence through a bank is a slow one."""

from __future__ import annotations

from dataclasses import replace

from tilewright.cgra.loops.dependences import Meeting, Site, sites
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import Access, Body, Carry, Loop, Statement, accesses, pruned, rewritten, rewritten_loop
from tilewright.cgra.loops.values import FALSE, TRUE, Substitution, Value, conjuncts, make, select, settled, variable
from tilewright.ir.dtypes import DType


def promote(body: Body) -> Body:
    return pruned(_block(body, (), Substitution()))


def _apart(a: Access, b: Access) -> int | None:
    """How far apart two accesses are, if that is constant. Different memories are always apart."""
    gap = linear(a.offset) - linear(b.offset) if a.space is b.space else Linear(1)
    return None if gap.terms else gap.constant


def _block(body: Body, loops: tuple[Loop, ...], known: Substitution) -> Body:
    """Promote within each loop, then forward along the block. `known` gains the loads that are dropped."""
    done: list[Statement] = []
    for original in body:
        (statement,) = rewritten([original], known)
        for part in _loop(statement, loops) if isinstance(statement, Loop) else [statement]:
            (each,) = rewritten([part], Substitution(known.replacements))
            if isinstance(each, Access):
                _append(done, each, known)
            else:
                done.append(each)
    return tuple(done)


def _append(done: list[Statement], access: Access, known: Substitution) -> None:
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
            access = replace(access, value=select(access.guard, access.value, earlier.value), guard=guard)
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
            _append(done, replace(access, offset=earlier.offset, value=old, guard=TRUE), known)
            done += later
            stored = FALSE if settled(earlier.guard & access.guard) is FALSE else earlier.guard
            known.add(access.value, select(stored, earlier.value, known(old)))
            return
        if not gap and (earlier.stores or access.stores):
            break
    done.append(access)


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
    name, dtype = access.space.name, access.space.dtype
    initial, held, result = (variable(name, dtype) for _ in range(3))
    ever, stored = variable("stored", DType.BOOL), variable("stored", DType.BOOL)
    loads: dict[Value, Value] = {}
    now, written = held if stores else initial, ever
    for each in group:
        if each.stores:
            fill = Substitution(loads)
            now, written = select(fill(each.guard), fill(each.value), now), make("or", written, fill(each.guard))
        else:
            loads[each.value] = now
    carries = (Carry(held, initial, now, now, result), Carry(ever, FALSE, written, written, stored))
    before.append(Access(False, access.space, access.offset, initial, loop.guard, access.location))
    if stores:
        guard = loop.guard & (loop.repeats if written is TRUE else stored)
        after.append(Access(True, access.space, access.offset, result, guard, access.location))
    body = tuple(each for each in loop.body if each not in group)
    return rewritten_loop(replace(loop, body=body, carries=loop.carries + carries * stores), Substitution(loads))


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
