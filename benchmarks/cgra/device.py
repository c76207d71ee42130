"""A C program's function on a fabric, beside gcc."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.gcc import on_device, with_gcc
from tilewright.cgra.target import CgraExecutable, CgraTarget
from tilewright.frontends.c import Source
from tilewright.ir.launch import Launch
from tilewright.target import Effects, Result

EXAMPLES = Path(__file__).parents[2] / "examples" / "c"


@dataclass
class Recorder:
    """A device that keeps each launch's result, and can emit each launch into a folder of its own."""

    target: CgraTarget
    emit: Path | None = None
    results: list[Result] = field(default_factory=list)
    executables: dict[str, CgraExecutable] = field(default_factory=dict)

    def run(self, launch: Launch) -> None:
        if launch.signature not in self.executables:
            self.executables[launch.signature] = self.target.compile(launch)
        executable = self.executables[launch.signature]
        if self.emit:
            executable.emit(launch, self.emit / str(len(self.results)))
        self.results.append(executable.run(launch, Effects.ALL))

    def matches_gcc(self, source: Source) -> bool:
        return on_device(source, self) == with_gcc(source)


def examples() -> list[Source]:
    """Each example's function has its file's name."""
    return [Source([file], file.stem) for file in sorted(EXAMPLES.glob("*.c"))]
