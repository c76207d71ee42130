"""What every kind of machine offers the pipeline. The pipeline knows nothing else of meshes or CGRAs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

from tilewright.ir.launch import Launch

HOST_RESULTS = ("outputs.npz", "timing.json")
"""What an emitted `host.py` writes beside itself."""


class Effects(Enum):
    """Which of its results a run writes into the caller's tensors."""

    NONE = auto()
    INTEGERS = auto()
    """Enough for a script to go on steering itself, at sizes whose floating-point work would take too long."""
    ALL = auto()


@dataclass(frozen=True)
class Result:
    """The account of one simulated launch."""

    kernel: str
    cycles: int
    seconds: float
    bound_cycles: int
    """The floor: compulsory compute or compulsory DRAM traffic at datasheet rates, whichever takes longer."""
    bottleneck: str
    dram_bytes: int
    plan: Mapping[str, Any]
    compile_seconds: float = 0.0
    """From the front end's IR to the checked program. The pipeline fills it in."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further entries for the launch's JSON."""
    summary: Sequence[tuple[str, str]] = ()
    """Further lines for people, each with a label of one word."""
    explanation: Sequence[str] = ()
    """Why this plan was chosen over others."""

    def to_json(self) -> dict[str, Any]:
        names = ("kernel", "cycles", "seconds", "bound_cycles", "bottleneck", "dram_bytes", "compile_seconds", "plan")
        return {name: getattr(self, name) for name in names} | dict(self.details)


class Executable(Protocol):
    """A checked program. It serves every launch that has the same signature as the one it was compiled for."""

    @property
    def plan(self) -> Any: ...

    def run(self, launch: Launch, effects: Effects) -> Result:
        """Simulate the launch. If this raises, the arguments are as they were."""

    def emit(self, launch: Launch, directory: Path) -> None: ...

    def stages(self) -> Sequence[tuple[str, str]]:
        """The name of each stage after the kernel IR, with the text of what it made."""


class Target(Protocol):
    """A machine, with the user's options for it."""

    @property
    def name(self) -> str: ...

    @property
    def cores(self) -> int: ...

    @property
    def local_bytes(self) -> int:
        """The memory of one core that a kernel may use."""

    def compile(self, launch: Launch) -> Executable: ...

    def estimated_seconds(self, launch: Launch) -> float:
        """A quick estimate, good enough to rank a tuner's configurations."""
