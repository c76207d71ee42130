"""Times part of a program on the simulator, with zeros for its data, to choose between finalists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from math import inf, prod

from tilewright.cgra.backend import Backend, Piece, pipelines_in
from tilewright.cgra.loops.nest import Loop, Space, free_variables, statements
from tilewright.cgra.loops.values import Value
from tilewright.cgra.sim.system import run
from tilewright.cgra.sim.tables import Fault, Tables
from tilewright.cgra.transform.band import mean_trips

_BUDGET = 6_000_000
"""Of simulated operations. A longer run is cut short, and its time is scaled by the iterations that are left."""
_IDLE_COST = 3
"""What a cycle costs the simulator beyond its operations, counted in those."""


def trial_cycles(
    backend: Backend,
    pieces: Sequence[Piece],
    kept: Sequence[Value],
    shared: Set[Space],
    known: Mapping[Value, Value],
    *,
    exact: bool,
) -> float | None:
    """Nothing, if the trips depend on the data, or if the run is too long to be `exact`."""
    lowered = backend.lower_all(pieces, kept, shared)
    if any(piece.unmapped for piece in lowered):
        return inf
    body = tuple(each for piece in lowered for each in piece.pipelines)
    trips = [mean_trips((*around, *pipeline.levels), known) for pipeline, around in pipelines_in(body, ())]
    if not all(trips) or any(isinstance(each, Loop) and each.trips is None for each in statements(body)):
        return None
    scalars = {str(number): value for number, value in enumerate(free_variables(body))}
    program = backend.assemble(body, (), scalars, flows=any(piece.flows for piece in pieces))
    iterations = [prod(each or ()) for each in trips]
    nodes = sum(n * len(each.cdfg.graph.nodes) for n, each in zip(iterations, program.configurations, strict=True))
    busy = sum(n * each.mapping.ii for n, each in zip(iterations, program.configurations, strict=True))
    if exact and nodes > 2 * _BUDGET:
        return None
    limit = int(_BUDGET / (nodes / max(busy, 1) + _IDLE_COST)) * (20 if exact else 1)
    soc, host = Tables(program, backend.netlist).start(0, limit)
    for name, value in scalars.items():
        host.registers[program.scalars[name]] = known[value].span[0] if value in known else 0
    cycles, fault = run(soc, host), soc.state[0]["fault"]
    if fault == Fault.LIMIT and not exact:
        done = max(int(soc.configurations["iterations"].sum()), 1)
        return max(cycles, int(soc.state[0]["now"])) * max(sum(iterations) / done, 1)
    return None if fault else cycles
