"""Routes one edge: an A* search over wires and cycles, at the prices of PathFinder (McMurchie and Ebeling, 1995).

Unlike in an FPGA, a route must take the right time. What it has to spare it spends in the source's result register, in
the target's delay pool, on a detour through registered wires, or in a spare unit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilewright.cgra.mapper.problem import ANY_PORT, ORDER, Problem, Routes
from tilewright.ir.dtypes import Array
from tilewright.jit import inlined, internal

CROWDING, SEARCHES, STEPS = range(3)
"""The gauges: the price of crowding, the searches so far (-1 once the attempt is void), and the steps of those."""
_MOST_WIRES = 96
"""In one route."""
_SHARERS = 6
_SPAN = 256
_HEAP = 1 << 15
_PASS = 4.0
_LATE = 6.0


class State(NamedTuple):
    units: Array
    times: Array
    ii: int
    period: int
    keys: Array
    """By cell and context: who uses it. Routes of one value at one time have the same key, and share."""
    uses: Array
    crowd: Array
    history: Array
    paths: Array
    """By edge: its wires and their cycles. The rows after the last edge's keep copies while a move is on trial."""
    lengths: Array
    """-1 for an edge that has no route."""
    waits: Array
    """What each edge takes of its target's delay pool, or how late it is."""
    blame: Array
    """The history of each edge's lateness."""
    pooled: Array
    gauges: Array
    best: Array
    """By age and wire: the least cost that a search has reached it at, and which search that was."""
    parent: Array
    heap: Array


def new_state(routes: Routes, problem: Problem, units: Array, times: Array, ii: int, period: int) -> State:
    cells, rows, places = (len(routes.capacity), period), 2 * len(problem.edges), _SPAN * len(routes.wires)
    return State(
        units,
        times,
        ii,
        period,
        keys=np.zeros((*cells, _SHARERS), np.int64),
        uses=np.zeros((*cells, _SHARERS), np.int32),
        crowd=np.zeros(cells, np.int32),
        history=np.zeros(cells),
        paths=np.zeros((rows, _MOST_WIRES, 2), np.int32),
        lengths=np.zeros(rows, np.int32),
        waits=np.zeros(rows, np.int32),
        blame=np.zeros(rows),
        pooled=np.zeros((len(units), 2), np.int32),
        gauges=np.zeros(3),
        best=np.zeros((places, 2)),
        parent=np.zeros(places, np.int32),
        heap=np.zeros(_HEAP, int),
    )


@inlined
def _key(net: int, time: int) -> int:
    return (net + 1 << 24) + time


@inlined
def _price(routes: Routes, state: State, cell: int, slot: int) -> float:
    """Of one more user."""
    crowded = state.crowd[cell, slot] >= routes.capacity[cell]
    return float((1.0 + state.history[cell, slot]) * (1.0 + state.gauges[CROWDING] * crowded))


@inlined
def _quote(routes: Routes, state: State, cell: int, slot: int, key: int) -> float:
    for place in range(state.crowd[cell, slot]):
        if state.keys[cell, slot, place] == key:
            return 0.2
    return _price(routes, state, cell, slot) + (1e4 if state.crowd[cell, slot] >= _SHARERS - 2 else 0.0)


@internal
def occupy(routes: Routes, state: State, cell: int, time: int, key: int, sign: int) -> float:
    """Take a cell, or with a `sign` of -1 give it back. Returns the change in the total price."""
    slot = time % state.period
    crowd = state.crowd[cell, slot]
    for place in range(crowd):
        if state.keys[cell, slot, place] == key:
            state.uses[cell, slot, place] += sign
            if state.uses[cell, slot, place]:
                return 0.0
            state.keys[cell, slot, place] = state.keys[cell, slot, crowd - 1]
            state.uses[cell, slot, place] = state.uses[cell, slot, crowd - 1]
            state.crowd[cell, slot] -= 1
            return -_price(routes, state, cell, slot)
    price = _price(routes, state, cell, slot)
    if sign < 0 or crowd == _SHARERS:
        state.gauges[SEARCHES] = -1  # The table has lost count, and the attempt is void.
        return price
    state.keys[cell, slot, crowd], state.uses[cell, slot, crowd] = key, 1
    state.crowd[cell, slot] += 1
    return price


@inlined
def _pool_price(routes: Routes, state: State, node: int, bit: int, more: int) -> float:
    total = state.pooled[node, bit] + more
    return float(0.05 * total + (1 + state.gauges[CROWDING]) * max(total - routes.pools[state.units[node], bit], 0))


@internal
def commit(routes: Routes, problem: Problem, state: State, index: int, sign: int) -> float:
    """Take everything that an edge's route needs, or give it back. Returns the change in the total price."""
    edge, wait = problem.edges[index], state.waits[index]
    if state.lengths[index] < 0:
        return float(sign * (_LATE + state.gauges[CROWDING]) * (1 + state.blame[index]) * (1 + wait))
    change = _pool_price(routes, state, edge.target, edge.bit, sign * wait)
    change -= _pool_price(routes, state, edge.target, edge.bit, 0)
    state.pooled[edge.target, edge.bit] += sign * wait
    for step in range(state.lengths[index]):
        wire, time = routes.wires[state.paths[index, step, 0]], state.paths[index, step, 1]
        change += occupy(routes, state, wire.cell, time + wire.offset, _key(edge.source, time), sign)
        if wire.unit >= 0 and step + 1 < state.lengths[index]:
            time = state.paths[index, step + 1, 1] - 1
            change += _PASS * occupy(routes, state, wire.unit, time, _key(edge.source, time), sign)
    return change


