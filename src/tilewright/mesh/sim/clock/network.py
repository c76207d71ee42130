"""Packets crossing the networks, one at a time from each port.

A packet waits in order at the port that holds its data: its writer's, or that of the bank or core that is read. Once it
holds a channel on each link of its route, it books its time on them all: forwarding is cut-through, and the channels of
a link share its rate. A DRAM bank is one more link, shared by all the networks.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.jit import inlined
from tilewright.mesh.sim.clock import channels, requests
from tilewright.mesh.sim.clock.agenda import NEVER, key_of, on_semaphore, on_traffic, partner, schedule, wake
from tilewright.mesh.sim.clock.layout import READS, WINDOWS, WRITES, Code, Op, State


@inlined
def post(state: State, actor: int, network: int, other: int, size: int, value: int, is_read: bool) -> None:
    """Start a packet for the processor's present instruction. Its caller has counted it as waiting."""
    constants, run, processor = state.constants[0], state.run[0], state.processors[actor]
    source, target = (other, processor.endpoint) if is_read else (processor.endpoint, other)
    index = run.spare
    packet = state.packets[index]
    # The spare packets are a list that ends in those never used, whose `next` is still zero.
    run.spare = packet.next if packet.next else index + 1
    packet.next, packet.processor, packet.pc = 0, actor, processor.pc
    packet.port, packet.target = network * constants.endpoints + source, target
    packet.bytes, packet.value = size, value
    packet.ready = processor.time + state.hops[network, processor.endpoint, source] * constants.hop_cycles
    if is_read:
        packet.route = packet.place = channels.route_of(state, network, target, source)
        requests.send(state, index)
    else:
        requests.enqueue(state, index)


