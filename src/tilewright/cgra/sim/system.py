"""The host and the DMA engine. The host issues one instruction a cycle, in order, when its operands are ready.

A transfer moves its data when it is queued, and its time is worked out then. That is safe only if the program waits
where it should, so each word of the scratchpad remembers when its last transfer finishes: an access by the host before
then, or by a command that was queued before then, is a fault.
"""

from __future__ import annotations

from typing import Any

from tilewright.cgra.alu import compute, wrap
from tilewright.cgra.program import Awaited, Do
from tilewright.cgra.sim.array import advance, locate, read, record, write
from tilewright.cgra.sim.tables import Event, Fault, Host, Soc
from tilewright.jit import entry, inlined, internal

_FOREVER = 1 << 62
_IN, _OUT = 0, 1
_DESCRIPTOR_CYCLES = 3


@inlined
def _place(soc: Soc, space: Any, element: int) -> int:
    byte = space.origin + element << space.shift
    return locate(soc, space.bank, space.spread, byte) if space.near else int(soc.state[0].dram + byte)


@inlined
def _queue(soc: Soc, host: Host, now: int, cycles: int) -> int:
    """Give the DMA engine work. Returns when the host could, which is later if the queue is full."""
    state = soc.state[0]
    slot = state.dma_count % len(host.queue)
    now = max(now, host.queue[slot])
    host.queue[slot] = state.dma_free = max(now + state.far_cycles, state.dma_free) + cycles
    state.dma_count, state.dma_cycles = state.dma_count + 1, state.dma_cycles + cycles
    return now


