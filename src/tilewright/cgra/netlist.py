"""The routing-resource graph of a fabric: its units, and every wire between them.

The mapper searches it, the bits configure it, and the Verilog is a transcription of it. A wire is a multiplexer, with
or without a register behind it. A unit keeps one result for each context; a tap is a wire that shows one of those.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

from tilewright.machine.fabric import Fabric, Tracks

A, B, C, P, E = range(5)
"""A unit's ports: three words, a predicate and an enable. A LUT's inputs are the ports from `P` on."""
LEVELS = 3
"""The loops that the sequencer and the address generators count."""

Position = tuple[int, int]
_STEPS = {"n": (-1, 0), "e": (0, 1), "s": (1, 0), "w": (0, -1)}
_OPPOSITE = {"n": "s", "e": "w", "s": "n", "w": "e"}


@dataclass
class Wire:
    name: str
    bit: bool = False
    registered: bool = False
    inputs: list[int] = field(default_factory=list)
    tap_of: int | None = None
    quota: tuple[str, int] | None = None
    """A limit that this wire shares with others, and how many cycles after its own it counts against it."""


@dataclass(frozen=True)
class Unit:
    name: str
    tile: int | None
    """The PE that holds it, counted along the rows. An I/O block has none."""
    operations: Mapping[str, int]
    ports: Mapping[int, int]
    """The wire of each port."""
    taps: Sequence[int]
    delays: tuple[int, int]
    """The pools that its ports on word wires, and on bit wires, share."""
    group: int | None = None
    """The group of banks that it reaches."""


@dataclass(eq=False)
class Netlist:
    fabric: Fabric
    wires: list[Wire] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    quotas: dict[str, int] = field(default_factory=dict)

    @cached_property
    def port_of(self) -> dict[int, tuple[int, int]]:
        """The unit and the port at which a wire ends."""
        return {wire: (index, port) for index, unit in enumerate(self.units) for port, wire in unit.ports.items()}

    @cached_property
    def blocks(self) -> dict[int, int]:
        """How many units reach each group of banks."""
        groups = [unit.group for unit in self.units if unit.group is not None]
        return {group: groups.count(group) for group in sorted(set(groups))}

    def to_json(self) -> dict[str, Any]:
        names = [wire.name for wire in self.wires]
        units = {
            unit.name: {
                "tile": unit.tile,
                "operations": dict(unit.operations),
                "ports": {port: names[wire] for port, wire in unit.ports.items()},
                "taps": [names[wire] for wire in unit.taps],
                "delays": unit.delays,
                "group": unit.group,
            }
            for unit in self.units
        }
        wires = {
            w.name: {"bit": w.bit, "registered": w.registered, "inputs": [names[i] for i in w.inputs], "quota": w.quota}
            for w in self.wires
        }
        return {"machine": self.fabric.name, "units": units, "wires": wires, "quotas": self.quotas}

    def add_wire(self, wire: Wire) -> int:
        self.wires.append(wire)
        return len(self.wires) - 1

    def add_tap(self, name: str, bit: bool = False, quota: tuple[str, int] | None = None) -> int:
        """A tap of the unit that is added next."""
        return self.add_wire(Wire(name, bit, tap_of=len(self.units), quota=quota))


@lru_cache(maxsize=16)
def netlist_of(fabric: Fabric) -> Netlist:
    netlist = Netlist(fabric)
    (_switch_boxes if fabric.network.topology == "switch-boxes" else _neighbours)(netlist)
    return netlist


def _alu_operations(fabric: Fabric, row: int, column: int) -> dict[str, int]:
    pe = fabric.pe
    # Successive rows are staggered, so that no PE is far from a sparse unit.
    sparse = (column + row * max(pe.sparse_every // 2, 1)) % pe.sparse_every == 0
    kept = {name: cycles for name, cycles in fabric.operations.items() if sparse or name not in pe.sparse_operations}
    return kept | pe.operations | {"halt": 1}


def _memory_operations(fabric: Fabric) -> dict[str, int]:
    return {"load": fabric.io.load_cycles, "store": 1}


def _group(fabric: Fabric, block: int, blocks: int) -> int:
    groups = min(fabric.scratchpad.banks // fabric.scratchpad.reach, max(blocks // 2, 1))
    return block * groups // blocks


def _switch_boxes(netlist: Netlist) -> None:
    """PEs between switch boxes, with a row of I/O blocks above and below. Box (r, c) is at PE (r, c)'s top left."""
    fabric, sites = netlist.fabric, list[Position]()

    def add(name: str, site: Position, operations: dict[str, int], ports: range, group: int | None = None) -> None:
        wires = {port: netlist.add_wire(Wire(f"{name}.in{port}", bit=port >= P)) for port in ports}
        taps = [netlist.add_tap(f"{name}.{kind}", kind == "bit") for kind in ("word", "bit")[ports[0] >= P :]]
        pools = fabric.pe if group is None else fabric.io
        tile = site[0] * fabric.columns + site[1] if group is None else None
        netlist.units.append(Unit(name, tile, operations, wires, taps, (pools.word_delays, pools.bit_delays), group))
        sites.append(site)

    for row, column in product(range(fabric.rows), range(fabric.columns)):
        add(f"alu{row}_{column}", (row, column), _alu_operations(fabric, row, column), range(E + 1))
        if fabric.pe.lut_inputs:
            add(f"lut{row}_{column}", (row, column), {"lut": 1, "halt": 1}, range(P, P + fabric.pe.lut_inputs))
    # The blocks are numbered round the array, so that each group's stay together.
    ring = [(-1, c) for c in range(fabric.columns)] + [(fabric.rows, c) for c in reversed(range(fabric.columns))]
    for block, site in enumerate(ring):
        add(f"io{block}", site, _memory_operations(fabric), range(E + 1), _group(fabric, block, len(ring)))
    _lay_tracks(netlist, sites, fabric.network.word, bit=False)
    _lay_tracks(netlist, sites, fabric.network.bit, bit=True)