@inlined
def transmit(state: State, code: Code, owner: int) -> None:
    """Send the first packet of the port that is actor `owner`, unless it has to wait for a channel."""
    constants, run, number = state.constants[0], state.run[0], owner - len(state.processors)
    port = state.ports[number]
    index, now = port.head, port.time
    packet = state.packets[index]
    actor, op = packet.processor, code.instructions[packet.pc].op
    processor, direction = state.processors[actor], READS if op == Op.READ else WRITES
    if op >= Op.MULTICAST:
        done = _multicast(state, number, packet, code.instructions[packet.pc])
    else:
        done = _unicast(state, owner, port, packet, number // constants.endpoints, direction)
        if done < 0:
            return

    traffic = state.traffic[actor, direction]
    traffic.done = max(traffic.done, done)
    traffic.waiting -= 1
    if processor.awaits == on_traffic(actor) and (traffic.waiting == 0 or traffic.waiting == WINDOWS[direction] - 1):
        processor.time = max(processor.time, now)
        wake(state, processor.core, processor.awaits)
    other = state.processors[partner(actor)]
    if constants.shared and traffic.waiting == 0 and other.awaits == on_traffic(actor):
        other.time = max(other.time, now)
        wake(state, processor.core, other.awaits)

    port.head = packet.next
    packet.next, run.spare = run.spare, index
    if port.head:
        port.time = max(port.time, state.packets[port.head].ready)
    schedule(state.agenda, owner, key_of(owner, port.time) if port.head else NEVER)
    if op == Op.READ:
        requests.served(state, number, now)


@inlined
def _byte_cycles(constants: Any, network: int) -> Any:
    """Only the first network and the last carry anything."""
    return constants.last_link_cycles if network else constants.link_cycles


@inlined
def _occupy(link: Any, now: float, cycles: float) -> float:
    link.busy += cycles
    link.free = max(link.free, now) + cycles
    return link.free  # type: ignore[no-any-return]


@inlined
def _access(state: State, endpoint: int, size: int, direction: int, now: float) -> float:
    """When a bank will have read or written a packet's bytes."""
    constants = state.constants[0]
    bank = state.links[constants.links + endpoint - constants.cores]
    service = max(size * constants.bank_cycles, constants.access_cycles if direction == READS else 0.0)
    if bank.mark != direction:
        bank.mark = direction
        service /= constants.turnaround_share
    state.run[0].dram_bytes += size
    return _occupy(bank, now, service)


@inlined
def _unicast(state: State, owner: int, port: Any, packet: Any, network: int, direction: int) -> float:
    """Returns when the data of a read has arrived, or the acknowledgement of a write. -1: it has not left yet."""
    constants, now, target = state.constants[0], port.time, packet.target
    source = packet.port - network * constants.endpoints
    hops, route = state.hops[network, source, target], channels.route_of(state, network, source, target)
    if source >= constants.cores and not port.held:  # The bank reads while the reply waits for its channels.
        port.fetched = _access(state, source, packet.bytes, READS, now)
    if not channels.acquire(state, owner, port, direction, route, hops + 2):
        return -1.0
    cycles, crossed = (packet.bytes + constants.header_bytes) * _byte_cycles(constants, network), now
    for step in range(hops + 2):
        crossed = max(crossed, _occupy(state.links[state.lanes[np.uint64(route + step)] >> np.uint64(1)], now, cycles))
    stored = _access(state, target, packet.bytes, WRITES, now) if target >= constants.cores else 0.0
    left = max(crossed, stored - constants.queue_bytes * constants.bank_cycles)
    channels.release(state, direction, route, hops + 2, left)
    port.time, port.linked = max(left, port.fetched), 0

    if direction == READS:
        latency = constants.read_cycles + (source >= constants.cores) * constants.dram_read_cycles
    else:
        latency = constants.write_cycles + (target >= constants.cores) * constants.dram_write_cycles
        hops += state.hops[network, target, source]
    return max(port.time, stored) + hops * constants.hop_cycles + latency  # type: ignore[no-any-return]


@inlined
def _multicast(state: State, number: int, packet: Any, instruction: Any) -> float:
    """Returns when the last acknowledgement has arrived.

    The sender first reserves its whole tree, by a round trip to the furthest core. A linked multicast keeps the
    reservation for what follows it, and a semaphore's multicast gives it up.
    """
    constants, port, processor = state.constants[0], state.ports[number], state.processors[packet.processor]
    network, sender, corner = processor.network, processor.endpoint, packet.target
    tree, shape = state.trees[number], instruction.d * constants.cores + instruction.e
    if port.tree != shape or port.corner != corner:
        port.tree, port.corner, port.linked = shape, corner, 0
        _grow_tree(state, number, network, sender, instruction)
    # Each receiver acknowledges each packet, and the sender takes in one acknowledgement a cycle.
    cycles = (packet.bytes + constants.header_bytes) * _byte_cycles(constants, network)
    cycles = max(cycles, instruction.d * instruction.e - 1)
    if not port.linked:
        cycles += 2 * port.depth * constants.hop_cycles
    port.linked = constants.linked_multicast and instruction.op == Op.MULTICAST
    first, finish = np.inf, port.time
    for place in range(port.tree_links):
        crossed = _occupy(state.links[tree[place]], port.time, cycles)
        first, finish = min(first, crossed), max(finish, crossed)
    for place in range(port.tree_links if first < finish - constants.buffer_cycles else 0):
        link = state.links[tree[place]]
        link.free = max(link.free, finish - constants.buffer_cycles)
    port.time = finish
    for y in range(instruction.e if instruction.op == Op.MULTICAST_SEMAPHORE else 0):
        first_core = (corner // constants.grid_x + y) * constants.width + corner % constants.grid_x
        for x in range(instruction.d):
            member = corner + y * constants.grid_x + x
            if member != sender:
                deliver(state, first_core + x, instruction.a, packet.value, finish, state.hops[network, sender, member])
    return finish + port.trip * constants.hop_cycles + constants.write_cycles  # type: ignore[no-any-return]


@inlined
def _grow_tree(state: State, number: int, network: int, sender: int, instruction: Any) -> None:
    """List the links of the routes to a rectangle's cores, each once."""
    port, run, grid_x = state.ports[number], state.run[0], state.constants[0].grid_x
    run.marks += 1
    port.tree_links = port.depth = port.trip = 0
    for y in range(instruction.e):
        for member in range(port.corner + y * grid_x, port.corner + y * grid_x + instruction.d):
            hops = state.hops[network, sender, member]
            port.depth, port.trip = max(port.depth, hops), max(port.trip, hops + state.hops[network, member, sender])
            route = channels.route_of(state, network, sender, member)
            for step in range(hops + 2 if member != sender else 0):
                link = np.int64(state.lanes[route + step]) // 2
                if state.links[link].mark != run.marks:
                    state.links[link].mark = run.marks
                    state.trees[number, port.tree_links] = link
                    port.tree_links += 1


@inlined
def deliver(state: State, core: int, index: int, value: int, sent: float, hops: int) -> None:
    """Give another core's semaphore a value now, which that core cannot see before the packet has arrived."""
    constants, semaphore = state.constants[0], state.semaphores[core, index]
    semaphore.value = value
    semaphore.time = max(semaphore.time, sent + hops * constants.hop_cycles + constants.write_cycles / 2)
    wake(state, core, on_semaphore(index))
