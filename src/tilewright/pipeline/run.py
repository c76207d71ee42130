"""A run: the device to which a front end sends its launches, and the record of those that took effect."""

from __future__ import annotations

import re
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilewright.diagnostics import InputError, Location, PlanError, TilewrightError, UnsupportedError, suggest
from tilewright.documents import FORMAT
from tilewright.files import write_file
from tilewright.frontends.mlir.export import export
from tilewright.graph.model import Style
from tilewright.hopper.target import HopperTarget
from tilewright.ir.launch import Launch, Stage
from tilewright.ir.tle.cutting import cut_launch
from tilewright.ir.tle.dialect import is_extended
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import Machine
from tilewright.machine.formats import TILE
from tilewright.mesh.analysis.lift import with_wide_arguments_fixed
from tilewright.mesh.options import Storage
from tilewright.mesh.target import MeshTarget
from tilewright.mesh.tensors import Layout
from tilewright.pipeline.manifests import emit_model
from tilewright.pipeline.plans import Pins
from tilewright.pipeline.settings import Settings
from tilewright.pipeline.timings import RUNNER_UP, forget_runners_up
from tilewright.report.page import Report
from tilewright.report.profiler import Profiler
from tilewright.target import Effects, Executable, Result, Target

_MOST_EXECUTABLES = 512
_executables: OrderedDict[str, Executable] = OrderedDict()


