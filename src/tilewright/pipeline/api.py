"""The Python API's two ways in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilewright.frontends.triton.session import capture, launching_on
from tilewright.machine.files import Machine
from tilewright.pipeline.models import serving_models
from tilewright.pipeline.program import Program
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import OPTIONS, Settings
from tilewright.target import Effects


@contextmanager
def simulate(
    machine: str | Path | Machine = "wormhole", *, values: bool = True, profile: bool = False, **options: Any
) -> Iterator[Run]:
    """Send the block's launches to a simulated machine. Without `values`, floating-point outputs stay unwritten.

    With `profile`, each distinct program is simulated once more, for the details of `run.report()`.
    """
    run = Run(Settings.of(machine, options), Effects.ALL if values else Effects.INTEGERS, profile=profile)
    with launching_on(run), serving_models(run):
        yield run
    run.finish()


def compile(kernel: Any, grid: Any, /, *args: Any, machine: str | Path | Machine = "wormhole", **named: Any) -> Program:
    """Compile what `kernel[grid](*args, **named)` would launch.

    A name that is one of our options, and not one of the kernel's parameters, is taken as the option.
    """
    options = {
        name: named.pop(name) for name in OPTIONS if name in named and name not in getattr(kernel, "arg_names", ())
    }
    run = Run(Settings(machine, **options))
    launch = capture(kernel, grid, *args, device=run, **named)
    program = run.compile(launch)
    run.count(launch)
    run.finish()
    return program
