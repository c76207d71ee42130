"""The records that the compiled simulator works on."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tilewright.cgra.alu import code_of
from tilewright.cgra.bits import layout_of
from tilewright.cgra.graph import Source
from tilewright.cgra.loops.nest import Buffer
from tilewright.cgra.netlist import LEVELS, E, Netlist, P
from tilewright.cgra.program import Configuration, Do, Instruction, Program
from tilewright.cgra.sim.decode import Decoded, Operand, Slot, decode
from tilewright.ir.dtypes import Array
from tilewright.machine.fabric import FLOAT_OPERATIONS, OPERATIONS, Fabric

PORTS = E + 1
FLAGS = 2 * LEVELS
DIRECTIONS = ("in", "out", "claim")


class Fault(IntEnum):
    NONE = 0
    HOST_STORE = 1
    ARRAY_STORE = 2
    HOST_LOOP = 3
    ARRAY_LOOP = 4
    HAZARD = 5
    """A command ran before what it needs had finished, which is the compiler's mistake."""
    LIMIT = 6
    """A trial has had its cycles."""


class Event(IntEnum):
    """What crosses the generated hardware's ports, for the test bench. Each has a cycle and three numbers."""

    CONFIGURE = 0
    PARAMETER = 1
    EXECUTE = 2
    EXECUTE_ALONE = 3
    WRITE = 4
    READ = 5
    RESULT = 6
    FAR_LOAD = 7
    FAR_STORE = 8
    RETIRE = 9


def _record(names: str, **arrays: int) -> np.dtype[Any]:
    return np.dtype(
        [(name, np.int64) for name in names.split()] + [(name, np.int64, (n,)) for name, n in arrays.items()]
    )


_OPERATION = _record(
    "code inner bits turn ring accumulates table result unit context far bank spread origin offset space",
    base=PORTS,
    lag=PORTS,
    mask=PORTS,
    steps=LEVELS + 1,
)
_CONFIGURATION = _record("ii length phases first end parameters words halts iterations cycles stalls far loads")
_SPACE = _record("near bank spread origin shift size low high")
_TRANSFER = _record("direction buffer memory pitch room aside finished")
_INSTRUCTION = _record("do target a b c item number cycles")
_COMMAND = _record("alone queued finished", counts=LEVELS)
_STATE = _record(
    "now phase beat loaded pushed issued retired started halted events fault where "
    "limit configured dma_free dma_count dma_cycles dram_bytes host_operations host_waits "
    "word_shift bank_shift dram far_cycles dma_rate burst configuration_bytes",
    counters=LEVELS,
)


class Soc(NamedTuple):
    """An operand is `values[base + ((beat - lag) & mask)]`, where a beat is one II. A constant has no mask."""

    state: Array
    operations: Array
    configurations: Array
    phases: Array
    """For each cycle of each configuration's II, where its operations start."""
    values: Array
    tokens: Array
    """By beat: 0, or 1 + 4 * first + 16 * last + 64 * the cycle in which its command was queued."""
    commands: Array
    parameters: Array
    spaces: Array
    busy: Array
    """By bank: the last cycle in which it was asked, and how often."""
    settled: Array
    """By word of the scratchpad: when the last transfer of it finishes."""
    bytes: Array
    """The scratchpad, then DRAM."""
    halves: Array
    words: Array
    doubles: Array
    events: Array


class Host(NamedTuple):
    instructions: Array
    registers: Array
    ready: Array
    transfers: Array
    queue: Array
    """When each of the last transfers finishes."""


