"""The compiled loop that follows a run, event by event, and judges it by happens-before.

Order comes only from a processor's own sequence, from queues and from semaphores. It is tracked with vector clocks
(Mattern, 1989), and each transfer is one epoch, as in FastTrack (Flanagan and Freund, 2009). Unlike a thread's store,
a transfer takes effect at some moment between its statement and the barrier that follows it.

Every function takes the state `s`. Most take an action `a` and the values `v` of its statement's operands.
"""

from __future__ import annotations

from typing import Any

from tilewright.ir.dtypes import Array
from tilewright.jit import entry, inlined
from tilewright.machine.formats import TILE
from tilewright.mesh.check.actions import INBOUND, OUTBOUND, Kind
from tilewright.mesh.check.faults import Fault, ViolationError
from tilewright.mesh.check.state import EMPTY, NEVER, READY, ROLES, State

_OUTSIDE, _CUT, _INSIDE = range(3)


@inlined
def _fail(run: Any, fault: int, subject: int, number: int, cause: int) -> None:
    run.fault, run.subject, run.number, run.cause = fault, subject, number, cause
    raise ViolationError


@inlined
def _join(clock: Array, other: Array) -> None:
    for q in range(len(clock)):
        clock[q] = max(clock[q], other[q])


@inlined
def _fill(cells: Array, value: int) -> None:
    for index in range(len(cells)):
        cells[index] = value


@inlined
def _distinct(cells: Array) -> int:
    """How many cells need a look: one if they are all alike, as is usual and quick to see, and else all."""
    differences = 0
    for index in range(len(cells)):
        differences |= cells[index] ^ cells[0]
    return len(cells) if differences else min(len(cells), 1)


# Operations.


@inlined
def _record(s: State) -> int:
    """A new operation of the current event, complete at once."""
    run = s.run[0]
    op = s.operations[run.operations]
    op.owner, op.statement, op.issued, op.done = run.processor, run.statement, run.now, run.now
    op.previous = op.multicast = 0
    run.operations += 1
    return int(run.operations - 1)


@inlined
def _start(s: State, stream: int) -> int:
    """A new operation that is complete at the stream's next barrier."""
    index, p = _record(s), s.run[0].processor
    s.operations[index].done, s.operations[index].previous = NEVER, s.unfinished[p, stream]
    s.unfinished[p, stream] = index
    return index


@inlined
def _barrier(s: State, stream: int) -> None:
    run = s.run[0]
    index, s.unfinished[run.processor, stream] = s.unfinished[run.processor, stream], EMPTY
    while index != EMPTY:
        s.operations[index].done, index = run.now, s.operations[index].previous


@inlined
def _is_done(s: State, index: int) -> bool:
    """Whether an operation is complete before the current event, however the processors are timed."""
    op = s.operations[index]
    return bool(op.done <= s.clocks[s.run[0].processor, op.owner])


@inlined
def _has_landed(s: State, index: int) -> bool:
    """The same for a write into this core, which a semaphore that followed it may vouch for."""
    op = s.operations[index]
    return _is_done(s, index) or bool(op.multicast and op.issued < s.landed[s.run[0].processor, op.owner])


# Queues and their tiles.


@inlined
def _slot(buffer: Any, core: int, position: int) -> tuple[int, int, int]:
    """A slot's number among those of all the cores, its first tile and the one past its last."""
    first = buffer.first_tile + (core * buffer.slots + position) * buffer.tiles
    return buffer.first_slot + core * buffer.slots + position, first, first + buffer.tiles


@inlined
def _held(s: State, index: int, producing: bool) -> tuple[int, int, int]:
    """The slot that the current processor has reserved, or has waited for."""
    core = s.run[0].processor // ROLES
    queue = s.queues[core, index]
    if not (s.buffers[index].scratch or (queue.reserved if producing else queue.awaited)):
        _fail(s.run[0], Fault.UNRESERVED if producing else Fault.UNAWAITED, index, 0, EMPTY)
    return _slot(s.buffers[index], core, queue.back if producing else queue.front)


@inlined
def _check_landed(s: State, index: int, tiles: Array) -> None:
    for tile in range(_distinct(tiles)):
        if not _has_landed(s, tiles[tile]):
            _fail(s.run[0], Fault.INCOMPLETE, index, tile, tiles[tile])


