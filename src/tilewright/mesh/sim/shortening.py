"""Fast-forwards a very long program, by leaving out the middle trips of its long loops.

The first and last trips still run, so the shortened program is a legal one with the same beginning and end.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.ir.index import Expr, call, ceil_div, less
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as p
from tilewright.mesh.program import MeshProgram, Statement
from tilewright.mesh.scalar_ops import Deposit
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.trace import Timing

LONG_STEPS = 30_000_000
"""A program with more steps than this takes several seconds to follow."""
TIMED_STEPS = 8_000_000
"""One with more than this may take as long to time, packet by packet."""
_MOST_TRIPS, _SETTLING_TRIPS = 12, 48
"""A loop's shorter run makes enough trips to hold `_SETTLING_TRIPS` of its innermost loops, up to `_MOST_TRIPS`."""
_CHEAP_STEPS = TIMED_STEPS // 64
_CHECKED_TRIPS = 4


def steps(program: MeshProgram) -> float:
    """Roughly how many statements and packets all the cores go through. A loop that may end sooner counts once."""

    def count(body: Iterable[Statement]) -> float:
        total = 0.0
        for statement in body:
            if isinstance(statement, p.Loop):
                is_fixed = statement.count.is_constant and not any(isinstance(s, p.BreakUnless) for s in statement.body)
                total += (statement.count.constant if is_fixed else 1) * count(statement.body)
            elif isinstance(statement, p.When):
                total += count(statement.body) / 4
            else:
                total += statement.region.rows * statement.region.columns if isinstance(statement, p.Transfer) else 1
        return total

    return math.prod(program.cores) * sum(map(count, program.code.values()))


def extrapolate(program: MeshProgram, machine: Mesh) -> Timing:
    """The time is linear in each loop's trips once it has settled, so two short runs for each give the whole."""
    levels: dict[tuple[int, int], list[p.Loop]] = defaultdict(list)
    for depth, loop in _steady_loops(program):
        levels[depth, loop.count.constant].append(loop)
    cut: dict[int, list[p.Loop]] = {}
    fewest: dict[str, int] = {}
    for (depth, count), loops in sorted(levels.items(), reverse=True):
        low = _trips_to_settle(loops, fewest)
        if count > 3 * low and depth not in cut:
            cut[depth], fewest = loops, fewest | {loop.counter: low for loop in loops}
    # Runs that are further apart magnify their unevenness less.
    spread, choices = 3 if steps(_shortened(program, fewest)) < _CHEAP_STEPS else 2, []
    for loops in cut.values():
        count, low = loops[0].count.constant, fewest[loops[0].counter]
        high = max(2 * low, min(spread * low, count // 2))
        ends = ((low, (high - count) / (high - low)), (high, (count - low) / (high - low)))
        choices.append([({loop.counter: trips for loop in loops}, weight) for trips, weight in ends])
    cycles, dram_bytes, busy = 0.0, 0.0, defaultdict[str, float](float)
    for corner in itertools.product(*choices):
        weight = math.prod(share for _, share in corner)
        timing = execute(_shortened(program, {k: v for trips, _ in corner for k, v in trips.items()}), machine, {})
        cycles, dram_bytes = cycles + weight * timing.cycles, dram_bytes + weight * timing.dram_bytes
        for resource, spent in timing.busy_cycles.items():
            busy[resource] += weight * spent
    return Timing(round(cycles), round(dram_bytes), dict(busy))


def _trips_to_settle(loops: Sequence[p.Loop], fewest: Mapping[str, int]) -> int:
    """For the shorter run of a level of loops, given those of the loops inside. A first trip that differs needs two."""

    def innermost(body: Iterable[Statement]) -> int:
        trips = 0
        for statement in body:
            if isinstance(statement, p.Loop):
                count = statement.count.constant if statement.count.is_constant else 1
                trips += fewest.get(statement.counter, count) * max(innermost(statement.body), 1)
            elif isinstance(statement, p.When):
                trips += innermost(statement.body)
        return trips

    each = max(1, *(innermost(loop.body) for loop in loops))
    differs = any(
        isinstance(inner, p.When | p.Sweep) and loop.counter in _steering(inner)
        for loop in loops
        for inner in p.walk(loop.body)
    )
    return min(max(ceil_div(_SETTLING_TRIPS, each), 1 + differs), _MOST_TRIPS)


def _steering(statement: p.When | p.Sweep) -> Collection[str]:
    return statement.condition.variables if isinstance(statement, p.When) else statement.variables


def for_checking(program: MeshProgram) -> MeshProgram:
    """The program with every write that it makes, and only the ends of the loops that make none."""
    writing = {loop.counter for loop in _loops(program) if any(map(_writes, p.walk(loop.body)))}
    counters = {loop.counter for _, loop in _steady_loops(program) if loop.count.constant > _CHECKED_TRIPS}
    return _shortened(program, dict.fromkeys(counters - writing, _CHECKED_TRIPS))


def _writes(statement: Statement) -> bool:
    return isinstance(statement, p.Write) or any(isinstance(step, Deposit) for step in getattr(statement, "steps", ()))


def _loops(program: MeshProgram) -> Iterator[p.Loop]:
    return (statement for _, statement in program.statements if isinstance(statement, p.Loop))


def _steady_loops(program: MeshProgram) -> Iterator[tuple[int, p.Loop]]:
    """With their depths: those of a fixed length whose trips are alike, and which fill no queue that is kept."""
    unsteady = {name for loop in _loops(program) for name in loop.count.variables}
    for _, statement in reversed(program.statements):
        if isinstance(statement, p.Let) and statement.name in unsteady:
            unsteady |= statement.value.variables
    for loop in _loops(program):
        if any(isinstance(inner, p.Reserve) and inner.buffer.retained for inner in p.walk(loop.body)):
            unsteady.add(loop.counter)

    def within(body: Iterable[Statement], depth: int) -> Iterator[tuple[int, p.Loop]]:
        for statement in body:
            if isinstance(statement, p.Loop) and statement.count.is_constant and statement.counter not in unsteady:
                yield depth, statement
            if isinstance(statement, p.Loop | p.When):
                yield from within(statement.body, depth + isinstance(statement, p.Loop))

    return (found for body in program.code.values() for found in within(body, 0))


def _shortened(program: MeshProgram, trips: Mapping[str, int]) -> MeshProgram:
    """Each loop that is named makes so many trips: its last one, after its first few."""

    def shorten(statement: Statement) -> Statement:
        if not isinstance(statement, p.Loop | p.When):
            return statement
        body = tuple(map(shorten, statement.body))
        if isinstance(statement, p.When) or statement.counter not in trips:
            return replace(statement, body=body)
        kept, short = trips[statement.counter], Expr.of(f"{statement.counter}.kept")
        trip = p.Let(statement.counter, call("select", less(short, kept - 1), short, statement.count - 1))
        return replace(statement, counter=str(short), count=Expr(kept), body=(trip, *body))

    return replace(program, code={role: tuple(map(shorten, body)) for role, body in program.code.items()})
