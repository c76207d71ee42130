"""Lowers the cost model's favourites, and simulates them for as long as that is likely to pay."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tilewright.diagnostics import CheckError, PlanError
from tilewright.ir.launch import Launch
from tilewright.machine.mesh import Mesh
from tilewright.mesh.analysis.ragged import typical_length
from tilewright.mesh.check import check_program
from tilewright.mesh.executable import depends_on_data
from tilewright.mesh.lowering import lower
from tilewright.mesh.metalium import check_size
from tilewright.mesh.options import Options
from tilewright.mesh.plan import Plan, Processor
from tilewright.mesh.planner import Belief, Candidate, Search
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.shortening import TIMED_STEPS, extrapolate, steps
from tilewright.mesh.sim.trace import Timing
from tilewright.mesh.tasks.graph import TaskGraph

_NEAR_TIE = 1.005
_PRICE = 0.1
"""The share of a program's time that a second more of compiling must be expected to save."""
_STATEMENT_SECONDS, _BYTE_SECONDS, _FAST_FORWARD_SECONDS = 1e-4, 1.2e-10, 0.4
"""What a finalist costs. These stand in for a clock, so that the choice is the same on any host."""
_MOST_REFUSED = 8


@dataclass(frozen=True, eq=False)
class Finalist:
    graph: TaskGraph
    candidate: Candidate
    program: MeshProgram
    timing: Timing | None = None

    @property
    def cycles(self) -> float:
        return self.timing.cycles if self.timing else self.candidate.cycles


def winner_of(finalists: Sequence[Finalist]) -> Finalist:
    """A near-tie goes to the plan with less traffic."""
    fastest = min(finalist.cycles for finalist in finalists)
    close = (finalist for finalist in finalists if finalist.cycles <= fastest * _NEAR_TIE)
    return min(close, key=lambda finalist: (round(finalist.candidate.dram_bytes), finalist.cycles))


def lowered(graph: TaskGraph, plan: Plan, machine: Mesh, options: Options) -> MeshProgram:
    """The program of a complete plan, once it is known to fit the machine."""
    _check_fit(program := lower(graph, plan, machine), machine, options)
    return program


def _check_fit(program: MeshProgram, machine: Mesh, options: Options) -> None:
    check_program(program, machine, options.l1_budget)
    if machine.emitter:
        check_size(program, machine)


def find_finalists(searches: Sequence[Search], launch: Launch, options: Options) -> list[Finalist]:
    """At most `top_k` of them, from any of the searches. There are none if no favourite fits the machine."""
    finalists, beliefs, machine = list[Finalist](), [*map(Belief, searches)], searches[0].space.machine
    for _ in range(options.top_k + _MOST_REFUSED):
        best = min((finalist.cycles for finalist in finalists), default=None)
        (gain, place), belief = max(((each.most_promising(best), each) for each in beliefs), key=lambda pair: pair[0])
        if len(finalists) == options.top_k or gain <= 0:
            break
        graph, candidate = belief.search.space.graph, belief.take(place)
        if finalists and gain < _PRICE * _seconds(candidate, finalists[0].program):
            break
        with suppress(CheckError):
            program = lower(graph, candidate.plan, machine)
            if best is None:
                _check_fit(program, machine, options)
            if options.top_k == 1 or (timing := _timing(program, graph, machine, launch)) is None:
                finalists = finalists or [Finalist(graph, candidate, program)]
                break
            finalists.append(Finalist(graph, candidate, program, timing))
            belief.observe(place, timing.cycles)
    while finalists and (winner := winner_of(finalists)) is not finalists[0]:  # One that has lost need not fit.
        try:
            _check_fit(winner.program, machine, options)
            break
        except CheckError:
            finalists.remove(winner)
    return finalists


def _seconds(candidate: Candidate, like: MeshProgram) -> float:
    return _STATEMENT_SECONDS * len(like.statements) + min(_BYTE_SECONDS * candidate.dram_bytes, _FAST_FORWARD_SECONDS)


def _timing(program: MeshProgram, graph: TaskGraph, machine: Mesh, launch: Launch) -> Timing | None:
    """Without the tensors' contents. A length that they give is taken to be a typical one."""
    is_steered, length = depends_on_data(program), typical_length(graph.analysis.nest)
    if steps(program) > TIMED_STEPS:
        return None if is_steered or program.scalars else extrapolate(program, machine)
    if is_steered and not length:
        return None
    return execute(program, machine, launch.scalars, peek=lambda *_: length)


def last_resort(search: Search, options: Options) -> Finalist:
    """The smallest buffers, and if the reader has too little room for code, most of the loads on the writer."""
    graph, machine, smallest = search.space.graph, search.space.machine, search.smallest()
    with suppress(CheckError):
        return Finalist(graph, smallest, lowered(graph, smallest.plan, machine, options))
    moved = {
        name: load.model_copy(update={"processor": Processor.WRITER})
        for number, (name, load) in enumerate(smallest.plan.loads.items())
        if number % 4 and name not in options.plan.loads
    }
    smallest = replace(smallest, plan=smallest.plan.model_copy(update={"loads": smallest.plan.loads | moved}))
    try:
        return Finalist(graph, smallest, lowered(graph, smallest.plan, machine, options))
    except CheckError as error:
        is_pinned = options.plan != Plan()
        hint = "pin less in the plan, or smaller blocks" if is_pinned else "make the kernel's own blocks smaller"
        raise PlanError(
            f"no plan fits: at the least, {error.message}",
            error.location,
            notes=error.notes,
            hint=hint if "L1" in error.message else error.hint,
        ) from None
