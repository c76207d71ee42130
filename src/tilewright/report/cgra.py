"""The profile of a launch on a CGRA: each CDFG with its placement and routes, and the DMA timeline."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.cgra.dataflow import read_graph
from tilewright.cgra.emit.driver import driver_source
from tilewright.cgra.graph import Graph
from tilewright.cgra.loops.nest import Buffer
from tilewright.cgra.mapping import CgraPlan, Mapping
from tilewright.cgra.netlist import Netlist, netlist_of
from tilewright.cgra.report import result_of
from tilewright.cgra.sim.runs import Run
from tilewright.cgra.sim.tables import Event
from tilewright.cgra.target import CgraExecutable
from tilewright.ir.launch import Launch
from tilewright.machine.fabric import Fabric
from tilewright.report.advice import advise_cgra
from tilewright.report.profile import Profile
from tilewright.report.timeline import Activity, State, Timeline
from tilewright.target import Result

_MOST_EVENTS = 1 << 20
_ROLES = _ARRAY, _DMA = "array", "DMA"
_STEPS = {"n": (0, -1), "e": (1, 0), "s": (0, 1), "w": (-1, 0)}


def profile_cgra(executable: CgraExecutable, launch: Launch, most_spans: int) -> Profile:
    run, netlist, program = executable.simulate(launch, _MOST_EVENTS), executable.netlist, executable.compiled.program
    buffers = [
        {
            "name": space.name,
            "bytes": space.size * space.dtype.numpy.itemsize,
            "shape": f"{space.size:,} {space.dtype}, banks: {space.banks.count}",
            "where": next(
                (a.location for c in program.configurations for a in c.cdfg.accesses.values() if a.space == space), None
            ),
        }
        for space in program.spaces
        if isinstance(space, Buffer)
    ]
    scratchpad = netlist.fabric.scratchpad
    sections = {
        "fabric": _fabric(netlist),
        "mappings": [_mapping(each.cdfg.graph, each.mapping, netlist) for each in program.configurations],
        "memory": {"title": "Scratchpad", "capacity": scratchpad.banks * scratchpad.bank_bytes, "buffers": buffers},
        "timeline_note": "The array's spans are simulated. DMA's are estimated from when each transfer was queued, "
        "and its bytes. In the gaps the host works, or waits for DRAM."
        + f" Only the first {_MOST_EVENTS:,} events were kept, so the end is missing."
        * (run.count("events") > _MOST_EVENTS),
    }
    advice = advise_cgra(result_of(launch.kernel.name, run, executable.plan))
    stages = [*executable.stages(), ("driver.c", driver_source(program))]
    return Profile(advice, _timeline(run, most_spans), sections, stages)


def profile_graph(path: Path, fabric: Fabric, result: Result) -> Profile:
    """Of a bare dataflow graph, which is mapped but not run."""
    netlist, (stored,) = netlist_of(fabric), CgraPlan.model_validate(result.plan).mappings
    assert stored
    graph, _ = read_graph(path, netlist)
    sections = {"fabric": _fabric(netlist), "mappings": [_mapping(graph, stored.on(netlist), netlist)]}
    return Profile(advise_cgra(result), None, sections, [("cdfg0.dot", graph.to_dot())])


def _sites(netlist: Netlist) -> list[tuple[float, float]]:
    """Each unit's column and row. I/O blocks go round the array: along the top, and back along the bottom."""
    columns, rows = netlist.fabric.columns, netlist.fabric.rows
    ring = iter([(c, -1) for c in range(columns)] + [(c, rows) for c in reversed(range(columns))])
    return [next(ring) if unit.tile is None else (unit.tile % columns, unit.tile // columns) for unit in netlist.units]


def _fabric(netlist: Netlist) -> list[dict[str, Any]]:
    memory = {site for site, unit in zip(_sites(netlist), netlist.units, strict=True) if unit.group is not None}
    return [{"at": site, "memory": site in memory} for site in sorted(set(_sites(netlist)))]


def _mapping(graph: Graph, mapping: Mapping, netlist: Netlist) -> dict[str, Any]:
    sites = _sites(netlist)

    def points(number: int) -> list[tuple[float, float]]:
        """Where a wire runs, if it leaves its PE. A switch box is at its PE's top left corner."""
        wire = netlist.wires[number]
        if link := re.fullmatch(r"(box|pe)(\d+)_(\d+)\.(?:link_|[wb])([nesw])\d*", wire.name):
            shift, (right, down) = 0.5 * (link[1] == "box"), _STEPS[link[4]]
            x, y = int(link[3]) - shift, int(link[2]) - shift
            return [(x, y), (x + right, y + down)]
        return [] if wire.tap_of is None else [sites[wire.tap_of]]

    nodes = [
        {
            "operation": node.operation,
            "label": node.label,
            "memory": node.operation in ("load", "store"),
            "unit": netlist.units[unit].name,
            "at": sites[unit],
            "cycle": cycle,
            "where": node.location,
        }
        for node, unit, cycle in zip(graph.nodes, mapping.units, mapping.times, strict=True)
    ]
    edges = [
        {
            "source": edge.source,
            "target": edge.target,
            "distance": edge.distance,
            "order": edge.order,
            "route": list(dict.fromkeys(point for wire, _ in route for point in points(wire))),
        }
        for edge, route in zip(graph.edges, mapping.routes, strict=True)
    ]
    return {"where": graph.location, "ii": mapping.ii, "pes": mapping.pes(netlist), "nodes": nodes, "edges": edges}


def _timeline(run: Run, most_spans: int) -> Timeline:
    numbers: dict[Activity, int] = {}
    spans = [
        (_ROLES.index(role), numbers.setdefault(activity, len(numbers)), start, end)
        for role, activity, start, end in _spans(run)
    ]
    timeline = Timeline([run.tables.fabric.name], _ROLES, list(numbers), run.cycles, most_spans)
    timeline.add(*np.array(spans, np.int64).reshape(-1, 4).T)
    return timeline


def _spans(run: Run) -> Iterator[tuple[str, Activity, int, int]]:
    """From the log of the hardware's ports. A transfer shows there as several elements that cross in one cycle."""
    program, dma = run.tables.program, run.tables.fabric.dma
    events = run.soc.events[: run.count("events")]
    firsts = np.flatnonzero(np.diff(events[:, :2], axis=0, prepend=-1).any(axis=1))
    queued, running, free = deque[int](), Activity("run", State.COMPUTING), 0
    counts = np.diff(firsts, append=len(events))
    for (kind, cycle, number, shift, _), count in zip(events[firsts].tolist(), counts.tolist(), strict=True):
        if kind in (Event.EXECUTE, Event.EXECUTE_ALONE):
            queued.append(cycle + 1)
        elif kind == Event.RETIRE:
            yield _ARRAY, running, queued.popleft(), cycle
        elif kind == Event.CONFIGURE or (kind in (Event.WRITE, Event.READ) and count > 1):
            if kind == Event.CONFIGURE:
                location, words = (
                    program.configurations[number].cdfg.graph.location,
                    program.configurations[number].words,
                )
                running = Activity(f"run configuration {number}", State.COMPUTING, location)
                activity = Activity(f"load configuration {number}", State.CONFIGURING, location)
                cycles = max(len(words), -(-len(words) * run.count("configuration_bytes") // dma.bytes_per_cycle))
            else:
                activity = Activity("fill a buffer" if kind == Event.WRITE else "drain a buffer", State.ISSUING)
                cycles = -(-(count << shift) // dma.burst_bytes) * dma.burst_bytes // dma.bytes_per_cycle
            start = max(cycle + dma.latency_cycles, free)
            free = start + cycles
            yield _DMA, Activity("DRAM's latency", State.TRANSFER), cycle, start
            yield _DMA, activity, start, free
