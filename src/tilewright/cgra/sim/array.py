"""The array and its sequencer, a cycle at a time.

The sequencer starts one iteration every II cycles by sending a token down the stages, and an operation runs when the
token reaches its stage. The whole array stalls while a bank, or DRAM, has accesses left to serve.
"""

from __future__ import annotations

from typing import Any

from tilewright.cgra.alu import Op, compute, wrap
from tilewright.cgra.graph import Accumulation
from tilewright.cgra.netlist import LEVELS, A, B, C, E, P
from tilewright.cgra.sim.tables import FLAGS, PORTS, Event, Fault, Soc
from tilewright.jit import inlined, internal


@inlined
def record(soc: Soc, event: int, cycle: int, a: int, b: int, c: int) -> None:
    state = soc.state[0]
    if state.events < len(soc.events):
        row = soc.events[state.events]
        row[0], row[1], row[2], row[3], row[4] = event, cycle, a, b, c
    state.events += 1


@inlined
def locate(soc: Soc, bank: int, spread: int, byte: int) -> int:
    """The place in the scratchpad of a byte of some interleaved banks."""
    word_shift, bank_shift = soc.state[0].word_shift, soc.state[0].bank_shift
    word = byte >> word_shift
    within = (word >> spread << word_shift | byte & (1 << word_shift) - 1) & (1 << bank_shift) - 1
    return int(bank + (word & (1 << spread) - 1) << bank_shift | within)


@inlined
def read(soc: Soc, place: int, shift: int) -> int:
    if shift >= 2:
        return int(soc.words[place >> 2]) if shift == 2 else int(soc.doubles[place >> 3])
    return int(soc.halves[place >> 1]) if shift else int(soc.bytes[place])


@inlined
def write(soc: Soc, place: int, shift: int, value: int) -> None:
    if shift == 2:
        soc.words[place >> 2] = value
    elif shift == 3:
        soc.doubles[place >> 3] = value
    elif shift:
        soc.halves[place >> 1] = value
    else:
        soc.bytes[place] = value


@inlined
def _operand(soc: Soc, op: Any, port: int, beat: int) -> int:
    return int(soc.values[op.base[port] + (beat - op.lag[port] & op.mask[port]) & 0x7FFF_FFFF])


@inlined
def _issue(soc: Soc, configuration: Any) -> None:
    state, ring, slots = soc.state[0], len(soc.tokens), len(soc.commands) - 1
    command, place = soc.commands[state.issued & slots], state.beat & ring - 1
    soc.tokens[place] = 0
    if state.issued == state.pushed or (command.alone and not state.started and state.retired != state.issued):
        return
    first = last = 0
    while first < LEVELS and state.counters[first] == 0:
        first += 1
    while last < LEVELS and (state.halted or state.counters[last] + 1 == command.counts[last]):
        state.counters[last] = 0
        last += 1
    for level in range(LEVELS):
        soc.values[level * ring + place], soc.values[(LEVELS + level) * ring + place] = first > level, last > level
    for index in range(configuration.parameters):
        soc.values[(FLAGS + index) * ring + place] = soc.parameters[state.issued & slots, index]
    soc.tokens[place] = 1 + 4 * first + 16 * last + 64 * command.queued
    configuration.iterations += 1
    if last < LEVELS:
        state.counters[last] += 1
        state.started = 1
    else:
        if configuration.halts and not state.halted:
            state.fault = Fault.ARRAY_LOOP
        state.issued, state.started, state.halted = state.issued + 1, 0, 0


