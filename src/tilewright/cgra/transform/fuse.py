"""Fusion of neighbouring loops that run equally often over the same data.

for i: b[i] = f(a[i]); for i: c[i] = g(b[i])     =>     for i: b[i] = f(a[i]); c[i] = g(b[i])
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from tilewright.cgra.loops.dependences import Meeting, sites
from tilewright.cgra.loops.nest import Body, Loop, Statement, accesses, operands, rewritten_loop, statements
from tilewright.cgra.loops.values import Substitution


def fuse(body: Body, around: tuple[Loop, ...] = ()) -> Body:
    """Wherever it is legal, at every depth."""
    done: list[Statement] = []
    for each in body:
        if done and (both := fused_pair(done[-1], each, around)):
            done[-1] = both
        else:
            done.append(each)
    return tuple(replace(e, body=fuse(e.body, (*around, e))) if isinstance(e, Loop) else e for e in done)


def fused_pair(a: Statement, b: Statement, around: tuple[Loop, ...] = ()) -> Loop | None:
    if not (isinstance(a, Loop) and isinstance(b, Loop)) or a.trips is None:
        return None
    if (a.trips, a.guard, a.is_innermost) != (b.trips, b.guard, b.is_innermost):
        return None
    results = {carry.result for carry in a.carries}
    if any(not results.isdisjoint(value.variables) for each in statements([b]) for value in operands(each)):
        return None
    if {each.space for each in accesses([a])}.isdisjoint(each.space for each in accesses([b])):
        return None
    b = replace(rewritten_loop(b, Substitution({b.counter: a.counter})), counter=a.counter)
    for first, second in product(sites([a], around), sites([b], around)):
        conflict = first.access.space is second.access.space and (first.access.stores or second.access.stores)
        if conflict and any(Meeting(first, second, a.defined | b.defined).directions((-1,))):
            return None
    fused, reassociates = (*a.fused, b.name[0], *b.fused), a.reassociates and b.reassociates
    return replace(a, body=a.body + b.body, carries=a.carries + b.carries, fused=fused, reassociates=reassociates)
