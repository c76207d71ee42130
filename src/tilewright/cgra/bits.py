"""The configuration's format, and a mapping written in it.

A configuration is a list of 32-bit words with their addresses; words that it leaves out are zero. An address is a
context and a word in it. A context has every unit's fields and then every wire's; word 0 of the first is the header.
"""

from __future__ import annotations

from collections.abc import Mapping as Table
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

from tilewright.cgra.graph import Graph, Immediate, Node, Source
from tilewright.cgra.mapping import Mapping
from tilewright.cgra.netlist import LEVELS, A, E, Netlist, P, Unit
from tilewright.ir.index import ceil_div

WORD_BITS = 32
HEADER = {"ii": (0, 10), "period": (10, 9), "length": (19, 10)}
"""`length` is the cycles from an iteration's start to its last result."""

Words = dict[int, int]
Fields = Table[str, tuple[int, int]]
"""The first bit and the width of each."""


@dataclass(frozen=True)
class Layout:
    units: list[tuple[int, Fields]]
    """Each unit's first word in a context, and its fields from there."""
    wires: list[tuple[int, int]]
    """The first bit in a context, and the width, of each wire's choice: an input counted from 1, or a tap's context."""
    context_words: int
    """How far apart the contexts' addresses are, which is a power of two."""
    address_bits: int

    @property
    def word_bytes(self) -> int:
        """Of a word with its address."""
        return (WORD_BITS + max(self.address_bits, 16) + 7) // 8


def unit_fields(unit: Unit, netlist: Netlist) -> Fields:
    fabric = netlist.fabric
    widths = {"operation": len(unit.operations).bit_length(), "stage": fabric.sequencer.stages.bit_length()}
    widths |= {"table": 1 << len(unit.ports)} if "lut" in unit.operations else {"size": 2}
    widths |= {"accumulates": 2} if "pass" in unit.operations and fabric.pe.accumulators else {}
    for port, wire in unit.ports.items():
        widths |= {f"source{port}": 3, f"delay{port}": unit.delays[netlist.wires[wire].bit].bit_length()}
    if unit.group is not None:
        widths |= {"far": 1, "bank": 3, "spread": 2, "origin": 32}
        widths |= {f"step{level}": 32 for level in range(LEVELS * fabric.io.address_generators)}
    widths |= {f"value{port}": fabric.word_bits if port < P else 7 for port in reversed(list(unit.ports))}
    starts = accumulate(widths.values(), initial=0)
    return {name: (start, bits) for (name, bits), start in zip(widths.items(), starts, strict=False)}


def words_in(fields: Fields) -> int:
    return ceil_div(sum(bits for _, bits in fields.values()), WORD_BITS)


@lru_cache(maxsize=16)
def layout_of(netlist: Netlist) -> Layout:
    units, wires, words = [], [], 1
    for unit in netlist.units:
        units.append((words, unit_fields(unit, netlist)))
        words += words_in(units[-1][1])
    bit = words * WORD_BITS
    for wire in netlist.wires:
        bits = (len(wire.inputs) if wire.tap_of is None else netlist.fabric.contexts - 1).bit_length()
        bit += -bit % WORD_BITS if bit % WORD_BITS + bits > WORD_BITS else 0
        wires.append((bit, bits))
        bit += bits
    words = 1 << (bit // WORD_BITS).bit_length()
    return Layout(units, wires, words, (words * netlist.fabric.contexts - 1).bit_length())


def encode(graph: Graph, netlist: Netlist, mapping: Mapping, origins: Table[int, int]) -> Words:
    """`origins` has the place of the buffer or memory of each node that accesses one."""
    writer = _Writer(netlist, mapping)
    for index, node in enumerate(graph.nodes):
        writer.operation(mapping.units[index], mapping.times[index], node, origins.get(index, 0))
    for edge, route in zip(graph.edges, mapping.routes, strict=True):
        if edge.order:
            continue
        writer.choose(*route[0], mapping.times[edge.source] % mapping.period)
        for (before, then), (wire, now) in pairwise(route):
            through = netlist.wires[wire].tap_of
            if through is None:
                writer.choose(wire, then, netlist.wires[wire].inputs.index(before) + 1)
            else:
                writer.choose(wire, now, (now - 1) % mapping.period)
                writer.operation(
                    through, now - 1, Node("pass", netlist.fabric.word_bits, {E: Immediate(Source.CONSTANT, 1)}), 0
                )
                writer.operand(through, now - 1, A, now - 1 - then)
        start = mapping.times[edge.target] + edge.distance * mapping.ii
        writer.operand(mapping.units[edge.target], start, netlist.port_of[route[-1][0]][1], start - route[-1][1])
    return writer.words()


class _Writer:
    def __init__(self, netlist: Netlist, mapping: Mapping) -> None:
        self.netlist, self.mapping, self.layout, self.length = netlist, mapping, layout_of(netlist), 1
        self.fields: dict[tuple[int, int, int], int] = {}

    def put(self, time: int, start: int, bits: int, value: int) -> None:
        """The first route to set a field decides it. Any later one brings the same value at the same time."""
        self.fields.setdefault((time % self.mapping.period, start, bits), value & (1 << bits) - 1)

    def choose(self, wire: int, time: int, choice: int) -> None:
        self.put(time, *self.layout.wires[wire], choice)

    def set(self, unit: int, time: int, **values: int) -> None:
        word, fields = self.layout.units[unit]
        for name, value in values.items():
            if name in fields:
                self.put(time, word * WORD_BITS + fields[name][0], fields[name][1], value)

    def operation(self, unit: int, time: int, node: Node, origin: int) -> None:
        operations = self.netlist.units[unit].operations
        self.length = max(self.length, time + operations[node.operation])
        self.set(unit, time, operation=list(operations).index(node.operation) + 1, stage=time, table=node.table)
        self.set(unit, time, size=node.bits.bit_length() - 4, accumulates=node.accumulates)
        for port, immediate in node.immediates.items():
            self.set(unit, time, **{f"source{port}": immediate.source, f"value{port}": immediate.value})
        if access := node.access:
            self.set(unit, time, origin=origin + access.origin, far=access.banks is None)
            self.set(unit, time, **{f"step{level}": step for level, step in enumerate(access.steps)})
            if access.banks:
                self.set(unit, time, bank=access.banks.first, spread=access.banks.count.bit_length() - 1)

    def operand(self, unit: int, time: int, port: int, wait: int) -> None:
        repeats = min(wait, self.mapping.ii - 1) // self.mapping.period
        self.set(unit, time, **{f"source{port}": Source.WIRE, f"delay{port}": wait - repeats * self.mapping.period})

    def words(self) -> Words:
        header = {"ii": self.mapping.ii, "period": self.mapping.period, "length": self.length}
        words = {0: sum(value << HEADER[name][0] for name, value in header.items())}
        for (context, start, _), value in self.fields.items():
            address, value = context * self.layout.context_words + start // WORD_BITS, value << start % WORD_BITS
            while value:
                words[address] = words.get(address, 0) | value & (1 << WORD_BITS) - 1
                address, value = address + 1, value >> WORD_BITS
        return {address: word for address, word in sorted(words.items()) if word}
