"""Gives each trip its own copy of a work array, so that the trips no longer depend on one another.

for i: { for j: w[j] = f(i, j); for j: a[i, j] = w[j] }
    =>     for i: { for j: t[i, j] = f(i, j); for j: a[i, j] = t[i, j] };   for j: w[j] = t[last, j]
"""

from __future__ import annotations

from dataclasses import replace

from tilewright.cgra.loops.dependences import Site, sites
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import Access, Body, Loop, Memory, Statement, counter_for, defined, with_accesses
from tilewright.cgra.loops.values import TRUE, make, variable, word
from tilewright.cgra.loops.windows import Window, window_of
from tilewright.ir.dtypes import DType

MOST_ELEMENTS = 1 << 22


def expand(root: Loop) -> tuple[Loop, Body]:
    """The loop, and what follows it to leave the work arrays as its last trip would."""
    found, moves, after = list(sites([root], ())), dict[Statement, Access](), list[Statement]()
    for memory in dict.fromkeys(site.access.space for site in found):
        own = [site for site in found if site.access.space is memory]
        outer = _ignored(own)
        if not (isinstance(memory, Memory) and outer and (part := _private_part(memory, own, outer))):
            continue
        trip, count = Linear(), 1
        for loop in outer:
            trip, count = trip * (loop.counter.span[1] + 1) + linear(loop.counter), count * (loop.counter.span[1] + 1)
        if count * part.size > MOST_ELEMENTS:
            continue
        copies, start = Memory(memory.name, memory.dtype, count * part.size, internal=True), linear(part.start)
        for access in (site.access for site in own):
            moves[access] = replace(
                access, space=copies, offset=(trip * part.size + linear(access.offset) - start).value
            )
        trips, value, where = word(part.size, DType.I64), variable(memory.name, memory.dtype), own[0].access.location
        counter = counter_for(trips)
        load = Access(False, copies, make("add", counter, (count - 1) * part.size), value, TRUE, where)
        store = Access(True, memory, make("add", counter, part.start), value, TRUE, where)
        after.append(Loop(counter, trips, (), (load, store), (root.name[0], -1 - len(after)), where))
    return replace(root, body=with_accesses(root.body, moves)), tuple(after)


def _ignored(own: list[Site]) -> list[Loop]:
    """The outermost loops, of constant length, that are around all of some accesses and move none of them."""
    loops = []
    for same in zip(*(site.loops for site in own), strict=False):
        loop = same[0]
        if len(set(same)) > 1 or any(loop.counter in site.access.offset.variables for site in own):
            break
        if not (loop.trips and loop.trips.number and loop.guard is TRUE):
            break
        loops.append(loop)
    return loops


def _private_part(memory: Memory, own: list[Site], outer: list[Loop]) -> Window | None:
    """The elements that the first access stores in each trip, if no other gets to an element before it does."""
    first, depth = own[0], len(outer)
    part = window_of(memory, [first], frozenset(defined(outer[:1])))
    if not part.overwritten or part.pitch or part.start.number is None or len(first.loops) == depth:
        return None
    for site in own[1:]:
        low, high = linear(site.access.offset).span
        if site.loops[depth : depth + 1] == first.loops[depth : depth + 1]:
            is_in_step = linear(site.access.offset) == linear(first.access.offset)
            if site.loops[: len(first.loops)] != first.loops or not is_in_step:
                return None
        elif not part.start.number <= low <= high < part.start.number + part.size:
            return None
    return part
