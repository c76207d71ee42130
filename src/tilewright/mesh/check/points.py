"""The offsets of a footprint: by reasoning on strides if it is a box, and else by listing it a line at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.ir.index import Expr, Range
from tilewright.ir.launch import View
from tilewright.mesh.check.runs import Keys, Runs, Segments
from tilewright.mesh.footprint import Footprint

Scalars = Mapping[str, int | float]

_CHUNK = 1 << 18


@dataclass(frozen=True)
class Points:
    """The values of `offset` wherever each variable is in its range and every guard is negative."""

    ranges: Mapping[str, Range]
    offset: Expr
    guards: tuple[Expr, ...] = ()

    @staticmethod
    def of(footprint: Footprint, scalars: Scalars) -> Points | None:
        """A footprint's points, with its guards on one variable folded into the ranges. None if it plainly has none."""
        assert footprint.offset is not None
        ranges = {name: (0, extent - 1) for name, extent in footprint.extents.items()}
        sums = [footprint.offset, *footprint.guards]
        if known := {name: Expr(int(scalars[name])) for total in sums for name in total.variables - ranges.keys()}:
            sums = [total.substitute(known) for total in sums]
        for guard in sums[1:]:
            if len(guard.terms) == 1 and isinstance(name := guard.terms[0][0], str):
                low, high = _solve(guard.terms[0][1], guard.constant, *ranges[name])
                ranges[name] = int(low), int(high)
        if any(low > high for low, high in ranges.values()):
            return None
        offset, *guards = (total if total.is_affine_in(*ranges) else total.substitute({}, ranges) for total in sums)
        guards = [guard for guard in guards if guard.range(ranges)[1] >= 0]
        return None if any(guard.range(ranges)[0] >= 0 for guard in guards) else Points(ranges, offset, tuple(guards))

    @staticmethod
    def of_view(view: View) -> Points:
        offset = sum((Expr.of(str(dim)) * stride for dim, stride in enumerate(view.strides)), Expr(view.start))
        return Points({str(dim): (0, size - 1) for dim, size in enumerate(view.shape)}, offset)

    @property
    def is_box(self) -> bool:
        return not self.guards and self.offset.is_affine_in(*self.ranges)

    def extremes(self) -> Range | None:
        """The least and the greatest offset, or None if there is none."""
        if self.is_box:
            return self.offset.range(self.ranges)
        low = high = self.offset.constant
        for part in self._parts():
            found = [(int(lines.first.min()), int(lines.last.max())) for lines in part.segments()]
            if not found:
                return None
            low, high = low + min(least for least, _ in found), high + max(most for _, most in found)
        return low, high

    def fits(self, view: View) -> bool:
        """Whether strides alone show that every offset is an element of the view."""
        if not self.is_box:
            return False
        whole = Points.of_view(view)
        start = self.offset.range(self.ranges)[0] - whole.offset.range(whole.ranges)[0]
        moves = [(start, 1), *((abs(self.offset.coefficient(v)), high - low) for v, (low, high) in self.ranges.items())]
        for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True), reverse=True):
            if stride and size > 1:
                if sum(distance // stride * times for distance, times in moves) >= size:
                    return False
                moves = [(distance % stride, times) for distance, times in moves]
        return start >= 0 and not any(distance * times for distance, times in moves)

    def runs(self, keys: Keys, times: int = 1) -> Runs:
        """The elements that at least one point touches, or with `times` 2, at least two."""
        if times == 1 or any(low < high for name, (low, high) in self.ranges.items() if name not in self._used):
            return Runs.union(keys.runs(lines) for lines in self.segments(keys.stride))
        chunks = [(keys.runs(lines), keys.runs(lines, times)) for lines in self.segments(keys.stride)]
        return Runs.union([Runs.union((once for once, _ in chunks), times), *(again for _, again in chunks)])

    def segments(self, stride: int | None = None) -> Iterator[Segments]:
        """The offsets in chunks of bounded size, as lines along the longest affine variable that has this stride."""
        along = [name for name in self._used if all(total.is_affine_in(name) for total in (self.offset, *self.guards))]
        along = [name for name in along if stride in (None, abs(self.offset.coefficient(name)))]
        inner = max(along, key=self._extent, default="")
        outer = [name for name in self._used if name != inner]
        shape, step = [self._extent(name) for name in outer], self.offset.coefficient(inner)
        for begin in range(0, math.prod(shape), _CHUNK):
            flat = np.arange(begin, min(begin + _CHUNK, math.prod(shape)))
            places = np.unravel_index(flat, shape) if outer else ()
            values = {name: place + self.ranges[name][0] for name, place in zip(outer, places, strict=True)}
            low, high = (np.full(len(flat), bound) for bound in self.ranges.get(inner, (0, 0)))
            for guard in self.guards:
                low, high = _solve(guard.coefficient(inner), guard.without(inner).evaluate(values), low, high)
            first = self.offset.without(inner).evaluate(values) + step * (low if step > 0 else high)
            if (kept := low <= high).any():
                count = (high - low) * (step != 0) + 1
                yield Segments(first[kept], count[kept], abs(step) or stride or 1)

    @property
    def _used(self) -> list[str]:
        return sorted(self.offset.variables.union(*(guard.variables for guard in self.guards)))

    def _extent(self, name: str) -> int:
        return self.ranges[name][1] - self.ranges[name][0] + 1

    def _parts(self) -> Iterator[Points]:
        """Footprints that share no variable, and whose offsets add up to this one's less its constant."""
        terms = [Expr(0, (term,)) for term in self.offset.terms]
        groups: list[frozenset[str]] = []
        for total in (*terms, *self.guards):
            joined = total.variables.union(*(group for group in groups if group & total.variables))
            groups = [*(group for group in groups if not group & joined), joined]
        for group in groups:
            offset = sum((term for term in terms if term.variables <= group), Expr())
            yield Points(self.ranges, offset, tuple(guard for guard in self.guards if guard.variables <= group))


def _solve(coefficient: int, rest: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Narrow the range of `x` to where `coefficient * x + rest < 0`."""
    if coefficient > 0:
        return low, np.minimum(high, (-rest - 1) // coefficient)
    if coefficient < 0:
        return np.maximum(low, rest // -coefficient + 1), high
    return low, np.where(rest < 0, high, low - 1)
