"""Mapping problems given as bare dataflow graphs, in JSON. They have no values, so they are mapped but not run."""

from __future__ import annotations

import json
import re
import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from tilewright.cgra.check import check_mapping
from tilewright.cgra.graph import Edge, Graph, Node, earliest_times, recurrence_bound, resource_bound, slots_needed
from tilewright.cgra.mapper import map_graph
from tilewright.cgra.mapper.exact import tighten
from tilewright.cgra.mapping import Mapping
from tilewright.cgra.netlist import Netlist, P, netlist_of
from tilewright.cgra.report import describe_loop
from tilewright.cgra.target import CgraTarget
from tilewright.diagnostics import InputError, Location, PlanError, UnsupportedError
from tilewright.documents import FORMAT, Record, open_document
from tilewright.files import write_folder
from tilewright.machine.fabric import OPERATIONS
from tilewright.target import Result

_SYNONYMS = {
    "sdiv": "div",
    "srem": "rem",
    "ashr": "shr",
    "lshr": "ushr",
    "sel": "select",
    "acc": "add",
    "asub": "sub",
    "input": "load",
    "oload": "load",
    "output": "store",
    "ostore": "store",
    "getelementptr": "add",
    "cmp": "lt",
}
"""Other tools' names. An opcode that is neither here nor ours takes an ALU for one cycle."""


class _Loose(Record):
    model_config = ConfigDict(extra="ignore")


class _Node(_Loose):
    id: int | str
    opcode: str


class _Edge(_Loose):
    src: int | str
    dst: int | str
    distance: Annotated[int, Field(ge=0, le=64)] = 0
    kind: str = "data"
    port: Annotated[int, Field(ge=0, le=7)] | None = None


class _Graph(_Loose):
    name: str = ""
    nodes: Annotated[tuple[_Node, ...], Field(min_length=1, max_length=2000)]
    edges: tuple[_Edge, ...]


def read_graph(path: Path, netlist: Netlist) -> tuple[Graph, list[int | None]]:
    """The graph, with each node's id as its label, and which of its edges each of the file's became."""
    document, location = open_document(path, versioned=False), Location(str(path))
    stored = document.validate(_Graph)
    graph = Graph(stored.name or path.stem, location=location)
    known = {*OPERATIONS, *netlist.fabric.operations, "load", "store", "lut", "halt"}
    numbers: dict[str, int | None] = {}
    for node in stored.nodes:
        if str(node.id) in numbers:
            raise InputError(f"two nodes have the id {node.id!r:.60}", location, hint="give each its own")
        name = _SYNONYMS.get(node.opcode.lower(), node.opcode.lower())
        numbers[str(node.id)] = None if name == "const" else len(graph.nodes)
        if name != "const":
            graph.nodes.append(Node(name if name in known else "pass", label=str(node.id)))
    kept: list[int | None] = []
    for edge in stored.edges:
        if missing := {str(edge.src), str(edge.dst)} - set(numbers):
            raise InputError(f"an edge names a node {min(missing)!r:.60} that is not listed", location, hint="add it")
        source, target = numbers[str(edge.src)], numbers[str(edge.dst)]
        kept.append(None if source is None or target is None else len(graph.edges))
        if source is not None and target is not None:
            graph.edges.append(Edge(source, target, edge.distance, edge.port, edge.kind in ("order", "pseudo")))
    _check(graph, netlist)
    return graph, kept


def _check(graph: Graph, netlist: Netlist) -> None:
    if not graph.nodes:
        raise InputError("the graph has only constants", graph.location, hint="give it an operation")
    for index, node in enumerate(graph.nodes):
        ports = {edge.port for edge in graph.edges if edge.target == index and not edge.order}
        able = [unit for unit in netlist.units if node.operation in unit.operations]
        if not able:
            message = f"node {node.label:.60} needs `{node.operation}`, which {netlist.fabric.name} lacks"
            raise UnsupportedError(message, graph.location, hint="try `fusion-fp`, or add it to `pe.operations`")
        if not ports <= {*able[0].ports, *[None] * (min(able[0].ports) < P)}:
            hint = f"{able[0].name} has ports {', '.join(map(str, able[0].ports))}"
            raise InputError(
                f"an edge into node {node.label:.60} does not name one of its ports", graph.location, hint=hint
            )
    if earliest_times(graph, {edge: 1 for edge in graph.edges if not edge.distance}, 1) is None:
        hint = "give the edge that closes the cycle a `distance` of 1 or more"
        raise InputError("the graph has a cycle within one iteration", graph.location, hint=hint)


