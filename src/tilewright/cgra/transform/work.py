"""What a band does, reduced to counts that the search can scale: its streams, its operations and its recurrences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from tilewright.cgra.loops.linear import Linear, linear
from tilewright.cgra.loops.nest import Access, Space
from tilewright.cgra.loops.partitions import ROW_BYTES
from tilewright.cgra.loops.values import Value, walk
from tilewright.cgra.transform.band import Band
from tilewright.machine.fabric import Fabric

Loops = int
"""A set of a band's loops, as bits."""


@dataclass(frozen=True, eq=False)
class Stream:
    """The accesses to one memory whose offsets differ only by constants."""

    space: Space
    steps: tuple[int, ...]
    """For each loop, in elements."""
    scattered: Loops
    """The loops that move it in some other way."""
    spread: int
    """The elements that those may move it over."""
    loads: frozenset[int]
    stores: frozenset[int]
    is_tied: bool
    """Whether it writes, or reads what the band writes, so that it cannot be given copies."""

    @property
    def is_read(self) -> bool:
        return bool(self.loads)

    @property
    def is_written(self) -> bool:
        return bool(self.stores)

    @cached_property
    def loops(self) -> Loops:
        return self.scattered | sum(1 << n for n, step in enumerate(self.steps) if step)

    def counts(self, factors: Sequence[int]) -> tuple[int, int, int]:
        """The distinct loads and stores after unrolling, and the rows that they fall in."""
        own = tuple(
            (step, n)
            for loop, (step, n) in enumerate(zip(self.steps, factors, strict=True))
            if n > 1 and self.loops >> loop & 1
        )
        return _counts(own, self.loads, self.stores, self.space.dtype.numpy.itemsize)

    @cached_property
    def box(self) -> Callable[[tuple[int, ...]], tuple[int, int]]:
        """The rows that a tile reaches, and the bytes in each."""
        return cache(self._box)

    def _box(self, tiles: Sequence[int]) -> tuple[int, int]:
        halo = max(self.loads | self.stores) - min(self.loads | self.stores)
        reaches = sorted(
            (abs(step), abs(step) * (tile - 1))
            for step, tile in zip(self.steps, tiles, strict=True)
            if step and tile > 1
        )
        best = 1, min(sum(reach for _, reach in reaches) + halo + self.spread + 1, self.space.size)
        for place, (pitch, _) in enumerate(reaches):
            width = sum(reach for _, reach in reaches[:place]) + min(halo % pitch, -halo % pitch) + self.spread + 1
            rows = (sum(reach for _, reach in reaches[place:]) + halo) // pitch + 1
            if 2 * rows * width <= best[0] * best[1] and not any(step % pitch for step, _ in reaches[place:]):
                best = rows, width
        return best[0], best[1] * self.space.dtype.numpy.itemsize


@cache
def _counts(
    steps: tuple[tuple[int, int], ...], loads: frozenset[int], stores: frozenset[int], size: int
) -> tuple[int, int, int]:
    moves = {0}
    for step, factor in steps:
        moves = {move + (step or len(moves)) * n for move in moves for n in range(factor)}
    read, written = ({move + start for move in moves for start in starts} for starts in (loads, stores))
    places = sorted(read | written)
    rows = 1 + sum((b - a) * size >= ROW_BYTES for a, b in pairwise(places))
    return len(read), len(written), rows


@dataclass(frozen=True)
class Recurrence:
    cycles: int
    """From a value to the one that replaces it."""
    loops: Loops
    """Those whose trips it runs through."""
    op: str = ""
    """The one operation on that way, if the value is only combined with others."""
    distance: int = 0
    """In trips, for one that has to go through memory."""


