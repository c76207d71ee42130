"""Spreads a window over several buffers, since one lies in one group of banks and an unrolled loop asks for more.

    a[4 * i + 0, j] ... a[4 * i + 3, j]     =>     a0[i, j] ... a3[i, j], which DMA gathers from every fourth row

Accesses that cannot be parted that way get copies, unless a store feeds them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from itertools import combinations
from math import ceil

from tilewright.cgra.loops.banks import Demand
from tilewright.cgra.loops.dependences import Site
from tilewright.cgra.loops.linear import linear
from tilewright.cgra.loops.nest import Loop, Memory
from tilewright.cgra.loops.values import Value
from tilewright.cgra.loops.windows import Window, feeds, window_of

ROW_BYTES = 64
"""Accesses that are nearer than this stay together, or DMA would waste most of each burst."""
_MOST_GROWTH = 1.6
_MOST_ROWS = 16
_RARE = 0.05


def demand_of(found: Sequence[Site]) -> Demand:
    """Accesses just outside an innermost loop count a little, and take an I/O block if they may join it."""
    traffic: dict[Loop, float] = defaultdict(float)
    blocks: dict[Loop, float] = defaultdict(float)
    written = any(site.access.stores for site in found)
    for site in found:
        loop, depth = site.loops[-1] if site.loops else None, 0
        while loop and not loop.is_innermost:
            loop, depth = next((each for each in loop.body if isinstance(each, Loop)), None), depth + 1
        if loop and (not loop.aim or depth <= (loop.aim.joins + written) // 2):
            traffic[loop] += _RARE if depth else 1
            blocks[loop] += 1
    return {
        loop.name: (count / loop.aim.ii, blocks[loop] / loop.aim.ii) if loop.aim else (count, ceil(count))
        for loop, count in traffic.items()
    }


def _blocks(found: Sequence[Site]) -> float:
    return max((blocks for _, blocks in demand_of(found).values()), default=0)


def partitioned(memory: Memory, whole: Window, varying: Set[Value], most: int) -> list[Window]:
    """`most` is the I/O blocks of a group."""
    if _blocks(whole.sites) <= 1:
        return [whole]
    stores = [site for site in whole.sites if site.access.stores]
    tied, free = [], defaultdict[object, list[Site]](list)
    for site in whole.sites:
        if site.access.stores or any(
            linear(store.access.offset) == linear(site.access.offset) or feeds(store, site, whole.sites, varying)
            for store in stores
        ):
            tied.append(site)
        else:
            free[frozenset(linear(site.access.offset).terms.items())].append(site)
    parts = in_rows(memory, window_of(memory, tied, varying), varying) if tied else []
    for group in free.values():
        whole = window_of(memory, group, varying)
        for row in in_rows(memory, whole, varying) if _blocks(group) > 1 else [whole]:
            ordered = sorted(row.sites, key=lambda site: linear(site.access.offset).constant)
            share = ceil(len(ordered) / max(ceil(_blocks(ordered) / most - 1e-9), 1))
            parts += [window_of(memory, ordered[n : n + share], varying) for n in range(0, len(ordered), share)]
    return parts


def in_rows(memory: Memory, whole: Window, varying: Set[Value]) -> list[Window]:
    rows: list[list[Site]] = []
    last = 0
    for site in sorted(whole.sites, key=lambda site: linear(site.access.offset).constant):
        place = linear(site.access.offset).constant * memory.dtype.numpy.itemsize
        rows += [[]] if not rows or place - last >= ROW_BYTES else []
        rows[-1].append(site)
        last = place
    if not 1 < len(rows) <= _MOST_ROWS:
        return [whole]
    parts = [window_of(memory, row, varying) for row in rows]
    if sum(part.size for part in parts) > _MOST_GROWTH * whole.size:
        return [whole]
    return [whole] if whole.is_written and any(a.meets(b) for a, b in combinations(parts, 2)) else parts
