"""Packets crossing the networks, one at a time from each port.

A packet waits in order at the port that holds its data: its writer's, or that of the bank or core that is read. When
it leaves, it books each link of its route in order, from when its head can get there: forwarding is cut-through, so
on an idle route it holds them all at once. A link cannot let go of a packet until the next has room for it, so
congestion spreads back along the route, and at last holds up the port. Writes all use one virtual channel, so they
have that room only at a bank. A DRAM bank is one more link, shared by all the networks.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.jit import inlined
from tilewright.mesh.sim.clock.agenda import NEVER, key_of, on_semaphore, on_traffic, schedule, wake
from tilewright.mesh.sim.clock.layout import READS, WINDOWS, WRITES, Code, Op, State


@inlined
def post(state: State, actor: int, source: int, target: int, size: int, value: int) -> None:
    """Queue a packet for the processor's present instruction. Its caller has counted it as waiting."""
    constants, run, processor = state.constants[0], state.run[0], state.processors[actor]
    index = run.spare
    packet = state.packets[index]
    # The spare packets are a list that ends in those never used, whose `next` is still zero.
    run.spare = packet.next if packet.next else index + 1
    packet.next, packet.processor, packet.pc = 0, actor, processor.pc
    packet.target, packet.bytes, packet.value = target, size, value
    packet.ready = processor.time + state.hops[processor.network, processor.endpoint, source] * constants.hop_cycles
    number = processor.network * constants.endpoints + source
    port = state.ports[number]
    if port.head:
        state.packets[port.tail].next = index
    else:
        port.head = index
        port.time = max(port.time, packet.ready)
        owner = len(state.processors) + number
        schedule(state.agenda, owner, key_of(owner, port.time))
    port.tail = index


@inlined
def transmit(state: State, code: Code, owner: int) -> None:
    """Send the first packet of the port that is actor `owner`."""
    constants, run = state.constants[0], state.run[0]
    number = owner - len(state.processors)
    port = state.ports[number]
    index, now = port.head, port.time
    packet = state.packets[index]
    actor, op = packet.processor, code.instructions[packet.pc].op
    processor = state.processors[actor]
    if (op == Op.WRITE or op == Op.SEND) and _gives_way(state, port, packet, processor):
        schedule(state.agenda, owner, key_of(owner, port.time))
        return
    if op >= Op.MULTICAST:
        done = _multicast(state, number, packet, code.instructions[packet.pc])
    else:
        source = number - processor.network * constants.endpoints
        done = _unicast(state, port, packet, processor.network, source, op == Op.READ)

    direction = READS if op == Op.READ else WRITES
    traffic = state.traffic[actor, direction]
    traffic.done = max(traffic.done, done)
    traffic.waiting -= 1
    if processor.awaits == on_traffic(actor) and (traffic.waiting == 0 or traffic.waiting == WINDOWS[direction] - 1):
        processor.time = max(processor.time, now)
        wake(state, processor.core, processor.awaits)

    port.head = packet.next
    packet.next, run.spare = run.spare, index
    if port.head:
        port.time = max(port.time, state.packets[port.head].ready)
    schedule(state.agenda, owner, key_of(owner, port.time) if port.head else NEVER)


@inlined
def _gives_way(state: State, port: Any, packet: Any, processor: Any) -> bool:
    """Whether a write lets the traffic now on its route go by before it books. If so, the port waits for that.

    A router takes its inputs in turn, so each busy link that a packet joins multiplies its wait. Near cores thus pull
    ahead of far ones, and soon stop writing to the same banks. The packet's `value` counts the times that it has lost.
    """
    network, source, turns, clear = processor.network, processor.endpoint, 1.0, port.time
    path, factor = state.paths[network, source, packet.target], 1 + state.constants[0].merge_penalty
    for step in range(state.hops[network, source, packet.target] + 2):
        free = state.links[np.uint64(path[np.uint64(step)])].free
        turns *= factor if free > port.time else 1.0
        clear = max(clear, free)
    if packet.value + 2 > turns:
        return False
    packet.value += 1
    port.time = clear
    return True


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
def _unicast(state: State, port: Any, packet: Any, network: int, source: int, is_read: bool) -> float:
    """Returns when the data of a read has arrived, or the acknowledgement of a write."""
    constants, now, target = state.constants[0], port.time, packet.target
    cycles = (packet.bytes + constants.header_bytes) * _byte_cycles(constants, network)
    hops = state.hops[network, source, target]
    latency = hops * constants.hop_cycles
    if is_read:
        latency += constants.read_cycles
    else:
        latency += constants.write_cycles + state.hops[network, target, source] * constants.hop_cycles
    banked = 0.0
    if max(source, target) >= constants.cores:
        bank = state.links[constants.links + max(source, target) - constants.cores]
        service = max(packet.bytes * constants.bank_cycles, constants.access_cycles)
        if bank.mark == is_read:
            bank.mark = not is_read
            service /= constants.turnaround_share
        banked = _occupy(bank, now, service)
        latency += constants.dram_cycles
        state.run[0].dram_bytes += packet.bytes
    path, stalled = state.paths[network, source, target], cycles if is_read else cycles / constants.stalled_share
    crossed = now + (stalled if packet.value else cycles)
    for step in range(hops + 2):
        link = state.links[np.uint64(path[np.uint64(step)])]
        link.busy += cycles
        link.free = crossed = max(crossed, link.free + (stalled if link.free > now else cycles))
    release, slack = (0.0, constants.buffer_cycles) if is_read else (banked - constants.buffer_cycles, 0.0)
    for step in range(hops + 1, -1, -1):
        link = state.links[np.uint64(path[np.uint64(step)])]
        link.free = release = max(link.free, release - slack)
    port.time = max(release, banked if is_read else 0.0)
    port.linked = 0
    return max(crossed, banked) + latency  # type: ignore[no-any-return]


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
    finish = port.time
    for place in range(port.tree_links):
        finish = max(finish, _occupy(state.links[tree[place]], port.time, cycles))
    for place in range(port.tree_links):
        link = state.links[tree[place]]
        link.free = max(link.free, finish - constants.buffer_cycles)
    port.time = finish

    trip = 0
    for y in range(instruction.e):
        for member in range(corner + y * constants.grid_x, corner + y * constants.grid_x + instruction.d):
            hops = state.hops[network, sender, member]
            trip = max(trip, hops + state.hops[network, member, sender])
            if member != sender and instruction.op == Op.MULTICAST_SEMAPHORE:
                core = member // constants.grid_x * constants.width + member % constants.grid_x
                deliver(state, core, instruction.a, packet.value, finish, hops)
    return finish + trip * constants.hop_cycles + constants.write_cycles  # type: ignore[no-any-return]


@inlined
def _grow_tree(state: State, number: int, network: int, sender: int, instruction: Any) -> None:
    """List the links of the routes to a rectangle's cores, each once."""
    port, run, grid_x = state.ports[number], state.run[0], state.constants[0].grid_x
    run.marks += 1
    port.tree_links = port.depth = 0
    for y in range(instruction.e):
        for member in range(port.corner + y * grid_x, port.corner + y * grid_x + instruction.d):
            hops = state.hops[network, sender, member]
            port.depth = max(port.depth, hops)
            for step in range(hops + 2 if member != sender else 0):
                link = state.paths[network, sender, member, step]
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