@inlined
def _access(soc: Soc, index: int, beat: int, token: int) -> int:
    """Returns how many accesses its bank has now had in this cycle, or -1 for one to DRAM."""
    state, op = soc.state[0], soc.operations[index]
    first = token >> 2 & 3
    op.offset = 0 if first == LEVELS else op.offset + op.steps[first]
    if not _operand(soc, op, E, beat) & 1:
        return 0
    element = wrap(op.origin + op.offset + _operand(soc, op, A, beat) + _operand(soc, op, B, beat), 32)
    space, shift = soc.spaces[op.space], (op.bits >> 4) - (op.bits >> 6)
    inside = space.low <= element - space.origin < space.high
    place = state.dram + (element << shift) if op.far else locate(soc, op.bank, op.spread, element << shift)
    if op.code == Op.LOAD:
        op.result = read(soc, place, shift) if inside or not op.far else 0
    elif inside:
        write(soc, place, shift, _operand(soc, op, C, beat))
    elif not state.fault:
        state.fault, state.where = Fault.ARRAY_STORE, index
    if op.far:
        value = op.result if op.code == Op.LOAD else _operand(soc, op, C, beat)
        record(
            soc, Event.FAR_LOAD if op.code == Op.LOAD else Event.FAR_STORE, state.now, element << shift, shift, value
        )
        state.dram_bytes += state.burst
        return -1
    if inside and soc.settled[place >> state.word_shift] > token >> 6:
        state.fault = Fault.HAZARD
    bank = place >> state.bank_shift
    soc.busy[bank, 1] = soc.busy[bank, 1] + 1 if soc.busy[bank, 0] == state.now else 1
    soc.busy[bank, 0] = state.now
    return int(soc.busy[bank, 1])


@inlined
def _operate(soc: Soc, op: Any, beat: int) -> None:
    if op.code == Op.LUT:
        row = 0
        for port in range(PORTS):
            row |= (_operand(soc, op, port, beat) & 1) << port
        op.result = op.table >> row & 1
    elif op.code == Op.HALT:
        soc.state[0].halted |= _operand(soc, op, P, beat) & 1
    else:
        a, b, p = _operand(soc, op, A, beat), _operand(soc, op, B, beat), _operand(soc, op, P, beat)
        if op.accumulates:
            a = op.result = a if p & 1 else op.result
        if _operand(soc, op, E, beat) & 1 and not (p & 1 and op.accumulates == Accumulation.EXCLUSIVE):
            if op.inner:
                a, b = compute(op.inner, op.bits, a, b, 0), _operand(soc, op, C, beat)
            op.result = wrap(compute(op.code, op.bits, a, b, p), 8 << soc.state[0].word_shift)


@internal
def advance(soc: Soc, until: int, retired: int) -> None:
    """Run every cycle that starts before `until`, but stop once so many commands have retired."""
    state, mask = soc.state[0], len(soc.tokens) - 1
    if state.retired >= retired:
        return
    configuration, began = soc.configurations[state.loaded], state.now
    end_turn, end_phase = divmod(configuration.length - 1, configuration.ii)
    until = min(until, state.limit)
    while state.now < until and state.retired < retired and not state.fault:
        phase, busiest, far = state.phase, 1, 0
        if phase == 0:
            _issue(soc, configuration)
        for index in range(soc.phases[configuration.phases + phase], soc.phases[configuration.phases + phase + 1]):
            op = soc.operations[index]
            beat = state.beat - op.turn
            token = soc.tokens[beat & mask]
            if token:
                if Op.LOAD <= op.code <= Op.STORE:
                    turn = _access(soc, index, beat, token)
                    busiest, far = max(busiest, turn), far + (turn < 0)
                else:
                    _operate(soc, op, beat)
                soc.values[op.ring + (beat & mask)] = op.result
        cycles = max(busiest, far * state.far_cycles)
        state.now += cycles
        configuration.stalls, configuration.far = configuration.stalls + cycles - 1, configuration.far + far
        if phase == end_phase and soc.tokens[state.beat - end_turn & mask] >> 4 & 3 == LEVELS:
            soc.commands[state.retired & len(soc.commands) - 1].finished = state.now
            record(soc, Event.RETIRE, state.now, 0, 0, 0)
            state.retired += 1
        state.phase += 1
        if state.phase == configuration.ii or state.retired == state.pushed:
            state.phase, state.beat = 0, state.beat + 1
    configuration.cycles += state.now - began
    if state.now >= state.limit and not state.fault:
        state.fault = Fault.LIMIT
