"""The mesh target, from top to bottom: analyse, build tasks, plan, lower, check and simulate."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from tilewright import cache
from tilewright.diagnostics import CheckError, PlanError, room_to_recurse
from tilewright.ir.launch import Launch
from tilewright.ir.native import natives_in
from tilewright.machine.mesh import Mesh
from tilewright.mesh.analysis import analyse
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.ragged import typical_length
from tilewright.mesh.check import check_program
from tilewright.mesh.executable import MeshExecutable, check_accesses, depends_on_data
from tilewright.mesh.explain import Finalist, explain
from tilewright.mesh.lowering import lower
from tilewright.mesh.metalium import check_size
from tilewright.mesh.options import Accumulate, Options, Storage, Technique
from tilewright.mesh.plan import Plan, Processor
from tilewright.mesh.planner import Effort, Search, start_search
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.shortening import LONG_STEPS, TIMED_STEPS, extrapolate, steps
from tilewright.mesh.sim.trace import Timing
from tilewright.mesh.tasks import build_tasks
from tilewright.mesh.tasks.graph import Scalar, TaskGraph
from tilewright.mesh.tensors import Layout

_NEAR_TIE = 1.005
_HOPELESS, _SURPRISE = 0.85, 1.08
"""A candidate is simulated if this much of its estimate is below the best time so far: among the top k, and after."""
_SIMULATED_BYTES = 400 << 20
"""The DRAM traffic that we are willing to simulate for each finalist but the first: about a twentieth of a second."""
_PLAINER = (Technique.SPLITTING, Technique.RELAYS, Technique.BALANCING, Technique.STAGES)
_SIMPLER = ((), _PLAINER, (*_PLAINER, Technique.MULTICAST))
"""What to do without, in turn, for as long as every favourite needs too much code or too many buffers."""
_DRAM_LAYOUTS = (Layout.DRAM, Layout.DRAM_WIDTH, Layout.DRAM_HEIGHT)
_QUICK = Effort(layouts=6, samples=32, beam=2, rounds=2, plays=100, tasks=100)


def _room_to_recurse(launch: Launch) -> AbstractContextManager[None]:
    """Several passes follow a value back to its sources by recursion, at a few frames for each operation."""
    message = "a chain of dependent operations is too long: the limit is about 1,000"
    return room_to_recurse(message, launch.kernel.location, hint="write unrolled steps as a loop")


@dataclass(frozen=True)
class MeshTarget:
    machine: Mesh
    options: Options

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def cores(self) -> int:
        return self.machine.cores

    @property
    def local_bytes(self) -> int:
        return min(self.machine.l1.core_bytes, self.options.l1_budget or self.machine.l1.core_bytes)

    def tasks(self, launch: Launch, plan: Plan | None = None) -> TaskGraph:
        plan, without = plan or self.options.plan, self.options.without
        # A saved plan always says if loops were flattened, so one that is silent was made for the loops as written.
        is_saved = plan.machine is not None and plan.fan_in is not None
        is_silent = is_saved and plan.online is None
        online, ragged = plan.online or Technique.FLATTENING in without, Technique.LIMITS not in without
        products = self.options.accumulate is Accumulate.BF16 and Technique.PRODUCTS not in without
        products = products and ("k" in plan.blocks or not is_saved)
        # One that has no placement is older than the reading of local buffers, and names the axes without that.
        local = not is_saved or plan.placement is not None
        analysis = analyse(launch, online, ragged and not is_silent, products, local)
        return build_tasks(launch, analysis, self.machine, self.options)

    def search(self, launch: Launch, effort: Effort) -> Search:
        """Loops as written may be faster than flattened ones that take two passes for a softmax, or scalar code."""

        def run(graph: TaskGraph, effort: Effort) -> tuple[float, Search]:
            (search := start_search(graph, self.machine, self.options, effort)).run()
            return min((candidate.cycles for candidate in search.best(1)), default=math.inf), search

        cycles, search = run(graph := self.tasks(launch), effort)
        has_peak = any(total.primitive == "max" for total in graph.analysis.nest.all(n.Reduce))
        is_doubtful = (has_peak and not graph.rescalings) or any(isinstance(task, Scalar) for task in graph.tasks)
        is_settled = launch.kernel.has_lengths or self.options.plan != Plan()
        if graph.analysis.online is False and is_doubtful and not is_settled:
            online = self.tasks(launch, Plan(online=True))
            if run(online, _QUICK)[0] < cycles:
                return run(online, effort)[1]
        return search

    def compile(self, launch: Launch) -> MeshExecutable:
        with _room_to_recurse(launch):
            return self._extended(launch)._laid_out(launch)._compile(launch)

    def _extended(self, launch: Launch) -> MeshTarget:
        """With the author's own routines among those of the vector unit."""
        if not (natives := natives_in(launch.kernel.op, "metalium", self.name)):
            return self
        rates = self.machine.vector.float_cycles | {name: native.cycles for name, native in natives.items()}
        vector = self.machine.vector.model_copy(update={"float_cycles": rates})
        return replace(self, machine=self.machine.model_copy(update={"vector": vector}))

    def _laid_out(self, launch: Launch) -> MeshTarget:
        """With the layout that seems fastest for each tensor whose user has left that open, one tensor at a time."""
        target = self
        for name, storage in self.options.tensors.items():
            if storage.is_free:
                choices = ({**target.options.tensors, name: Storage(storage.format, way)} for way in _DRAM_LAYOUTS)
                targets = (replace(self, options=replace(self.options, tensors=tensors)) for tensors in choices)
                target = min(targets, key=lambda each: each.estimated_seconds(launch))
        return target

    def _compile(self, launch: Launch) -> MeshExecutable:
        key = repr((launch.signature, self.machine.digest, self.options))
        if self.options.cache and (text := cache.recall(key)):
            stored = json.loads(text)
            plan, explanation = Plan.model_validate(stored["plan"]), stored["explanation"]
            check_accesses(graph := self.tasks(launch, plan), launch)
            return MeshExecutable(graph, plan, self.lowered(graph, plan), self.machine, launch, explanation)
        for simpler in _SIMPLER:
            options = replace(self.options, without=(*self.options.without, *simpler))
            search = replace(self, options=options).search(launch, Effort())
            check_accesses(graph := search.space.graph, launch)
            if finalists := self._finalists(search, launch):
                break
        if not finalists and graph.analysis.online is False and self.options.plan == Plan():
            # The loops as they were written take less code.
            return replace(self, options=replace(self.options, plan=Plan(online=True)))._compile(launch)
        finalists = finalists or [self._last_resort(search)]
        fastest = min(finalist.cycles for finalist in finalists)
        winner = min(
            (f for f in finalists if f.cycles <= fastest * _NEAR_TIE),
            key=lambda f: (round(f.candidate.dram_bytes), f.cycles),
        )
        plan, explanation = winner.candidate.plan, explain(winner, finalists, search.considered)
        executable = MeshExecutable(graph, plan, winner.program, self.machine, launch, explanation, winner.timing)
        if self.options.cache:
            cache.remember(key, json.dumps({"plan": plan.to_json(), "explanation": explanation}))
        return executable

    def runners_up(self, launch: Launch, chosen: Plan) -> Iterator[MeshExecutable]:
        """The model's other favourites that load, which with the chosen plan make at most `top_k`."""
        target = self._extended(launch)._laid_out(launch)
        search = target.search(launch, Effort())
        graph, wanted = search.space.graph, self.options.top_k - 1
        for plan in (candidate.plan for candidate in search.best(wanted + 9)):
            if wanted and plan != chosen:
                with suppress(CheckError):
                    yield MeshExecutable(graph, plan, target.lowered(graph, plan), target.machine, launch, ())
                    wanted -= 1

    def estimated_seconds(self, launch: Launch) -> float:
        with _room_to_recurse(launch):
            target = replace(self._extended(launch), options=replace(self.options, plan=Plan()))
            search = target.search(launch, _QUICK)
            favourites = search.best(1) or [target._last_resort(search).candidate]
        return favourites[0].cycles / self.machine.clock_ghz / 1e9

    def lowered(self, graph: TaskGraph, plan: Plan) -> MeshProgram:
        """The program of a complete plan, once it is known to fit the machine."""
        self._check_fit(program := lower(graph, plan, self.machine))
        return program

    def _check_fit(self, program: MeshProgram) -> None:
        check_program(program, self.machine, self.options.l1_budget)
        if self.machine.emitter:
            check_size(program, self.machine)

    def _finalists(self, search: Search, launch: Launch) -> list[Finalist]:
        """The model's favourites that load, simulated for as long as that is cheap.

        If the simulator finds them all much slower than the model did, a few more get their turn.
        """
        finalists: list[Finalist] = []
        wanted = self.options.top_k
        graph, traffic, spare = search.space.graph, 0.0, wanted + 2
        for candidate in search.best(2 * wanted + 2):
            traffic += candidate.dram_bytes
            if finalists:
                is_costly = traffic > wanted * _SIMULATED_BYTES or steps(finalists[0].program) * wanted > LONG_STEPS
                margin = _SURPRISE if is_costly or len(finalists) >= wanted else _HOPELESS
                spare -= wanted // 2 * is_costly
                if spare <= 0 or candidate.cycles * margin > min(each.cycles for each in finalists):
                    break
            with suppress(CheckError):
                plan = candidate.plan
                program = lower(graph, plan, self.machine) if finalists else self.lowered(graph, plan)
                if wanted == 1 or (timing := self._timing(program, graph, launch)) is None:
                    return finalists or [Finalist(candidate, program)]
                if finalists and timing.cycles <= min(each.cycles for each in finalists) * _NEAR_TIE:
                    self._check_fit(program)  # One that has lost need not load.
                finalists.append(Finalist(candidate, program, timing))
        return finalists

    def _timing(self, program: MeshProgram, graph: TaskGraph, launch: Launch) -> Timing | None:
        """Without the tensors' contents. A length that they give is taken to be a typical one."""
        is_steered, length = depends_on_data(program), typical_length(graph.analysis.nest)
        if steps(program) > TIMED_STEPS:
            return None if is_steered or program.scalars else extrapolate(program, self.machine)
        if is_steered and not length:
            return None
        return execute(program, self.machine, launch.scalars, peek=lambda *_: length)

    def _last_resort(self, search: Search) -> Finalist:
        """The smallest buffers, and if the reader has too little room for code, most of the loads on the writer."""
        smallest = search.smallest()
        loads = smallest.plan.loads.items()
        moved = {name: load.model_copy(update={"processor": Processor.WRITER}) for name, load in loads}
        moved |= {
            name: load for number, (name, load) in enumerate(loads) if not number % 4 or name in self.options.plan.loads
        }
        with suppress(CheckError):
            return Finalist(smallest, self.lowered(search.space.graph, smallest.plan))
        smallest = replace(smallest, plan=smallest.plan.model_copy(update={"loads": moved}))
        try:
            return Finalist(smallest, self.lowered(search.space.graph, smallest.plan))
        except CheckError as error:
            is_pinned = self.options.plan != Plan()
            hint = "pin less in the plan, or smaller blocks" if is_pinned else "make the kernel's own blocks smaller"
            raise PlanError(
                f"no plan fits: at the least, {error.message}",
                error.location,
                notes=error.notes,
                hint=hint if "L1" in error.message else error.hint,
            ) from None
