"""The bytecode interpreter, and the loop that gives each processor and port its turn.

A processor runs ahead of the others for as long as it only touches its own core's queues, whose slots carry the
times at which they changed hands. Before it touches the network or a semaphore, it lets every earlier actor go first.
An instruction that cannot finish is tried again from its start, so none does anything before it is sure to.
"""

from __future__ import annotations

from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import entry, inlined
from tilewright.machine.formats import FACE, TILE, ZERO_BYTES
from tilewright.mesh.sim.clock import agenda, layout, network, regions
from tilewright.mesh.sim.clock.layout import READS, WINDOWS, WRITES, Code, Log, Op, State, Status

# How an attempt at an instruction ends: finished, to go on at the processor's next turn, or until it is woken.
DONE, YIELDED, BLOCKED, FAULTED = range(4)
_FACE_ROWS = TILE * TILE // FACE
_SEMAPHORE_BYTES = 4


@entry
def advance(state: State, code: Code, log: Log) -> int:
    """Run until nobody can act, the log is full, the steps reach their limit or a processor needs the host."""
    run = state.run[0]
    actor = run.processor  # It takes up its turn again, so that a pause changes nothing.
    while True:
        if actor >= len(state.processors):
            network.transmit(state, code, actor)
        else:
            status = _take_turn(state, code, log, actor)
            if status != Status.FINISHED.value:
                run.processor = actor
                return status
        if state.agenda[1] == agenda.NEVER:
            return Status.FINISHED.value
        actor = state.agenda[1] & ((1 << agenda.ACTOR_BITS) - 1)


@inlined
def _take_turn(state: State, code: Code, log: Log, actor: int) -> int:
    run, processor, registers = state.run[0], state.processors[actor], state.registers[actor]
    while True:
        instruction = code.instructions[processor.pc]
        run.steps += 1
        if run.steps > run.limit:
            return Status.PAUSED.value
        if instruction.op <= Op.SELECT:
            registers[instruction.a] = _evaluate(instruction, registers)
            processor.pc += 1
        elif instruction.op == Op.SKIP:
            processor.pc = processor.pc + 1 if registers[instruction.b] else instruction.a
        elif instruction.op == Op.REPEAT:
            registers[instruction.b] += 1
            processor.pc = instruction.a if registers[instruction.b] < registers[instruction.c] else processor.pc + 1
        else:
            if len(log.core) and (run.events == len(log.core) or run.values + instruction.variables > len(log.values)):
                return Status.PAUSED.value
            if instruction.op == Op.PEEK and not processor.part:
                processor.part = 1
                return Status.PEEKING.value
            if processor.start < 0:
                processor.start = _clock(processor, instruction, True)
            outcome = _attempt(state, code, actor, instruction)
            if outcome == FAULTED:
                return Status.NO_SUCH_CORE.value
            if outcome == BLOCKED:
                agenda.schedule(state.agenda, actor, agenda.NEVER)
            if outcome != DONE:
                return Status.FINISHED.value
            if len(log.core):
                _record(run, code, log, processor, registers)
            processor.pc += 1
            processor.row = processor.column = processor.part = processor.burst = 0
            processor.start = -1.0


@inlined
def _evaluate(instruction: Any, registers: Array) -> Any:
    op, b, c = instruction.op, registers[instruction.b], registers[instruction.c]
    if op == Op.ADD:
        return b + c * instruction.d
    if op == Op.MUL:
        return b * c
    if op <= Op.REM:
        if c == 0:
            return 0
        quotient = abs(b) // abs(c) * (1 if (b < 0) == (c < 0) else -1)
        return quotient if op == Op.DIV else b - c * quotient
    if op <= Op.MAX:
        return min(b, c) if op == Op.MIN else max(b, c)
    if op <= Op.XOR:
        return b & c if op == Op.AND else b | c if op == Op.OR else b ^ c
    if op <= Op.ZERO:
        return int(b < 0 if op == Op.NEGATIVE else b == 0)
    if op == Op.LOAD:
        return registers[instruction.c + min(max(b, 0), instruction.d - 1)]
    return c if b else registers[instruction.d]


