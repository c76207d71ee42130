"""What the generated modules are built from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib.memory import Memory

Net = Any
"""An Amaranth value."""


class Block:
    """A module under construction. Whether a port is an input or an output follows from whether it is driven."""

    def __init__(self) -> None:
        self.m: Any = Module()
        self.ports: list[Net] = []

    def port(self, name: str, bits: int = 1, value: Net = None) -> Net:
        self.ports.append(Signal(max(bits, 1), name=name))
        if value is not None:
            self.m.d.comb += self.ports[-1].eq(value)
        return self.ports[-1]

    def wire(self, name: str, value: Net, bits: int | None = None) -> Net:
        signal = Signal(len(value) if bits is None else bits, name=name)
        self.m.d.comb += signal.eq(value)
        return signal

    def update(self, register: Net, value: Net, enable: Net) -> Net:
        with self.m.If(enable):
            self.m.d.sync += register.eq(value)
        return register

    def delayed(self, name: str, value: Net, enable: Net) -> Net:
        return self.update(Signal(len(value), name=name, reset_less=True), value, enable)

    def choose(self, name: str, index: Net, choices: Sequence[Net], bits: int) -> Net:
        """Zero for an index past the end."""
        signal = Signal(bits, name=name)
        with self.m.Switch(index):
            for place, choice in enumerate(choices[: 1 << len(index)]):
                with self.m.Case(place):
                    self.m.d.comb += signal.eq(choice)
        return signal

    def memory(self, name: str, bits: int, depth: int) -> Any:
        self.m.submodules[name] = memory = Memory(shape=bits, depth=depth, init=[])
        return memory

    def read(self, memory: Any, address: Net) -> Net:
        port = memory.read_port(domain="comb")
        self.m.d.comb += port.addr.eq(address)
        return port.data

    def write(self, memory: Any, address: Net, value: Net, enable: Net, granularity: int | None = None) -> None:
        port = memory.write_port(granularity=granularity)
        self.m.d.comb += [port.addr.eq(address), port.data.eq(value), port.en.eq(enable)]

    def extended(self, name: str, value: Net, size: Net, *, signed: bool) -> Net:
        """The low `8 << size` bits of a word."""
        parts = [value[: 8 << power] for power in range(4)]
        return self.choose(name, size, [part.as_signed() if signed else part for part in parts], len(value))


class PerContext:
    """A register for each context, all of which `clear` sets to zero at once."""

    def __init__(self, block: Block, name: str, bits: int, contexts: int, clear: Net) -> None:
        self.block, self.clear = block, clear
        self.plain = Signal(bits, name=name) if contexts == 1 else None
        if self.plain is None:
            self.cells, self.written = block.memory(name, bits, contexts), Signal(contexts, name=f"{name}_written")

    def read(self, context: Net) -> Net:
        if self.plain is not None:
            return self.plain
        return Mux(self.written.bit_select(context, 1), self.block.read(self.cells, context), 0)

    def write(self, context: Net, value: Net, enable: Net) -> None:
        if self.plain is not None:
            self.block.update(self.plain, Mux(self.clear, 0, value), enable | self.clear)
        else:
            self.block.write(self.cells, context, value, enable)
            self.block.update(self.written.bit_select(context, 1), 1, enable)
            self.block.update(self.written, 0, self.clear)


def configuration(block: Block, words: range, contexts: int, bus: Sequence[Net], context: Net, clear: Net) -> list[Net]:
    """The present context's words. `bus` is the enable, word, context and data of a write."""
    enable, word, target, data = bus
    stores = [PerContext(block, f"configuration{index}", len(data), contexts, clear) for index in words]
    for index, store in zip(words, stores, strict=True):
        store.write(target, data, enable & (word == index))
    return [
        block.wire(f"word{index}", store.read(context), len(data)) for index, store in zip(words, stores, strict=True)
    ]