@internal
def _transfer(soc: Soc, host: Host, transfer: Any, start: int, rows: int, width: int, at: int, now: int) -> int:
    state, buffer, memory = soc.state[0], soc.spaces[transfer.buffer], soc.spaces[transfer.memory]
    advance(soc, now, state.pushed)
    moved, lowest, highest, later = 0, buffer.size, 0, now
    for row in range(rows):
        first = start + row * transfer.pitch
        low, high, local = max(first, 0), min(first + width, memory.size), at + row * transfer.room - first
        if low < high:
            lowest, highest = min(lowest, local + low), local + high
            last_burst = ((memory.origin + high << memory.shift) - 1) // state.burst
            moved += (last_burst - (memory.origin + low << memory.shift) // state.burst + 1) * state.burst
    if not transfer.aside:
        buffer.low, buffer.high = lowest, highest
    if transfer.direction <= _OUT:
        later = _queue(soc, host, now + _DESCRIPTOR_CYCLES, -(-moved // state.dma_rate))
        state.dram_bytes, transfer.finished = state.dram_bytes + moved, state.dma_free
        for row in range(rows):
            first = start + row * transfer.pitch
            for element in range(max(first, 0), min(first + width, memory.size)):
                near = _place(soc, buffer, at + row * transfer.room - first + element)
                far = _place(soc, memory, element)
                value = read(soc, far if transfer.direction == _IN else near, memory.shift)
                write(soc, near if transfer.direction == _IN else far, memory.shift, value)
                soc.settled[near >> state.word_shift] = state.dma_free
                record(soc, Event.WRITE if transfer.direction == _IN else Event.READ, now, near, memory.shift, value)
    return later


@internal
def _configure(soc: Soc, host: Host, number: int, now: int) -> int:
    state, configuration = soc.state[0], soc.configurations[number]
    state.loaded = number
    configuration.loads += 1
    for place in range(len(soc.tokens)):
        soc.tokens[place] = 0
    for index in range(configuration.first, configuration.end):
        soc.operations[index].result = soc.operations[index].offset = 0
    record(soc, Event.CONFIGURE, now, number, 0, 0)
    size = configuration.words * state.configuration_bytes
    state.dram_bytes += size
    now = _queue(soc, host, now, max(configuration.words, -(-size // state.dma_rate)))
    state.configured = state.dma_free
    return now


@inlined
def _await(soc: Soc, now: int, retired: int) -> int:
    """Wait until so many commands have retired."""
    advance(soc, _FOREVER, retired)
    return max(now, int(soc.commands[retired - 1 & len(soc.commands) - 1].finished)) if retired > 0 else now


@internal
def _access(soc: Soc, host: Host, index: int, now: int) -> None:
    state, step = soc.state[0], host.instructions[index]
    space, element = soc.spaces[step.item], wrap(host.registers[step.a] + step.number, 32)
    inside, place, value = space.low <= element < space.high, _place(soc, space, element), host.registers[step.b]
    advance(soc, now, state.pushed)
    if step.do == Do.LOAD:
        value = host.registers[step.target] = read(soc, place, space.shift) if inside else 0
        host.ready[step.target] = now + (step.cycles if space.near else state.far_cycles)
    elif inside:
        write(soc, place, space.shift, value)
    elif not state.fault:
        state.fault, state.where = Fault.HOST_STORE, index
    if inside and space.near:
        state.fault = state.fault or Fault.HAZARD * (soc.settled[place >> state.word_shift] > now)
        record(soc, Event.READ if step.do == Do.LOAD else Event.WRITE, now, place, space.shift, value)
    state.dram_bytes += 0 if space.near else state.burst


@internal
def _command(soc: Soc, host: Host, index: int, now: int) -> int:
    state, step, slots = soc.state[0], host.instructions[index], len(soc.commands)
    a, b, c = host.registers[step.a], host.registers[step.b], host.registers[step.c]
    if step.do == Do.AWAIT_DMA:
        if step.number == Awaited.TRANSFER:
            return max(now, int(host.transfers[step.item].finished))
        if step.number == Awaited.CONFIGURATION:
            return max(now, int(state.configured))
        return max(now, int(state.dma_free))
    if step.do == Do.AWAIT_ARRAY:
        return _await(soc, now, state.pushed)
    if step.do == Do.CONFIGURE:
        return now if state.loaded == step.item else _configure(soc, host, step.item, _await(soc, now, state.pushed))
    if step.do == Do.PARAMETER:
        now = _await(soc, now, state.pushed - slots + 1)
        soc.parameters[state.pushed & slots - 1, step.item] = wrap(a, 8 << state.word_shift)
        record(soc, Event.PARAMETER, now, step.item, a, 0)
        return now
    if step.do == Do.EXECUTE:
        now = _await(soc, now, state.pushed - slots + 1)
        advance(soc, now + 1, state.pushed)
        command = soc.commands[state.pushed & slots - 1]
        command.alone, command.counts[0], command.counts[1], command.counts[2] = step.number, a, b, c
        command.queued = now
        record(soc, Event.EXECUTE_ALONE if step.number else Event.EXECUTE, now, a, b, c)
        state.pushed, state.now = state.pushed + 1, max(state.now, now + 1)
        state.fault = state.fault or Fault.HAZARD * (state.configured > now)
        return now
    if step.do == Do.TRANSFER:
        now = max(now, host.ready[step.target])
        return _transfer(soc, host, host.transfers[step.item], a, b, c, host.registers[step.target], now)
    state.fault = state.fault or Fault.HAZARD * (state.retired < state.pushed)
    for place in range(soc.configurations[state.loaded].first, soc.configurations[state.loaded].end):
        op = soc.operations[place]
        if op.unit == step.item and op.context == step.number:
            host.registers[step.target], host.ready[step.target] = op.result, now + step.cycles
            record(soc, Event.RESULT, now, op.unit, op.context, op.result)
    return now


@entry
def run(soc: Soc, host: Host) -> int:
    """Run the host's program to its end or its first fault, and return the cycles taken."""
    state, registers, index, now = soc.state[0], host.registers, 0, 0
    while index < len(host.instructions) and not state.fault:
        step, state.where = host.instructions[index], index
        now = issued = max(now, host.ready[step.a], host.ready[step.b], host.ready[step.c])
        if step.do == Do.APPLY:
            registers[step.target] = compute(
                step.item, step.number, registers[step.a], registers[step.b], registers[step.c]
            )
            host.ready[step.target] = now + step.cycles
        elif step.do == Do.BRANCH:
            index = step.item - 1 if registers[step.a] < registers[step.b] else index
        elif step.do <= Do.STORE:
            _access(soc, host, index, now)
        elif step.do == Do.GIVE_UP:
            state.fault = Fault.HOST_LOOP
        else:
            now = _command(soc, host, index, now)
        state.host_operations, state.host_waits = state.host_operations + 1, state.host_waits + now - issued
        index, now = index + 1, now + 1
        if now >= state.limit and not state.fault:
            state.fault = Fault.LIMIT
    return now
