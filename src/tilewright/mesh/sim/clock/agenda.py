"""Who acts next: a tournament tree over the processors and then the ports, each of which has one next time.

A key holds the time, in eighths of a cycle, above the actor's number. Node 1 is the least key.
"""

from __future__ import annotations

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.jit import inlined
from tilewright.mesh.sim.clock.layout import State

ACTOR_BITS = 14
NEVER = 2**63 - 1
HORIZON = float(2 ** (59 - ACTOR_BITS))
"""Later times are not told apart."""
ROLES = 3


def first_agenda(processors: int, ports: int) -> Array:
    """Every processor is due at once, and no port has anything to send."""
    assert processors + ports <= 1 << ACTOR_BITS
    leaves = np.full(1 << (processors + ports - 1).bit_length(), NEVER)
    leaves[:processors] = np.arange(processors)
    levels = [leaves]
    while len(levels[-1]) > 1:
        levels.append(np.minimum(levels[-1][::2], levels[-1][1::2]))
    return np.concatenate([[NEVER], *reversed(levels)])


@inlined
def key_of(actor: int, time: float) -> int:
    return int(min(time, HORIZON) * 8) << ACTOR_BITS | actor


@inlined
def schedule(agenda: Array, actor: int, key: int) -> None:
    node = np.uint64(len(agenda) // 2 + actor)
    one = np.uint64(1)
    agenda[node] = key
    while node > one:
        key = min(key, agenda[node ^ one])
        node >>= one
        agenda[node] = key


@inlined
def wake(state: State, core: int, reason: int) -> None:
    """Let the processors of a core that are blocked for this reason try again."""
    for actor in range(ROLES * core, ROLES * core + ROLES):
        processor = state.processors[actor]
        if processor.awaits == reason:
            processor.awaits = -1
            schedule(state.agenda, actor, key_of(actor, processor.time))


@inlined
def partner(actor: int) -> int:
    """A core's writer for its reader, and the other way round."""
    return actor + ROLES - 1 - 2 * (actor % ROLES)


# Reasons to be blocked.


@inlined
def on_queue(buffer: int) -> int:
    return 3 * buffer


@inlined
def on_semaphore(semaphore: int) -> int:
    return 3 * semaphore + 1


@inlined
def on_traffic(actor: int) -> int:
    return 3 * actor + 2
