"""A C program's function on a fabric, beside gcc."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.gcc import on_device, with_gcc
from tilewright.cgra.loops.lift import lift
from tilewright.cgra.loops.nest import Body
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


def replays(launch: Launch, executables: Iterable[CgraExecutable]) -> Iterator[tuple[Result, bytes]]:
    """Run a launch with each in turn, from the same contents. Yields its result, and the bytes that it left."""
    views = [launch.contents(memory) for memory in launch.memories if memory.written]
    before = [view.copy() for view in views]
    for executable in executables:
        for view, old in zip(views, before, strict=True):
            np.copyto(view, old)
        yield executable.run(launch, Effects.ALL), b"".join(view.tobytes() for view in views)


def loops_of(source: Source) -> Body:
    """The statements of a program's last launch. Nothing runs on a fabric."""

    class Lifting:
        def run(self, launch: Launch) -> None:
            self.body = lift(launch, reassociates=False).body

    on_device(source, device := Lifting())
    return device.body


def examples() -> list[Source]:
    """Each example's function has its file's name."""
    return [Source([file], file.stem) for file in sorted(EXAMPLES.glob("*.c"))]
