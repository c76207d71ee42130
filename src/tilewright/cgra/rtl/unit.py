"""One unit: its configuration, its operands with their delays, its ALU, LUT or memory port, and its results."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

from amaranth.hdl import Cat, Const, Instance, Mux, Signal

from tilewright.cgra.alu import code_of
from tilewright.cgra.bits import WORD_BITS, unit_fields, words_in
from tilewright.cgra.graph import Accumulation
from tilewright.cgra.netlist import LEVELS, A, B, C, E, Netlist, P, Unit
from tilewright.cgra.rtl.block import Block, Net, PerContext, configuration
from tilewright.machine.fabric import FLOAT_OPERATIONS, INTEGER_OPERATIONS

TOKEN_BITS = 5
"""Whether it is valid, how many loops are in their first trip, and how many in their last."""


def kind_of(unit: Unit) -> str:
    """Units of one kind are instances of one module."""
    role = "lut" if "lut" in unit.operations else "alu" if "pass" in unit.operations else "io"
    return f"tw_{role}_{zlib.crc32(repr((list(unit.operations), len(unit.taps))).encode()):08x}"


def build_unit(unit: Unit, netlist: Netlist) -> Block:
    return _Unit(unit, netlist).block


class _Unit:
    def __init__(self, unit: Unit, netlist: Netlist) -> None:
        self.unit, self.netlist, self.fabric = unit, netlist, netlist.fabric
        self.block = block = Block()
        self.bits = 1 if "lut" in unit.operations else self.fabric.word_bits
        context_bits, fields = (self.fabric.contexts - 1).bit_length(), unit_fields(unit, netlist)
        self.advance, self.clear = block.port("advance"), block.port("clear")
        self.context = block.port("slot", context_bits)
        names = {"configure": 1, "configure_word": 6, "configure_slot": context_bits, "configure_data": WORD_BITS}
        bus = [block.port(name, bits) for name, bits in names.items()]
        words = Cat(*configuration(block, range(words_in(fields)), self.fabric.contexts, bus, self.context, self.clear))
        self.fields = {
            name: block.wire(f"{name}_field", words[start : start + bits]) for name, (start, bits) in fields.items()
        }
        block.port("stage", len(self.fields["stage"]), self.fields["stage"])
        self.token = block.port("token", TOKEN_BITS)
        self.operands = self._operands()
        self.results = PerContext(block, "results", self.bits, self.fabric.contexts, self.clear)
        block.port("halts", 1, self._runs("halt") & self.operands[P][0])
        outcomes = self._lut() if "lut" in unit.operations else self._alu() if "pass" in unit.operations else {}
        self._retire(outcomes | (self._memory() if unit.group is not None else {}))
        for tap in (*range(len(unit.taps)), "_host"):
            block.port(f"tap{tap}", self.bits, self.results.read(block.port(f"choice{tap}", context_bits)))

    def _is(self, name: str) -> Net:
        operations = list(self.unit.operations)
        return self.fields["operation"] == operations.index(name) + 1 if name in operations else Const(0)

    def _runs(self, name: str) -> Net:
        return self.token[0] & self._is(name)

    def _operands(self) -> dict[int, Net]:
        block, operands = self.block, {}
        arriving = {port: block.port(f"in{port}", self.bits if port < P else 1) for port in self.unit.ports}
        for bit, pool in enumerate(self.unit.delays):
            ports = [port for port, wire in self.unit.ports.items() if self.netlist.wires[wire].bit == bit]
            for port, late in self._delayed({port: arriving[port] for port in ports}, pool).items():
                value, bits = self.fields[f"value{port}"], len(arriving[port])
                block.port(f"index{port}", 7, value[:7])
                flags = [self.token[1:3] >= value[:2], self.token[3:5] >= value[:2]]
                sources = [value, late, block.port(f"parameter{port}", bits), *flags]
                operands[port] = block.choose(f"operand{port}", self.fields[f"source{port}"], sources, bits)
        return operands

    def _delayed(self, arriving: Mapping[int, Net], pool: int) -> dict[int, Net]:
        """With one context the operands divide one chain of registers. With more, each needs a chain to itself."""
        block, delays = self.block, {port: self.fields[f"delay{port}"] for port in arriving}
        if self.fabric.contexts > 1 or not pool or not arriving:
            chains = {port: [value] for port, value in arriving.items()}
            for port, chain in chains.items():
                chain += [Signal(len(chain[0]), name=f"delay{port}_{n}", reset_less=True) for n in range(pool)]
                block.update(Cat(*chain[1:]), Cat(*chain[:-1]), self.advance)
            return {
                port: block.choose(f"late{port}", delays[port], chain, len(chain[0])) for port, chain in chains.items()
            }
        starts = {
            port: block.wire(f"start{port}", sum((delays[p] for p in arriving if p < port), Const(0)), 6)
            for port in arriving
        }
        chain, bits = [], max(map(len, arriving.values()))
        for place in range(pool):
            entering = chain[-1] if chain else Const(0, bits)
            for port, value in arriving.items():
                entering = Mux((starts[port] == place) & delays[port].any(), value, entering)
            chain.append(block.delayed(f"delay{min(arriving)}_{place}", entering, self.advance))
        ends = {
            port: block.choose(f"end{port}", (starts[port] + delays[port])[:6], [0, *chain], bits) for port in arriving
        }
        return {port: Mux(delays[port].any(), ends[port], value) for port, value in arriving.items()}

    def _lut(self) -> dict[str, tuple[Net, Net]]:
        return {"lut": (Const(1), self.fields["table"].bit_select(Cat(*map(self.operands.get, self.unit.ports)), 1))}

    def _alu(self) -> dict[str, tuple[Net, Net]]:
        """By operation: whether it writes its result, and the result."""
        block, fused = self.block, self.fabric.pe.fused
        a, b, c, p, enable = (self.operands[port] for port in (A, B, C, P, E))
        mode = self.fields.get("accumulates", Const(0))
        accumulates, enable = mode.any(), enable & ~(p & (mode == Accumulation.EXCLUSIVE.value))
        a = block.wire("a", Mux(accumulates & ~p, self.results.read(self.context), a), self.bits)
        names = [name for name in self.unit.operations if name not in ("halt", "load", "store")]
        value = self._function("first", {name: fused[name].inner if name in fused else name for name in names}, a, b, p)
        if fused:
            second = self._function("second", {name: each.outer for name, each in fused.items()}, value, c, p)
            value = Mux(Cat(*map(self._is, fused)).any(), second, value)
        return dict.fromkeys(names, (enable | accumulates, block.wire("outcome", Mux(enable, value, a), self.bits)))

    def _function(self, label: str, steps: Mapping[str, str], a: Net, b: Net, p: Net) -> Net:
        block, size, order = self.block, self.fields["size"], ["", *self.unit.operations]
        x, y = (block.extended(f"{label}_{n}", each, size, signed=False) for n, each in (("x", a), ("y", b)))
        less, below = block.wire(f"{label}_less", a.as_signed() < b.as_signed()), block.wire(f"{label}_below", x < y)
        amount, inside = b[:6], b < (Const(8, 7) << size)
        sizes = abs(a.as_signed()).as_unsigned(), abs(b.as_signed()).as_unsigned()
        integers = {
            "pass": a,
            "select": Mux(p, a, b),
            "add": a + b,
            "sub": a - b,
            "mul": a * b,
            "and": a & b,
            "or": a | b,
            "xor": a ^ b,
            "eq": a == b,
            "lt": less,
            "ult": below,
            "shl": Mux(inside, a << amount, 0),
            "ushr": Mux(inside, x >> amount, 0),
            "shr": a.as_signed() >> Mux(inside, amount, self.bits - 1),
            "udiv": x // y,
            "urem": x % y,
            "min": Mux(less, a, b),
            "max": Mux(less, b, a),
            "umin": Mux(below, a, b),
            "umax": Mux(below, b, a),
            "div": Mux(a[-1] ^ b[-1], -(sizes[0] // sizes[1]), sizes[0] // sizes[1]),
            "rem": Mux(a[-1], -(sizes[0] % sizes[1]), sizes[0] % sizes[1]),
        }
        assert set(integers) == set(INTEGER_OPERATIONS)
        choices = [integers.get(steps.get(name, ""), 0) for name in order]
        raw = block.choose(f"{label}_raw", self.fields["operation"], choices, self.bits)
        value = Mux(self._is("select"), raw, block.extended(f"{label}_wrapped", raw, size, signed=True))
        codes = [code_of(steps[name]) if name in steps and steps[name] in FLOAT_OPERATIONS else 0 for name in order]
        if any(codes):
            code = block.choose(f"{label}_code", self.fields["operation"], codes, 8)
            real = Signal(64, name=f"{label}_real")
            wide = {f"i_{n}": block.wire(f"{label}_wide_{n}", each.as_signed(), 64) for n, each in (("a", a), ("b", b))}
            block.m.submodules[f"{label}_float"] = Instance("tw_float", i_code=code, i_size=size, o_result=real, **wide)
            value = Mux(code.any(), real, value)
        return block.wire(f"{label}_result", value, self.bits)

    def _memory(self) -> dict[str, tuple[Net, Net]]:
        block, fields, first = self.block, self.fields, self.token[1:3]
        runs, offset = self._runs("load") | self._runs("store"), Const(0)
        if self.fabric.io.address_generators:
            offsets = PerContext(block, "offsets", 32, self.fabric.contexts, self.clear)
            step = block.choose("step", first, [fields[f"step{level}"] for level in range(LEVELS)], 32)
            offset = block.wire("offset", Mux(first == LEVELS, 0, offsets.read(self.context) + step), 32)
            offsets.write(self.context, offset, runs & self.advance)
        element = fields["origin"] + offset + self.operands[A][:32] + self.operands[B][:32]
        block.port("address", 32, element << fields["size"])
        block.port("request", 1, runs & self.operands[E])
        block.port("stores", 1, self._is("store"))
        block.port("stored", self.bits, self.operands[C])
        for name in ("far", "bank", "spread", "size"):
            block.port(name, len(fields[name]), fields[name])
        loaded = block.extended("value", block.port("loaded", self.bits), fields["size"], signed=True)
        return {"load": (self.operands[E], loaded)}

    def _retire(self, outcomes: Mapping[str, tuple[Net, Net]]) -> None:
        """One pipeline for each latency. Each ends in the result register of the context that started it."""
        for latency in sorted({self.unit.operations[name] for name in outcomes}):
            valid, value = Const(0), Const(0, self.bits)
            for name, (writes, result) in outcomes.items():
                if self.unit.operations[name] == latency:
                    valid = valid | self._runs(name) & writes
                    value = (
                        result if isinstance(value, Const) or value is result else Mux(self._is(name), result, value)
                    )
            stage = Cat(self.block.wire(f"valid{latency}", valid, 1), self.context, value[: self.bits])
            for cycle in range(1, latency):
                stage = self.block.update(Signal(len(stage), name=f"pipe{latency}_{cycle}"), stage, self.advance)
            split = 1 + len(self.context)
            self.results.write(stage[1:split], stage[split:], stage[0] & self.advance)
