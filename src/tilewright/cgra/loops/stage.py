"""Stages memory through the scratchpad, as far out in the loop nest as each memory fits.

    for i < n: use(a[i])     =>     for s: dma a[s * t : s * t + t] into b; for i < t: use(b[i])

What fits nowhere, such as a large table indexed by data, stays in DRAM, and each access to it stalls the array.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from tilewright.cgra.loops.banks import Floor
from tilewright.cgra.loops.dependences import Site, sites
from tilewright.cgra.loops.flow import alternated, alternating, half_size, half_start, without_repeats
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import (
    Access,
    Body,
    Buffer,
    Loop,
    Memory,
    Space,
    Statement,
    Transfer,
    accesses,
    defined,
    statements,
    with_accesses,
)
from tilewright.cgra.loops.partitions import demand_of, in_rows, partitioned
from tilewright.cgra.loops.strips import strip_mine
from tilewright.cgra.loops.values import Value
from tilewright.cgra.loops.windows import Window, copied, windows
from tilewright.cgra.netlist import Netlist

_SHORTEST_STRIP = 4


@dataclass
class _Plan:
    floor: Floor
    streamed: Loop | None = None
    """The loop whose trips take turns in ping-pong buffers."""
    staged: list[tuple[Window, Buffer]] = field(default_factory=list)
    doubled: set[Buffer] = field(default_factory=set)
    left: int = 0
    """How many memories did not fit."""


def stage(body: Body, netlist: Netlist, *, flows: bool, shared: Set[Space] = frozenset()) -> Body:
    """`shared` are the memories that the rest of the program uses."""
    private = Counter(a.space for a in accesses(body) if isinstance(a.space, Memory) and a.space.internal)
    stager = _Stager(flows, {memory: n for memory, n in private.items() if memory not in shared})
    return stager.scope(body, (), Floor(netlist))


@dataclass
class _Stager:
    flows: bool
    private: dict[Space, int]
    """How many accesses there are to each memory whose contents matter nowhere else."""

    def scope(self, body: Body, loops: tuple[Loop, ...], floor: Floor) -> Body:
        if tile := _tile_of(body):
            return self.inside(tile, loops, floor)
        plan = _plan(body, loops, floor, share=1.0)
        if not plan.left:
            return self.wrapped(plan, _moved(body, plan), loops)
        plan = _plan(body, loops, floor, share=0.4)
        inner: list[Statement] = []
        for each in _moved(body, plan):
            if isinstance(each, Loop):
                inner += (
                    self.scope((each,), loops, plan.floor) if len(body) > 1 else self.strips(each, loops, plan.floor)
                )
            else:
                inner.append(each)
        return self.wrapped(plan, tuple(inner), loops)

    def inside(self, loop: Loop, loops: tuple[Loop, ...], floor: Floor) -> Body:
        """Stage within each trip. What does not fit in a tile is left in DRAM, for the search to try another."""
        for streams in () if _tile_of(loop.body) else [True] * self.flows + [False] * loop.is_tile:
            plan = _plan(loop.body, (*loops, loop), floor, share=1.0, streamed=loop if streams else None)
            if not plan.left or not streams:
                return self.around(loop, loops, plan)
        loop = replace(loop, body=self.scope(loop.body, (*loops, loop), floor))
        alone = sum(not isinstance(each, Transfer) for each in loop.body) == 1
        return without_repeats(loop) if self.flows and alone and loop.is_tile else (loop,)

    def strips(self, loop: Loop, loops: tuple[Loop, ...], floor: Floor) -> Body:
        """Take the longest strips of a loop for which the most fits."""
        options: list[tuple[Loop, _Plan]] = []
        for streams in (True, False)[not self.flows :]:
            length = 1 << (min(loop.trips.span[1] - 1, floor.free_bytes) if loop.trips else 0).bit_length() >> 1
            while length >= (_SHORTEST_STRIP if loop.is_innermost else 2) and not (options and not options[-1][1].left):
                outer = strip_mine(loop, length)
                options.append((outer, _plan(outer.body, (*loops, outer), floor, 1.0, outer if streams else None)))
                length //= 2
        outer, plan = min(options, key=lambda option: option[1].left, default=(loop, _Plan(floor)))
        if plan.staged and (loop.is_innermost or not plan.left):
            return self.around(outer, loops, plan)
        return (loop,) if loop.is_innermost else self.inside(loop, loops, floor)

    def around(self, loop: Loop, loops: tuple[Loop, ...], plan: _Plan) -> Body:
        """The loop, with a plan for its body."""
        loop = replace(loop, body=self.wrapped(plan, _moved(loop.body, plan), (*loops, loop)))
        done: list[Statement] = []
        for each in without_repeats(loop) if self.flows else (loop,):
            done += alternated(each, plan.doubled) if isinstance(each, Loop) and plan.doubled else [each]
        return tuple(done)

    def wrapped(self, plan: _Plan, body: Body, loops: tuple[Loop, ...]) -> Body:
        before, after = [], []
        for window, buffer in plan.staged:
            local = buffer.memory.temporary and len({site.access.stores for site in window.sites}) == 2
            local |= not loops and self.private.get(buffer.memory) == len(window.sites)
            direction = "claim" if local or window.overwritten else "in"
            shape = window.start, window.rows, window.width, window.pitch, window.room
            before.append(Transfer(direction, buffer, *shape))
            after += [replace(before[-1], direction="out")] * (window.is_written and not local)
        return (*before, *body, *after)


def _tile_of(body: Body) -> Loop | None:
    return body[0] if len(body) == 1 and isinstance(body[0], Loop) and body[0].is_tile else None


def _plan(body: Body, loops: tuple[Loop, ...], floor: Floor, share: float, streamed: Loop | None = None) -> _Plan:
    """Stage what fits. Memories that could be staged further in may take only a share of the free room."""
    by_memory: dict[Memory, list[Site]] = {}
    for site in sites(body, loops):
        if isinstance(site.access.space, Memory):
            by_memory.setdefault(site.access.space, []).append(site)
    varying, plan, allowance = frozenset(defined(body)), _Plan(floor.copy(), streamed), share * floor.free_bytes
    # What only the host reaches, once, is better left where it is.
    wanted = {memory: found for memory, found in by_memory.items() if any(site.loops != loops for site in found)}
    parts = {memory: windows(memory, found, varying) for memory, found in wanted.items()}
    sizes = {memory: _bytes(memory, some) for memory, some in parts.items()}
    scattered = {memory for memory, some in parts.items() if any(window.everything for window in some)}
    aimed = any(isinstance(each, Loop) and each.aim for each in statements(body))
    order = sorted(parts, key=lambda m: (share < 1 and m not in scattered, sizes[m] if share < 1 else -sizes[m]))
    if aimed and share == 1:  # What only the host reads goes in the gaps.
        order.sort(key=lambda memory: not demand_of(wanted[memory]))
    for memory in order:
        if not (not loops if memory in scattered else sizes[memory] <= allowance):
            plan.left += 1
            continue
        room = floor.free_bytes - sum(sizes.values())
        layouts = _spreads(memory, parts[memory], varying, room, floor.netlist, aimed=aimed)
        if any(_place(plan, memory, layout) for layout in layouts):
            allowance -= sizes[memory] * (memory not in scattered)
        else:
            plan.left += 1
    return plan


def _spreads(
    memory: Memory, parts: list[Window], varying: Set[Value], room: int, netlist: Netlist, *, aimed: bool
) -> Iterator[list[Window]]:
    """The ways to lay a memory's windows over buffers, from the one with most ports. `room` is the bytes to spare."""
    most, size, scratchpad = min(netlist.blocks.values()), _bytes(memory, parts), netlist.fabric.scratchpad
    if not aimed:
        copies = copied(memory, parts, varying, most)
        yield from [copies] * (len(copies) * size <= room)
        yield parts
        return
    rows = [each for whole in parts for each in in_rows(memory, whole, varying)] if room >= 0 else parts
    if room >= 0 and all(_bytes(memory, [each]) <= scratchpad.reach * scratchpad.bank_bytes for each in rows):
        spread = [each for whole in parts for each in partitioned(memory, whole, varying, most)]
        yield from [spread] * (_bytes(memory, spread) - size <= room)
    yield from (parts, rows)


