"""Virtual channels, one of which a packet must hold on every link of its route before its data can cross.

The head takes them in order. Where it finds none it waits its turn, and keeps those that it has, so congestion spreads
back along the route. Each router thus serves its inputs alternately, and a sender's share halves wherever its traffic
merges with another's. Writes have one channel on a link, and the replies to reads have their own.

A link has two *lanes* of channels. A packet changes lane at its ring's dateline, so that no wait can be circular.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined
from tilewright.machine.routing import Link, Routes
from tilewright.mesh.sim.clock import layout
from tilewright.mesh.sim.clock.agenda import NEVER, key_of, schedule
from tilewright.mesh.sim.clock.layout import State

HELD = np.inf
"""When a channel will be free, while its holder does not know that yet."""


@lru_cache(maxsize=16)
def lanes(tables: Routes) -> Array:
    """`Routes.paths` with `2 * link + lane` for each link. At least one `2 * Routes.links` follows every route."""
    network, y, x, kind = np.indices((len(tables.networks), *tables.size[::-1], len(Link))).reshape(4, -1)
    forward = np.array([way.step > 0 for way in tables.networks])[network]
    paths = np.pad(tables.paths.astype(np.uint16), [(0, 0)] * 3 + [(0, 1)], constant_values=tables.links)
    numbers = 2 * paths
    for ring, place, size in zip((Link.X, Link.Y), (x, y), tables.size, strict=True):
        on_ring, wraps = np.append(kind == ring, False), np.append(place == forward * (size - 1), False)
        numbers += np.logical_or.accumulate((on_ring & wraps)[paths], axis=-1) & on_ring[paths]
    return numbers.ravel()


def idle_channels(links: int, reply_channels: int) -> Array:
    channels = np.zeros((len(layout.WINDOWS), 2 * links), layout.CHANNELS)
    channels["late"][layout.WRITES] = HELD
    channels["late"][layout.READS] = 0 if reply_channels > 1 else HELD
    return channels


@inlined
def route_of(state: State, network: int, source: int, target: int) -> int:
    """Where in `State.lanes` a route begins."""
    constants = state.constants[0]
    return ((network * constants.endpoints + source) * constants.endpoints + target) * constants.route_length  # type: ignore[no-any-return]


@inlined
def acquire(state: State, owner: int, port: Any, direction: int, route: int, length: int) -> bool:
    """Take what the port's packet lacks of its route's channels. If it must wait for one, its next turn is arranged."""
    row = state.channels[direction]
    for step in range(port.held, length):
        channels = row[state.lanes[np.uint64(route + step)]]
        free = channels.early
        channels.early, channels.late = channels.late, HELD
        if free > port.time:
            port.held = step + 1
            if free < HELD:
                port.time = free
            else:
                port.behind = 0
                if channels.first:
                    state.ports[channels.last - len(state.processors)].behind = owner
                else:
                    channels.first = owner
                channels.last = owner
            schedule(state.agenda, owner, key_of(owner, free) if free < HELD else NEVER)
            return False
    port.held = 0
    return True


@inlined
def release(state: State, direction: int, route: int, length: int, time: float) -> None:
    """Give up a route's channels as from `time`, each to the port that has waited longest for it."""
    row = state.channels[direction]
    for step in range(length):
        channels = row[state.lanes[np.uint64(route + step)]]
        owner = channels.first
        if owner:
            port = state.ports[owner - len(state.processors)]
            channels.first = port.behind
            port.time = max(port.time, time)
            schedule(state.agenda, owner, key_of(owner, port.time))
        else:
            channels.late = max(channels.early, time)
            channels.early = min(channels.early, time)