def _lay_tracks(netlist: Netlist, sites: Sequence[Position], tracks: Tracks, *, bit: bool) -> None:
    fabric, wires = netlist.fabric, netlist.wires
    boxes = list(product(range(fabric.rows + 1), range(fabric.columns + 1)))
    leaving: dict[Position, list[tuple[int, str, int]]] = {box: [] for box in boxes}
    entering: dict[Position, list[tuple[int, str, int]]] = {box: [] for box in boxes}
    for (row, column), track, (side, (down, right)) in product(boxes, range(tracks.tracks), _STEPS.items()):
        if (row + down, column + right) in entering:
            registered = fabric.network.registered == "all" or (row + column) % 2 == 1
            wire = netlist.add_wire(Wire(f"box{row}_{column}.{'wb'[bit]}{side}{track}", bit, registered))
            leaving[row, column].append((wire, side, track))
            entering[row + down, column + right].append((wire, side, track))
    for box in boxes:
        for (wire, side, track), (source, heading, lane) in product(leaving[box], entering[box]):
            # A value keeps its track straight ahead, and takes the next one round a corner.
            if side != _OPPOSITE[heading] and track == (lane + (side != heading)) % tracks.tracks:
                wires[wire].inputs.append(source)

    def some(choices: list[tuple[int, str, int]], count: int, turn: int) -> list[int]:
        return [choices[(turn * count + step) % len(choices)][0] for step in range(min(count, len(choices)))]

    taps = [[tap for tap in unit.taps if wires[tap].bit == bit] for unit in netlist.units]
    for index, (unit, (row, column)) in enumerate(zip(netlist.units, sites, strict=True)):
        corners = [box for box in product((row, row + 1), (column, column + 1)) if box in leaving]
        steps = [(abs(row - r), abs(column - c)) for r, c in sites]
        near = [other for other, step in enumerate(steps) if max(step) <= 1 and (tracks.diagonals or sum(step) <= 1)]
        for turn, box in enumerate(corners):
            for wire in some(leaving[box], tracks.unit_to_track, turn + index):
                wires[wire].inputs += taps[index]
            for port, wire in unit.ports.items():
                if wires[wire].bit == bit:
                    wires[wire].inputs += some(entering[box], tracks.track_to_port, turn + port)
        for wire in unit.ports.values():
            if wires[wire].bit == bit:
                wires[wire].inputs += [tap for other in near for tap in taps[other]]


def _neighbours(netlist: Netlist) -> None:
    """One link each way between adjacent PEs. A value that arrives is used at once, or stored and then sent on."""
    fabric, wires = netlist.fabric, netlist.wires
    sites = list(product(range(fabric.rows), range(fabric.columns)))
    links = {
        (site, side): netlist.add_wire(Wire(f"pe{site[0]}_{site[1]}.link_{side}"))
        for site, (side, (down, right)) in product(sites, _STEPS.items())
        if (site[0] + down, site[1] + right) in sites
    }
    for tile, (row, column) in enumerate(sites):
        name, sides = f"pe{row}_{column}", [side for side in _STEPS if ((row, column), side) in links]
        arriving = [links[(row + _STEPS[side][0], column + _STEPS[side][1]), _OPPOSITE[side]] for side in sides]
        netlist.quotas[f"{name}.passes"] = fabric.network.passes if len(sides) == len(_STEPS) else len(_STEPS)
        stored = []
        for side, link in zip(sides, arriving, strict=True):
            through = netlist.add_wire(Wire(f"{name}.through_{side}", inputs=[link], quota=(f"{name}.passes", 0)))
            stored.append(netlist.add_wire(Wire(f"{name}.stored_{side}", registered=True, inputs=[through])))
            wires[stored[-1]].inputs.append(stored[-1])
        taps, ports = [], {}
        for side in sides:
            # A link cannot carry its own PE's result in one cycle and a forwarded value in the next.
            turn = f"{name}.turn_{side}"
            netlist.quotas[turn] = 1
            taps.append(netlist.add_tap(f"{name}.own_{side}", quota=(turn, 1)))
            forwarded = netlist.add_wire(Wire(f"{name}.forward_{side}", inputs=list(stored), quota=(turn, 0)))
            wires[links[(row, column), side]].inputs += [taps[-1], forwarded]
        for port in range(E + 1):
            taps.append(netlist.add_tap(f"{name}.own{port}"))
            ports[port] = netlist.add_wire(Wire(f"{name}.in{port}", inputs=[taps[-1], *arriving, *stored]))
        operations = _alu_operations(fabric, row, column) | ({} if column else _memory_operations(fabric))
        group = None if column else _group(fabric, row, fabric.rows)
        netlist.units.append(Unit(name, tile, operations, ports, taps, (fabric.pe.word_delays, 0), group))
