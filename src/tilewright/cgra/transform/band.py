"""A band: loops that each hold just one other. It knows which schedules its dependences allow, and applies them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, permutations

from tilewright.cgra.loops.dependences import Direction, Meeting, Site, sites
from tilewright.cgra.loops.nest import Access, Aim, Body, Loop, Statement, rewritten, rewritten_loop
from tilewright.cgra.loops.strips import strip_mine
from tilewright.cgra.loops.values import TRUE, Substitution, Value, word
from tilewright.cgra.transform.unroll import is_whole, unroll_and_jam
from tilewright.ir.index import ceil_div

_MOST_PERMUTED = 4
_SAMPLES = 4


@dataclass(frozen=True)
class Schedule:
    """Loops are numbered from the band's outermost."""

    order: tuple[int, ...]
    factors: tuple[int, ...]
    """How far each loop is unrolled."""
    tiles: tuple[int, ...]
    """Each loop's trips in a tile, or 0 for all of them."""


@dataclass(frozen=True)
class Dependence:
    source: Access
    target: Access
    direction: Direction
    """For each of the band's loops, with 0 for those that are not around both."""
    backward: bool
    """Whether the source is written after the target, with the start or the end of a loop between them."""


def mean_trips(loops: Sequence[Loop], known: Mapping[Value, Value]) -> list[float] | None:
    """Of nested loops, from a few trips of each. Nothing, if only the data can tell."""
    samples, means = [(dict(known), 1.0)], []
    for place, loop in enumerate(loops):
        found = [loop.trips and Substitution(values)(loop.trips).number for values, _ in samples]
        if None in found:
            return None
        counts = [max(count or 0, 0) for count in found]
        weighed = [(values, weight * n, n) for (values, weight), n in zip(samples, counts, strict=True)]
        means.append(max(sum(weight for _, weight, _ in weighed) / (sum(w for _, w in samples) or 1), 1))
        points = _SAMPLES if any(e.trips and loop.counter in e.trips.variables for e in loops[place + 1 :]) else 1
        samples = [
            (values | {loop.counter: word(int(n * (point + 0.5) / points), loop.counter.dtype)}, weight / points)
            for values, weight, n in weighed
            for point in range(points)
        ]
    return means


def chain_of(loop: Loop) -> list[Loop] | None:
    inner = [each for each in loop.body if isinstance(each, Loop)]
    if loop.trips is None or len(inner) > 1:
        return None
    return [loop] if not inner else (rest := chain_of(inner[0])) and [loop, *rest]


