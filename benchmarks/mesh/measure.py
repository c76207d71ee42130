"""Runs a case under one planner, and works out the yardsticks."""

import time
from dataclasses import dataclass, replace

from benchmarks.baselines.planners import Attempt, Planner
from benchmarks.mesh.cases import Case
from benchmarks.reference import reference_cycles
from tilewright.diagnostics import PlanError
from tilewright.frontends.triton.session import launching_on
from tilewright.ir.launch import Launch
from tilewright.machine.formats import Fidelity
from tilewright.machine.mesh import Mesh
from tilewright.mesh.options import Accumulate, Options, Storage
from tilewright.mesh.target import MeshTarget
from tilewright.target import Effects

SETTINGS = {"vendor": Options(Fidelity.HIFI2, Accumulate.BF16, cache=False), "default": Options(cache=False)}


@dataclass
class Figures:
    """Simulated, and summed over a case's launches."""

    cycles: int = 0
    dram_bytes: int = 0
    floor: int = 0
    reference: float = 0
    bottleneck: str = ""
    compile_seconds: float = 0
    """Measured, as CPU time."""


class _Device:
    def __init__(self, machine: Mesh, attempt: Attempt) -> None:
        self.target, self.attempt, self.figures, self.launches = (
            MeshTarget(machine, attempt.options),
            attempt,
            Figures(),
            0,
        )
        self.cores, self.local_bytes = self.target.cores, self.target.local_bytes

    def run(self, launch: Launch) -> None:
        plan = self.attempt.pins(self.launches, self.target.tasks(launch))
        start, total = time.process_time(), self.figures
        executable = replace(self.target, options=replace(self.attempt.options, plan=plan)).compile(launch)
        total.compile_seconds += time.process_time() - start
        result = executable.run(launch, Effects.NONE)
        total.bottleneck = result.bottleneck if result.cycles > total.cycles else total.bottleneck
        total.cycles += result.cycles
        total.dram_bytes += result.dram_bytes
        total.floor += result.bound_cycles
        total.reference += reference_cycles(self.target.machine, result.details["work"])
        self.launches += 1


def measure(case: Case, machine: Mesh, options: Options, planner: Planner) -> Figures | None:
    """None if the planner has nothing for the case."""
    options = replace(options, tensors={name: Storage.parse(text) for name, text in case.tensors.items()})
    runs = []
    for attempt in planner(case, machine, options):
        try:
            with launching_on(device := _Device(machine, attempt)):
                attempt.launch()
        except PlanError:
            continue
        runs.append(device.figures)
    return min(runs, key=lambda figures: figures.cycles, default=None)
