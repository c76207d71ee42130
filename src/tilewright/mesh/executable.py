"""A checked mesh program, ready to simulate or to emit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tilewright.diagnostics import InputError, UnsupportedError
from tilewright.ir.launch import Launch
from tilewright.machine.formats import TILE
from tilewright.machine.mesh import Mesh
from tilewright.mesh import metalium
from tilewright.mesh.accesses import check_loads, footprint
from tilewright.mesh.analysis import nest as n
from tilewright.mesh.analysis.lift import TOO_WIDE
from tilewright.mesh.bottleneck import bottleneck
from tilewright.mesh.bounds import Work, compulsory_work, traffic_without_reuse
from tilewright.mesh.check import Monitor, check_kernel
from tilewright.mesh.footprint import Footprint
from tilewright.mesh.plan import Plan
from tilewright.mesh.printing import format_program
from tilewright.mesh.program import MeshProgram, Peek, Statement
from tilewright.mesh.sim import shortening
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.trace import Events, Observer, Timing
from tilewright.mesh.sim.values import Values
from tilewright.mesh.tasks.graph import TaskGraph
from tilewright.target import Effects, Result

MAX_FOLLOWED_STEPS = 10**9


def depends_on_data(program: MeshProgram) -> bool:
    return any(isinstance(statement, Peek) for _, statement in program.statements)


def check_accesses(graph: TaskGraph, launch: Launch) -> None:
    """Refuse a launch that reaches outside its tensors."""
    scalars = {variable: launch.scalars[name] for variable, (name, _) in graph.scalars.items()}
    check_kernel(_stores(graph), scalars)
    check_loads(graph.analysis.nest, scalars)


def _within_limit(program: MeshProgram) -> MeshProgram:
    if (steps := shortening.steps(program)) > MAX_FOLLOWED_STEPS:
        message = f"following `{program.name}` takes about {steps:.1e} steps, and the limit is {MAX_FOLLOWED_STEPS:.0e}"
        raise UnsupportedError(message, program.location, hint="use `tilewright plan`, or a smaller problem")
    return program


def _fitting(peek: Statement, value: int) -> int:
    if isinstance(peek, Peek) and peek.narrowed and value == TOO_WIDE:
        message = "this 64-bit value steers an address, a mask or a loop, and does not fit the 32 bits that those have"
        raise UnsupportedError(message, peek.location, hint="check the tensor that it comes from")
    return value


def _stores(graph: TaskGraph) -> list[Footprint]:
    return [footprint(graph.analysis.nest, store) for store in graph.analysis.nest.all(n.Store)]


class MeshExecutable:
    """If its control is the same in every run, it is followed once, here. Otherwise the checker follows each run.

    A very long program is fast-forwarded here, and followed in full only by a run that needs its values.
    """

    def __init__(
        self,
        graph: TaskGraph,
        plan: Plan,
        program: MeshProgram,
        machine: Mesh,
        launch: Launch,
        reasons: Sequence[str],
        timing: Timing | None = None,
    ) -> None:
        """`timing` is what the planner has found, if it has simulated the program."""
        self.graph, self.plan, self.program, self.machine, self._reasons = graph, plan, program, machine, reasons
        self._timing: Timing | None = None
        self._is_checked = False
        if depends_on_data(program) or program.scalars:
            return
        if (steps := shortening.steps(program)) > min(shortening.TIMED_STEPS, shortening.LONG_STEPS):
            self._is_checked = steps <= shortening.LONG_STEPS
            short = program if self._is_checked else _within_limit(shortening.for_checking(program))
            monitor = Monitor(short, machine, _stores(graph), {})
            monitor.finish(execute(short, machine, {}, monitor.observe, timed=False))
            self._timing = timing or shortening.extrapolate(program, machine)
        else:
            self._timing, self._is_checked = self._follow(launch, None), True

    @property
    def work(self) -> Work:
        return self._fixed_yardsticks[0]

    def run(self, launch: Launch, effects: Effects) -> Result:
        integers = any(memory.written and not memory.dtype.is_float for memory in launch.memories)
        wanted = launch.has_contents and (effects is Effects.ALL or (effects is Effects.INTEGERS and integers))
        values = self._values(launch) if wanted or depends_on_data(self.program) else None
        if self._timing is None:
            check_accesses(self.graph, launch)
        timing = self._timing if self._timing and not values else self._follow(launch, values)
        if values and wanted:
            values.commit(floats=effects is Effects.ALL)
        return self._result(timing, launch)

    def observe(self, launch: Launch, observer: Observer) -> Timing:
        """Simulate the launch without its effects, showing every event."""
        return self._follow(launch, self._values(launch) if depends_on_data(self.program) else None, observer)

    def emit(self, launch: Launch, directory: Path) -> None:
        if self.machine.emitter is None:
            message = f"{self.machine.name} has no emitter, so its programs can only be planned and simulated"
            raise UnsupportedError(message, hint="leave out `--emit`, or choose wormhole or blackhole")
        metalium.emit(self.program, self.machine, directory, launch, self.plan)

    def stages(self) -> Sequence[tuple[str, str]]:
        plan = self.plan.model_dump_json(exclude_none=True, indent=2)
        return [("plan.json", plan + "\n"), ("program.txt", format_program(self.program))]

    def _values(self, launch: Launch) -> Values:
        if not launch.has_contents:
            message = f"what `{self.graph.name}` does depends on its tensors' contents, and some have none"
            raise InputError(message, self.graph.location, hint="pass arrays in place of `tw.Tensor`")
        contents = {memory.name: launch.contents(memory) for memory in launch.memories}
        return Values(self.program, self.machine, contents, launch.scalars)

    def _follow(self, launch: Launch, values: Values | None, *more: Observer) -> Timing:
        monitor = None if self._is_checked else Monitor(self.program, self.machine, _stores(self.graph), launch.scalars)
        observers = [*(watcher.observe for watcher in (monitor, values) if watcher), *more]

        def observe(events: Events) -> None:
            for observer in observers:
                observer(events)

        def peek(statement: int, core: int) -> int:
            assert values
            return _fitting(self.program.statements[statement][1], values.peek(statement, core))

        timing = execute(_within_limit(self.program), self.machine, launch.scalars, observe, peek)
        if monitor:
            monitor.finish(timing)
        return timing

    def _yardsticks(self, launch: Launch | None) -> tuple[Work, str]:
        work = compulsory_work(self.graph, self.machine, launch)
        unshared = traffic_without_reuse(self.graph, self.plan.blocks, launch)
        return work, f"compulsory {_size(work.dram_bytes)}; {_size(unshared)} with no reuse between blocks"

    @cached_property
    def _fixed_yardsticks(self) -> tuple[Work, str]:
        return self._yardsticks(None)

    def _result(self, timing: Timing, launch: Launch) -> Result:
        work, traffic = self._fixed_yardsticks if self._timing else self._yardsticks(launch)
        (name, words), (width, height) = bottleneck(timing, self.machine), self.program.cores
        l1_bytes = sum(buffer.bytes for buffer in self.program.buffers)
        return Result(
            kernel=self.graph.name,
            cycles=timing.cycles,
            seconds=timing.cycles / self.machine.clock_ghz / 1e9,
            bound_cycles=work.floor_cycles(self.graph, self.machine),
            bottleneck=name,
            dram_bytes=timing.dram_bytes,
            plan=self.plan.to_json(),
            details={
                "cores": [width, height],
                "l1_bytes": l1_bytes,
                "fidelity": str(self.program.fidelity),
                "matrix_flops": round(work.products * 2 * TILE**3),
                "busy_cycles": {resource: round(cycles) for resource, cycles in timing.busy_cycles.items()},
                "work": vars(work) | {"fidelity": self.graph.fidelity},
                "scalar_share": round(timing.busy_cycles["scalar"] / max(timing.cycles, 1), 4),
            },
            summary=[
                ("plan", f"{width}x{height} cores, {_size(l1_bytes)} of L1; {self.plan}"),
                ("bottleneck", words),
                ("DRAM", f"{_size(timing.dram_bytes)} ({traffic})"),
            ],
            explanation=self._reasons,
        )


def _size(count: float) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:,.0f} KiB"