@inlined
def _delay(state: State, wait: int) -> int:
    """What a wait takes of a pool. A value comes round again every period, until the next iteration's replaces it."""
    return wait - min(wait // state.period * state.period, state.ii - state.period)


@inlined
def _push(heap: Array, size: int, item: int) -> None:
    while size and heap[(size - 1) >> 1] > item:
        heap[size], size = heap[(size - 1) >> 1], (size - 1) >> 1
    heap[size] = item


@inlined
def _pop(heap: Array, size: int) -> int:
    """`size` is what is left."""
    top, item, place = heap[0], heap[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= item:
            break
        heap[place], place = heap[child], child
    heap[place] = item
    return int(top)


@internal
def _reach(
    routes: Routes, problem: Problem, state: State, index: int, size: int, origin: int, to: int, age: int, cost: float
) -> int:
    """Offer the search a wire, `age` cycles after the result is ready. Returns the size of the heap."""
    edge, wire, count = problem.edges[index], routes.wires[to], len(routes.wires)
    unit, ready = state.units[edge.target], state.times[edge.source] + edge.latency
    state.gauges[STEPS] += 1
    left = state.times[edge.target] + edge.distance * state.ii - ready - age
    arrives = wire.unit == unit and (wire.port == edge.port or (edge.port == ANY_PORT and not wire.bit))
    if left < routes.wire_cycles[unit, to] or age >= _SPAN or size == _HEAP or (wire.bit and not edge.bit):
        return size
    excess = _delay(state, left) - routes.pools[unit, edge.bit] + state.pooled[edge.target, edge.bit]
    if wire.unit >= 0 and not arrives and not (wire.passes and excess > 0):
        return size
    cost += _quote(routes, state, wire.cell, (ready + age + wire.offset) % state.period, _key(edge.source, ready + age))
    place = age * count + to
    if arrives:
        cost += _pool_price(routes, state, edge.target, edge.bit, _delay(state, left))
    if state.best[place, 1] == state.gauges[SEARCHES] and state.best[place, 0] <= cost:
        return size
    earlier = origin if age >= state.period else -1
    while earlier >= 0:
        if earlier % count == to and (age - earlier // count) % state.period == 0:
            return size
        earlier = state.parent[earlier]
    state.best[place, 0], state.best[place, 1], state.parent[place] = cost, state.gauges[SEARCHES], origin
    ahead = 0.0 if arrives else max(routes.wire_hops[unit, to], min(0.5 * excess, _PASS)) + 0.05 * _delay(state, left)
    # An item orders by its leading bits, the estimate. Below them are whether it has arrived, and its place.
    _push(state.heap, size, int((cost + ahead) * 64) << 25 | int(arrives) << 24 | place)
    return size + 1


@internal
def route(routes: Routes, problem: Problem, state: State, index: int) -> None:
    """Find the cheapest route for an edge that has none, without taking it."""
    edge, count = problem.edges[index], len(routes.wires)
    source, ready = state.units[edge.source], state.times[edge.source] + edge.latency
    slack = state.times[edge.target] + edge.distance * state.ii - ready
    least = 0 if edge.port == ORDER else routes.unit_cycles[edge.bit, source, state.units[edge.target]]
    state.lengths[index], state.waits[index] = -1, max(least - slack, 0)
    if edge.port == ORDER or slack < least or state.gauges[SEARCHES] < 0:
        state.lengths[index] = 0 if edge.port == ORDER and slack >= 0 else -1
        return
    state.gauges[SEARCHES] += 1  # The stamp that tells this search's entries of `best` from older ones.
    size = 0
    for place in range(routes.tap_start[source], routes.tap_start[source + 1]):
        for age in range(min(state.period, slack - least + 1)):
            size = _reach(routes, problem, state, index, size, -1, routes.taps[place], age, 0.0)
    for _ in range(_HEAP // 8):
        if not size:
            return
        size -= 1
        item = _pop(state.heap, size)
        place = item & (1 << 24) - 1
        age, at, cost = place // count, place % count, state.best[place, 0]
        if item >> 24 & 1:
            _trace(state, index, place, count, ready)
            state.waits[index] = _delay(state, slack - age)
            return
        for out in range(routes.fanout_start[at], routes.fanout_start[at + 1]):
            to = routes.fanout[out]
            size = _reach(routes, problem, state, index, size, place, to, age + routes.wires[to].registered, cost)
        unit = routes.wires[at].unit
        if unit >= 0:
            for wait in range(min(routes.pools[unit, 0] + state.ii - state.period + 1, slack - age)):
                time = ready + age + wait
                price = _PASS * _quote(routes, state, unit, time % state.period, _key(edge.source, time))
                if _delay(state, wait) <= routes.pools[unit, 0]:
                    for out in range(routes.tap_start[unit], routes.tap_start[unit + 1]):
                        to = routes.taps[out]
                        size = _reach(routes, problem, state, index, size, place, to, age + wait + 1, cost + price)


@inlined
def _trace(state: State, index: int, end: int, count: int, ready: int) -> None:
    length, place = 0, end
    while place >= 0:
        length, place = length + 1, state.parent[place]
    if length <= _MOST_WIRES:
        state.lengths[index], place = length, end
        for step in range(length - 1, -1, -1):
            state.paths[index, step, 0], state.paths[index, step, 1] = place % count, ready + place // count
            place = state.parent[place]
