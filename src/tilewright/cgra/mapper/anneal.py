"""Places and schedules together by simulated annealing, judging each route by the shortest that the fabric offers.

A move gives a node another unit, and a start that suits its neighbours; a node that was in the way takes the old place.
Late operands and shared slots are allowed, at a price that grows as the temperature falls.
"""

from __future__ import annotations

import math

import numpy as np

from tilewright.cgra.graph import LAGS
from tilewright.cgra.mapper.problem import FAR, ORDER, Problem, Routes
from tilewright.ir.dtypes import Array
from tilewright.jit import entry, inlined, internal

_COLD = 0.12


@inlined
def below(count: int) -> int:
    return int(np.random.random() * count)


@inlined
def clashes(problem: Problem, times: Array, node: int, ii: int) -> int:
    """How many accesses this one is sure to meet in a bank."""
    count = 0
    for index in range(problem.clash_start[node], problem.clash_start[node + 1]):
        gap = times[node] - times[problem.clash_with[index]]
        if gap % ii == 0 and problem.clash_lags[index, gap // ii % LAGS]:
            count += 1
    return count


@inlined
def _gap(routes: Routes, problem: Problem, units: Array, index: int, ii: int) -> int:
    """The least by which an edge's target must start after its source."""
    edge = problem.edges[index]
    gap: int = edge.latency - edge.distance * ii
    if edge.port != ORDER:
        gap += routes.unit_cycles[edge.bit, units[edge.source], units[edge.target]]
    return gap


@internal
def pick_unit(routes: Routes, problem: Problem, units: Array, node: int) -> int:
    """Any unit that can run the node: the nearest of a few to where it is, or to where a neighbour is."""
    start, anchor = problem.choice_start[node], units[node]
    degree = problem.incident_start[node + 1] - problem.incident_start[node]
    if degree and below(2):
        edge = problem.edges[problem.incident[problem.incident_start[node] + below(degree)]]
        anchor = units[edge.source + edge.target - node]
    best, nearest = -1, 2 * FAR
    for _ in range(1 + below(8)):
        unit = problem.choices[start + below(problem.choice_start[node + 1] - start)]
        if routes.unit_hops[1, anchor, unit] < nearest:
            best, nearest = unit, routes.unit_hops[1, anchor, unit]
    return best


@internal
def pick_time(routes: Routes, problem: Problem, units: Array, times: Array, node: int, ii: int) -> int:
    """A start between the node's operands and its users. If there is none, one side or the other is left late."""
    low, high = -FAR * FAR, FAR * FAR
    for place in range(problem.incident_start[node], problem.incident_start[node + 1]):
        index = problem.incident[place]
        edge = problem.edges[index]
        if edge.source != node:
            low = max(low, times[edge.source] + _gap(routes, problem, units, index, ii))
        elif edge.target != node:
            high = min(high, times[edge.target] - _gap(routes, problem, units, index, ii))
    now: int = times[node]
    if low > high:
        return high + below(low - high + 1)
    if below(8) == 0:
        return now + 2 * below(2) - 1
    reach = 2 + ii // 2
    low, high = max(low, min(now, high) - reach), min(high, max(now, low) + reach)
    return min(max(now, low), high) if below(3) == 0 else low + below(high - low + 1)


@internal
def _cost(routes: Routes, problem: Problem, units: Array, times: Array, node: int, ii: int, fine: float) -> float:
    total = fine * clashes(problem, times, node, ii)
    for place in range(problem.incident_start[node], problem.incident_start[node + 1]):
        index = problem.incident[place]
        edge = problem.edges[index]
        slack = times[edge.target] - times[edge.source] - _gap(routes, problem, units, index, ii)
        if slack < 0:
            total -= fine * slack
        if edge.port != ORDER:
            total += 0.5 * routes.unit_hops[edge.bit, units[edge.source], units[edge.target]] + 0.04 * max(slack, 0)
            total += 0.8 * max(slack - routes.pools[units[edge.target], edge.bit] - ii + 2, 0)
    return float(total)


@inlined
def _move(units: Array, times: Array, load: Array, node: int, unit: int, time: int) -> int:
    """Returns the change in the number of nodes that lack a slot of their own."""
    period = load.shape[1]
    load[units[node], times[node] % period] -= 1
    change = int(load[unit, time % period] > 0) - int(load[units[node], times[node] % period] > 0)
    load[unit, time % period] += 1
    units[node], times[node] = unit, time
    return change


@entry
def anneal(
    routes: Routes, problem: Problem, units: Array, times: Array, slots: Array, ii: int, moves: int, seed: int
) -> None:
    """Improve `units` and `times` in place. `slots` is scratch: two zeroed tables by unit and context."""
    np.random.seed(seed)
    load, owner, period = slots[0], slots[1], slots.shape[2]
    for node in range(len(units)):
        load[units[node], times[node] % period] += 1
        owner[units[node], times[node] % period] = node
    heat = fine = 0.0
    for step in range(moves):
        if step % 64 == 0:
            heat, fine = 2.0 * (_COLD / 2.0) ** (step / moves), 3.0 + 2.0 * step / moves
        node = below(len(units))
        unit_was, time_was = units[node], times[node]
        change = -_cost(routes, problem, units, times, node, ii, fine)
        unit = units[node] = unit_was if below(4) == 0 else pick_unit(routes, problem, units, node)
        time = pick_time(routes, problem, units, times, node, ii)
        units[node], other = unit_was, owner[unit, time % period]
        swaps = other != node and units[other] == unit and (times[other] - time) % period == 0
        swaps = swaps and problem.able[other, unit_was]
        change += 1.5 * fine * _move(units, times, load, node, unit, time)
        change += _cost(routes, problem, units, times, node, ii, fine)
        other_was = times[other]
        if swaps:
            change -= _cost(routes, problem, units, times, other, ii, fine)
            units[other] = unit_was
            later = pick_time(routes, problem, units, times, other, ii)
            units[other] = unit
            change += 1.5 * fine * _move(units, times, load, other, unit_was, later)
            change += _cost(routes, problem, units, times, other, ii, fine)
        if change <= 0 or np.random.random() < math.exp(-change / heat):
            owner[unit, time % period] = node
            if swaps:
                owner[unit_was, times[other] % period] = other
        else:
            if swaps:
                _move(units, times, load, other, unit, other_was)
            _move(units, times, load, node, unit_was, time_was)