@inlined
def _queue(s: State, a: Any) -> None:
    """To reserve or wait again, with no push or pop between, is to take the same slot."""
    run = s.run[0]
    core, clock, producing = run.processor // ROLES, s.clocks[run.processor], a.kind in (Kind.RESERVE, Kind.PUSH)
    queue = s.queues[core, a.subject]
    fresh = not (queue.reserved if producing else queue.awaited)
    if a.kind == Kind.RESERVE and fresh:
        queue.reserved, queue.producer = run.now, run.processor
    elif a.kind == Kind.WAIT and fresh:
        queue.awaited = run.now
    slot, begin, end = _held(s, a.subject, producing)
    tiles, buffer = s.tiles[begin:end], s.buffers[a.subject]
    if a.kind == Kind.PUSH:
        _check_landed(s, a.subject, tiles)
        for tile in range(len(tiles)):
            tiles[tile] = min(tiles[tile], READY)
        queue.back, queue.full, queue.reserved = (queue.back + 1) % buffer.slots, queue.full + 1, 0
        _join(s.slot_clocks[slot], clock)
    elif a.kind == Kind.POP:
        if not _is_done(s, queue.draining):
            _fail(run, Fault.STILL_SENDING, a.subject, 0, queue.draining)
        queue.front, queue.full, queue.awaited = (queue.front + 1) % buffer.slots, queue.full - 1, 0
        _join(s.slot_clocks[slot], clock)
    elif fresh:
        _join(clock, s.slot_clocks[slot])
        if producing and not buffer.retained:
            _fill(tiles, EMPTY)


@inlined
def _block(s: State, a: Any, v: Array, producing: bool) -> int:
    """The first tile of the slot that holds an action's block."""
    run = s.run[0]
    slot, begin, end = _held(s, a.subject, producing)
    for tile in (v[a.base] + a.lowest, v[a.base] + a.highest):
        if not 0 <= tile < end - begin:
            _fail(run, Fault.OUTSIDE_SLOT, a.subject, tile, EMPTY)
    if producing and not _is_done(s, s.sending[slot]):
        _fail(run, Fault.STILL_SENDING, a.subject, 0, s.sending[slot])
    return begin


@inlined
def _touch(s: State, a: Any, v: Array) -> None:
    """Use, produce or add to a block of tiles. The packer keeps its own order, so only an unpack needs a fence."""
    tiles, scratch = s.tiles[_block(s, a, v, a.kind != Kind.USE) :], s.buffers[a.subject].scratch
    written = _start(s, INBOUND) if a.kind == Kind.PRODUCE and scratch else READY
    for layer in range(a.layers):
        for row in range(a.rows):
            first = v[a.base] + layer * a.layer_pitch + row * a.row_pitch
            line = tiles[first : first + a.columns]
            for tile in range(_distinct(line)):
                if line[tile] == EMPTY and a.kind != Kind.PRODUCE:
                    _fail(s.run[0], Fault.UNPRODUCED, a.subject, first + tile, EMPTY)
                if not ((scratch and a.kind != Kind.USE) or _has_landed(s, line[tile])):
                    _fail(s.run[0], Fault.INCOMPLETE, a.subject, first + tile, line[tile])
            if a.kind == Kind.PRODUCE:
                _fill(line, written)


# Regions and pages.


@inlined
def _classify(edges: Array, v: Array, row: int, column: int) -> int:
    place = _INSIDE
    for edge in range(len(edges)):
        down, across = edges[edge, 0], edges[edge, 1]
        room = v[edges[edge, 2]] - TILE * (down * row + across * column)
        if (TILE - 1) * (min(down, 0) + min(across, 0)) >= room:
            return _OUTSIDE
        if (TILE - 1) * (max(down, 0) + max(across, 0)) >= room:
            place = _CUT
    return place


