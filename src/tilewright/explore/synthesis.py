"""A fabric's area and critical path, from Yosys.

A whole array takes many minutes to synthesise, and designs share most of their parts. So each distinct part is
generated as it is for the Verilog, mapped once to NAND, NOR and NOT gates, and cached. Areas are summed, and delays
are summed along the wires of the netlist.
"""

from __future__ import annotations

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from amaranth.back import rtlil

from tilewright.cache import recall, remember
from tilewright.cgra.bits import WORD_BITS, layout_of, unit_fields, words_in
from tilewright.cgra.netlist import Netlist, P, Unit, netlist_of
from tilewright.cgra.rtl.block import Block, configuration
from tilewright.cgra.rtl.scratchpad import build_scratchpad
from tilewright.cgra.rtl.sequencer import Sequencer
from tilewright.cgra.rtl.unit import TOKEN_BITS, build_unit, kind_of
from tilewright.cgra.yosys import run_yosys
from tilewright.explore.model import Logic
from tilewright.machine.fabric import FLOAT_OPERATIONS, Fabric

_TO_GATES = (
    *("proc -norom", "flatten", "opt -fast -nodffe -nosdff", "wreduce", "alumacc", "opt_clean", "memory_collect"),
    *("memory_map t:$mem_v2 c:bank* %d", "techmap", "opt_expr -mux_bool", "opt_merge", "opt_clean"),
    *("abc -g cmos2 -script +strash;map;topo", "opt_clean"),
)
_REGISTER_TRANSISTORS = 28
"""For one bit with an enable, as Yosys counts a flip-flop and a multiplexer."""
_DIVIDERS = ({"div", "rem"}, {"udiv", "urem"})
"""Each gives a quotient and a remainder."""
_parts: dict[Hashable, Part] = {}


@dataclass(frozen=True)
class Part:
    transistors: int
    gates: int
    """On its longest path between ports and registers."""


def synthesise(block: Block) -> Part:
    """Memories become registers, except the scratchpad's banks. Those and black boxes count as one gate of no area."""
    text = rtlil.convert(block.m, name="part", ports=block.ports, emit_src=False)
    return synthesise_text(text, "read_rtlil")


def synthesise_text(text: str, reader: str, *preparation: str) -> Part:
    if (known := recall(key := f"synthesis {preparation} {text}")) is None:
        with tempfile.TemporaryDirectory() as folder:
            source, cells, path = (Path(folder, name) for name in ("source", "cells", "path"))
            source.write_text(text)
            measure = (f"-o {cells} stat -tech cmos -json", "delete t:$_DFF_P_", f"-o {path} ltp")
            run_yosys(f'{reader} "{source}"', *preparation, *_TO_GATES, *measure)
            (module,) = json.loads(cells.read_text())["modules"].values()
            transistors = module["estimated_num_transistors"].rstrip("+")
            gates = max(map(int, re.findall(r"length=(\d+)", path.read_text())))
        remember(key, known := f"{transistors} {gates}")
    return Part(*map(int, known.split()))


def logic_of(fabric: Fabric) -> Logic:
    netlist = netlist_of(fabric)
    kinds = {kind_of(unit): unit for unit in netlist.units}
    counts = Counter(map(kind_of, netlist.units))
    transistors = sum(_unit(kinds[kind], netlist).transistors * count for kind, count in counts.items())
    groups = [_group(fabric, blocks) for blocks in netlist.blocks.values()]
    sequencer, fetch_gates = _sequencer(netlist)
    transistors += sum(group.transistors for group in groups) + sequencer + _network(netlist)
    arrival = max(_route_gates(netlist), fetch_gates)
    memory = max(_unit(_port_of(unit), netlist).gates for unit in kinds.values() if unit.group is not None)
    return Logic(
        transistors,
        sum(name in FLOAT_OPERATIONS for unit in netlist.units for name in unit.operations),
        arrival + max(_stage_gates(unit, netlist) for unit in kinds.values()),
        arrival + memory + max(group.gates for group in groups),
    )


