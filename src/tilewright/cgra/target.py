"""The CGRA as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.cgra.compiler import Compiled, compile_launch
from tilewright.cgra.emit import emit
from tilewright.cgra.features import EVERY_FEATURE, Features
from tilewright.cgra.loops.lift import lift
from tilewright.cgra.mapper import Search
from tilewright.cgra.mapping import CgraPlan
from tilewright.cgra.netlist import Netlist, netlist_of
from tilewright.cgra.report import result_of
from tilewright.cgra.sim.runs import Run, simulate
from tilewright.cgra.sim.tables import Tables
from tilewright.diagnostics import CheckError, PlanError
from tilewright.documents import FORMAT
from tilewright.ir.launch import Launch
from tilewright.machine.fabric import Fabric
from tilewright.target import Effects, Result


@dataclass(frozen=True)
class CgraTarget:
    fabric: Fabric
    search: Search = Search()  # noqa: RUF009
    plan: CgraPlan | None = None
    features: Features = EVERY_FEATURE
    reassociates: bool = False
    """Whether the floating-point reductions of scalar loops may be bracketed in any way. A model's always may."""

    @property
    def name(self) -> str:
        return self.fabric.name

    @property
    def cores(self) -> int:
        """The array runs one program at a time."""
        return 1

    @property
    def local_bytes(self) -> int:
        return self.fabric.scratchpad.banks * self.fabric.scratchpad.bank_bytes

    def compile(self, launch: Launch) -> CgraExecutable:
        netlist = netlist_of(self.fabric)
        features = frozenset(self.plan.features) if self.plan else self.features
        reassociates = self.reassociates or launch.stage is not None

        def compiled(plan: CgraPlan | None, *, loops_end: bool = False) -> Compiled:
            nest = lift(launch, reassociates=reassociates, loops_end=loops_end)
            return compile_launch(launch, nest, netlist, self.search, features, plan)

        try:
            return CgraExecutable(netlist, compiled(self.plan), features)
        except (PlanError, CheckError):
            # A plan may leave out the `while` loops whose results nothing needs.
            with suppress(PlanError, CheckError):
                if self.plan:
                    shorter, whole = compiled(self.plan, loops_end=True), compiled(None)
                    return CgraExecutable(netlist, shorter, features, CgraExecutable(netlist, whole, features))
            raise

    def estimated_seconds(self, launch: Launch) -> float:
        return self.compile(launch).run(launch, Effects.NONE).seconds


@dataclass(frozen=True)
class CgraExecutable:
    netlist: Netlist
    compiled: Compiled
    features: Features
    whole: CgraExecutable | None = None
    """The program with the loops that a plan left out. It runs first, untimed, to show that they end."""

    @cached_property
    def plan(self) -> dict[str, Any]:
        mappings = [each.mapping.to_json(self.netlist) for each in self.compiled.program.configurations]
        return {"format": FORMAT, "mappings": mappings, "features": sorted(map(str, self.features))}

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.compiled.program, self.netlist)

    def simulate(self, launch: Launch, events: int = 0) -> Run:
        return simulate(self._tables, self.compiled.nest, launch, events)

    def run(self, launch: Launch, effects: Effects) -> Result:
        if self.whole:
            self.whole.simulate(launch)
        done = self.simulate(launch)
        for memory, own in zip(launch.memories, self.compiled.nest.memories, strict=True):
            wanted = effects is Effects.ALL or (effects is Effects.INTEGERS and not memory.dtype.is_float)
            if wanted and memory.written and launch.has_contents:
                launch.contents(memory)[:] = done.contents(own).view(memory.dtype.numpy)
        return result_of(launch.kernel.name, done, self.plan)

    def emit(self, launch: Launch, directory: Path) -> None:
        recorded = self.simulate(launch, events=self.simulate(launch).count("events"))
        emit(recorded, self.compiled.nest, launch, self.plan, directory)

    def stages(self) -> Sequence[tuple[str, str]]:
        return self.compiled.texts()