@inlined
def _on_packer(processor: Any, instruction: Any) -> bool:
    return bool(processor.network < 0 and (instruction.op == Op.RESERVE or instruction.op == Op.PUSH))


@inlined
def _clock(processor: Any, instruction: Any, starting: bool) -> Any:
    """The time of the unit on which an instruction starts, or ends."""
    on_packer = _on_packer(processor, instruction) or (instruction.op == Op.SWEEP and not starting)
    return processor.packed if on_packer else processor.time


@inlined
def _record(run: Any, code: Code, log: Log, processor: Any, registers: Array) -> None:
    instruction, event = code.instructions[processor.pc], run.events
    log.statement[event], log.core[event], log.first[event] = instruction.statement, processor.core, run.values
    log.start[event], log.end[event] = processor.start, _clock(processor, instruction, False)
    for index in range(instruction.variables):
        log.values[run.values + index] = registers[code.recorded[instruction.recorded + index]]
    run.events += 1
    run.values += instruction.variables


@inlined
def _attempt(state: State, code: Code, actor: int, instruction: Any) -> int:
    op, processor, constants = instruction.op, state.processors[actor], state.constants[0]
    if op >= Op.READ:
        if op == Op.SET_SEMAPHORE or op == Op.WAIT_SEMAPHORE:
            return _use_semaphore(state, actor, instruction) if _is_next(state, actor) else YIELDED
        return _communicate(state, code, actor, instruction)
    if op == Op.HALT:
        return BLOCKED
    if op == Op.PEEK:
        processor.time += constants.sync_cycles
    elif op <= Op.POP:
        return _use_queue(state, processor, instruction)
    elif op == Op.SWEEP:
        _sweep(processor, code.sweeps[instruction.a], state.registers[actor, instruction.b], state.busy[actor])
    elif op == Op.FENCE:
        processor.packed += constants.sync_cycles
        processor.time = max(processor.time, processor.packed) + constants.sync_cycles
    elif op == Op.BARRIER:
        return _barrier(state, actor, instruction.a)
    else:
        cycles = _scalar_work(state, code, instruction, state.registers[actor])
        processor.time += cycles
        state.busy[actor, layout.SCALAR] += cycles
    return DONE


@inlined
def _barrier(state: State, actor: int, direction: int) -> int:
    """Where the networks are shared, it ends at the first moment when neither processor has anything on its way."""
    processor, constants, done = state.processors[actor], state.constants[0], 0.0
    for owner in (actor, agenda.partner(actor) if constants.shared else actor):
        if state.traffic[owner, direction].waiting:
            processor.awaits = agenda.on_traffic(owner)
            return BLOCKED
        done = max(done, state.traffic[owner, direction].done)
    processor.time = max(processor.time, done)
    if constants.shared and not _is_next(state, actor):
        return YIELDED
    processor.time += constants.sync_cycles
    return DONE


@inlined
def _is_next(state: State, actor: int) -> bool:
    """Whether no other actor is due before this processor's clock, for which its turn is now booked."""
    key = agenda.key_of(actor, state.processors[actor].time)
    if state.agenda[1] != key:
        agenda.schedule(state.agenda, actor, key)
    return bool(state.agenda[1] == key)


@inlined
def _use_queue(state: State, processor: Any, instruction: Any) -> int:
    op, queue, slots = instruction.op, state.queues[processor.core, instruction.a], instruction.b
    produces, waits = op <= Op.PUSH, op == Op.RESERVE or op == Op.WAIT
    if waits and (queue.pushed - queue.popped >= slots if produces else queue.pushed <= queue.popped):
        processor.awaits = agenda.on_queue(instruction.a)
        return BLOCKED
    slot = instruction.c + (queue.pushed if produces else queue.popped) % slots
    time = _clock(processor, instruction, True)
    if waits:
        time = max(time, state.slots[processor.core, slot])
    time += state.constants[0].sync_cycles
    if _on_packer(processor, instruction):
        processor.packed = time
    else:
        processor.time = time
    if not waits:
        state.slots[processor.core, slot] = time
        queue.pushed += produces
        queue.popped += not produces
        agenda.wake(state, processor.core, agenda.on_queue(instruction.a))
    return DONE


