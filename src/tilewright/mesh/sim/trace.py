"""What a run of a lowered program reports: its events as they happen, and its time at the end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Events:
    """A stretch of the statements that the cores executed, other than `Let`, `Loop` and `When`.

    An event is recorded once its statement no longer blocks. It comes after every event that it waited for, and
    after the earlier events of its own processor. The arrays are only valid during the call that receives them.
    """

    statement: NDArray[np.int32]
    """Places in `MeshProgram.statements`."""
    core: NDArray[np.int32]
    """`y * width + x`."""
    start: NDArray[np.float64]
    """The cycle at which the processor reached the statement."""
    end: NDArray[np.float64]
    first: NDArray[np.int32]
    """Where in `values` each event's `Statement.variables` begin."""
    values: NDArray[np.int64]


Observer = Callable[[Events], None]
Peeker = Callable[[int, int], int]
"""Given a `Peek` statement's place and a core, its value. Observers have seen every earlier event by then."""


@dataclass(frozen=True)
class Timing:
    """Simulated figures. A cycle is one period of the machine's nominal clock."""

    cycles: int
    """From the host's launch to the end of the last processor."""
    dram_bytes: int
    busy_cycles: Mapping[str, float]
    """For each kind of resource ("dram", "noc", "matrix", "vector", "scalar", ...), how long the busiest one worked."""
    blocked: tuple[tuple[int, int], ...] = ()
    """The statement and core of each processor that never finished. If there are any, the program deadlocked."""
    link_cycles: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0), compare=False, repr=False)
    """How long each link of `machine.routing` was busy, and after those each DRAM bank."""
    core_cycles: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0), compare=False, repr=False)
    """When each core finished."""
