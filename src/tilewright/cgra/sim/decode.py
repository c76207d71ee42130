"""Reads a configuration's bits back into the operations that they make the array perform.

Nothing else reaches the simulator. Each operand is traced back through the multiplexers to the result register that it
shows, counting the registers on the way; that count decides which iteration's result it is.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.cgra.bits import HEADER, WORD_BITS, Words, layout_of
from tilewright.cgra.graph import Source
from tilewright.cgra.netlist import Netlist
from tilewright.diagnostics import CheckError

Slot = tuple[int, int]
"""A unit and a context."""


@dataclass(frozen=True)
class Operand:
    source: Source
    value: int = 0
    producer: Slot = (0, 0)
    lag: int = 0
    """How many iterations back the producer made it."""


@dataclass
class Operation:
    name: str
    fields: dict[str, int]
    operands: dict[int, Operand]


@dataclass(frozen=True)
class Decoded:
    ii: int
    length: int
    operations: dict[Slot, Operation]


def decode(words: Words, netlist: Netlist) -> Decoded:
    layout = layout_of(netlist)
    ii, period, length = (words.get(0, 0) >> start & (1 << bits) - 1 for start, bits in HEADER.values())
    if not 0 < period <= netlist.fabric.contexts or not ii or ii % period or not length:
        raise CheckError("the configuration's header is not valid", hint="its period must divide its II")
    contexts = [0] * netlist.fabric.contexts
    for address, word in words.items():
        context, place = divmod(address, layout.context_words)
        contexts[context] |= word << place * WORD_BITS
    operations: dict[Slot, Operation] = {}
    for index, (unit, (first, fields)) in enumerate(zip(netlist.units, layout.units, strict=True)):
        for context in range(period):
            bits = contexts[context] >> first * WORD_BITS
            if code := bits & (1 << fields["operation"][1]) - 1:
                values = {name: bits >> start & (1 << width) - 1 for name, (start, width) in fields.items()}
                operations[index, context] = Operation(list(unit.operations)[code - 1], values, {})

    def trace(wire: int, time: int) -> Operand:
        for _ in range(len(netlist.wires) * period):
            time -= netlist.wires[wire].registered
            choice = contexts[time % period] >> layout.wires[wire][0] & (1 << layout.wires[wire][1]) - 1
            if (unit := netlist.wires[wire].tap_of) is not None and (producer := operations.get((unit, choice))):
                ready = producer.fields["stage"] + netlist.units[unit].operations[producer.name]
                return Operand(Source.WIRE, 0, (unit, choice), -((time - ready) // ii))
            if unit is not None or not 0 < choice <= len(netlist.wires[wire].inputs):
                break
            wire = netlist.wires[wire].inputs[choice - 1]
        raise CheckError(
            f"the configuration reads {netlist.wires[wire].name}, which nothing drives", hint="check its routes"
        )

    for (index, _), operation in operations.items():
        for port, wire in netlist.units[index].ports.items():
            source, value = Source(operation.fields[f"source{port}"]), operation.fields[f"value{port}"]
            sampled = operation.fields["stage"] - operation.fields[f"delay{port}"]
            operation.operands[port] = trace(wire, sampled) if source is Source.WIRE else Operand(source, value)
    return Decoded(ii, length, operations)