class Tables:
    """A program's tables, made once. Each run takes its own copy of what changes."""

    def __init__(self, program: Program, netlist: Netlist) -> None:
        self.program, self.netlist, self.fabric = program, netlist, netlist.fabric
        decoded = [decode(each.words, netlist) for each in program.configurations]
        lags = [abs(o.lag) for d in decoded for each in d.operations.values() for o in each.operands.values()]
        self.ring = 1 << (max([d.length // d.ii for d in decoded], default=0) + max(lags, default=0) + 1).bit_length()
        self.rings = FLAGS + self.fabric.sequencer.parameters
        self.first_constant = self.ring * (self.rings + max((len(d.operations) for d in decoded), default=0))
        self.constants: dict[int, int] = {0: self.first_constant}
        self.operations = np.zeros(sum(len(each.operations) for each in decoded), _OPERATION)
        self.configurations, self.phases = np.zeros(len(decoded), _CONFIGURATION), list[int]()
        self.nodes: dict[int, tuple[Configuration, int]] = {}
        for number, each in enumerate(decoded):
            self._configuration(number, each)
        self.transfers = np.zeros(len(program.transfers), _TRANSFER)
        for row, move in enumerate(program.transfers):
            spaces = program.number(move.buffer), program.number(move.buffer.memory)
            self.transfers[row] = DIRECTIONS.index(move.direction), *spaces, move.pitch, move.room, move.aside, 0
        rows = [
            (i.do, i.target, i.a, i.b, i.c, i.item, i.number, _cycles(i, self.fabric)) for i in program.instructions
        ]
        self.instructions = np.array(rows, _INSTRUCTION)

    def _configuration(self, number: int, decoded: Decoded) -> None:
        configuration, header = self.program.configurations[number], self.configurations[number]
        first, period = int(self.configurations[number - 1]["end"]), configuration.mapping.period
        slots = sorted(
            decoded.operations, key=lambda slot: (decoded.operations[slot].fields["stage"] % decoded.ii, slot)
        )
        phases = [decoded.operations[slot].fields["stage"] % decoded.ii for slot in slots]
        rings = {slot: (self.rings + place) * self.ring for place, slot in enumerate(slots)}
        header["ii"], header["length"], header["phases"] = decoded.ii, decoded.length, len(self.phases)
        header["first"], header["end"], header["words"] = first, first + len(slots), len(configuration.words)
        self.phases += [first + sum(each < phase for each in phases) for phase in range(decoded.ii + 1)]
        # The monitor alone knows which buffer an access is meant for.
        meant = {
            (configuration.mapping.units[n], configuration.mapping.times[n] % period): n
            for n in configuration.cdfg.accesses
        }
        for place, slot in enumerate(slots, first):
            self._operation(self.operations[place], decoded, slot, rings)
            operation = decoded.operations[slot]
            used = [each.value + 1 for each in operation.operands.values() if each.source is Source.PARAMETER]
            header["parameters"] = max([header["parameters"], *used])
            header["halts"] |= operation.name == "halt"
            if slot in meant:
                self.nodes[place] = configuration, meant[slot]
                self.operations[place]["space"] = self.program.number(configuration.cdfg.accesses[meant[slot]].space)

    def _operation(self, row: Any, decoded: Decoded, slot: Slot, rings: dict[Slot, int]) -> None:
        operation, fabric = decoded.operations[slot], self.fabric
        fields, fused = operation.fields, fabric.pe.fused.get(operation.name)
        row["code"] = code_of(fused.outer if fused else operation.name)
        row["inner"] = code_of(fused.inner) if fused else 0
        row["bits"], row["turn"], row["ring"] = 8 << fields.get("size", 0), fields["stage"] // decoded.ii, rings[slot]
        row["unit"], row["context"], row["space"], row["base"] = *slot, -1, self.first_constant
        for name in ("accumulates", "table", "far", "spread", "origin"):
            row[name] = fields.get(name, 0)
        row["bank"] = (self.netlist.units[slot[0]].group or 0) * fabric.scratchpad.reach + fields.get("bank", 0)
        row["steps"][:LEVELS] = [fields.get(f"step{level}", 0) for level in range(LEVELS)]
        for port, operand in operation.operands.items():
            place = port - P * (operation.name == "lut")
            if place < PORTS:
                row["base"][place], row["lag"][place] = self._base(operand, rings), operand.lag
                row["mask"][place] = 0 if operand.source is Source.CONSTANT else self.ring - 1

    def _base(self, operand: Operand, rings: dict[Slot, int]) -> int:
        match operand.source:
            case Source.CONSTANT:
                half = 1 << self.fabric.word_bits - 1
                return self.constants.setdefault(
                    (operand.value ^ half) - half, self.first_constant + len(self.constants)
                )
            case Source.WIRE:
                return rings[operand.producer]
            case Source.PARAMETER:
                return (FLAGS + operand.value) * self.ring
        return (operand.value - 1 + LEVELS * (operand.source is Source.LAST)) * self.ring

    def start(self, events: int, limit: int = 1 << 62) -> tuple[Soc, Host]:
        fabric, program = self.fabric, self.program
        state, scratchpad = np.zeros(1, _STATE), fabric.scratchpad.banks * fabric.scratchpad.bank_bytes
        state["word_shift"] = fabric.word_bytes.bit_length() - 1
        state["bank_shift"] = fabric.scratchpad.bank_bytes.bit_length() - 1
        state["loaded"], state["dram"], state["far_cycles"] = -1, scratchpad, fabric.dma.latency_cycles
        state["dma_rate"], state["burst"] = fabric.dma.bytes_per_cycle, fabric.dma.burst_bytes
        state["configuration_bytes"], state["limit"] = layout_of(self.netlist).word_bytes, limit
        spaces = np.zeros(len(program.spaces), _SPACE)
        for row, space in zip(spaces, program.spaces, strict=True):
            row["origin"], row["shift"] = program.origin(space), space.dtype.numpy.itemsize.bit_length() - 1
            row["size"] = row["high"] = space.size
            if isinstance(space, Buffer):
                row["near"], row["spread"] = 1, space.banks.count.bit_length() - 1
                row["bank"] = space.banks.group * fabric.scratchpad.reach + space.banks.first
        values = np.concatenate([np.zeros(self.first_constant, np.int64), np.array(list(self.constants), np.int64)])
        memory, queue = np.zeros(scratchpad + program.dram_bytes, np.int8), fabric.sequencer.queue
        soc = Soc(
            state=state,
            operations=self.operations.copy(),
            configurations=self.configurations.copy(),
            phases=np.array(self.phases, np.int64),
            values=values,
            tokens=np.zeros(self.ring, np.int64),
            commands=np.zeros(queue, _COMMAND),
            parameters=np.zeros((queue, fabric.sequencer.parameters), np.int64),
            spaces=spaces,
            busy=np.full((fabric.scratchpad.banks, 2), -1),
            settled=np.zeros(scratchpad // fabric.word_bytes, np.int64),
            bytes=memory,
            halves=memory.view(np.int16),
            words=memory.view(np.int32),
            doubles=memory.view(np.int64),
            events=np.zeros((events, 5), np.int64),
        )
        registers = np.array(program.registers, np.int64)
        finishes = np.zeros(fabric.dma.queue, np.int64)
        return soc, Host(self.instructions, registers, np.zeros_like(registers), self.transfers.copy(), finishes)


def _cycles(instruction: Instruction, fabric: Fabric) -> int:
    """Until the host can use an instruction's result."""
    host = fabric.host
    if instruction.do is not Do.APPLY:
        return host.read_cycles
    name = OPERATIONS[instruction.item - 1]
    if name.endswith(("div", "rem")):
        return host.divide_cycles
    if name == "fsqrt" or name in FLOAT_OPERATIONS[FLOAT_OPERATIONS.index("frem") :]:
        return host.function_cycles
    return host.float_cycles if name in FLOAT_OPERATIONS else host.multiply_cycles if name == "mul" else 1
