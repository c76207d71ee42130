"""What the monitor knows about a run so far, as arrays that compiled code updates.

Time here is an event's place in the run, and never a cycle. Processor `p` is number `p % 3` of core `p // 3`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.machine.formats import TILE
from tilewright.mesh.check.actions import Script
from tilewright.mesh.program import MeshProgram, Role

ROLES = len(Role)
NEVER = np.iinfo(np.int32).max
_SMALL_POOL = 1 << 18
EMPTY, READY = 0, 1
"""The first two operations, which are complete from the start. A tile that names `EMPTY` was never produced."""


def _record(names: str, dtype: type = np.int32) -> np.dtype[np.void]:
    return np.dtype([(name, dtype) for name in names.split()])


OPERATION = _record("owner statement issued done previous multicast")
"""Something that a processor did or started. `previous` links the unfinished ones of a stream."""
BUFFER = _record("tiles slots first_tile first_slot scratch retained")
QUEUE = _record("back front full producer reserved awaited draining")
"""`reserved` and `awaited` are the times at which the slots now held were taken, or 0. `draining` reads the front."""
SEMAPHORE = _record("value local awaited remote flagged outgoing")
"""The core's own last set or wait, the last change from afar that no wait has seen, and its last multicast."""
TENSOR = _record("pages columns first_page", np.int64)
"""`first_page` is -1 for a tensor that nothing writes, whose accesses cannot race."""
ACCESS = _record("page operation mask writes next")
"""A transfer of some elements of a page. Mask 0 is the whole page. An access that is dropped gets page -1."""
RUN = _record(
    "width height now processor statement action operations accesses masks shared fault subject number cause", np.int64
)
"""The current event, how much of each pool is used, whether two cores wrote one element, and a fault's particulars."""


class State(NamedTuple):
    run: Array
    actions: Array
    first_action: Array
    edges: Array
    roles: Array
    """The processor, within its core, that runs each statement."""
    buffers: Array
    tensors: Array
    clocks: Array
    """`clocks[p, q]` is the time of the last event of `q` that happens before the next event of `p`."""
    slot_clocks: Array
    """For each slot, the clock of its last push or pop."""
    semaphore_clocks: Array
    landed: Array
    """`p` knows that the multicasts from `q` to its core before time `landed[p, q]` have landed."""
    unfinished: Array
    """By processor and stream, the last operation since the stream's barrier."""
    queues: Array
    semaphores: Array
    tiles: Array
    """For each tile, the operation that last wrote it."""
    sending: Array
    """For each slot, the last multicast that read it."""
    pages: Array
    """The first of each page's accesses."""
    operations: Array
    accesses: Array
    masks: Array
    """For each row of a cut tile, the first column of its elements and the one past the last."""


def initial(program: MeshProgram, script: Script) -> State:
    width, height = program.cores
    cores = width * height
    buffers = np.zeros(max((buffer.index + 1 for buffer in program.buffers), default=0), BUFFER)
    tiles = slots = pages = 0
    for buffer in program.buffers:
        shape = (buffer.tiles * buffer.slots, 1) if buffer.scratch else (buffer.tiles, buffer.slots)
        buffers[buffer.index] = (*shape, tiles, slots, buffer.scratch, buffer.retained)
        tiles, slots = tiles + cores * buffer.tiles * buffer.slots, slots + cores * shape[1]
    tensors = np.zeros(len(program.tensors), TENSOR)
    for index, tensor in enumerate(program.tensors):
        tensors[index] = tensor.pages, tensor.page_grid[1], pages if tensor.memory.written else -1
        pages += tensor.pages * tensor.memory.written
    run = np.zeros(1, RUN)
    run[["width", "height", "operations", "accesses", "masks"]] = width, height, READY + 1, 1, 1
    processors, order = cores * ROLES, list(Role)
    return State(
        run=run,
        actions=script.actions,
        first_action=script.first,
        edges=script.edges,
        roles=np.array([order.index(role) for role, _ in program.statements], np.int32),
        buffers=buffers,
        tensors=tensors,
        clocks=np.zeros((processors, processors), np.int32),
        slot_clocks=np.zeros((slots, processors), np.int32),
        semaphore_clocks=np.zeros((cores, program.semaphores, processors), np.int32),
        landed=np.zeros((processors, processors), np.int32),
        unfinished=np.zeros((processors, 2), np.int32),
        queues=np.zeros((cores, len(buffers)), QUEUE),
        semaphores=np.zeros((cores, program.semaphores), SEMAPHORE),
        tiles=np.zeros(tiles, np.int32),
        sending=np.zeros(slots, np.int32),
        pages=np.zeros(pages, np.int32),
        operations=np.zeros(READY + 1, OPERATION),
        accesses=np.zeros(1, ACCESS),
        masks=np.array([[(0, TILE)] * TILE], np.int8),
    )


def with_room(state: State, operations: int, accesses: int) -> State:
    """The state with room for so many more operations and accesses, each access with a mask of its own."""
    run = state.run[0]
    if run["operations"] + operations > len(state.operations) > _SMALL_POOL:
        _forget_operations(state)
        operations += int(run["operations"]) + len(state.tiles) // 8  # So that the next time is not soon.

    def grown(pool: Array, used: int, more: int) -> Array:
        if used + more <= len(pool):
            return pool
        larger = np.zeros((2 * (used + more), *pool.shape[1:]), pool.dtype)
        larger[:used] = pool[:used]
        return larger

    return state._replace(
        operations=grown(state.operations, run["operations"], operations),
        accesses=grown(state.accesses, run["accesses"], accesses),
        masks=grown(state.masks, run["masks"], accesses),
    )


def _forget_operations(state: State) -> None:
    """Renumber the operations that are unfinished or still named, so that memory does not grow with the run."""
    run = state.run[0]
    operations = state.operations[: run["operations"]]
    names = [state.tiles, state.sending, state.unfinished, state.queues["draining"]]
    names += [state.accesses["operation"][: run["accesses"]]]
    names += [state.semaphores[field] for field in ("local", "remote", "outgoing")]
    live = operations["done"] == NEVER
    live[[EMPTY, READY]] = True
    for name in names:
        live[name] = True
    renumbered = np.cumsum(live, dtype=np.int32) - 1
    kept = operations[live]
    for name in (*names, kept["previous"]):
        name[...] = renumbered[name]
    operations[: len(kept)] = kept
    run["operations"] = len(kept)
