"""The part of a memory that some accesses reach while a stretch of code runs, as boxes that DMA can move."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, product
from math import prod

import numpy as np

from tilewright.cgra.loops.dependences import Meeting, Site
from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import Loop, Memory, statements
from tilewright.cgra.loops.values import TRUE, Value, cast, make, word
from tilewright.ir.dtypes import DType

_MOST = 1 << 20
"""Elements. No larger window is looked at closely, since it will not be staged whole."""


@dataclass(frozen=True)
class Window:
    sites: Sequence[Site]
    offsets: Sequence[Linear]
    """Of each site, within the window."""
    start: Value
    rows: Value
    width: Value
    pitch: int
    room: int
    """The widest that a row can be."""
    size: int
    everything: bool = False
    """Whether it is the whole memory only because nothing narrower could be proved."""
    overwritten: bool = False

    @property
    def is_written(self) -> bool:
        return any(site.access.stores for site in self.sites)

    def meets(self, other: Window, shift: int = 0) -> bool:
        """Whether the boxes may share an element, when the other has moved by `shift`."""
        gap = linear(other.start) - linear(self.start)
        if gap.terms:
            return True
        own, theirs = (np.arange(each.size // each.room) * each.pitch for each in (self, other))
        theirs += gap.constant + shift
        return bool(
            (np.searchsorted(own, theirs + other.room) > np.searchsorted(own + self.room, theirs, "right")).any()
        )


def windows(memory: Memory, found: Sequence[Site], varying: Set[Value]) -> list[Window]:
    """Accesses that move together share a window. Windows may overlap if no value passes from one to another."""
    groups: dict[frozenset[tuple[Value, int]], list[Site]] = {}
    for site in found:
        groups.setdefault(frozenset(_fixed(site, varying).terms.items()), []).append(site)
    stores = [site for site in found if site.access.stores]
    if stores:
        written = {site for group in groups.values() if any(each.access.stores for each in group) for site in group}
        tied = [
            key
            for key, group in groups.items()
            if group[0] in written or any(feeds(a, b, found, varying) for a, b in product(stores, group))
        ]
        merged = {site for key in tied for site in groups.pop(key)}
        return [window_of(memory, group, varying) for group in ([s for s in found if s in merged], *groups.values())]
    apart = [window_of(memory, group, varying) for group in groups.values()]
    together = window_of(memory, found, varying) if len(apart) > 1 else apart[0]
    return [together] if together.size <= sum(window.size for window in apart) else apart


def copied(memory: Memory, parts: Sequence[Window], varying: Set[Value], most: int) -> list[Window]:
    """A window that is only read gets a copy for every `most` accesses of one loop."""
    copies = []
    for part in parts:
        shares: dict[int, list[Site]] = {}
        for place, site in enumerate(part.sites):
            shares.setdefault(sum(other.loops == site.loops for other in part.sites[:place]) // most, []).append(site)
        whole = len(shares) == 1 or any(site.access.stores for site in part.sites)
        copies += [part] if whole else [window_of(memory, share, varying) for share in shares.values()]
    return copies


def feeds(store: Site, other: Site, found: Sequence[Site], varying: Set[Value]) -> bool:
    above = found.index(store) < found.index(other)
    return Meeting(store, other, varying).happens_in_order(first_is_above=above)


def _fixed(site: Site, varying: Set[Value]) -> Linear:
    return linear(site.access.offset).only(lambda atom: atom.variables.isdisjoint(varying))


def window_of(memory: Memory, found: Sequence[Site], varying: Set[Value]) -> Window:
    fixed = _fixed(found[0], varying)
    for site in found:
        theirs = _fixed(site, varying).terms
        fixed = Linear(0, {atom: factor for atom, factor in fixed.terms.items() if theirs.get(atom) == factor})
    moving = [linear(site.access.offset) - fixed for site in found]
    one, zero = word(1, DType.I64), word(0, DType.I32)
    low, high = min(form.span[0] for form in moving), max(form.span[1] for form in moving)
    if not fixed.terms:
        low, high = max(low, 0), max(min(high, memory.size - 1), low, 0)
    if high - low + 1 >= memory.size:
        counters = {loop.counter for site in found for loop in site.loops if loop.trips}
        unknown = any(not set(form.terms) <= counters for form in moving)
        offsets, size = [form + fixed for form in moving], word(memory.size, DType.I64)
        filled = not fixed.terms and _overwrites(found, moving, memory.size, varying)
        best = Window(found, offsets, zero, one, size, 0, memory.size, memory.size, unknown, filled)
    else:
        width = _extent(found, moving, low, high, varying)
        offsets, size = [form - Linear(low) for form in moving], word(high - low + 1, DType.I64)
        filled = _overwrites(found, moving, high - low + 1, varying)
        best = Window(
            found, offsets, (fixed + Linear(low)).value, one, width, 0, size.span[0], size.span[0], False, filled
        )
    pitches = {abs(factor) for form in moving for factor in form.terms.values()}
    if any(isinstance(each, Loop) and each.aim for each in statements(found[0].loops[-1:])):
        pitches |= _unrolled_pitches(sorted({form.constant for form in moving}))
    for pitch in sorted(pitches - {1}):
        box = _box(found, fixed, moving, pitch, varying)
        best = box if box and 2 * box.size <= best.size else best
    return best


def _unrolled_pitches(starts: Sequence[int]) -> set[int]:
    """Unrolling turns a loop's stride into constants. It shows as the first gap that is wider than all before it."""
    pitches, widest = set(), 1
    for before, start in pairwise(starts):
        pitches |= {start - starts[0]} if start - before > widest else set()
        widest = max(widest, start - before)
    return pitches


