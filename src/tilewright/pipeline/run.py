"""A run: the device to which a front end sends its launches, and the record of those that took effect.

Each kind of machine, and whole models, are imported only by a run that needs them.
"""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.diagnostics import InputError, Location, PlanError, TilewrightError, UnsupportedError, suggest
from tilewright.documents import FORMAT
from tilewright.ir.launch import Launch
from tilewright.ir.tle.cutting import cut_launch
from tilewright.machine.fabric import Fabric
from tilewright.machine.formats import TILE
from tilewright.machine.mesh import Mesh
from tilewright.pipeline.emitting import Emitter, folder_name
from tilewright.pipeline.plans import Pins
from tilewright.pipeline.program import Program, within_memory
from tilewright.pipeline.settings import HOPPER, Settings
from tilewright.report.page import Report
from tilewright.report.profiler import Profiler
from tilewright.target import Effects, Executable, Result, Target

if TYPE_CHECKING:
    from tilewright.graph.model import Style

_MOST_EXECUTABLES = 512
_executables: OrderedDict[str, Executable] = OrderedDict()

Listener = Callable[[Program, Result], None]


class Run:
    def __init__(
        self,
        settings: Settings,
        effects: Effects = Effects.ALL,
        *,
        emit: Path | None = None,
        dump: Path | None = None,
        listener: Listener | None = None,
        profile: bool = False,
    ) -> None:
        self.launches: list[Result] = []
        self.machine = settings.load_machine()
        self.is_gpu = settings.machine == HOPPER
        """Whether launches come with their warps, and with TLE's operations as they were written."""
        self._settings, self._effects, self._dump, self._listener = settings, effects, dump, listener
        self._mesh = self.machine if isinstance(self.machine, Mesh) else None
        self._target, self._pins = settings.target(self.machine, None), Pins(settings.plan)
        self._profiler = Profiler(self.launches) if profile else None
        self._emitter = Emitter(emit, joins_models=bool(self._mesh)) if emit else None
        self._key = repr((self.machine.digest if self.machine else self.name, replace(settings, machine="", plan=None)))
        self._parameters: set[str] = set()

    @cached_property
    def style(self) -> Style:
        """How whole models are made into kernels for this machine."""
        from tilewright.graph.model import Style

        if self._mesh:
            return Style(TILE, cores=self.cores, local_bytes=self.local_bytes)
        return Style(scalar=isinstance(self.machine, Fabric))

    @property
    def name(self) -> str:
        """The machine's."""
        return self._target.name

    @property
    def cycles(self) -> int:
        return sum(result.cycles for result in self.launches)

    def to_json(self) -> dict[str, Any]:
        launches = [result.to_json() for result in self.launches]
        return {"format": FORMAT, "machine": self.name, "cycles": self.cycles, "launches": launches}

    def report(self) -> Report:
        """Why the launches so far took the time that they did. It has their profiles if the run was asked for those."""
        return Report(self.name, self.machine, self.launches, self._profiler or Profiler(self.launches))

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def compile(self, launch: Launch) -> Program:
        return self._spread_if_possible(launch, lambda whole: [self._compile(whole)])[0]

    def _spread_if_possible(self, launch: Launch, compile: Callable[[Launch], list[Program]]) -> list[Program]:
        """Members of a cluster that share memory get a core each. Failing that, the summary says why not."""
        if not (launch.kernel.spread and self._mesh):
            return compile(launch)
        try:
            spread = launch.kernel.spread(launch, self._mesh.grid)
            programs, note = compile(spread), "each member has a core"
        except (PlanError, UnsupportedError) as error:
            programs, note = compile(launch), f"the members share a core: {error.location}: {error.message}"
        return [replace(program, clusters=note) for program in programs]

    def _compile(self, launch: Launch) -> Program:
        start, plan = time.perf_counter(), self._pins.upcoming(launch.kernel.name)
        if self._mesh:
            from tilewright.mesh.analysis.lift import with_wide_arguments_fixed

            launch = with_wide_arguments_fixed(launch)
        key = f"{self._key}{plan and plan.data}{launch.signature}"
        if not (self._settings.cache and key in _executables):
            with within_memory(launch):
                _executables[key] = self._target_for(launch).compile(launch)
        _executables.move_to_end(key)
        if len(_executables) > _MOST_EXECUTABLES:
            _executables.popitem(last=False)
        return Program(launch, _executables[key], time.perf_counter() - start, self.name, self.machine)

    def _target_for(self, launch: Launch) -> Target:
        """With the launch's pinned plan, and with the tensors that a model keeps in L1."""
        plan, stage = self._pins.upcoming(launch.kernel.name), launch.stage
        if not (stage and stage.reserved_bytes and self._mesh):
            return self._settings.target(self.machine, plan) if plan else self._target
        tensors, room = {**self._settings.tensors, **stage.resident}, self.local_bytes - stage.reserved_bytes
        return replace(self._settings, tensors=tensors, l1_budget=room).target(self.machine, plan)

    def count(self, launch: Launch) -> None:
        """Note a launch that was not just a tuner's or a benchmark's trial."""
        self._pins.advance(launch.kernel.name)
        self._parameters.update(launch.arguments.keys() - launch.scalars.keys())

    def map_graph(self, path: Path, proof_seconds: float | None = None) -> Result:
        """Map a bare dataflow graph to a CGRA. It has no values to compute."""
        from tilewright.cgra.dataflow import plan_graph

        if self._effects is Effects.ALL:
            raise InputError(
                "a dataflow graph has no values to compute", Location(str(path)), hint="use `tilewright plan`"
            )
        if not isinstance(self.machine, Fabric):
            raise InputError(f"{self.name} is not a CGRA", Location(str(path)), hint="try `--machine mesh-cgra-4x4`")
        target = self._settings.cgra_target(self.machine, self._pins.only())
        self.launches.append(
            plan_graph(path, target, self._emitter.directory if self._emitter else None, proof_seconds)
        )
        self._pins.advance(self.launches[-1].kernel)
        if self._profiler:
            self._profiler.watch_graph(path, self.machine)
        return self.launches[-1]

    def finish(self) -> None:
        """Refuse the options that turned out to apply to nothing."""
        self._pins.check_used()
        for name in self._settings.tensors.keys() - self._parameters:
            hint = suggest(name, sorted(self._parameters)) if self._parameters else None
            raise InputError(f"no kernel that ran has a tensor parameter `{name}`", hint=hint)

    # What a front end sees.

    @property
    def cores(self) -> int:
        return self._target.cores

    @property
    def local_bytes(self) -> int:
        return self._target.local_bytes

    def run(self, launch: Launch) -> None:
        programs = self._spread_if_possible(launch, self._compile_in_parts)
        at_risk = [m for m in launch.memories if m.written and launch.has_contents and len(programs) > 1]
        before = [launch.contents(memory).copy() for memory in at_risk]
        try:
            for program in programs:
                self._run(program)
        except TilewrightError:
            for memory, contents in zip(at_risk, before, strict=True):
                launch.contents(memory)[:] = contents
            raise

    def _compile_in_parts(self, launch: Launch) -> list[Program]:
        """A kernel that is too large for a core becomes several launches."""
        try:
            return [self._compile(launch)]
        except PlanError:
            # An emitted model has one folder for each of its stages.
            is_free = not (self._pins.upcoming(launch.kernel.name) or (launch.stage and self._emitter))
            if not (parts := cut_launch(launch) if is_free else []):
                raise
        return [program for part in parts for program in self._compile_in_parts(part)]

    def _run(self, program: Program) -> None:
        launch, number = program.launch, len(self.launches)
        if self._dump:
            program.dump(self._dump / folder_name(number, launch))
        if self._emitter:
            self._emitter.emit(number, program, self._runners_up(program))
        if self._profiler:
            self._profiler.watch(launch, program.executable, self.machine)
        self.launches.append(program.run(self._effects))
        self.count(launch)
        if self._listener:
            self._listener(program, self.launches[-1])

    def _runners_up(self, program: Program) -> Iterator[Executable]:
        """Given `top_k`, the other candidates go beside the chosen one, for a card to time."""
        if self._settings.top_k and self._mesh:
            from tilewright.mesh.target import MeshTarget

            target = self._target_for(program.launch)
            assert isinstance(target, MeshTarget)
            yield from target.runners_up(program.launch, program.plan)

    def simulated_seconds(self, launch: Launch) -> float:
        programs = self._spread_if_possible(launch, self._compile_in_parts)
        return sum(program.run(Effects.NONE).seconds for program in programs)

    def estimated_seconds(self, launch: Launch) -> float:
        if isinstance(self.machine, Fabric) and not self._pins.upcoming(launch.kernel.name):
            # A CGRA's estimate is a whole compile, so it is kept for the tuner's winner.
            return self._compile(launch).run(Effects.NONE).seconds
        if launch.kernel.spread and self._mesh:
            with suppress(PlanError, UnsupportedError):
                return self._target.estimated_seconds(launch.kernel.spread(launch, self._mesh.grid))
        return self._target.estimated_seconds(launch)
