"""The whole fabric: the netlist's units and wires, with the sequencer and the scratchpad."""

from __future__ import annotations

from amaranth.hdl import ClockSignal, Instance, ResetSignal, Signal

from tilewright.cgra.bits import WORD_BITS, layout_of, words_in
from tilewright.cgra.netlist import Netlist, P, Unit
from tilewright.cgra.rtl.block import Block, Net, PerContext, configuration
from tilewright.cgra.rtl.scratchpad import Client, build_scratchpad
from tilewright.cgra.rtl.sequencer import Sequencer
from tilewright.cgra.rtl.unit import TOKEN_BITS, kind_of


def build_top(netlist: Netlist) -> Block:
    """While `run` is low the array stands still, and the other ports still work."""
    block, fabric, layout = Block(), netlist.fabric, layout_of(netlist)
    run, clear = block.port("run"), block.port("clear")
    advance, halts = Signal(name="advance"), Signal(len(netlist.units), name="halts")
    write, address = block.port("configure"), block.port("configure_address", 32)
    data = block.port("configure_data", WORD_BITS)
    split = layout.context_words.bit_length() - 1
    header = PerContext(block, "header", WORD_BITS, 1, clear)
    header.write(0, data, write & (address == 0))
    sequencer = Sequencer(block, fabric, header.read(0), advance, clear, halts.any())
    context = sequencer.context
    word, target = address[:split], address[split : split + len(context)]

    span = range(layout.wires[0][0] // WORD_BITS, layout.wires[-1][0] // WORD_BITS + 1)
    words = dict(
        zip(span, configuration(block, span, fabric.contexts, (write, word, target, data), context, clear), strict=True)
    )
    choices = [words[start // WORD_BITS][start % WORD_BITS : start % WORD_BITS + bits] for start, bits in layout.wires]
    wires = [Signal(1 if wire.bit else fabric.word_bits, name=wire.name.replace(".", "_")) for wire in netlist.wires]
    for wire, signal, choice in zip(netlist.wires, wires, choices, strict=True):
        if wire.tap_of is None:
            chosen = block.choose(
                f"{signal.name}_mux", choice, [0, *(wires[each] for each in wire.inputs)], len(signal)
            )
            if wire.registered:
                block.update(signal, chosen, advance)
            else:
                block.m.d.comb += signal.eq(chosen)

    clients: list[tuple[int, Client]] = []
    results, asked = [], block.port("result_slot", 8)
    for index, (unit, (first, fields)) in enumerate(zip(netlist.units, layout.units, strict=True)):
        bits = 1 if "lut" in unit.operations else fabric.word_bits
        widths = _output_widths(unit, bits, fields["stage"][1])
        outputs = {name: Signal(size, name=f"{unit.name}_{name}") for name, size in widths.items()}
        token = sequencer.token(f"{unit.name}_token", outputs["stage"])
        inputs: dict[str, Net] = {
            "clk": ClockSignal(),
            "rst": ResetSignal(),
            "advance": advance,
            "clear": clear,
            "slot": context,
            "configure": write & (word >= first) & (word < first + words_in(fields)),
            "configure_word": (word - first)[:6],
            "configure_slot": target,
            "configure_data": data,
            "token": token[:TOKEN_BITS],
            "choice_host": asked[: len(context)],
        }
        for port, source in unit.ports.items():
            inputs[f"in{port}"] = wires[source][: bits if port < P else 1]
            inputs[f"parameter{port}"] = sequencer.parameter(token, outputs[f"index{port}"])[: bits if port < P else 1]
        for place, tap in enumerate(unit.taps):
            inputs[f"choice{place}"] = block.wire(f"{unit.name}_choice{place}", choices[tap], len(context))
            block.m.d.comb += wires[tap].eq(outputs[f"tap{place}"])
        if unit.group is not None:
            inputs["loaded"] = Signal(bits, name=f"{unit.name}_loaded")
            clients.append((unit.group, outputs | inputs))
        ports = [("i", name, net) for name, net in inputs.items()] + [("o", name, net) for name, net in outputs.items()]
        block.m.submodules[unit.name] = Instance(kind_of(unit), *ports, ("o", "halts", halts[index]))
        results.append(outputs["tap_host"])
    result = block.choose("chosen_result", block.port("result_unit", 12), results, fabric.word_bits)
    block.port("result", fabric.word_bits, result)
    build_scratchpad(block, fabric, clients, run, advance)
    return block


def _output_widths(unit: Unit, bits: int, stage_bits: int) -> dict[str, int]:
    """By port name. Only a unit that reaches the scratchpad has the ports of a client."""
    widths = {"stage": stage_bits, "tap_host": bits} | {f"index{port}": 7 for port in unit.ports}
    widths |= {f"tap{place}": bits for place in range(len(unit.taps))}
    if unit.group is not None:
        widths |= {"address": 32, "request": 1, "stores": 1, "stored": bits}
        widths |= {"far": 1, "bank": 3, "spread": 2, "size": 2}
    return widths