def _part(key: Hashable, build: Callable[[], Block]) -> Part:
    """`key` stands for the part in this process. On disk its whole text does."""
    if key not in _parts:
        _parts[key] = synthesise(build())
    return _parts[key]


def _unit(unit: Unit, netlist: Netlist) -> Part:
    """Wide dividers and many contexts would keep Yosys for many minutes, so they are summed from what they repeat."""
    fabric = netlist.fabric
    if dividers := sum(not pair.isdisjoint(unit.operations) for pair in _DIVIDERS):
        kept = {name: cycles for name, cycles in unit.operations.items() if name not in set().union(*_DIVIDERS)}
        rest, step, steps = _unit(replace(unit, operations=kept), netlist), _division_step(fabric), fabric.word_bits
        return Part(rest.transistors + dividers * steps * step.transistors, rest.gates + steps * step.gates)
    if fabric.contexts > 2:
        two = _unit(unit, replace(netlist, fabric=fabric.changed({"contexts": 2})))
        bits = 1 if "lut" in unit.operations else fabric.word_bits
        offset_bits = 32 * (unit.group is not None and fabric.io.address_generators)
        words = words_in(unit_fields(unit, netlist)) + (bits + offset_bits) / WORD_BITS
        storage = words * (_context_word(fabric.contexts).transistors - _context_word(2).transistors)
        wide, narrow = _read_port(fabric.contexts), _read_port(2)
        taps = len(unit.taps) * bits * (wide.transistors - narrow.transistors)
        return Part(two.transistors + round(storage) + taps, two.gates + wide.gates - narrow.gates)
    pools = [unit.delays[netlist.wires[wire].bit] for wire in unit.ports.values()]
    shape = unit.operations, len(unit.taps), pools, unit_fields(unit, netlist)
    return _part(repr((shape, fabric.word_bits, fabric.contexts, fabric.pe.fused)), lambda: build_unit(unit, netlist))


def _division_step(fabric: Fabric) -> Part:
    """One row of a restoring divider, which gives one bit of the quotient."""

    def build() -> Block:
        block, bits = Block(), fabric.word_bits
        remainder = block.port("remainder", bits + 1)
        less = block.wire("less", remainder - block.port("divisor", bits))
        block.port("out", bits, block.choose("kept", less[-1], [less, remainder], bits))
        return block

    return _part(("division", fabric.word_bits), build)


def _context_word(contexts: int) -> Part:
    """A word of storage for each context, with a port to write one and a port to read one."""

    def build() -> Block:
        block, context_bits = Block(), (contexts - 1).bit_length()
        sizes = {"write": 1, "word": 8, "target": context_bits, "data": WORD_BITS}
        bus, context = [block.port(*each) for each in sizes.items()], block.port("context", context_bits)
        block.port("out", WORD_BITS, *configuration(block, range(1), contexts, bus, context, block.port("clear")))
        return block

    return _part(("word", contexts), build)


def _port_of(unit: Unit) -> Unit:
    """The unit without any ALU that it has."""
    return replace(unit, operations={name: unit.operations[name] for name in ("load", "store")})


def _stage_gates(unit: Unit, netlist: Netlist) -> float:
    """An operation of several cycles is taken to be retimed into equal stages."""
    timed = {n: cycles for n, cycles in unit.operations.items() if n not in (*FLOAT_OPERATIONS, "load", "store")}
    stages = [0.0]
    for latency in set(timed.values()):
        kept = {name: cycles for name, cycles in unit.operations.items() if timed.get(name, 0) <= latency}
        stages.append(_unit(replace(unit, operations=kept), netlist).gates / latency)
    return max(stages)


def _multiplexer(inputs: int, bits: int) -> Part:
    def build() -> Block:
        block = Block()
        choices = [0, *(block.port(f"in{place}", bits) for place in range(inputs))]
        block.port("out", bits, block.choose("chosen", block.port("choice", inputs.bit_length()), choices, bits))
        return block

    return _part(("multiplexer", inputs, bits), build) if inputs else Part(0, 0)


