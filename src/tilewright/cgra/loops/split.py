"""Splits a loop that is too large for the array over several configurations.

If its recurrences allow, the loop is distributed: each half runs over a strip of iterations, and values cross in the
scratchpad. Otherwise the halves take turns in every iteration and the host carries values between them, which is slow.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import combinations
from typing import Any

import networkx as nx

from tilewright.cgra.legalize import expanded
from tilewright.cgra.loops.dependences import Meeting, Site
from tilewright.cgra.loops.linear import linear
from tilewright.cgra.loops.nest import (
    Access,
    Body,
    Carry,
    Loop,
    Memory,
    Statement,
    accesses,
    counter_for,
    operands,
    rewritten,
    rewritten_loop,
)
from tilewright.cgra.loops.strips import strip_mine
from tilewright.cgra.loops.values import TRUE, Substitution, Value, variable, walk, word
from tilewright.diagnostics import PlanError
from tilewright.ir.dtypes import DType

Item = Value | Access
"""An operation, an access, or a carried variable."""
_ONCE = word(1, DType.I64)


def split(body: Body, cuts: Set[tuple[int, ...]], strip: int, loops: tuple[Loop, ...] = ()) -> Body:
    """Halve each innermost loop whose name is in `cuts`, and likewise its halves."""
    done: list[Statement] = []
    for each in body:
        if isinstance(each, Loop) and not each.is_innermost:
            done.append(replace(each, body=split(each.body, cuts, strip, (*loops, each))))
        elif isinstance(each, Loop) and each.name in cuts:
            done += split(_distributed(each, strip, loops) or _alternated(each), cuts, strip, loops)
        else:
            done.append(each)
    return tuple(done)


def _work(loop: Loop) -> nx.DiGraph[Any]:
    """What the array would do in one iteration, in an order that it could be done in, with the flow of values."""
    graph: nx.DiGraph[Any] = nx.DiGraph()
    makers: dict[Value, Item] = {carry.variable: carry.variable for carry in loop.carries}
    graph.add_nodes_from(makers)

    def is_work(value: Value) -> bool:
        moving = linear(value).only(lambda atom: not atom.variables.isdisjoint(loop.defined))
        return not value.variables.isdisjoint(loop.defined) and not set(moving.terms) <= {loop.counter}

    def add(roots: Sequence[Value], user: Item | None) -> None:
        for value in walk(roots, lambda each: each not in makers and is_work(each)):
            if value not in makers and value.args and is_work(value):
                makers[value] = value
                graph.add_node(value)
                graph.add_edges_from((makers[arg], value) for arg in value.args if arg in makers)
        if user is not None:
            graph.add_node(user)
            graph.add_edges_from((makers[root], user) for root in roots if root in makers)

    for access in accesses(loop.body):
        add(operands(access), access)
        makers |= {} if access.stores else {access.value: access}
    for carry in loop.carries:
        add([carry.next, carry.final], carry.variable)
    add([loop.proceed], None)
    return graph


def _made(item: Item) -> Value:
    return item if isinstance(item, Value) else item.value


def _distributed(loop: Loop, strip: int, loops: tuple[Loop, ...]) -> Body | None:
    if loop.trips is None or loop.trips is _ONCE:
        return None
    if loop.trips.span[1] > strip:
        outer = strip_mine(loop, strip)
        (inner,) = outer.body
        assert isinstance(inner, Loop)
        halves = _distributed(inner, strip, (*loops, outer))
        return halves and (replace(outer, body=halves),)
    flow = _work(loop)
    order, places = flow.copy(), {item: place for place, item in enumerate(flow)}
    for above, below in combinations(accesses(loop.body), 2):
        if above.space is below.space and (above.stores or below.stores):
            for a, b in ((above, below), (below, above)):
                meeting = Meeting(Site(a, (*loops, loop)), Site(b, (*loops, loop)), loop.defined)
                order.add_edges_from([(a, b)] * meeting.happens_in_order(first_is_above=a is above))
    parts = nx.condensation(order)
    ranked = nx.lexicographical_topological_sort(
        parts, lambda part: max(map(places.__getitem__, parts.nodes[part]["members"]))
    )
    options: list[tuple[int, int, set[Item], list[Item]]] = []
    early: set[Item] = set()
    for part in list(ranked)[:-1]:
        early = early | parts.nodes[part]["members"]
        crossing = [item for item in flow if item in early and not early.issuperset(flow[item])]
        options.append((max(len(early), len(flow) - len(early)) + len(crossing), len(options), early, crossing))
    if not options or min(options)[0] >= len(flow):
        return None
    _, _, early, crossing = min(options)
    stores, loads, reloaded = [], [], {}
    for value in map(_made, crossing):
        spill = Memory("spill", value.dtype, loop.trips.span[1], temporary=True)
        reloaded[value] = variable("spilt", value.dtype, value.span)
        stores.append(Access(True, spill, loop.counter, value, TRUE, loop.location))
        loads.append(Access(False, spill, loop.counter, reloaded[value], TRUE, loop.location))

    def half(side: int, before: list[Access], after: list[Access]) -> Loop:
        body = (*before, *(each for each in loop.body if (each in early) != side), *after)
        carries = tuple(carry for carry in loop.carries if (carry.variable in early) != side)
        return replace(loop, body=body, carries=carries, name=(*loop.name, side))

    counter = counter_for(loop.trips)
    second = rewritten_loop(half(1, loads, []), Substitution(reloaded | {loop.counter: counter}))
    return half(0, [], stores), replace(second, counter=counter)


def _alternated(loop: Loop) -> Body:
    """Each half becomes a loop of one trip. It carries its inputs, so that its work is not left to the host."""
    carried = {carry.variable for carry in loop.carries}
    items = [item for item in _work(loop) if item not in carried]
    if len(items) == 1 and loop.trips is _ONCE and isinstance(items[0], Value) and (simpler := expanded(items[0])):
        return _alternated(rewritten_loop(loop, Substitution({items[0]: simpler})))
    if len(items) < 2 and loop.trips is _ONCE:
        hint = "give the fabric more tracks, delays, stages or parameters"
        raise PlanError("even one operation of this loop cannot be mapped to the array", loop.location, hint=hint)
    finals = [loop.proceed, *(value for carry in loop.carries for value in (carry.next, carry.final))]
    parts, made, halves = (items[: len(items) // 2], items[len(items) // 2 :]), dict[Value, Value](), []
    for side, part in enumerate(parts):
        inputs = {
            old: variable("input", old.dtype, old.span)
            for old in (loop.counter, *(c.variable for c in loop.carries), *made)
        }
        inside = Substitution(inputs)
        carries = [
            Carry(new, made.get(old, old), new, new, variable("result", new.dtype)) for old, new in inputs.items()
        ]
        rest = () if side else parts[1]
        later = [each for item in rest for each in (item.args if isinstance(item, Value) else operands(item))]
        own = {_made(item) for item in part if isinstance(item, Value) or not item.stores}
        for value in walk([*later, *finals], lambda each, own=own: each not in own and each not in made):  # type: ignore[misc]
            if value in own:
                made[value] = variable("result", value.dtype, value.span)
                unused = variable("carried", value.dtype)
                carries.append(Carry(unused, word(0, value.dtype), inside(value), inside(value), made[value]))
        body = rewritten([item for item in part if isinstance(item, Access)], inside)
        halves.append(Loop(counter_for(_ONCE), _ONCE, tuple(carries), body, (*loop.name, side), loop.location))
    return (replace(rewritten_loop(replace(loop, body=()), Substitution(made)), body=tuple(halves), alternates=True),)
