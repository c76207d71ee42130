"""The checker. It judges a mapping by the fabric's rules alone, and shares no logic with the mapper."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from tilewright.cgra.graph import LAGS, Edge, Graph
from tilewright.cgra.mapping import Mapping, Route
from tilewright.cgra.netlist import A, Netlist
from tilewright.diagnostics import CheckError


def check_mapping(graph: Graph, netlist: Netlist, mapping: Mapping) -> None:
    if found := violations(graph, netlist, mapping):
        more = [f"and {len(found) - 5} more"] * (len(found) > 5)
        raise CheckError(
            f"the mapping of `{graph.name}` is illegal: {found[0]}",
            graph.location,
            notes=[*found[1:5], *more],
            hint="`--emit` writes the graph and the fabric's routing graph that a mapping must agree with",
        )


def violations(graph: Graph, netlist: Netlist, mapping: Mapping) -> list[str]:
    if (len(mapping.units), len(mapping.routes)) != (len(graph.nodes), len(graph.edges)):
        return [f"it must place {len(graph.nodes)} nodes and route {len(graph.edges)} edges"]
    if mapping.ii % mapping.period or mapping.period > netlist.fabric.contexts:
        return [f"its period must divide its II and be at most {netlist.fabric.contexts}"]
    if mapping.ii > netlist.fabric.sequencer.stages:
        return [f"its II is above the sequencer's {netlist.fabric.sequencer.stages} stages"]
    audit = _Audit(graph, netlist, mapping)
    if misplaced := list(audit.nodes()):
        return misplaced
    faults = [f"edge {index} {fault}" for index in range(len(graph.edges)) for fault in audit.edge(index)]
    return [*faults, *audit.limits(), *audit.banks()]


class _Audit:
    def __init__(self, graph: Graph, netlist: Netlist, mapping: Mapping) -> None:
        self.graph, self.netlist, self.mapping = graph, netlist, mapping
        self.users: dict[tuple[str, int], set[object]] = defaultdict(set)
        self.pooled: dict[tuple[int, bool], int] = defaultdict(int)

    def use(self, name: str, time: int, user: object) -> None:
        self.users[name, time % self.mapping.period].add(user)

    def finish(self, node: int) -> int:
        unit = self.netlist.units[self.mapping.units[node]]
        return self.mapping.times[node] + unit.operations[self.graph.nodes[node].operation]

    def delay(self, arrival: int, start: int) -> int:
        """A value stays for II cycles, and shows in every period of them. The pool must bridge the rest."""
        showings = range(arrival, arrival + self.mapping.ii, self.mapping.period)
        return min(start - shown for shown in showings if shown <= start)

    def nodes(self) -> Iterator[str]:
        for index, node in enumerate(self.graph.nodes):
            unit, time = self.netlist.units[self.mapping.units[index]], self.mapping.times[index]
            self.use(unit.name, time, index)
            if node.operation not in unit.operations:
                yield f"node {index} is on {unit.name}, which lacks `{node.operation}`"
            elif time < 0 or self.finish(index) > self.netlist.fabric.sequencer.stages:
                yield f"node {index} runs outside the sequencer's {self.netlist.fabric.sequencer.stages} stages"
            if node.access and node.access.banks and node.access.banks.group != unit.group:
                yield f"node {index} is on {unit.name}, which does not reach its group of banks"

    def edge(self, index: int) -> Iterator[str]:
        edge, route, wires = self.graph.edges[index], self.mapping.routes[index], self.netlist.wires
        start = self.mapping.times[edge.target] + edge.distance * self.mapping.ii
        if edge.order:
            due = self.finish(edge.source) if edge.source == edge.target else self.mapping.times[edge.source] + 1
            if start < due or route:
                yield f"only orders: it takes no wires, and node {edge.target} must wait for node {edge.source}"
        elif not route or wires[route[0][0]].tap_of != self.mapping.units[edge.source]:
            yield f"does not start at a tap of node {edge.source}'s unit"
        elif not 0 <= route[0][1] - self.finish(edge.source) < self.mapping.period:
            yield f"leaves in cycle {route[0][1]}, but its value is ready in cycle {self.finish(edge.source)}"
        elif not self.ends_well(edge, route[-1][0]):
            yield f"ends at {wires[route[-1][0]].name}, which is not the right port of node {edge.target}'s unit"
        elif route[-1][1] > start:
            yield f"arrives in cycle {route[-1][1]}, after node {edge.target} has started in cycle {start}"
        else:
            self.pooled[edge.target, wires[route[-1][0]].bit] += self.delay(route[-1][1], start)
            yield from self.steps(edge, route)

    def ends_well(self, edge: Edge, wire: int) -> bool:
        ports = self.netlist.units[self.mapping.units[edge.target]].ports
        if edge.port is None:
            return wire in ports.values() and not self.netlist.wires[wire].bit
        return wire == ports.get(edge.port)

    def steps(self, edge: Edge, route: Route) -> Iterator[str]:
        wires = self.netlist.wires
        for wire, time in route:
            self.use(wires[wire].name, time, (edge.source, time))
            if quota := wires[wire].quota:
                self.use(quota[0], time + quota[1], (edge.source, time))
        for (before, then), (after, now) in pairwise(route):
            if (through := wires[after].tap_of) is not None:
                unit = self.netlist.units[through]
                self.use(unit.name, now - 1, (edge.source, now))
                if "pass" not in unit.operations or before != unit.ports[A]:
                    yield f"cannot pass from {wires[before].name} through {unit.name}"
                elif (
                    not then < now <= self.netlist.fabric.sequencer.stages or self.delay(then, now - 1) > unit.delays[0]
                ):
                    yield f"cannot stay in {unit.name} from cycle {then} to cycle {now}"
            elif before not in wires[after].inputs:
                yield f"goes from {wires[before].name} to {wires[after].name}, which are not joined"
            elif now - then != wires[after].registered:
                yield f"takes {now - then} cycles to enter {wires[after].name}, not {int(wires[after].registered)}"

    def limits(self) -> Iterator[str]:
        for (name, context), users in self.users.items():
            if len(users) > self.netlist.quotas.get(name, 1):
                yield f"{name} has {len(users)} users in context {context}"
        for (node, bit), cycles in self.pooled.items():
            if cycles > (pool := self.netlist.units[self.mapping.units[node]].delays[bit]):
                yield f"node {node} delays its {'bit' if bit else 'word'} operands by {cycles} cycles, of {pool}"

    def banks(self) -> Iterator[str]:
        for clash in self.graph.clashes:
            lag, apart = divmod(self.mapping.times[clash.first] - self.mapping.times[clash.second], self.mapping.ii)
            if not apart and lag % LAGS in clash.lags:
                yield f"nodes {clash.first} and {clash.second} meet in a bank"
