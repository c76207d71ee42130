"""Makes a placement legal. Routes negotiate for wires, and where that is not enough their ends move.

A move is judged by really routing the edges that it touches, at the prices that congestion has built up so far.
"""

from __future__ import annotations

import math

import numpy as np

from tilewright.cgra.mapper.anneal import below, clashes, pick_time, pick_unit
from tilewright.cgra.mapper.problem import Problem, Routes
from tilewright.cgra.mapper.route import CROWDING, SEARCHES, STEPS, State, commit, occupy, route
from tilewright.jit import entry, inlined, internal

_TRIES = 3
LOST = 1 << 20
_HEAT = 0.6
_SAVE, _REROUTE, _UNDO, _RESTORE = range(4)


@inlined
def _crowded(routes: Routes, state: State, cell: int, time: int) -> bool:
    return bool(state.crowd[cell, time % state.period] > routes.capacity[cell])


@internal
def _is_faulty(routes: Routes, problem: Problem, state: State, index: int) -> bool:
    edge = problem.edges[index]
    pool = routes.pools[state.units[edge.target], edge.bit]
    if state.lengths[index] < 0 or state.pooled[edge.target, edge.bit] > pool:
        return True
    for step in range(state.lengths[index]):
        wire = routes.wires[state.paths[index, step, 0]]
        if _crowded(routes, state, wire.cell, state.paths[index, step, 1] + wire.offset):
            return True
        passes = wire.unit >= 0 and step + 1 < state.lengths[index]
        if passes and _crowded(routes, state, wire.unit, state.paths[index, step + 1, 1] - 1):
            return True
    return False


@internal
def _seat(routes: Routes, problem: Problem, state: State, node: int, sign: int) -> float:
    price = 3 * occupy(routes, state, state.units[node], state.times[node], -1 - node, sign)
    return float(price + sign * 3 * (2 + state.gauges[CROWDING]) * clashes(problem, state.times, node, state.ii))


@inlined
def _copy(state: State, source: int, target: int) -> None:
    state.lengths[target], state.waits[target] = state.lengths[source], state.waits[source]
    for step in range(state.lengths[source]):
        for field in range(2):
            state.paths[target, step, field] = state.paths[source, step, field]


@internal
def _edges(routes: Routes, problem: Problem, state: State, node: int, other: int, action: int) -> float:
    """Over the edges of two nodes: save and lift their routes, make new ones, lift those, or restore the old."""
    change, spare = 0.0, len(problem.edges)
    for turn in range(1 + (other != node)):
        each = other if turn else node
        for place in range(problem.incident_start[each], problem.incident_start[each + 1]):
            index = problem.incident[place]
            if turn and (problem.edges[index].source == node or problem.edges[index].target == node):
                continue
            if action == _SAVE:
                _copy(state, index, spare + index)
            elif action == _REROUTE:
                route(routes, problem, state, index)
            elif action == _RESTORE:
                _copy(state, spare + index, index)
            change += commit(routes, problem, state, index, 1 if action in (_REROUTE, _RESTORE) else -1)
    return change


@internal
def _reseat(routes: Routes, problem: Problem, state: State, node: int, unit: int, time: int) -> float:
    change = _seat(routes, problem, state, node, -1)
    state.units[node], state.times[node] = unit, time
    return change + _seat(routes, problem, state, node, 1)


@internal
def _try_move(routes: Routes, problem: Problem, state: State, node: int) -> None:
    units, times = state.units, state.times
    unit_was, time_was = units[node], times[node]
    unit = units[node] = unit_was if below(3) == 0 else pick_unit(routes, problem, units, node)
    time = pick_time(routes, problem, units, times, node, state.ii)
    units[node], other, slot = unit_was, node, time % state.period
    if unit == unit_was and time == time_was:
        return
    for place in range(state.crowd[unit, slot]):
        if state.keys[unit, slot, place] < 0 and problem.able[-1 - state.keys[unit, slot, place], unit_was]:
            other = -1 - state.keys[unit, slot, place]
    other_was = times[other]
    change = _edges(routes, problem, state, node, other, _SAVE) + _reseat(routes, problem, state, node, unit, time)
    if other != node:
        units[other] = unit_was
        later = pick_time(routes, problem, units, times, other, state.ii)
        units[other] = unit
        change += _reseat(routes, problem, state, other, unit_was, later)
    change += _edges(routes, problem, state, node, other, _REROUTE)
    if change > 0 and np.random.random() > math.exp(-change / _HEAT):
        _edges(routes, problem, state, node, other, _UNDO)
        if other != node:
            _reseat(routes, problem, state, other, unit, other_was)
        _reseat(routes, problem, state, node, unit_was, time_was)
        _edges(routes, problem, state, node, other, _RESTORE)


@internal
def _is_misplaced(routes: Routes, problem: Problem, state: State, node: int) -> bool:
    crowded = _crowded(routes, state, state.units[node], state.times[node])
    return crowded or clashes(problem, state.times, node, state.ii) > 0


@entry
def negotiate(routes: Routes, problem: Problem, state: State, searches: int, steps: int, seed: int) -> int:
    """Returns the fewest faults seen, which is 0 once the state is a legal mapping.

    Stops after `searches` routes. If they take more than `steps` between them, it returns `LOST`.
    """
    np.random.seed(seed)
    nodes, edges, fewest = len(state.units), len(problem.edges), LOST
    state.gauges[CROWDING] = 1.0
    for node in range(nodes):
        _seat(routes, problem, state, node, 1)
    for index in range(edges):
        route(routes, problem, state, index)
        commit(routes, problem, state, index, 1)
    for _ in range(searches // 8):
        faults = 0
        for index in range(edges):
            if state.gauges[STEPS] > steps:
                return LOST
            if _is_faulty(routes, problem, state, index):
                faults += 1
                state.blame[index] += 0.3 * (state.lengths[index] < 0)
                commit(routes, problem, state, index, -1)
                route(routes, problem, state, index)
                commit(routes, problem, state, index, 1)
                for _ in range(_TRIES):
                    may_move = state.gauges[CROWDING] > 2 or state.lengths[index] < 0
                    if may_move and _is_faulty(routes, problem, state, index):
                        edge = problem.edges[index]
                        _try_move(routes, problem, state, edge.source if below(2) else edge.target)
        for node in range(nodes):
            for _ in range(_TRIES):
                if _is_misplaced(routes, problem, state, node):
                    faults += 1
                    _try_move(routes, problem, state, node)
        if not 0 <= state.gauges[SEARCHES] <= searches:
            break
        if not faults:
            return 0
        fewest, state.gauges[CROWDING] = min(fewest, faults), min(state.gauges[CROWDING] * 1.3, 6.0)
        for cell in range(len(routes.capacity)):
            for slot in range(state.period):
                state.history[cell, slot] += 0.15 * (state.crowd[cell, slot] > routes.capacity[cell])
    return fewest
