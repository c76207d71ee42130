"""Which elements a kernel's load or store touches, over the whole launch and whatever the plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.diagnostics import Location
from tilewright.ir.index import Expr
from tilewright.ir.launch import Memory


@dataclass(frozen=True)
class Footprint:
    """The offsets into a memory at every point of a box where all the guards are negative."""

    memory: Memory
    extents: Mapping[str, int]
    """The box: each variable runs from 0 to below its extent. Any other variable is a run-time argument."""
    offset: Expr | None
    """None if the offsets or the guards depend on the tensors' contents."""
    guards: tuple[Expr, ...]
    location: Location | None
