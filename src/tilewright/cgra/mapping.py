"""A mapping: where and when each node of a graph runs, and the wires that each value takes. Also its stored form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from tilewright.cgra.features import Feature
from tilewright.cgra.netlist import Netlist
from tilewright.diagnostics import PlanError, suggest
from tilewright.documents import Record

Route = tuple[tuple[int, int], ...]
"""Wires, each with the cycle in which the value first shows on it, from a tap of the source to a port of the target.

Cycles count from the start of the source's iteration. A step from a unit's port to one of its taps passes the value
through that unit.
"""
_Cycle = Annotated[int, Field(strict=True, ge=0, le=1 << 20)]


@dataclass(frozen=True)
class Mapping:
    ii: int
    period: int
    """The contexts in use, which divide II. A wire keeps its setting, and its value, for II / period turns."""
    units: tuple[int, ...]
    times: tuple[int, ...]
    routes: tuple[Route, ...]
    """One for each edge, and empty for an edge that only orders."""

    def passes(self, netlist: Netlist) -> set[int]:
        """The units that pass values on."""
        return {
            unit for route in self.routes for wire, _ in route[1:] if (unit := netlist.wires[wire].tap_of) is not None
        }

    def pes(self, netlist: Netlist) -> int:
        return len({netlist.units[unit].tile for unit in {*self.units, *self.passes(netlist)}} - {None})

    def to_json(self, netlist: Netlist) -> dict[str, Any]:
        return {
            "ii": self.ii,
            "period": self.period,
            "nodes": [[netlist.units[unit].name, time] for unit, time in zip(self.units, self.times, strict=True)],
            "routes": [[[netlist.wires[wire].name, time] for wire, time in route] for route in self.routes],
        }


class StoredMapping(Record):
    ii: Annotated[int, Field(strict=True, ge=1, le=1023)]
    period: Annotated[int, Field(strict=True, ge=1)]
    nodes: tuple[tuple[str, _Cycle], ...]
    routes: tuple[tuple[tuple[str, _Cycle], ...], ...]

    def on(self, netlist: Netlist) -> Mapping:
        units = _numbers([unit.name for unit in netlist.units], [name for name, _ in self.nodes], "unit")
        wires = _numbers([w.name for w in netlist.wires], [name for route in self.routes for name, _ in route], "wire")
        routes = tuple(tuple((wires[name], time) for name, time in route) for route in self.routes)
        times = tuple(time for _, time in self.nodes)
        return Mapping(self.ii, self.period, tuple(units[name] for name, _ in self.nodes), times, routes)


class CgraPlan(Record):
    """A launch's plan: one mapping for each of its configurations, in order. `null` leaves one to the mapper."""

    format: Literal[1] = 1
    mappings: tuple[StoredMapping | None, ...]
    features: tuple[Feature, ...] = ()
    """What the compiler could do to the loops, which decides the graphs that are mapped."""


def _numbers(names: Sequence[str], used: Sequence[str], kind: str) -> dict[str, int]:
    numbers = {name: index for index, name in enumerate(names)}
    for name in used:
        if name not in numbers:
            raise PlanError(
                f"the plan names a {kind} `{name:.60}` that the fabric lacks", hint=suggest(name, names)[:200]
            )
    return numbers
