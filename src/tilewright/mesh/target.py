"""The mesh target, from top to bottom: analyse, build tasks, plan, lower, check and simulate."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from tilewright import cache
from tilewright.diagnostics import CheckError, room_to_recurse
from tilewright.ir.launch import Launch
from tilewright.ir.native import natives_in
from tilewright.machine.mesh import Mesh
from tilewright.mesh.analysis import analyse
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.executable import MeshExecutable, check_accesses
from tilewright.mesh.explain import explain
from tilewright.mesh.finalists import find_finalists, last_resort, lowered, winner_of
from tilewright.mesh.options import Accumulate, Options, Storage, Technique
from tilewright.mesh.plan import Plan
from tilewright.mesh.planner import Effort, Search, start_search
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.tasks import build_tasks
from tilewright.mesh.tasks.graph import Scalar, TaskGraph
from tilewright.mesh.tensors import Layout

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
        has_products = self.options.accumulate is Accumulate.BF16 and Technique.PRODUCTS not in without
        analysis = analyse(
            launch,
            online=plan.online or Technique.FLATTENING in without,
            ragged=plan.allows_limits and Technique.LIMITS not in without,
            products=plan.allows_products and has_products,
            local=plan.allows_local_reading,
        )
        return build_tasks(launch, analysis, self.machine, self.options)

    def searches(self, launch: Launch, effort: Effort) -> list[Search]:
        """The most promising comes first.

        Loops as written may be faster than flattened ones that take two passes for a softmax, or scalar code.
        """
        graph = self.tasks(launch)
        has_peak = any(total.primitive == "max" for total in graph.analysis.nest.all(n.Reduce))
        is_doubtful = (has_peak and not graph.rescalings) or any(isinstance(task, Scalar) for task in graph.tasks)
        is_settled = launch.kernel.has_lengths or self.options.plan != Plan()
        if graph.analysis.online is not False or not is_doubtful or is_settled:
            return [self._searched(graph, effort)]
        forms = (self._searched(each, _QUICK) for each in (graph, self.tasks(launch, Plan(online=True))))
        searches = sorted(forms, key=lambda search: search.cycles)
        searches[0].improve(effort)
        return searches

    def _searched(self, graph: TaskGraph, effort: Effort) -> Search:
        (search := start_search(graph, self.machine, self.options, effort)).run()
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
            searches = replace(self, options=options).searches(launch, Effort())
            check_accesses(graph := searches[0].space.graph, launch)
            if finalists := find_finalists(searches, launch, self.options):
                break
        if not finalists and graph.analysis.online is False and self.options.plan == Plan():
            # The loops as they were written take less code.
            return replace(self, options=replace(self.options, plan=Plan(online=True)))._compile(launch)
        winner = winner_of(finalists := finalists or [last_resort(searches[0], self.options)])
        graph, plan = winner.graph, winner.candidate.plan
        explanation = explain(winner, finalists, sum(search.considered for search in searches))
        executable = MeshExecutable(graph, plan, winner.program, self.machine, launch, explanation, winner.timing)
        if self.options.cache:
            cache.remember(key, json.dumps({"plan": plan.to_json(), "explanation": explanation}))
        return executable

    def runners_up(self, launch: Launch, chosen: Plan) -> Iterator[MeshExecutable]:
        """The model's other favourites that load, which with the chosen plan make at most `top_k`."""
        target = self._extended(launch)._laid_out(launch)
        search = target.searches(launch, Effort())[0]
        graph, wanted = search.space.graph, self.options.top_k - 1
        for plan in (candidate.plan for candidate in search.best(wanted + 9)):
            if wanted and plan != chosen:
                with suppress(CheckError):
                    yield MeshExecutable(graph, plan, target.lowered(graph, plan), target.machine, launch, ())
                    wanted -= 1

    def estimated_seconds(self, launch: Launch) -> float:
        with _room_to_recurse(launch):
            target = replace(self._extended(launch), options=replace(self.options, plan=Plan()))
            search = target.searches(launch, _QUICK)[0]
            favourites = search.best(1) or [last_resort(search, target.options).candidate]
        return favourites[0].cycles / self.machine.clock_ghz / 1e9

    def lowered(self, graph: TaskGraph, plan: Plan) -> MeshProgram:
        return lowered(graph, plan, self.machine, self.options)
