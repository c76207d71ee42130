"""Stages memory through the scratchpad, as far out in the loop nest as each memory fits.

    for i < n: use(a[i])     =>     for s: dma a[s * t : s * t + t] into b; for i < t: use(b[i])

What fits nowhere, such as a large table indexed by data, stays in DRAM, and each access to it stalls the array.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from tilewright.cgra.loops.banks import Demand, Floor
from tilewright.cgra.loops.dependences import Site, sites
from tilewright.cgra.loops.nest import Access, Body, Buffer, Loop, Memory, Statement, Transfer, accesses, defined
from tilewright.cgra.loops.strips import strip_mine
from tilewright.cgra.loops.windows import Window, copied, windows
from tilewright.cgra.netlist import Netlist

_SHORTEST_STRIP = 4


@dataclass
class _Plan:
    floor: Floor
    staged: list[tuple[Window, Buffer]] = field(default_factory=list)
    left: int = 0
    """How many memories did not fit."""


def stage(body: Body, netlist: Netlist) -> Body:
    return _scope(body, (), Floor(netlist))


def _scope(body: Body, loops: tuple[Loop, ...], floor: Floor) -> Body:
    plan = _plan(body, loops, floor, share=1.0)
    if not plan.left:
        return _wrapped(plan, _moved(body, plan))
    plan = _plan(body, loops, floor, share=0.4)
    inner: list[Statement] = []
    for each in _moved(body, plan):
        if isinstance(each, Loop):
            inner += _scope((each,), loops, plan.floor) if len(body) > 1 else [_strips(each, loops, plan.floor)]
        else:
            inner.append(each)
    return _wrapped(plan, tuple(inner))


def _strips(loop: Loop, loops: tuple[Loop, ...], floor: Floor) -> Loop:
    """Take the longest strips of a loop for which the most fits."""
    options: list[tuple[Loop, _Plan]] = []
    length = 1 << (min(loop.trips.span[1] - 1, floor.free_bytes) if loop.trips else 0).bit_length() >> 1
    while length >= (_SHORTEST_STRIP if loop.is_innermost else 2) and not (options and not options[-1][1].left):
        outer = strip_mine(loop, length)
        options.append((outer, _plan(outer.body, (*loops, outer), floor, share=1.0)))
        length //= 2
    outer, plan = min(options, key=lambda option: option[1].left, default=(loop, _Plan(floor)))
    if plan.staged and (loop.is_innermost or not plan.left):
        return replace(outer, body=_wrapped(plan, _moved(outer.body, plan)))
    return loop if loop.is_innermost else replace(loop, body=_scope(loop.body, (*loops, loop), floor))


def _plan(body: Body, loops: tuple[Loop, ...], floor: Floor, share: float) -> _Plan:
    """Stage what fits. Memories that could be staged further in may take only a share of the free room."""
    by_memory: dict[Memory, list[Site]] = {}
    for site in sites(body, loops):
        if isinstance(site.access.space, Memory):
            by_memory.setdefault(site.access.space, []).append(site)
    varying, plan, allowance = frozenset(defined(body)), _Plan(floor.copy()), share * floor.free_bytes
    # What only the host reaches, once, is better left where it is.
    wanted = {memory: found for memory, found in by_memory.items() if any(site.loops != loops for site in found)}
    parts = {memory: windows(memory, found, varying) for memory, found in wanted.items()}
    sizes = {memory: sum(w.size for w in some) * memory.dtype.numpy.itemsize for memory, some in parts.items()}
    scattered = {memory for memory, some in parts.items() if any(window.everything for window in some)}
    for memory in sorted(parts, key=lambda m: (share < 1 and m not in scattered, sizes[m] if share < 1 else -sizes[m])):
        allowed = not loops if memory in scattered else sizes[memory] <= allowance
        copies = copied(memory, parts[memory], varying, min(floor.netlist.blocks.values()))
        roomy = len(copies) * sizes[memory] + sum(sizes.values()) <= floor.free_bytes
        if allowed and ((roomy and _place(plan, memory, copies)) or _place(plan, memory, parts[memory])):
            allowance -= sizes[memory] * (memory not in scattered)
        else:
            plan.left += 1
    return plan


def _place(plan: _Plan, memory: Memory, parts: list[Window]) -> bool:
    floor = plan.floor.copy()
    buffers = [floor.allocate(memory, window.size, _demand(window)) for window in parts]
    if all(buffers):
        plan.floor = floor
        plan.staged += [(window, buffer) for window, buffer in zip(parts, buffers, strict=True) if buffer]
    return all(buffers)


def _demand(window: Window) -> Demand:
    demand: dict[tuple[int, ...], float] = defaultdict(float)
    for site in window.sites:
        loop, weight = site.loops[-1] if site.loops else None, 1.0
        while loop and not loop.is_innermost:
            loop, weight = next((each for each in loop.body if isinstance(each, Loop)), None), 0.05
        if loop:
            demand[loop.name] += weight
    return demand


def _moved(body: Body, plan: _Plan) -> Body:
    moves: dict[Statement, Access] = {
        site.access: replace(site.access, space=buffer, offset=offset.value)
        for window, buffer in plan.staged
        for site, offset in zip(window.sites, window.offsets, strict=True)
    }

    def move(block: Body) -> Body:
        return tuple(replace(e, body=move(e.body)) if isinstance(e, Loop) else moves.get(e, e) for e in block)

    return move(body)


def _wrapped(plan: _Plan, body: Body) -> Body:
    before, after = [], []
    written = {access.space for access in accesses(body) if access.stores}
    for window, buffer in plan.staged:
        local = buffer.memory.temporary and len({site.access.stores for site in window.sites}) == 2
        direction = "claim" if local or window.overwritten else "in"
        before.append(Transfer(direction, buffer, window.start, window.rows, window.width, window.pitch, window.room))
        after += [replace(before[-1], direction="out")] * (buffer in written and not local)
    return (*before, *body, *after)
