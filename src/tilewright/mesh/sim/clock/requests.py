"""How packets get to the port that will send their data.

A port takes only a few read requests at once. The rest wait in the routers on the way, in one buffer for each lane of
each link, and hold up whatever is behind them, even if that is bound for an idle port. A full buffer admits the buffers
that feed it in turn. So a busy bank slows the reads of other banks, and serves near cores faster than far ones.

A request moves at once as far as it can, so the head of every buffer is waiting for room in another.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.jit import inlined
from tilewright.mesh.sim.clock.agenda import key_of, on_traffic, schedule, wake
from tilewright.mesh.sim.clock.layout import READS, State


@inlined
def enqueue(state: State, index: int) -> None:
    """Put a packet last at its port."""
    packet = state.packets[index]
    port = state.ports[packet.port]
    if port.head:
        state.packets[port.tail].next = index
    else:
        port.head = index
        port.time = max(port.time, packet.ready)
        owner = len(state.processors) + packet.port
        schedule(state.agenda, owner, key_of(owner, port.time))
    port.tail = index


@inlined
def send(state: State, index: int) -> None:
    """Start a request from its core. It need not look at each router while they are all empty."""
    packet = state.packets[index]
    if not state.run[0].buffered and not _is_closed(state.buffers[2 * state.constants[0].links + packet.port]):
        _accept(state, index)
    elif not _forward(state, index, False):
        state.traffic[packet.processor, READS].unsent += 1


@inlined
def _accept(state: State, index: int) -> None:
    state.buffers[2 * state.constants[0].links + state.packets[index].port].count += 1
    enqueue(state, index)


@inlined
def _forward(state: State, index: int, is_admitted: bool) -> bool:
    """Move a request on from the lane at its `place`, which it has just entered or `is_admitted` to leave.

    Returns whether it has left that lane.
    """
    packet, end = state.packets[index], 2 * state.constants[0].links
    packet.next = 0
    start = place = packet.place
    while True:
        lane = state.lanes[np.uint64(place)]
        buffer, ahead = state.buffers[lane], _ahead(state, packet, place)
        if not is_admitted and (buffer.count or _is_closed(state.buffers[np.uint64(ahead)])):
            break
        if ahead >= end:
            _accept(state, index)
            return True
        place, is_admitted = place + 1, False
    packet.place = place
    if buffer.count:
        state.packets[buffer.tail].next = index
    else:
        buffer.head = index
        _wait(state, lane, ahead)
    buffer.tail = index
    buffer.count += 1
    state.run[0].buffered += 1
    return bool(place != start)


@inlined
def served(state: State, port: int, now: float) -> None:
    """Fill the room that a port has made by answering a request, and then the room that this makes, depth first."""
    root = at = 2 * state.constants[0].links + port
    state.buffers[at].count -= 1
    while True:
        buffer = state.buffers[at]
        if buffer.first and buffer.count < buffer.slots:
            feeder = state.buffers[buffer.first - 1]
            feeder.toward, at = at, buffer.first - 1
            buffer.first = feeder.behind
            _drain(state, at, now)
        elif at == root:
            return
        else:
            at = buffer.toward


@inlined
def _drain(state: State, lane: int, now: float) -> None:
    """Let out a buffer's head, whose turn has come, and those after it that can go too."""
    buffer = state.buffers[lane]
    while True:
        index = buffer.head
        packet = state.packets[index]
        buffer.head, packet.ready = packet.next, max(packet.ready, now)
        buffer.count -= 1
        state.run[0].buffered -= 1
        if packet.place == packet.route:
            _leave_core(state, packet.processor, now)
        _forward(state, index, True)
        if not buffer.count:
            return
        packet = state.packets[buffer.head]
        ahead = _ahead(state, packet, packet.place)
        if _is_closed(state.buffers[ahead]):
            _wait(state, lane, ahead)
            return


@inlined
def _leave_core(state: State, actor: int, now: float) -> None:
    processor, traffic = state.processors[actor], state.traffic[actor, READS]
    if processor.awaits == on_traffic(actor) and traffic.unsent == state.constants[0].router_requests:
        processor.time = max(processor.time, now)
        wake(state, processor.core, processor.awaits)
    traffic.unsent -= 1


@inlined
def _ahead(state: State, packet: Any, place: int) -> int:
    """The buffer that follows a place on a request's route. The ports' own are numbered after the lanes'."""
    lane: Any = np.int64(state.lanes[np.uint64(place + 1)])
    return lane + packet.port if lane == 2 * state.constants[0].links else lane  # type: ignore[no-any-return]


@inlined
def _is_closed(buffer: Any) -> bool:
    return bool(buffer.count >= buffer.slots or buffer.first)


@inlined
def _wait(state: State, lane: int, ahead: int) -> None:
    buffer = state.buffers[ahead]
    state.buffers[lane].behind = 0
    if buffer.first:
        state.buffers[buffer.last].behind = lane + 1
    else:
        buffer.first = lane + 1
    buffer.last = lane