def _by_tiles(graph: Graph, kept: list[int | None], netlist: Netlist, mapping: Mapping) -> dict[str, Any]:
    """A mapping by tiles and hops. A hop's cycle is the one before its value is at the far end."""
    fabric = netlist.fabric
    steps = {"n": -fabric.columns, "e": 1, "s": fabric.columns, "w": -1}

    def hops(edge: int) -> list[list[int]]:
        links = [(re.fullmatch(r"pe(\d+)_(\d+)\.link_(.)", netlist.wires[w].name), t) for w, t in mapping.routes[edge]]
        tiles = [(int(link[1]) * fabric.columns + int(link[2]), steps[link[3]], t) for link, t in links if link]
        return [[tile, tile + step, cycle - 1] for tile, step, cycle in tiles]

    places = [netlist.units[unit] for unit in mapping.units]
    return {
        "schedule": {
            node.label: [unit.name if unit.tile is None else unit.tile, cycle]
            for node, unit, cycle in zip(graph.nodes, places, mapping.times, strict=True)
        },
        "routes": [[] if edge is None else hops(edge) for edge in kept],
    }


def plan_graph(path: Path, target: CgraTarget, emit: Path | None, proof_seconds: float | None) -> Result:
    """Map a graph, or check the mapping that the target's plan has for it. Its `cycles` are one iteration's."""
    netlist, started = netlist_of(target.fabric), time.perf_counter()
    graph, kept = read_graph(path, netlist)
    if target.plan and len(target.plan.mappings) != 1:
        raise PlanError("a graph's plan must have one mapping", graph.location, hint="start from what `--emit` writes")
    pinned = target.plan.mappings[0] if target.plan else None
    if (mapping := pinned.on(netlist) if pinned else map_graph(graph, netlist, target.search)) is None:
        needed, hint = slots_needed(graph, netlist), "try a larger fabric, one with more contexts, or another `--seed`"
        reason = "the search found none within its budget, which does not prove that there is none"
        if needed > target.fabric.contexts:
            reason = f"its nodes need {needed} contexts, and there are {target.fabric.contexts}"
        raise PlanError(f"the graph has no mapping on {target.name}", graph.location, notes=[reason], hint=hint)
    loop: dict[str, Any] = {"res_mii": resource_bound(graph, netlist), "rec_mii": recurrence_bound(graph, netlist)}
    bound = max(loop.values())
    if proof_seconds:
        proof = tighten(graph, netlist, mapping, target.search, proof_seconds)
        mapping, loop["proven_mii"] = proof.mapping, proof.bound
    check_mapping(graph, netlist, mapping)
    loop |= {"ii": mapping.ii, "pes": mapping.pes(netlist), **_by_tiles(graph, kept, netlist, mapping)}
    plan, took = {"format": FORMAT, "mappings": [mapping.to_json(netlist)]}, time.perf_counter() - started
    if emit:
        tables = {"plan.json": plan, "routing.json": netlist.to_json(), "cdfg0.json": graph.to_json()}
        write_folder(emit, {"cdfg0.dot": graph.to_dot()} | {name: json.dumps(data) for name, data in tables.items()})
    seconds, summary = mapping.ii / target.fabric.clock_ghz * 1e-9, [("loop", describe_loop(loop))]
    limit = "routing" if mapping.ii > bound else "recurrences" if loop["rec_mii"] == bound else "resources"
    return Result(graph.name, mapping.ii, seconds, bound, limit, 0, plan, took, {"loops": [loop]}, summary)