@dataclass(frozen=True)
class Program:
    """A checked program, with the launch that it was compiled for."""

    launch: Launch
    executable: Executable
    compile_seconds: float
    machine_name: str
    machine: Machine | None
    clusters: str = ""
    """Where the members of its clusters run, if they share memory."""

    @property
    def plan(self) -> Any:
        return self.executable.plan

    def simulate(self, *, values: bool = True) -> Result:
        """Run it. The results go into the launch's own tensors, if those have contents and `values` is true."""
        return self.run(Effects.ALL if values else Effects.NONE)

    def run(self, effects: Effects) -> Result:
        result = self.executable.run(self.launch, effects)
        if self.clusters:
            details, summary = {**result.details, "clusters": self.clusters}, [("clusters", self.clusters)]
            result = replace(result, details=details, summary=[*result.summary, *summary])
        layer = {"layer": self.launch.stage.layer} if self.launch.stage else {}
        return replace(result, compile_seconds=self.compile_seconds, details={**result.details, **layer})

    def emit(self, directory: str | Path) -> None:
        """Write what runs it on the machine itself, with the tensors' present contents as its inputs."""
        self.executable.emit(self.launch, Path(directory))

    def dump(self, directory: str | Path) -> None:
        """Write what each stage of the compiler made of it."""
        stages = [(f"{name}.mlir", text) for name, text in self.launch.kernel.stages()]
        if not is_extended(self.launch.kernel.op):
            stages.append(("upstream.mlir", export(self.launch)))
        for number, (name, text) in enumerate((*stages, *self.executable.stages())):
            write_file(Path(directory, f"{number:02}-{name}"), text)

    def report(self) -> Report:
        """Why it takes the time that it does. The tensors do not change."""
        results: list[Result] = []
        profiler = Profiler(results)
        profiler.watch(self.launch, self.executable, self.machine)
        results.append(self.run(Effects.NONE))
        return Report(self.machine_name, self.machine, results, profiler)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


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
        self._profiler = Profiler(self.launches) if profile else None
        self._settings, self._effects, self._emit, self._dump, self._listener = settings, effects, emit, dump, listener
        self._target, self._pins = settings.target(self.machine, None), Pins(settings.plan)
        self._key = repr((self.machine.digest if self.machine else self.name, replace(settings, machine="", plan=None)))
        self._parameters: set[str] = set()
        self._stages: list[tuple[str, Stage]] = []
        self._emitted: dict[int, Stage] = {}
        """By identity, the stages of whole models, which are written once however often they are called."""
        self.is_gpu = isinstance(self._target, HopperTarget)
        """Whether launches come with their warps, and with TLE's operations as they were written."""
        self.style = Style(scalar=isinstance(self.machine, Fabric))
        """How whole models are made into kernels for this machine."""
        if isinstance(self._target, MeshTarget):
            self.style = Style(TILE, cores=self.cores, local_bytes=self.local_bytes)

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
        if not (launch.kernel.spread and isinstance(self._target, MeshTarget)):
            return compile(launch)
        try:
            spread = launch.kernel.spread(launch, self._target.machine.grid)
            programs, note = compile(spread), "each member has a core"
        except (PlanError, UnsupportedError) as error:
            programs, note = compile(launch), f"the members share a core: {error.location}: {error.message}"
        return [replace(program, clusters=note) for program in programs]

    def _compile(self, launch: Launch) -> Program:
        start, plan = time.perf_counter(), self._pins.upcoming(launch.kernel.name)
        if isinstance(self._target, MeshTarget):
            launch = with_wide_arguments_fixed(launch)
        key = f"{self._key}{plan and plan.data}{launch.signature}"
        if not (self._settings.cache and key in _executables):
            _executables[key] = self._target_for(launch).compile(launch)
        _executables.move_to_end(key)
        if len(_executables) > _MOST_EXECUTABLES:
            _executables.popitem(last=False)
        return Program(launch, _executables[key], time.perf_counter() - start, self.name, self.machine)

    def _target_for(self, launch: Launch) -> Target:
        """With the launch's pinned plan, and with the tensors that a model keeps in L1."""
        plan, stage = self._pins.upcoming(launch.kernel.name), launch.stage
        target = self._settings.target(self.machine, plan) if plan else self._target
        if not (stage and stage.reserved_bytes and isinstance(target, MeshTarget)):
            return target
        resident = {name: Storage(layout=Layout(layout)) for name, layout in stage.resident.items()}
        tensors = {**target.options.tensors, **resident}
        options = replace(target.options, l1_budget=self.local_bytes - stage.reserved_bytes, tensors=tensors)
        return replace(target, options=options)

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
        self.launches.append(plan_graph(path, target, self._emit, proof_seconds))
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
            is_free = not (self._pins.upcoming(launch.kernel.name) or (launch.stage and self._emit))
            if not (parts := cut_launch(launch) if is_free else []):
                raise
        return [program for part in parts for program in self._compile_in_parts(part)]

    def _run(self, program: Program) -> None:
        launch = program.launch
        folder = f"{len(self.launches):03}-{re.sub(r'[^A-Za-z0-9_]', '_', launch.kernel.name)[:64]}"
        if self._dump:
            program.dump(self._dump / folder)
        if self._emit and id(launch.stage) not in self._emitted:
            program.emit(self._emit / folder)
            self._emit_runners_up(program, self._emit / folder)
            if (stage := launch.stage) and isinstance(self._target, MeshTarget):
                self._stages[stage.number :] = [(folder, stage)]
                if len(self._stages) == stage.count:
                    emit_model(self._emit, self._stages, len(self.launches) - stage.number)
                    self._emitted.update((id(each), each) for _, each in self._stages)
        if self._profiler:
            self._profiler.watch(launch, program.executable, self.machine)
        self.launches.append(program.run(self._effects))
        self.count(launch)
        if self._listener:
            self._listener(program, self.launches[-1])

    def _emit_runners_up(self, program: Program, folder: Path) -> None:
        """Given `top_k`, the other candidates go beside the chosen one, for a card to time."""
        target, folders = self._target_for(program.launch), []
        if self._settings.top_k and isinstance(target, MeshTarget):
            for number, executable in enumerate(target.runners_up(program.launch, program.plan), 1):
                folders.append(folder / f"{RUNNER_UP}{number}")
                executable.emit(program.launch, folders[-1])
        forget_runners_up(folder, folders)

    def simulated_seconds(self, launch: Launch) -> float:
        programs = self._spread_if_possible(launch, self._compile_in_parts)
        return sum(program.run(Effects.NONE).seconds for program in programs)

    def estimated_seconds(self, launch: Launch) -> float:
        if launch.kernel.spread and isinstance(self._target, MeshTarget):
            with suppress(PlanError, UnsupportedError):
                return self._target.estimated_seconds(launch.kernel.spread(launch, self._target.machine.grid))
        return self._target.estimated_seconds(launch)