def _read_port(depth: int) -> Part:
    """One bit of a read from a memory of registers, which is a tree of two-way multiplexers."""

    def build() -> Block:
        block = Block()
        address, level = block.port("address", (depth - 1).bit_length()), block.port("cells", depth)
        block.port("out", 1, level.bit_select(address, 1))
        return block

    return _part(("read", depth), build)


def _network(netlist: Netlist) -> int:
    """The wires' multiplexers, registers and configuration, and the host's way to each unit's result."""
    fabric, wires = netlist.fabric, layout_of(netlist).wires
    transistors = _context_word(fabric.contexts).transistors * sum(bits for _, bits in wires) // WORD_BITS
    for wire in netlist.wires:
        bits = 1 if wire.bit else fabric.word_bits
        transistors += _multiplexer(len(wire.inputs), bits).transistors + wire.registered * bits * _REGISTER_TRANSISTORS
    words = sum("lut" not in unit.operations for unit in netlist.units)
    return transistors + words * _multiplexer(8, fabric.word_bits).transistors // 8


def _route_gates(netlist: Netlist) -> int:
    """The longest run of multiplexers with no register between them."""
    fabric = netlist.fabric

    @cache
    def settles(index: int) -> int:
        wire = netlist.wires[index]
        if wire.tap_of is not None:
            return _read_port(fabric.contexts).gates if fabric.contexts > 1 else 0
        before = max((settles(each) for each in wire.inputs if not netlist.wires[each].registered), default=0)
        return before + _multiplexer(len(wire.inputs), 1 if wire.bit else fabric.word_bits).gates

    return max(map(settles, range(len(netlist.wires))))


def _sequencer(netlist: Netlist) -> tuple[int, int]:
    """Its transistors, with each unit's ports on the tokens and parameters, and the gates to fetch a parameter."""
    fabric = netlist.fabric

    def build() -> Block:
        block = Block()
        controls = (block.port(name) for name in ("advance", "clear", "halts"))
        sequencer = Sequencer(block, fabric, block.port("header", WORD_BITS), *controls)
        token = block.port(
            "seen", TOKEN_BITS + 3, sequencer.token("seen_token", block.port("stage", len(sequencer.head)))
        )
        block.port("parameter", fabric.word_bits, sequencer.parameter(token, block.port("index", 7)))
        return block

    core = _part(("sequencer", fabric.sequencer, fabric.word_bits, fabric.contexts), build)
    tokens = _read_port(1 << fabric.sequencer.stages.bit_length())
    parameters = _read_port(fabric.sequencer.queue << (fabric.sequencer.parameters - 1).bit_length())
    parameter_bits = sum(fabric.word_bits if port < P else 1 for unit in netlist.units for port in unit.ports)
    token_bits = len(netlist.units) * (TOKEN_BITS + (fabric.sequencer.queue - 1).bit_length())
    transistors = core.transistors + token_bits * tokens.transistors + parameter_bits * parameters.transistors
    return transistors, core.gates


def _group(fabric: Fabric, blocks: int) -> Part:
    """The arbiters and data paths between one group of banks and its I/O blocks."""
    # The size of a bank changes only a few bits of address, so one size stands for all.
    alone = fabric.changed({"scratchpad": {"banks": fabric.scratchpad.reach, "bank_bytes": 8192}})
    sizes = {"address": 32, "request": 1, "stores": 1, "far": 1, "bank": 3, "spread": 2, "size": 2}
    sizes |= dict.fromkeys(("stored", "loaded"), fabric.word_bits)

    def build() -> Block:
        block = Block()
        clients = [(0, {name: block.port(f"{name}_{n}", bits) for name, bits in sizes.items()}) for n in range(blocks)]
        build_scratchpad(block, alone, clients, block.port("run"), block.port("advance"))
        return block

    return _part(("group", blocks, fabric.scratchpad.reach, fabric.word_bits), build)
