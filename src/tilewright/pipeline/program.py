"""One launch, compiled: what `tilewright.compile` gives, and what a run simulates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilewright.diagnostics import UnsupportedError
from tilewright.files import write_file
from tilewright.ir.launch import Launch
from tilewright.machine.files import Machine
from tilewright.report.page import Report
from tilewright.report.profiler import Profiler
from tilewright.target import Effects, Executable, Result


@contextmanager
def within_memory(launch: Launch) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        hint = "use a smaller problem, or `tilewright plan`, which computes no values"
        raise UnsupportedError("the host has too little memory for this", launch.kernel.location, hint=hint) from None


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
        with within_memory(self.launch):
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
        from tilewright.frontends.mlir.export import export
        from tilewright.ir.tle.dialect import is_extended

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
