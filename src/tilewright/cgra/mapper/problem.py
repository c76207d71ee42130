"""A graph and a fabric as the flat arrays that the compiled annealer and router work on."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from tilewright.cgra.graph import LAGS, Graph, hosts, latencies
from tilewright.cgra.netlist import A, Netlist
from tilewright.ir.dtypes import Array

FAR = 1000
ANY_PORT = -1
ORDER = -2

_WIRE = np.dtype([(name, np.int32) for name in ("cell", "offset", "registered", "bit", "unit", "port", "passes")])
_EDGE = np.dtype([(name, np.int32) for name in ("source", "target", "distance", "latency", "port", "bit")])


class Routes(NamedTuple):
    """The fabric. Wires and units' issue slots each take one cell in every context."""

    wires: Array
    """`unit` and `port` say where a wire ends, and `passes` whether that unit can send its value on."""
    fanout_start: Array
    fanout: Array
    tap_start: Array
    taps: Array
    capacity: Array
    """Of each cell. The first are the units'."""
    pools: Array
    wire_hops: Array
    """By unit and wire: the fewest wires that are left to a port of the unit."""
    wire_cycles: Array
    unit_hops: Array
    """By network, source unit and target unit."""
    unit_cycles: Array


class Problem(NamedTuple):
    edges: Array
    incident_start: Array
    incident: Array
    able: Array
    """By node and unit."""
    choice_start: Array
    choices: Array
    clash_start: Array
    clash_with: Array
    clash_lags: Array


def _packed(lists: list[list[int]]) -> tuple[Array, Array]:
    starts = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    return starts, np.array([item for items in lists for item in items], np.int32)


@lru_cache(maxsize=16)
def routes_of(netlist: Netlist) -> Routes:
    units, count = netlist.units, len(netlist.wires)
    quotas = {name: len(units) + count + index for index, name in enumerate(netlist.quotas)}
    wires, fanout = np.zeros(count, _WIRE), [list[int]() for _ in range(count)]
    for index, wire in enumerate(netlist.wires):
        cell, offset = (quotas[wire.quota[0]], wire.quota[1]) if wire.quota else (len(units) + index, 0)
        unit, port = netlist.port_of.get(index, (-1, -1))
        passes = port == A and "pass" in units[unit].operations and netlist.fabric.network.topology == "switch-boxes"
        wires[index] = cell, offset, wire.registered, wire.bit, unit, port, passes
        for source in wire.inputs:
            fanout[source].append(index)
    starts, targets = _packed(fanout)
    # One search finds both measures: a register weighs more than any number of wires.
    weights = 1 + wires["registered"][targets] * float(FAR)
    backward = csr_array((weights, targets, starts), (count, count)).T.tocsr()
    slowest = np.array([dijkstra(backward, indices=list(unit.ports.values()), min_only=True) for unit in units])
    cycles, hops = np.divmod(np.minimum(slowest, FAR * FAR + FAR - 1).astype(np.int32), FAR)

    def between(table: Array) -> Array:
        has_bits = wires["bit"].any()
        taps = [[[t for t in u.taps if wires["bit"][t] == (bit and has_bits)] for u in units] for bit in (0, 1)]
        return np.array([[table[:, some].min(axis=1, initial=FAR) for some in network] for network in taps], np.int32)

    capacity = np.array([1] * (len(units) + count) + list(netlist.quotas.values()), np.int32)
    pools = np.array([unit.delays for unit in units], np.int32)
    taps = _packed([list(unit.taps) for unit in units])
    return Routes(wires, starts, targets, *taps, capacity, pools, hops, cycles, between(hops), between(cycles))


def problem_of(graph: Graph, netlist: Netlist) -> Problem:
    able = np.array([[hosts(node, unit) for unit in netlist.units] for node in graph.nodes])
    edges, incident = np.zeros(len(graph.edges), _EDGE), [list[int]() for _ in graph.nodes]
    cycles = latencies(graph, netlist)
    for index, edge in enumerate(graph.edges):
        port = ORDER if edge.order else ANY_PORT if edge.port is None else edge.port
        bit = port >= 0 and netlist.wires[netlist.units[int(able[edge.target].argmax())].ports[port]].bit
        edges[index] = edge.source, edge.target, edge.distance, cycles[edge], port, bit
        for node in {edge.source, edge.target}:
            incident[node].append(index)
    rivals: list[list[tuple[int, set[int]]]] = [[] for _ in graph.nodes]
    for clash in graph.clashes:
        rivals[clash.first].append((clash.second, set(clash.lags)))
        rivals[clash.second].append((clash.first, {-lag % LAGS for lag in clash.lags}))
    lags = np.array([[lag in some for lag in range(LAGS)] for mine in rivals for _, some in mine], np.bool_)
    return Problem(
        edges,
        *_packed(incident),
        able,
        *_packed([np.flatnonzero(row).tolist() for row in able]),
        *_packed([[other for other, _ in mine] for mine in rivals]),
        lags.reshape(-1, LAGS),
    )