def _bytes(memory: Memory, parts: Sequence[Window]) -> int:
    return sum(window.size for window in parts) * memory.dtype.numpy.itemsize


def _place(plan: _Plan, memory: Memory, parts: list[Window]) -> bool:
    floor, staged, doubled = plan.floor.copy(), [], set[Buffer]()
    pairs = alternating(parts, plan.streamed) if plan.streamed and not memory.temporary else [False] * len(parts)
    for window, doubles in zip(parts, pairs, strict=True):
        buffer = floor.allocate(memory, 2 * half_size(window) if doubles else window.size, demand_of(window.sites))
        if buffer is None:
            return False
        staged.append((window, buffer))
        doubled |= {buffer} if doubles else set()
    plan.floor, plan.staged, plan.doubled = floor, plan.staged + staged, plan.doubled | doubled
    return True


def _moved(body: Body, plan: _Plan) -> Body:
    moves: dict[Statement, Access] = {}
    for window, buffer in plan.staged:
        doubled = plan.streamed if buffer in plan.doubled else None
        half = linear(half_start(doubled.counter, buffer.size // 2)) if doubled else Linear()
        for site, offset in zip(window.sites, window.offsets, strict=True):
            moves[site.access] = replace(site.access, space=buffer, offset=(offset + half).value)
    return with_accesses(body, moves)