def _box(
    found: Sequence[Site], fixed: Linear, moving: Sequence[Linear], pitch: int, varying: Set[Value]
) -> Window | None:
    """Rows of a matrix. The terms that are multiples of `pitch` choose the row, and the others the column."""
    rows = [
        Linear(
            round((form.constant - moving[0].constant) / pitch),
            {a: n // pitch for a, n in form.terms.items() if n % pitch == 0},
        )
        for form in moving
    ]
    columns = [form - row * pitch for form, row in zip(moving, rows, strict=True)]
    (top, bottom), (left, right) = ((min(f.span[0] for f in fs), max(f.span[1] for f in fs)) for fs in (rows, columns))
    room = right - left + 1
    if room >= pitch:
        return None
    offsets = [(row - Linear(top)) * room + column - Linear(left) for row, column in zip(rows, columns, strict=True)]
    height, width = _extent(found, rows, top, bottom, varying), _extent(found, columns, left, right, varying)
    size, start = room * (bottom - top + 1), (fixed + Linear(top * pitch + left)).value
    return Window(
        found, offsets, start, height, width, pitch, room, size, False, _overwrites(found, offsets, size, varying)
    )


def _extent(found: Sequence[Site], forms: Sequence[Linear], low: int, high: int, varying: Set[Value]) -> Value:
    """The length from `low` that is really reached, where a trip count is known by the time of the transfer."""
    extent = word(0, DType.I64)
    for site, form in zip(found, forms, strict=True):
        end = word(form.span[1] - low + 1, DType.I64)
        for loop in site.loops:
            factor = form.terms.get(loop.counter, 0)
            if factor > 0 and loop.trips and loop.counter in varying and loop.trips.variables.isdisjoint(varying):
                unused = make("sub", word(loop.counter.span[1] + 1, DType.I64), cast(loop.trips, DType.I64))
                end = make("sub", end, make("mul", unused, factor))
        extent = make("max", extent, end)
    return make("min", extent, high - low + 1)


def _overwrites(found: Sequence[Site], forms: Sequence[Linear], size: int, varying: Set[Value]) -> bool:
    """Whether there are only stores, and they are sure to write `size` elements in a row."""
    written = []
    for site, form in zip(found, forms, strict=True):
        loops = [loop for loop in site.loops if loop.counter in varying]
        trips = {loop.counter: (loop.trips and loop.trips.number) or 0 for loop in loops}
        counts = [trips.get(atom, 0) for atom in form.terms]
        guards = {site.access.guard, *(each.guard for each in loops)}
        if not (site.access.stores and all(trips.values()) and guards == {TRUE} and 0 < prod(counts) <= size <= _MOST):
            return False
        steps = (np.arange(count) * factor for count, factor in zip(counts, form.terms.values(), strict=True))
        written.append(np.ravel(reduce(np.add.outer, steps, np.array(form.constant))))
    elements = np.unique(np.concatenate(written))
    return bool(len(elements) == size == elements[-1] - elements[0] + 1)
