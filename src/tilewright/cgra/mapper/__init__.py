"""The mapper: the search over II, which anneals a placement and then negotiates its routes at each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilewright.cgra.graph import Graph, earliest_times, latencies, recurrence_bound, resource_bound, slots_needed
from tilewright.cgra.mapper.anneal import anneal
from tilewright.cgra.mapper.negotiate import LOST, negotiate
from tilewright.cgra.mapper.problem import Problem, problem_of, routes_of
from tilewright.cgra.mapper.route import new_state
from tilewright.cgra.mapping import Mapping
from tilewright.cgra.netlist import Netlist
from tilewright.ir.dtypes import Array

_EFFORTS = (1, 2, 4, 8)
_MOST_IIS = 8
_LONG = 16
"""Above this II, one more cycle is too small a loss to be worth the greater efforts."""
_STEPS = 2_000_000
"""Of the router's searches. Values that must wait for tens of cycles use them up, and a longer II helps those most."""
_HOPELESS = 12
"""So many faults after an attempt mean that more effort at the same II is wasted."""


@dataclass(frozen=True)
class Search:
    seed: int = 0
    effort: float = 1.0
    """Scales the budget, which is counted in moves and routes so that a seed gives the same mapping everywhere."""


def map_graph(graph: Graph, netlist: Netlist, search: Search, *, hasty: bool = False) -> Mapping | None:
    """The mapping with the least II that the budget finds, or nothing.

    A `hasty` search is for a graph that has alternatives. It gives up early, and stays near the bounds.
    """
    fabric, needed = netlist.fabric, slots_needed(graph, netlist)
    if needed > fabric.contexts:
        return None
    ii = max(resource_bound(graph, netlist), recurrence_bound(graph, netlist))
    limit = min(ii + 1 + ii // 4, fabric.sequencer.stages) if hasty else fabric.sequencer.stages
    cycles = latencies(graph, netlist)
    problem, random = problem_of(graph, netlist), np.random.default_rng(search.seed)
    for tried in range(_MOST_IIS):
        while period_for(ii, fabric.contexts) < max(needed, min(ii, fabric.contexts // 2)):
            ii += 1
        if ii > limit:
            break
        for effort in _EFFORTS[: 2 if ii > _LONG or hasty else None]:
            units = np.array([random.choice(np.flatnonzero(row)) for row in problem.able], np.int32)
            times = np.array(earliest_times(graph, cycles, ii), np.int32)
            slots = np.zeros((2, len(netlist.units), period_for(ii, fabric.contexts)), np.int32)
            moves = int(600 * effort * search.effort * (len(units) + 8))
            anneal(routes_of(netlist), problem, units, times, slots, ii, moves, int(random.integers(1 << 31)))
            searches = int(20 * effort * search.effort * (len(graph.edges) + 20))
            steps = int(_STEPS * effort * search.effort)
            found = route_placement(problem, netlist, units, times, ii, searches, int(random.integers(1 << 31)), steps)
            if isinstance(found, Mapping):
                return found
            if found == LOST and not hasty:
                ii += ii // 2
            if found == LOST or (found > _HOPELESS and effort > 1):
                break
        ii += 1 + ii * tried // 8
    return None


def period_for(ii: int, contexts: int) -> int:
    return next(period for period in range(min(ii, contexts), 0, -1) if ii % period == 0)


def route_placement(
    problem: Problem,
    netlist: Netlist,
    units: Array,
    times: Array,
    ii: int,
    searches: int,
    seed: int,
    steps: int = 1 << 52,
) -> Mapping | int:
    """A legal mapping near a placement, or else the fewest faults that were reached."""
    routes, fabric = routes_of(netlist), netlist.fabric
    state = new_state(routes, problem, units, times, ii, period_for(ii, fabric.contexts))
    if faults := negotiate(routes, problem, state, searches, steps, seed):
        return faults
    start = int(times.min())
    paths = [state.paths[edge, :length] - (0, start) for edge, length in enumerate(state.lengths[: len(problem.edges)])]
    routed = tuple(tuple((wire, time) for wire, time in path.tolist()) for path in paths)
    passes = [time for route in routed for wire, time in route[1:] if netlist.wires[wire].tap_of is not None]
    longest = max(latency for unit in netlist.units for latency in unit.operations.values())
    if max([times.max() - start + longest, *passes]) > fabric.sequencer.stages:
        return _HOPELESS + 1
    return Mapping(ii, state.period, tuple(units.tolist()), tuple((times - start).tolist()), routed)
