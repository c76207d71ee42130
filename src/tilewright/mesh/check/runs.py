"""Sets of offsets into a memory, held as runs so that their cost follows a tensor's rows and not its elements."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Segments:
    """For each `i`, the `count[i]` offsets from `first[i]` on, `stride` apart. Counts and stride are positive."""

    first: Integers
    count: Integers
    stride: int

    @property
    def last(self) -> Integers:
        return self.first + (self.count - 1) * self.stride

    def offsets(self) -> Integers:
        before = np.cumsum(self.count) - self.count
        steps: Integers = np.arange(self.count.sum()) * self.stride
        return np.repeat(self.first - before * self.stride, self.count) + steps


def _sorted(keys: Integers) -> Integers:
    """They usually are already."""
    return keys if (keys[1:] >= keys[:-1]).all() else np.sort(keys)


@dataclass(frozen=True)
class Runs:
    """Half-open intervals of keys, sorted and apart."""

    begin: Integers
    end: Integers

    @staticmethod
    def covered(begin: Integers, end: Integers, times: int = 1) -> Runs:
        """The keys that lie in at least `times` of the intervals, which may come in any order."""
        begin, end = _sorted(begin)[times - 1 :], _sorted(end)[: max(len(end) - times + 1, 0)]
        begin, end = begin[begin < end], end[begin < end]
        apart = begin[1:] > end[:-1]
        return Runs(np.append(begin[:1], begin[1:][apart]), np.append(end[:-1][apart], end[-1:]))

    @staticmethod
    def union(sets: Iterable[Runs], times: int = 1) -> Runs:
        """The keys that lie in at least `times` of the sets."""
        sets = [NOTHING, *sets]
        return Runs.covered(np.concatenate([s.begin for s in sets]), np.concatenate([s.end for s in sets]), times)

    def first_outside(self, other: Runs) -> int | None:
        """The least key here that `other` lacks."""
        reach = np.append(-1, other.end)[np.searchsorted(other.begin, self.begin, side="right")]
        beyond = np.flatnonzero(reach < self.end)
        return int(max(reach[beyond[0]], self.begin[beyond[0]])) if len(beyond) else None

    def __contains__(self, key: int) -> bool:
        return bool(((self.begin <= key) & (key < self.end)).any())


NOTHING = Runs(np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Keys:
    """A numbering of a memory's elements in which those that are `stride` apart are neighbours."""

    size: int
    stride: int

    def runs(self, segments: Segments, times: int = 1) -> Runs:
        """The elements that lie in at least `times` of the segments. Offsets outside the memory are dropped."""
        first, count = segments.first, segments.count
        if segments.stride != self.stride:
            first, count = segments.offsets(), np.ones(1, np.int64)
        place, residue = np.divmod(first, self.stride)
        places = -((residue - self.size) // self.stride)
        begin, end = np.maximum(place, 0), np.minimum(place + count, places)
        base, kept = residue * self.size, begin < end
        return Runs.covered((base + begin)[kept], (base + end)[kept], times)

    def offset(self, key: int) -> int:
        residue, place = divmod(key, self.size)
        return place * self.stride + residue
