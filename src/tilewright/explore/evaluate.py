"""One design's figures, from compiling and simulating every workload on it."""

from __future__ import annotations

import math
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from tilewright.diagnostics import InputError, KernelError, Location, TilewrightError
from tilewright.explore.model import Figures, Launches, Metric, Model, clock_ghz, fabric_area_mm2, joules, mesh_area_mm2
from tilewright.explore.outcome import Outcome
from tilewright.explore.workloads import Workload
from tilewright.machine.fabric import Fabric
from tilewright.machine.files import Machine
from tilewright.pipeline.run import Run
from tilewright.target import Effects


def evaluate(machine: Machine, workloads: Sequence[Workload], model: Model, folder: Path) -> Outcome:
    runs = []
    for index, workload in enumerate(workloads):
        try:
            runs.append(_launches(workload, machine, folder))
        except TilewrightError as error:
            faulty = isinstance(error, InputError | KernelError)
            reason = f"{error.location}: {error.message}" if error.location else error.message
            return Outcome(status="faulty" if faulty else "unmapped", reason=reason, workload=index)
    logic, clock = None, machine.clock_ghz
    if isinstance(machine, Fabric):
        from tilewright.explore.synthesis import logic_of

        logic = logic_of(machine)
        area, clock = fabric_area_mm2(model, machine, logic), clock_ghz(model, machine, logic)
    else:
        area = mesh_area_mm2(model, machine)
    launches = [
        {**launch, "seconds": launch["cycles"] / clock * 1e-9, "weight": workload.weight}
        for workload, run in zip(workloads, runs, strict=True)
        for launch in run
    ]
    figures = {
        name: sum(each["weight"] * each[name] for each in launches) for name in ("cycles", "seconds", "dram_bytes")
    }
    energy = sum(launch["weight"] * joules(model, area, logic, launch) for launch in launches)
    figures |= {"area_mm2": area, "energy_joules": energy, "watts": energy / figures["seconds"], "clock_ghz": clock}
    if logic:
        figures |= {"transistors": logic.transistors, "path_gates": max(logic.compute_gates, logic.memory_gates)}
    if model.script:
        return _revised(folder / model.script, machine, launches, figures)
    return Outcome(status="mapped", figures=figures)


def _launches(workload: Workload, machine: Machine, folder: Path) -> Launches:
    job, run = workload.job(folder), Run(workload.settings(machine), Effects.INTEGERS)
    try:
        status = job.kind().execute(job, run)
    finally:
        # A module of the workload's own may remember what its tuner chose for this machine.
        home = f"{job.file.resolve().parent}/"
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(home):
                del sys.modules[name]
    if status or not run.launches:
        problem = f"exits with status {status}" if status else "launches no kernel"
        raise KernelError(f"the program {problem}", Location(workload.file))
    run.finish()
    return [result.to_json() for result in run.launches]


def _revised(script: Path, machine: Machine, launches: Launches, figures: Figures) -> Outcome:
    try:
        changes: Mapping[str, Any] = runpy.run_path(str(script))["revise"](machine, launches, dict(figures))
        revised = {name: float(value) for name, value in changes.items()}
    except Exception as error:
        return Outcome(status="faulty", reason=f"`revise` in {script.name} failed with {error!r}")
    for name, value in revised.items():
        if name not in get_args(Metric) or not 0 <= value < math.inf:
            return Outcome(status="faulty", reason=f"`revise` in {script.name} cannot give `{name}` as {value}")
    return Outcome(status="mapped", figures=figures | revised)
