"""Runs a case under one planner, and works out the yardsticks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from types import SimpleNamespace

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


def launches_of(script: Callable[[], None]) -> list[Launch]:
    launches: list[Launch] = []
    with launching_on(SimpleNamespace(run=launches.append, cores=1, local_bytes=1)):
        script()
    return launches


def _run(attempt: Attempt, machine: Mesh) -> Figures:
    target, total = MeshTarget(machine, attempt.options), Figures()
    for number, launch in enumerate(launches_of(attempt.launch)):
        pinned = replace(attempt.options, plan=attempt.pins(number, target.tasks(launch)))
        result = MeshTarget(machine, pinned).compile(launch).run(launch, Effects.NONE)
        total.bottleneck = result.bottleneck if result.cycles > total.cycles else total.bottleneck
        total.cycles += result.cycles
        total.dram_bytes += result.dram_bytes
        total.floor += result.bound_cycles
        total.reference += reference_cycles(machine, result.details["work"])
    return total


def measure(case: Case, machine: Mesh, options: Options, planner: Planner) -> Figures | None:
    """None if the planner has nothing for the case."""
    options = replace(options, tensors={name: Storage.parse(text) for name, text in case.tensors.items()})
    runs = []
    for attempt in planner(case, machine, options):
        with suppress(PlanError):
            runs.append(_run(attempt, machine))
    return min(runs, key=lambda figures: figures.cycles, default=None)