@dataclass(frozen=True, eq=False)
class Band:
    loops: Sequence[Loop]
    around: tuple[Loop, ...]

    @cached_property
    def sites(self) -> list[Site]:
        return list(sites(self.loops[:1], self.around))

    @cached_property
    def perfect(self) -> int:
        """How many of the outermost loops are perfectly nested, and carry no value."""
        for place, loop in enumerate(self.loops):
            if loop.carries or loop.guard is not TRUE or (place and len(self.loops[place - 1].body) > 1):
                return place
        return len(self.loops)

    @cached_property
    def dependences(self) -> list[Dependence]:
        depths = [len(site.loops) for site in self.sites]
        deepest = depths.index(max(depths)) if max(depths, default=0) == len(self.around) + len(self.loops) else None
        blocks = [
            (depth, deepest is not None and place > deepest and depth < depths[deepest])
            for place, depth in enumerate(depths)
        ]
        found = []
        for (m, a), (n, b) in combinations_with_replacement(enumerate(self.sites), 2):
            if a.access.space is b.access.space and (a.access.stores or b.access.stores):
                for signs in Meeting(a, b, self.loops[0].defined).directions():
                    signs += (0,) * (len(self.loops) - len(signs))
                    if signs > (0,) * len(signs):
                        found.append(Dependence(a.access, b.access, signs, backward=False))
                    elif any(signs):
                        apart = blocks[m] != blocks[n] or (deepest is None and m != n)
                        found.append(Dependence(b.access, a.access, tuple(-sign for sign in signs), apart))
        return found

    @cached_property
    def _directions(self) -> set[Direction]:
        return {(*each.direction, -each.backward) for each in self.dependences}

    def _steers(self, place: int, others: Sequence[int]) -> bool:
        """Whether the bounds of some loops change with one's trips."""
        changing = self.loops[place].defined - {each.counter for each in self.loops[place + 1 :]}
        bounds = (value for other in others for value in (self.loops[other].trips, self.loops[other].guard) if value)
        return any(not value.variables.isdisjoint(changing) for value in bounds)

    def orders(self) -> Iterator[tuple[int, ...]]:
        """The legal ones, from the source's own."""
        first, every = max(self.perfect - _MOST_PERMUTED, 0), range(len(self.loops))
        for middle in permutations(every[first : self.perfect]):
            order = (*every[:first], *middle, *every[self.perfect :])
            if self._keeps_dependences(order, ()) and not any(
                self._steers(loop, order[:place])
                for place, loop in enumerate(order[: self.perfect])
                if loop != max(order[: place + 1])
            ):
                yield order

    def _keeps_dependences(self, order: Sequence[int], jammed: Sequence[int]) -> bool:
        """The trips of a jammed loop may run as one, so they order nothing."""
        for signs in self._directions:
            deciding = (signs[n] for n in (*order, -1) if signs[n] < 0 or (signs[n] and n not in jammed))
            if next(deciding, 1) < 0:
                return False
        return True

    def allows(self, order: Sequence[int], factors: Sequence[int]) -> bool:
        """Whether the loops may be unrolled so far. One loop, at least, has to stay."""
        kept = [n for n in order if not self.vanishes(n, factors[n])]
        jammed = [n for n in order if factors[n] > 1]
        for loop in jammed:
            inner = order[order.index(loop) + 1 :]
            if self._steers(loop, inner) or (self.loops[loop].carries and set(inner) & set(kept)):
                return False
        return bool(kept) and self._keeps_dependences(order, jammed)

    def vanishes(self, place: int, factor: int) -> bool:
        return factor > 1 and is_whole(self.loops[place], factor)

    def may_tile(self, order: Sequence[int], place: int) -> bool:
        """Whether a loop's strips may go outside the loops that are around it."""
        if place == order[0]:
            return True
        steady = not any(self._steers(other, [place]) for other in range(place))
        return place < self.perfect and steady and all(signs[place] >= 0 for signs in self._directions)

    def apply(self, schedule: Schedule, aim: Aim) -> Body:
        body, results = self.loops[-1].body, dict[Value, Value]()
        kept = [n for n in schedule.order if not self.vanishes(n, schedule.factors[n])]
        for place, number in reversed(list(enumerate(schedule.order))):
            loop, source = self.loops[number], self.loops[-1]
            if self.perfect - 1 <= place < len(self.loops) - 1:
                old, known = self.loops[place].body, Substitution(results)
                at = old.index(self.loops[place + 1])
                body, loop = (
                    (*old[:at], *body, *rewritten(old[at + 1 :], known)),
                    rewritten_loop(replace(loop, body=()), known),
                )
            loop = replace(loop, body=body, name=(0, number))
            if number == kept[-1]:
                loop = replace(loop, name=source.name, location=source.location, fused=source.fused, aim=aim)
            factor = schedule.factors[number]
            body, results = unroll_and_jam(loop, factor) if factor > 1 else ((loop,), {})
        lengths = [max(schedule.tiles[n] // schedule.factors[n], 1) * bool(schedule.tiles[n]) for n in kept]
        return _tiled(body, lengths)


def _tiled(body: Body, lengths: Sequence[int]) -> Body:
    """for i: for j: f(i, j)     =>     for s: for t: for i in strip s: for j in strip t: f(i, j)"""
    tiles: list[Loop] = []

    def cut(block: Body, depth: int) -> Body:
        if not any(lengths[depth:]) or len(block) != 1 or not isinstance(loop := block[0], Loop):
            return block
        assert loop.trips is not None
        if not 0 < (length := _even(lengths[depth], loop.trips.number)) < loop.trips.span[1]:
            return (replace(loop, body=cut(loop.body, depth + 1)),)
        if length == 1 and not loop.is_innermost:
            tiles.append(loop)
            return cut(loop.body, depth + 1)
        tiles.append(strip_mine(loop, max(length, 2)))
        (inner,) = tiles[-1].body
        assert isinstance(inner, Loop)
        return (replace(inner, body=cut(inner.body, depth + 1)),)

    inside: Sequence[Statement] = cut(body, 0)
    for tile in reversed(tiles):
        inside = (replace(tile, body=tuple(inside), is_tile=True),)
    return tuple(inside)


def _even(length: int, trips: int | None) -> int:
    """A divisor that is not much shorter, since only loops of constant length can be a pipeline's inner levels."""
    if not (length and trips):
        return length
    divisors = (n for n in range(length, length * 2 // 3, -1) if trips % n == 0)
    return next(divisors, ceil_div(trips, ceil_div(trips, length)))
