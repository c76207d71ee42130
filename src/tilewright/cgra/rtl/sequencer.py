"""The sequencer: the queue of execute commands, the loop counters, and the line of tokens that times every unit."""

from __future__ import annotations

from amaranth.hdl import Cat, Const, Mux, Signal

from tilewright.cgra.bits import HEADER
from tilewright.cgra.netlist import LEVELS
from tilewright.cgra.rtl.block import Block, Net
from tilewright.cgra.rtl.unit import TOKEN_BITS
from tilewright.machine.fabric import Fabric

_COUNT_BITS = 4


class Sequencer:
    def __init__(self, block: Block, fabric: Fabric, header: Net, advance: Net, clear: Net, halts: Net) -> None:
        self.block, queue = block, fabric.sequencer.queue
        ii, period, length = (header[start : start + bits] for start, bits in HEADER.values())
        pushed, visible, issued, retired = (
            Signal(_COUNT_BITS, name=n) for n in ("pushed", "visible", "issued", "done")
        )
        phase, started, halted = Signal(len(ii), name="phase"), Signal(name="started"), Signal(name="halted")
        self.context = Signal(max((fabric.contexts - 1).bit_length(), 1), name="slot")
        self.slot_bits, self.index_bits = (queue - 1).bit_length(), (fabric.sequencer.parameters - 1).bit_length()

        execute, counts = block.port("execute"), [block.port(f"count{level}", 32) for level in range(LEVELS)]
        commands = block.memory("commands", 32 * LEVELS + 1, queue)
        block.write(commands, pushed[: self.slot_bits], Cat(*counts, block.port("alone")), execute)
        self.parameters = block.memory("parameters", fabric.word_bits, queue << self.index_bits)
        address = Cat(block.port("parameter_index", 7)[: self.index_bits], pushed[: self.slot_bits])
        block.write(
            self.parameters, address, block.port("parameter_data", fabric.word_bits), block.port("parameter_write")
        )
        block.update(pushed, pushed + 1, execute)
        block.update(visible, pushed + execute, advance)  # A stalled cycle must not see the queue change.
        block.port("pending", _COUNT_BITS, pushed - retired)
        block.port("retired", _COUNT_BITS, retired)

        command = block.read(commands, issued[: self.slot_bits])
        issues = block.wire(
            "issues", (phase == 0) & (issued != visible) & (~command[-1] | started | (retired == issued))
        )
        first, last = [Const(1)], [Const(1)]
        for level in range(LEVELS):
            counter = Signal(32, name=f"counter{level}")
            first.append(first[-1] & (counter == 0))
            last.append(last[-1] & (halted | ((counter + 1)[:32] == command[32 * level : 32 * level + 32])))
            block.update(counter, Mux(last[-1], 0, counter + 1), advance & issues & last[-2])
        depths = (block.wire(name, sum(flags[1:], Const(0)), 2) for name, flags in (("first", first), ("last", last)))
        self.newest = block.wire("token", Cat(issues, *depths, issued[: self.slot_bits]))
        block.update(issued, issued + 1, advance & issues & last[-1])
        block.update(started, ~last[-1], advance & issues)
        block.update(halted, halts | halted & ~issues, advance)

        self.head, self.age = (Signal(fabric.sequencer.stages.bit_length(), name=name) for name in ("head", "age"))
        self.line = block.memory("tokens", len(self.newest), 1 << len(self.head))
        block.write(self.line, self.head, self.newest, advance)
        block.update(self.head, self.head + 1, advance)
        block.update(self.age, Mux(clear, 0, self.age + 1), clear | advance & ~self.age.all())

        leaving = self.token("leaving", (length - 1)[: len(self.head)])
        retires = block.wire("retires", leaving[0] & (leaving[3:TOKEN_BITS] == LEVELS))
        block.update(retired, retired + 1, advance & retires)
        rests = (retired + retires)[:_COUNT_BITS] == visible
        block.update(phase, Mux(rests | (phase + 1 == ii), 0, phase + 1), advance)
        block.update(self.context, Mux(rests | (self.context + 1 == period), 0, self.context + 1), advance)

    def token(self, name: str, stage: Net) -> Net:
        """Tokens from before the last configuration do not count."""
        older = Mux(stage <= self.age, self.block.read(self.line, self.head - stage), 0)
        return self.block.wire(name, Mux(stage == 0, self.newest, older))

    def parameter(self, token: Net, index: Net) -> Net:
        return self.block.read(self.parameters, Cat(index[: self.index_bits], token[TOKEN_BITS:]))
