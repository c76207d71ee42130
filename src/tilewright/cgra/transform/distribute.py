"""Distribution into nests that are as nearly perfect as the dependences allow, by Allen and Kennedy's algorithm.

    for i: s = 0; for j: s += a[i, j]; y[i] = s
        =>     for i: t[i] = 0;   for i: for j: t[i] += a[i, j];   for i: y[i] = t[i]

Each store takes the loads that it needs along. A value that cannot be loaded again gets a place for every trip.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, product
from typing import Any

import networkx as nx

from tilewright.cgra.loops.dependences import Direction, Meeting, Site, sites
from tilewright.cgra.loops.nest import (
    Access,
    Body,
    Loop,
    Memory,
    Statement,
    counter_for,
    operands,
    rewritten_loop,
    statements,
)
from tilewright.cgra.loops.values import TRUE, Substitution, Value, make, variable, word
from tilewright.cgra.transform.expand import MOST_ELEMENTS, expand
from tilewright.cgra.transform.unroll import copied_access
from tilewright.ir.dtypes import DType

_MOST_STORES = 40
_FIRST_PIECE = 2
"""In a loop's name, 0 and 1 are the halves of a split."""


@dataclass(frozen=True, eq=False)
class _Task:
    """A store, after the loads that it needs."""

    accesses: tuple[Access, ...]
    loops: tuple[Loop, ...]


def distribute(root: Loop) -> list[Body]:
    """The ways to: with the stores of each loop's own body kept together, and with them apart."""
    loops = [each for each in statements([root]) if isinstance(each, Loop)]
    counters = {loop.counter for loop in loops}
    if root.is_innermost and len([each for each in root.body if isinstance(each, Access) and each.stores]) < 2:
        return []
    if not all(loop.trips and loop.guard is TRUE and loop.trips.variables & root.defined <= counters for loop in loops):
        return []
    root, copies = expand(root)
    flat, place = _demoted(root, (), {}), len(root.carries)
    before, demoted, after = flat[:place], flat[place], flat[place + 1 :]
    assert isinstance(demoted, Loop)
    tasks = _tasks(demoted)
    cells = {each.space for task in tasks for each in task.accesses if isinstance(each.space, Memory)}
    if len(tasks) > _MOST_STORES or any(cell.internal and cell.size > MOST_ELEMENTS for cell in cells):
        return []
    varying = demoted.defined | {each.value for task in tasks for each in task.accesses if not each.stores}

    @cache
    def directions(a: _Task, b: _Task) -> set[Direction]:
        pairs = [(x, y) for x, y in product(a.accesses, b.accesses) if x.space is y.space and (x.stores or y.stores)]
        return {each for x, y in pairs for each in Meeting(Site(x, a.loops), Site(y, b.loops), varying).directions()}

    def generate(some: Sequence[_Task], depth: int, together: bool, serials: Iterator[int]) -> Body:
        graph: nx.DiGraph[Any] = nx.DiGraph()
        graph.add_nodes_from(range(len(some)))
        for (m, a), (n, b) in product(enumerate(some), repeat=2):
            found = directions(a, b) if m < n else () if m == n else {tuple(-s for s in d) for d in directions(b, a)}
            leads = any(not any(d[:depth]) and next((s for s in d if s), n - m) > 0 for d in found)
            graph.add_edges_from([(m, n)] * (leads or (together and a.loops == b.loops and len(a.loops) > depth)))
        parts, done = nx.condensation(graph), list[Statement]()
        for part in nx.lexicographical_topological_sort(parts, lambda each: min(parts.nodes[each]["members"])):
            members = [some[n] for n in sorted(parts.nodes[part]["members"])]
            if len(members[0].loops) == depth:
                copy = Substitution()
                done += [copied_access(each, copy) for each in members[0].accesses]
                continue
            loop, body = members[0].loops[depth], generate(members, depth + 1, together, serials)
            counter = counter_for(loop.trips)
            loop = rewritten_loop(replace(loop, body=body), Substitution({loop.counter: counter}))
            done.append(replace(loop, counter=counter, name=(loop.name[0], next(serials))))
        return tuple(done)

    ways = [generate(tasks, 0, together, count(_FIRST_PIECE)) for together in (True, False)]
    shapes = {sum(isinstance(each, Loop) for each in statements(way)): way for way in reversed(ways)}
    return [(*before, *way, *after, *copies) for way in reversed(shapes.values())]


def _cell(value: Value, loops: Sequence[Loop]) -> Access:
    """A load of a value from a place that is its own in each trip of the loops."""
    offset, size = word(0, DType.I32), 1
    for loop in loops:
        length = loop.counter.span[1] + 1
        offset, size = make("add", make("mul", offset, length), loop.counter), size * length
    return Access(False, Memory(value.name, value.dtype, size, internal=True), offset, value, TRUE, None)


def _demoted(loop: Loop, loops: tuple[Loop, ...], inherited: dict[Value, Access]) -> Body:
    """With its carried values in memory. One that only passes through an inner loop shares that loop's place."""
    cells = [replace(inherited.get(c.variable) or _cell(c.variable, loops), value=c.variable) for c in loop.carries]
    body: list[Statement] = [*cells]
    ends = {carry.variable: (carry, cell) for carry, cell in zip(loop.carries, cells, strict=True)}
    for each in loop.body:
        if isinstance(each, Loop):
            through = [c for c in each.carries if c.initial in ends and ends[c.initial][0].next is c.result]
            body += _demoted(each, (*loops, loop), {c.variable: ends.pop(c.initial)[1] for c in through})
        else:
            body.append(each)
    body += [replace(cell, stores=True, value=carry.next) for carry, cell in ends.values()]
    pairs = list(zip(loop.carries, cells, strict=True))
    return (
        *(replace(cell, stores=True, value=carry.initial) for carry, cell in pairs if carry.variable not in inherited),
        replace(loop, body=tuple(body), carries=()),
        *(replace(cell, value=carry.result) for carry, cell in pairs),
    )


def _tasks(root: Loop) -> list[_Task]:
    found = list(sites([root], ()))
    loads = {site.access.value: site.access for site in found if not site.access.stores}

    def needs(access: Access, known: dict[Access, None] | None = None) -> list[Access]:
        """Each load after those that its own address and guard need."""
        known = {} if known is None else known
        wanted = set[Value]().union(*(value.variables for value in operands(access)))
        for value, load in loads.items():
            if value in wanted and load not in known:
                needs(load, known)
                known[load] = None
        return list(known)

    def is_overwritten(start: int, end: int) -> bool:
        """Whether what one site has loaded may change before another site runs."""
        load, user = found[start], found[end]
        return any(
            (start < place < end or any(loop in user.loops and loop not in load.loops for loop in site.loops))
            and Meeting(load, site, frozenset()).happens()
            for place, site in enumerate(found)
            if site.access.stores and site.access.space is load.access.space
        )

    places = {site.access: place for place, site in enumerate(found)}
    uses = [(load, site.access) for site in found if site.access.stores for load in needs(site.access)]
    spilt, tasks = {load for load, user in uses if is_overwritten(places[load], places[user])}, []
    for site in found:
        access = site.access
        if access in spilt:
            loads[access.value], held = _cell(access.value, site.loops), variable("held", access.value.dtype)
            saving = replace(access, value=held), replace(loads[access.value], stores=True, value=held)
            tasks.append(_Task((*needs(access), *saving), site.loops))
        elif access.stores:
            tasks.append(_Task((*needs(access), access), site.loops))
    return tasks