class Work:
    def __init__(self, band: Band, fabric: Fabric) -> None:
        self.band, self.fabric = band, fabric
        self.varies: dict[Value, Loops] = {}
        """The loops with whose trips each value changes."""
        self._late: set[Value] = set()
        for place, loop in enumerate(band.loops):
            self.varies[loop.counter] = 1 << place
            self.varies |= {carry.variable: (2 << place) - 1 for carry in loop.carries}
            self.varies |= {carry.result: (1 << place) - 1 for carry in loop.carries}
            self._late |= {carry.result for carry in loop.carries}
        self.recurrences: list[Recurrence] = []
        self.streams = list(self._streams())
        self._accumulations()
        self.operations = self._operations()
        """By the loops that they change with, whether they follow a reduction, and whether few PEs have them."""
        self.depth = max((self._latency(root, None) for root in self._roots()), default=0)

    def loops_of(self, value: Value) -> Loops:
        found = 0
        for each in value.variables:
            found |= self.varies.get(each, 0)
        return found

    def _streams(self) -> Iterator[Stream]:
        counters = [loop.counter for loop in self.band.loops]
        fed = {each.target for each in self.band.dependences if each.source.stores}
        groups: dict[object, list[Access]] = {}
        for site in self.band.sites:
            groups.setdefault((site.access.space, frozenset(linear(site.access.offset).terms.items())), []).append(
                site.access
            )
            if not site.access.stores:
                around = (1 << len(site.loops) - len(self.band.around)) - 1
                self.varies[site.access.value] = around if site.access in fed else self.loops_of(site.access.offset)
        for group in groups.values():
            form = linear(group[0].offset)
            rest = form.only(lambda atom: atom not in counters and self.loops_of(atom) > 0)
            loads, stores = (
                frozenset(linear(a.offset).constant for a in group if a.stores == way) for way in (False, True)
            )
            steps, spread = tuple(form.terms.get(counter, 0) for counter in counters), rest.span[1] - rest.span[0]
            tied = bool(stores) or not fed.isdisjoint(group)
            yield Stream(group[0].space, steps, self.loops_of(rest.value), spread, loads, stores, tied)

    def _latency(self, root: Value, start: Value | None) -> int:
        """Of the longest way to a value, from one variable or from any."""
        times: dict[Value, int] = {}
        for value in walk([root], lambda each: start is None or start in each.variables):
            before = [times[arg] for arg in value.args if arg in times]
            if value is start or (start is None and not value.args):
                times[value] = 0
            elif before:
                times[value] = max(before) + self.fabric.operations.get(value.op, 1)
        return times.get(root, 0)

    def _combined(self, old: Value, new: Value, loops: Loops) -> Recurrence:
        plain = old in new.args and sum(old in arg.variables for arg in new.args) == 1
        return Recurrence(self._latency(new, old) + (not plain), loops, new.op * plain)

    def _accumulations(self) -> None:
        loops = self.band.loops
        for place, loop in enumerate(loops):
            for carry in loop.carries:
                passed = [
                    c for c in loop.carries if c.variable in carry.next.variables and carry.variable in c.next.variables
                ]
                through, chained = 1 << place, carry
                for outer in reversed(range(place)):
                    if not (feeding := [c for c in loops[outer].carries if c.variable is chained.initial]):
                        break
                    through, chained = through | 1 << outer, feeding[0]
                self.recurrences += [self._combined(other.variable, carry.next, through) for other in passed]
        for each in self.band.dependences:
            if each.source.stores and not each.target.stores and each.target.value in each.source.value.variables:
                form, gap = linear(each.source.offset), linear(each.source.offset) - linear(each.target.offset)
                moved = sum(1 << n for n, sign in enumerate(each.direction) if sign)
                if gap == Linear() and not moved & self.loops_of(each.source.offset):
                    still = (1 << len(loops)) - 1 & ~self.loops_of(each.source.offset)
                    self.recurrences.append(self._combined(each.target.value, each.source.value, still))
                elif moved.bit_count() == 1:
                    step = form.terms.get(loops[moved.bit_length() - 1].counter, 0)
                    distance = max(gap.constant // step, 1) if step and not gap.terms else 1
                    cycles = self._latency(each.source.value, each.target.value) + self.fabric.io.load_cycles + 2
                    self.recurrences.append(Recurrence(cycles, moved, "", distance))
        self.recurrences = list(dict.fromkeys(self.recurrences))

    def _roots(self) -> list[Value]:
        roots = [carry.next for loop in self.band.loops for carry in loop.carries]
        for access in (site.access for site in self.band.sites):
            roots += [*linear(access.offset).terms, *[access.value, access.guard] * access.stores]
        return roots

    def _operations(self) -> Counter[tuple[Loops, bool, bool]]:
        found = Counter[tuple[Loops, bool, bool]]()
        for value in walk(self._roots()):
            if value.args and value.op != "cast" and not value.is_logic and (loops := self.loops_of(value)):
                late, sparse = not self._late.isdisjoint(value.variables), value.op in self.fabric.pe.sparse_operations
                found[loops, late, sparse] += 1
        return found
