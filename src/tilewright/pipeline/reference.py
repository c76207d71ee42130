"""The `reference` machine: the kernel IR's interpreter. It tells a kernel's own bug from a chip's rounding."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.interpreter import interpret
from tilewright.ir.launch import Launch
from tilewright.target import Effects, Result

_NOMINAL_SECONDS = 1e-6
"""What a tuner or a benchmark is told, so that it has something to divide by."""


class ReferenceTarget:
    """It is its own executable. A script that sizes its grid by the device sees a Wormhole's figures."""

    name = "reference"
    cores = 64
    local_bytes = 1 << 20
    plan = None

    def compile(self, launch: Launch) -> ReferenceTarget:
        return self

    def estimated_seconds(self, launch: Launch) -> float:
        return _NOMINAL_SECONDS

    def run(self, launch: Launch, effects: Effects) -> Result:
        if effects is Effects.ALL and launch.has_contents:
            interpret(launch)
        return Result(launch.kernel.name, 0, _NOMINAL_SECONDS, 0, "none", 0, {})

    def emit(self, launch: Launch, directory: Path) -> None:
        raise UnsupportedError("the reference interpreter emits nothing", hint="choose another machine")

    def stages(self) -> Sequence[tuple[str, str]]:
        return ()