@inlined
def _mask(s: State, edges: Array, v: Array, row: int, column: int) -> int:
    """The mask of a cut tile. A region is convex, so each of its rows is one interval."""
    run, new = s.run[0], False
    mask, previous = s.masks[run.masks], s.masks[run.masks - 1]
    for line in range(TILE):
        low, high = 0, TILE
        for edge in range(len(edges)):
            across = edges[edge, 1]
            room = v[edges[edge, 2]] - edges[edge, 0] * (TILE * row + line) - across * TILE * column
            if across > 0:
                high = min(high, (room - 1) // across + 1)
            elif across < 0:
                low = max(low, -room // -across + 1)
            elif room <= 0:
                high = 0
        mask[line, 0], mask[line, 1] = (low, high) if low < high else (0, 0)
        new |= mask[line, 0] != previous[line, 0] or mask[line, 1] != previous[line, 1]
    run.masks += new
    return int(run.masks - 1)


@inlined
def _compare(mask: Array, other: Array) -> tuple[bool, bool]:
    """Whether a mask meets another, and whether it holds all of it."""
    meets, holds = False, True
    for line in range(TILE):
        common = max(min(mask[line, 1], other[line, 1]) - max(mask[line, 0], other[line, 0]), 0)
        meets, holds = meets or common > 0, holds and common == other[line, 1] - other[line, 0]
    return meets, holds


@inlined
def _access(s: State, a: Any, page: int, mask: int, operation: int) -> None:
    """Order a transfer after the page's earlier ones, and let it stand for those of its own that it covers."""
    run, writes, place = s.run[0], a.kind == Kind.WRITE, s.tensors[a.other].first_page + page
    new, index = s.accesses[run.accesses], s.pages[place]
    new.page, new.operation, new.mask, new.writes, new.next = place, operation, mask, writes, index
    before, s.pages[place] = new, run.accesses
    run.accesses += 1
    while index:
        old = s.accesses[index]
        owner = s.operations[old.operation].owner
        meets, holds = _compare(s.masks[mask], s.masks[old.mask]) if mask or old.mask else (True, True)
        if owner == run.processor and writes == old.writes:
            if holds:
                before.next, old.page = old.next, -1
        elif meets and writes and old.writes and owner // ROLES != run.processor // ROLES:
            run.shared = True
        elif meets and (writes or old.writes) and not _is_done(s, old.operation):
            _fail(run, Fault.PAGE_RACE, a.other, page, old.operation)
        before, index = before if old.page < 0 else old, old.next


@inlined
def _region(s: State, a: Any, v: Array) -> None:
    """Read, write or pad a region. A read's outside tiles hold garbage, which may flow on."""
    run, edges = s.run[0], s.edges[a.first_edge : a.last_edge]
    reads, writes = a.kind == Kind.READ, a.kind == Kind.WRITE
    tiles = s.tiles[_block(s, a, v, not writes) :]
    operation = _start(s, OUTBOUND if writes else INBOUND) if reads or writes else READY
    if writes:
        s.queues[run.processor // ROLES, a.subject].draining = operation
    for row in range(a.rows):
        for column in range(a.columns):
            tile, place = v[a.base] + row * a.row_pitch + column * a.column_pitch, _classify(edges, v, row, column)
            if place == (_INSIDE if a.kind == Kind.PAD else _OUTSIDE):
                tiles[tile] = max(tiles[tile], READY if reads else EMPTY)
                continue
            if writes and tiles[tile] == EMPTY:
                _fail(run, Fault.UNPRODUCED, a.subject, tile, EMPTY)
            if tiles[tile] > READY and not _has_landed(s, tiles[tile]):
                _fail(run, Fault.INCOMPLETE, a.subject, tile, tiles[tile])
            if not writes:
                tiles[tile] = operation
            if reads or writes:
                tensor = s.tensors[a.other]
                page = v[a.page] + row * tensor.columns + column
                if not 0 <= page < tensor.pages:
                    _fail(run, Fault.OUTSIDE_TENSOR, a.other, page, EMPTY)
                if tensor.first_page >= 0:
                    _access(s, a, page, _mask(s, edges, v, row, column) if place == _CUT else 0, operation)


# Between cores.


@inlined
def _land(s: State, core: int, index: int, first: int, source: Array, operation: int) -> None:
    """Copy tiles into another core's buffer, from tile `first` of the whole buffer on."""
    run, queue, buffer = s.run[0], s.queues[core, index], s.buffers[index]
    if not 0 < queue.reserved <= s.clocks[run.processor, queue.producer]:
        _fail(run, Fault.RECEIVER_UNREADY, index, core, EMPTY)
    slot, begin, end = _slot(buffer, core, queue.back)
    tiles, first = s.tiles[begin:end], first - queue.back * buffer.tiles
    if not 0 <= first <= len(tiles) - len(source):
        _fail(run, Fault.WRONG_SLOT, index, core, EMPTY)
    if not _is_done(s, s.sending[slot]):
        _fail(run, Fault.RECEIVER_BUSY, index, core, s.sending[slot])
    tiles = tiles[first : first + len(source)]
    for old in tiles[: _distinct(tiles)]:
        if old > READY and s.operations[old].owner != run.processor and not _is_done(s, old):
            _fail(run, Fault.RECEIVER_BUSY, index, core, old)
    for tile in range(len(source)):
        tiles[tile] = EMPTY if source[tile] == EMPTY else operation


@inlined
def _semaphore(s: State, a: Any, core: int, operation: int) -> None:
    """Set, await, signal or overwrite a core's semaphore. Only signals commute, and only with each other."""
    run, semaphore = s.run[0], s.semaphores[core, a.subject]
    clock, arrived = s.clocks[run.processor], s.semaphore_clocks[core, a.subject]
    if not _is_done(s, semaphore.local):
        overshoots = a.kind == Kind.SIGNAL and semaphore.awaited
        _fail(run, Fault.OVERSHOT if overshoots else Fault.SEMAPHORE_RACE, a.subject, core, semaphore.local)
    if a.kind == Kind.AWAIT:
        if semaphore.value != a.other:
            _fail(run, Fault.OVERSHOT, a.subject, core, semaphore.remote)
        if semaphore.remote:
            _join(clock, arrived)
        if semaphore.remote and semaphore.flagged:
            s.landed[run.processor, s.operations[semaphore.remote].owner] = s.operations[semaphore.remote].issued
        semaphore.local, semaphore.remote, semaphore.awaited = operation, EMPTY, True
        return
    if semaphore.remote and (a.kind != Kind.SIGNAL or semaphore.flagged):
        _fail(run, Fault.SEMAPHORE_RACE, a.subject, core, semaphore.remote)
    value = semaphore.value + 1 if a.kind == Kind.SIGNAL else a.other
    if a.kind == Kind.FLAG:
        value = s.semaphores[run.processor // ROLES, a.subject].value
        if value == semaphore.value:
            _fail(run, Fault.UNCHANGED, a.subject, core, EMPTY)
    if value != semaphore.value and not _is_done(s, semaphore.outgoing):
        _fail(run, Fault.SEMAPHORE_RACE, a.subject, core, semaphore.outgoing)
    semaphore.value = value
    if a.kind == Kind.SET:
        semaphore.local, semaphore.awaited = operation, False
    else:
        semaphore.remote, semaphore.flagged = operation, a.kind == Kind.FLAG
        _join(arrived, clock)


@inlined
def _transmit(s: State, a: Any, v: Array) -> None:
    """Send data or a semaphore's change to a rectangle of cores, which for a Send or a Signal is one core."""
    run, x, y = s.run[0], v[a.x], v[a.y]
    here, operation = run.processor // ROLES, _start(s, OUTBOUND)
    if not (0 <= x <= run.width - a.columns and 0 <= y <= run.height - a.rows):
        _fail(run, Fault.OUTSIDE_GRID, 0, 0, EMPTY)
    spreads = a.kind in (Kind.MULTICAST, Kind.FLAG)
    if spreads and not (0 <= here % run.width - x < a.columns and 0 <= here // run.width - y < a.rows):
        _fail(run, Fault.SENDER_OUTSIDE, 0, 0, EMPTY)
    slot, begin, end = _held(s, a.subject, spreads) if a.kind in (Kind.MULTICAST, Kind.SEND) else (0, 0, 0)
    source, target, first = s.tiles[begin:end], a.subject, 0
    loops_back = a.kind == Kind.MULTICAST and a.other != a.subject
    if a.kind == Kind.MULTICAST:
        if loops_back:
            _, begin, end = _held(s, a.other, False)
            source, s.queues[here, a.other].draining = s.tiles[begin:end], operation
        else:
            _check_landed(s, target, source)
            s.sending[slot] = operation
        first, s.operations[operation].multicast = s.queues[here, target].back * len(source), True
    elif a.kind == Kind.SEND:
        target, first = a.other, v[a.base]
        s.queues[here, a.subject].draining = operation
    elif a.kind == Kind.FLAG:
        semaphore = s.semaphores[here, a.subject]
        if semaphore.remote or not _is_done(s, semaphore.local):
            _fail(run, Fault.SEMAPHORE_RACE, a.subject, here, semaphore.remote or semaphore.local)
        semaphore.outgoing = operation
    for row in range(y, y + a.rows):
        for core in range(row * run.width + x, row * run.width + x + a.columns):
            if spreads and core == here and not loops_back:
                continue
            if len(source):
                _land(s, core, target, first, source, operation)
            else:
                _semaphore(s, a, core, operation)


@entry
def replay(s: State, statements: Array, cores: Array, first: Array, operands: Array) -> None:
    """Follow a stretch of events, whose operands begin at `first`. The pools must have room for them."""
    run = s.run[0]
    for event in range(len(statements)):
        run.now, run.statement = run.now + 1, statements[event]
        run.processor = cores[event] * ROLES + s.roles[run.statement]
        s.clocks[run.processor, run.processor] = run.now
        v = operands[first[event] :]
        for action in range(s.first_action[run.statement], s.first_action[run.statement + 1]):
            a, run.action = s.actions[action], action
            if a.kind <= Kind.POP:
                _queue(s, a)
            elif a.kind <= Kind.PAD:
                _region(s, a, v)
            elif a.kind <= Kind.ADD:
                if v[a.condition]:
                    _touch(s, a, v)
            elif a.kind == Kind.BARRIER:
                _barrier(s, a.subject)
            elif a.kind in (Kind.SET, Kind.AWAIT):
                _semaphore(s, a, cores[event], _record(s))
            else:
                _transmit(s, a, v)