@inlined
def _sweep(processor: Any, sweep: Any, accumulation: int, busy: Array) -> None:
    """Take each section through both stages. From the third on, they follow at the pace of the slower stage."""
    pack = sweep.pack + accumulation
    math = max(processor.math, processor.time + sweep.lead) + sweep.setup
    for _ in range(min(sweep.sections, 3)):
        math = max(math, processor.drained) + sweep.math
        processor.drained = processor.packed
        processor.packed = max(processor.packed, math) + pack
    rest = max(sweep.sections - 3, 0) * max(sweep.math, pack)
    processor.math = math + rest
    processor.drained += rest
    processor.packed += rest
    if sweep.lead:
        processor.time = processor.math - sweep.tail - sweep.lead
    busy[layout.UNPACKER] += sweep.sections * sweep.unpack_busy
    busy[layout.MATRIX] += sweep.sections * sweep.matrix_busy
    busy[layout.VECTOR] += sweep.sections * sweep.vector_busy
    busy[layout.PACKER] += sweep.sections * pack


@inlined
def _scalar_work(state: State, code: Code, instruction: Any, registers: Array) -> Any:
    if instruction.op == Op.PAD:
        region, outside = code.regions[instruction.a], 0
        columns = region.columns * TILE
        for row in range(region.rows * TILE):
            outside += columns - regions.count_inside(code, region, registers, row, 0, columns)
        constants, size = state.constants[0], outside * region.tile_bytes / (TILE * TILE)
        if instruction.b and outside:
            bands = -(-outside // columns * region.tile_bytes // (_FACE_ROWS * ZERO_BYTES))
            issuing = bands * (columns // FACE) * (constants.issue_cycles + constants.page_cycles)
            return constants.sync_cycles + constants.read_cycles + max(issuing, size * constants.link_cycles)
        return constants.sync_cycles + size * constants.fill_cycles
    cost, rows, columns = code.scalar_costs[instruction.a], registers[instruction.b], registers[instruction.c]
    rows, columns = max(rows, 0), max(columns, 0)
    face_rows = -(-columns // FACE)
    state.run[0].dram_bytes += rows * (columns * cost.element_dram_bytes + face_rows * cost.face_row_dram_bytes)
    return rows * (columns * cost.element_cycles + face_rows * cost.face_row_cycles)


@inlined
def _use_semaphore(state: State, actor: int, instruction: Any) -> int:
    processor = state.processors[actor]
    semaphore = state.semaphores[processor.core, instruction.a]
    if instruction.op == Op.SET_SEMAPHORE:
        semaphore.value, semaphore.time = instruction.b, processor.time
        agenda.wake(state, processor.core, agenda.on_semaphore(instruction.a))
    elif semaphore.value == instruction.b:
        processor.time = max(processor.time, semaphore.time) + state.constants[0].sync_cycles
    else:
        processor.awaits = agenda.on_semaphore(instruction.a)
        return BLOCKED
    return DONE


@inlined
def _communicate(state: State, code: Code, actor: int, instruction: Any) -> int:
    """Issue an instruction's packets, each at its own time."""
    op, processor, constants = instruction.op, state.processors[actor], state.constants[0]
    registers, direction = state.registers[actor], READS if op == Op.READ else WRITES
    traffic = state.traffic[actor, direction]
    while True:
        other, size = processor.other, processor.size
        if not size:
            if op <= Op.WRITE:
                other, size = _next_page(constants, code, processor, instruction, registers)
            else:
                other, size = _next_message(constants, processor, instruction, registers)
            if other < 0:
                return FAULTED
            if not size:
                return DONE
            processor.other, processor.size = other, size
        if op == Op.READ and processor.burst == instruction.e:
            outcome = _barrier(state, actor, READS)
            if outcome != DONE:
                return outcome
            processor.burst = 0
        is_full = traffic.waiting >= WINDOWS[direction] or traffic.unsent >= constants.router_requests
        # A read's request leaves by the same port as the writes before it.
        if is_full or (op == Op.READ and state.traffic[actor, WRITES].waiting):
            processor.awaits = agenda.on_traffic(actor)
            return BLOCKED
        if not _is_next(state, actor):
            return YIELDED
        cycles = constants.issue_cycles + (constants.page_cycles if op <= Op.WRITE else 0.0)
        processor.time += cycles
        processor.part, processor.burst, processor.size = processor.part + 1, processor.burst + 1, 0
        state.busy[actor, layout.ISSUE] += cycles
        state.run[0].steps += 1
        if op == Op.SIGNAL:
            _signal(state, actor, instruction.a, other)
        else:
            traffic.waiting += 1
            value = state.semaphores[processor.core, instruction.a].value if op == Op.MULTICAST_SEMAPHORE else 0
            network.post(
                state, actor, _network(constants, code, processor, other, size), other, size, value, op == Op.READ
            )


@inlined
def _network(constants: Any, code: Code, processor: Any, other: int, size: int) -> Any:
    """The one that carries a packet to or from an endpoint. The rows of a cut tile never cross."""
    instruction = code.instructions[processor.pc]
    is_page = other >= constants.cores and size == code.regions[instruction.a].tile_bytes
    if is_page and code.crossings[instruction.d, processor.core] >> (other - constants.cores) & 1:
        return constants.last_network - processor.network
    return processor.network


@inlined
def _next_page(constants: Any, code: Code, processor: Any, instruction: Any, registers: Array) -> tuple[Any, Any]:
    """The other endpoint and the bytes of a transfer's next packet. No bytes: there is none."""
    region, tensor = code.regions[instruction.a], code.tensors[instruction.b]
    while processor.row < region.rows and region.columns:
        row, column = processor.row, processor.column
        kind = regions.classify(code, region, registers, row * TILE, column * TILE)
        size = 0
        if kind == regions.CUT and instruction.op == Op.WRITE:
            while not size and processor.part < _FACE_ROWS:
                line, low = row * TILE + processor.part // 2, column * TILE + processor.part % 2 * FACE
                count = regions.count_inside(code, region, registers, line, low, low + FACE)
                size = -(-count * region.tile_bytes // (TILE * TILE))
                processor.part += not size
        elif kind != regions.OUTSIDE:
            size = min(region.tile_bytes - processor.part * constants.packet_bytes, constants.packet_bytes)
        if size > 0:
            page = registers[instruction.c] + row * tensor.columns + column
            return regions.home(tensor, page), size
        is_last = column + 1 >= region.columns
        processor.row, processor.column, processor.part = row + is_last, 0 if is_last else column + 1, 0
    return 0, 0


@inlined
def _next_message(constants: Any, processor: Any, instruction: Any, registers: Array) -> tuple[Any, Any]:
    """The same for an instruction that names cores. The endpoint is -1 if the program does not have them."""
    x, y = registers[instruction.b], registers[instruction.c]
    if x < 0 or y < 0 or x > constants.width - instruction.d or y > constants.height - instruction.e:
        return -1, 0
    size = instruction.a if instruction.op == Op.SEND or instruction.op == Op.MULTICAST else _SEMAPHORE_BYTES
    size = min(size - processor.part * constants.packet_bytes, constants.packet_bytes)
    return y * constants.grid_x + x, max(size, 0)


@inlined
def _signal(state: State, actor: int, index: int, target: int) -> None:
    """A signal is one flit on a channel of its own, so it waits for nothing."""
    constants, processor, traffic = state.constants[0], state.processors[actor], state.traffic[actor, WRITES]
    core = target // constants.grid_x * constants.width + target % constants.grid_x
    hops = state.hops[processor.network, processor.endpoint, target]
    network.deliver(state, core, index, state.semaphores[core, index].value + 1, processor.time, hops)
    trip = hops + state.hops[processor.network, target, processor.endpoint]
    traffic.done = max(traffic.done, processor.time + trip * constants.hop_cycles + constants.write_cycles)
