"""The control and data flow graph of one loop, which is what the mapper takes, and the two lower bounds on its II."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from fractions import Fraction
from math import ceil
from typing import Any

from tilewright.cgra.netlist import Netlist, Unit
from tilewright.diagnostics import Location

LAGS = 64
"""The iterations after which the pattern of two accesses' conflicts in a bank is taken to repeat."""


class Source(IntEnum):
    """Where a port takes its operand from."""

    CONSTANT = 0
    WIRE = 1
    PARAMETER = 2
    FIRST = 3
    """Whether the counters of that many innermost loops are all at their start."""
    LAST = 4


class Accumulation(IntEnum):
    """An accumulator's first operand is its own last result. Port P makes it start again from port A."""

    NONE = 0
    INCLUSIVE = 1
    """It combines A with B then."""
    EXCLUSIVE = 2
    """Its result is A itself then."""


@dataclass(frozen=True)
class Immediate:
    source: Source
    value: int


@dataclass(frozen=True)
class Banks:
    """Word `w` of a buffer lies in bank `first + w % count` of its group."""

    group: int
    first: int
    count: int

    def meets(self, other: Banks) -> bool:
        shared = max(self.first, other.first) < min(self.first + self.count, other.first + other.count)
        return shared and self.group == other.group


@dataclass(frozen=True)
class Access:
    """An access to element `origin + A + B + generated` of some banks, or of DRAM if there are none."""

    banks: Banks | None
    origin: int
    """Within its buffer or memory. The bits hold it with that one's own place added."""
    steps: tuple[int, ...]
    """What the generator adds when the innermost loop, the next or the third moves on."""
    rare: bool = False
    """Made only at the start or the end of a row, so that its conflicts are left to the banks' arbiters."""


@dataclass
class Node:
    operation: str
    bits: int = 32
    """The width of its result, or of the operands that it compares or the element that it stores."""
    immediates: dict[int, Immediate] = field(default_factory=dict)
    accumulates: Accumulation = Accumulation.NONE
    table: int = 0
    access: Access | None = None
    label: str = ""
    location: Location | None = None


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    distance: int = 0
    port: int | None = None
    """With none, any port for words will do."""
    order: bool = False
    """It carries no value. The target only has to start after the source does, or after its own result is ready."""


@dataclass(frozen=True)
class Clash:
    """Two accesses that meet in a bank if they share a cycle with `first` that many iterations behind, mod `LAGS`."""

    first: int
    second: int
    lags: frozenset[int]


@dataclass
class Graph:
    name: str
    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    clashes: list[Clash] = field(default_factory=list)
    location: Location | None = None

    def to_json(self) -> dict[str, Any]:
        """In the form that `tilewright plan` reads."""
        return {
            "name": self.name,
            "nodes": [{"id": index, "opcode": node.operation} for index, node in enumerate(self.nodes)],
            "edges": [
                {"src": e.source, "dst": e.target, "distance": e.distance, "kind": "order" if e.order else "data"}
                | ({} if e.port is None else {"port": e.port})
                for e in self.edges
            ],
        }

    def to_dot(self) -> str:
        lines = [f"digraph {json.dumps(self.name)} {{"]
        for index, node in enumerate(self.nodes):
            operands = [f"{port}: {each.source.name.lower()} {each.value}" for port, each in node.immediates.items()]
            title = f"{index}: {'accumulate ' * bool(node.accumulates)}{node.operation} {node.label}".strip()
            shape = "box" if node.access else "diamond" if node.operation == "lut" else "ellipse"
            lines.append(f"  n{index} [label={json.dumps(chr(10).join([title, *operands]))}, shape={shape}];")
        for edge in self.edges:
            label = ("" if edge.port is None else str(edge.port)) + (f" (+{edge.distance})" if edge.distance else "")
            style = "dashed" if edge.order else "solid"
            lines.append(f'  n{edge.source} -> n{edge.target} [label="{label}", style={style}];')
        return "\n".join([*lines, "}", ""])


def hosts(node: Node, unit: Unit) -> bool:
    banks = node.access.banks if node.access else None
    return node.operation in unit.operations and (banks is None or banks.group == unit.group)


def latencies(graph: Graph, netlist: Netlist) -> dict[Edge, int]:
    """The least cycles from the start of each edge's source to the start of its target."""
    cycles = {name: latency for unit in netlist.units for name, latency in unit.operations.items()}
    return {e: 1 if e.order and e.source != e.target else cycles[graph.nodes[e.source].operation] for e in graph.edges}


def slots_needed(graph: Graph, netlist: Netlist) -> int:
    """The fewest contexts that hold the graph: for each set of units, the nodes that can run nowhere else."""
    kinds = {(n.operation, n.access.banks if n.access else None): n for n in graph.nodes}
    able = {key: frozenset(i for i, u in enumerate(netlist.units) if hosts(n, u)) for key, n in kinds.items()}
    demand = Counter(able[n.operation, n.access.banks if n.access else None] for n in graph.nodes)
    sets = [*demand, frozenset[int]().union(*demand)]
    needs = [sum(count for some, count in demand.items() if some <= units) / len(units) for units in sets if units]
    return ceil(max(needs, default=1))


def resource_bound(graph: Graph, netlist: Netlist) -> int:
    """ResMII: the busiest set of units, or the busiest bank."""
    loads: dict[tuple[int, int], Fraction] = {}
    for node in graph.nodes:
        if node.access and (banks := node.access.banks) and not node.access.rare:
            for bank in range(banks.first, banks.first + banks.count):
                loads[banks.group, bank] = loads.get((banks.group, bank), Fraction()) + Fraction(1, banks.count)
    return max(slots_needed(graph, netlist), ceil(max(loads.values(), default=1)))


def recurrence_bound(graph: Graph, netlist: Netlist) -> int:
    """RecMII, with routes taken as free."""
    cycles = latencies(graph, netlist)
    low, high = 1, max(sum(cycles.values()), 1)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if earliest_times(graph, cycles, middle) is None else (low, middle)
    return low


def earliest_times(graph: Graph, cycles: Mapping[Edge, int], ii: int) -> list[int] | None:
    """The earliest start of each node, by Bellman and Ford, or nothing if a recurrence is too long for this II."""
    times = [0] * len(graph.nodes)
    arcs = [(edge.source, edge.target, latency - edge.distance * ii) for edge, latency in cycles.items()]
    # A longest path takes each arc that points backward at most once, and one pass covers the run between two.
    arcs.sort()
    for _ in range(sum(source >= target for source, target, _ in arcs) + 2):
        before = list(times)
        for source, target, gap in arcs:
            times[target] = max(times[target], times[source] + gap)
        if times == before:
            return times
    return None
