"""CP-SAT on placement and scheduling, with each route as short as the fabric allows and never in another's way.

That is a relaxation. If it has no solution, the II is proved unreachable; if it has one, the router tries to finish it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.cgra.graph import Graph, recurrence_bound, resource_bound
from tilewright.cgra.mapper import Search, route_placement
from tilewright.cgra.mapper.problem import ORDER, Problem, problem_of, routes_of
from tilewright.cgra.mapping import Mapping
from tilewright.cgra.netlist import Netlist


@dataclass(frozen=True)
class Proof:
    mapping: Mapping
    bound: int
    """No mapping has a smaller II. If the mapping's is larger, the time ran out or the router failed."""


def tighten(graph: Graph, netlist: Netlist, mapping: Mapping, search: Search, seconds: float) -> Proof:
    """Try each II below a mapping's, for at most `seconds` each."""
    from ortools.sat.python import cp_model

    bound, problem = max(resource_bound(graph, netlist), recurrence_bound(graph, netlist)), problem_of(graph, netlist)
    for ii in range(bound, mapping.ii):
        model, solver = cp_model.CpModel(), cp_model.CpSolver()
        units, times = _constrain(model, problem, netlist, ii)
        solver.parameters.max_time_in_seconds, solver.parameters.num_workers = seconds, 1
        solver.parameters.random_seed = search.seed % 2**31
        status = solver.solve(model)
        if status == cp_model.INFEASIBLE and bound == ii:
            bound += 1
        elif status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            placement = [np.array([solver.value(each) for each in some], np.int32) for some in (units, times)]
            searches = int(2000 * search.effort * (len(graph.edges) + 20))
            found = route_placement(problem, netlist, placement[0], placement[1], ii, searches, search.seed % 2**31)
            if isinstance(found, Mapping):
                return Proof(found, bound)
    return Proof(mapping, bound)


def _constrain(model: Any, problem: Problem, netlist: Netlist, ii: int) -> tuple[list[Any], list[Any]]:
    fabric, count, cycles = netlist.fabric, len(netlist.units), routes_of(netlist).unit_cycles
    stages, slots = fabric.sequencer.stages, ii if fabric.contexts > 1 else 1
    units = [model.new_int_var(0, count - 1, "") for _ in problem.able]
    times, seats = [model.new_int_var(0, stages, "") for _ in problem.able], []
    for unit, time, able in zip(units, times, problem.able, strict=True):
        model.add_allowed_assignments([unit], np.argwhere(able).tolist())
        slot, seat = model.new_int_var(0, slots - 1, ""), model.new_int_var(0, count * slots - 1, "")
        model.add(time == slots * model.new_int_var(0, stages, "") + slot)
        model.add(seat == slots * unit + slot)
        seats.append(seat)
    model.add_all_different(seats)
    for source, target, distance, latency, port, bit in problem.edges.tolist():
        travel = model.new_int_var(0, 0 if port == ORDER else stages, "")
        if port != ORDER:
            pairs = np.argwhere(np.outer(problem.able[source], problem.able[target]))
            rows = [(a, b, int(cycles[bit, a, b])) for a, b in pairs.tolist()]
            model.add_allowed_assignments([units[source], units[target], travel], rows)
        model.add(times[target] + distance * ii >= times[source] + latency + travel)
    return units, times
