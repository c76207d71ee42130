"""Stops a simulation that would not end. Every simulator shows it, about once a second, the loops that it is inside.

It goes by the host's CPU time, since a trip may cost a microsecond or a second. So the host decides whether a very
long run is refused, but never what a run gives.
"""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.diagnostics import InputError, KernelError, Location

_VARIABLE = "TILEWRIGHT_PATIENCE"
_DEFAULT_SECONDS = 10.0
_MANY_TRIPS, _FEW_TRIPS_FACTOR = 256, 3
"""A `while` that has made fewer trips is more likely to be at real work, and gets that many times as long."""
_COUNTED_FACTOR = 360
"""A loop that is known to end may have that many times as long to go: an hour, by default."""


class Trip(NamedTuple):
    """How far one loop has got."""

    loop: Hashable
    location: Location | None
    done: int
    total: int | None
    """None for a `while`."""


@dataclass
class _Stay:
    """One run of a loop, from when it was first seen."""

    around: Sequence[Trip]
    first: int
    seconds: float = 0.0


class Watchdog:
    def __init__(self, clock: Callable[[], float] = time.thread_time) -> None:
        self._patience, self._clock = _patience(), clock
        self.interval = min(self._patience, _DEFAULT_SECONDS) / 10
        self._due, self._last = time.monotonic() + self.interval, clock()
        self._stays: dict[Hashable, _Stay] = {}

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def trips(
        self, around: tuple[Trip, ...], loop: Hashable, location: Location | None, total: int | None
    ) -> Iterator[tuple[Trip, ...]]:
        """For a simulator whose loops are Python's: the loops that it is inside, for each trip of one more."""
        for done in itertools.count() if total is None else range(total):
            inside = (*around, Trip(loop, location, done, total))
            if self.is_due:
                self.look([inside])
            yield inside

    def look(self, nests: Iterable[Sequence[Trip]], turns: float = 1) -> None:
        """Each nest has the loops of one processor that has been at work since the last look, outermost first.

        `turns` is how many times as many processors have such work still to do.
        """
        before, self._last, self._due = self._last, self._clock(), time.monotonic() + self.interval
        overdue = []
        for nest in nests:
            for depth, trip in reversed(list(enumerate(nest))):
                if (stay := self._stays.get(trip.loop)) and stay.around == nest[:depth]:
                    stay.seconds += self._last - before
                else:
                    stay = self._stays[trip.loop] = _Stay(nest[:depth], trip.done)
                if stay.seconds + self.interval >= self._patience:
                    overdue.append((trip, stay))
        # A `while` that does not end makes every loop round it look slow, so it is judged in their place.
        for trip, stay in [each for each in overdue if each[0].total is None] or overdue:
            self._judge(trip, stay, turns)

    def _judge(self, trip: Trip, stay: _Stay, turns: float) -> None:
        seconds = stay.seconds + self.interval
        if trip.total is None:
            if trip.done < _MANY_TRIPS and seconds < _FEW_TRIPS_FACTOR * self._patience:
                return
            message = f"this loop has not ended after {trip.done:,} trips and {seconds:.3g} s of simulation"
            advice, needed = "check its condition", 60 * self._patience
        else:
            left = stay.seconds / (max(trip.done - stay.first, 0) + 1) * (trip.total * turns - trip.done - 1)
            if left <= _COUNTED_FACTOR * self._patience:
                return
            message = f"simulating the {trip.total:,} trips of this loop would take {left / 3600:,.1f} hours or more"
            advice, needed = "check its bounds, or use a smaller problem", 2 * left / _COUNTED_FACTOR
        hint = f"{advice}; if it is meant to run so long, set {_VARIABLE}={math.ceil(needed)}"
        raise KernelError(message, trip.location, hint=hint)


def _patience() -> float:
    with suppress(ValueError):
        if (seconds := float(os.environ.get(_VARIABLE) or _DEFAULT_SECONDS)) > 0:
            return seconds
    raise InputError(f"{_VARIABLE} cannot be {os.environ[_VARIABLE]!r:.60}", hint="give a number of seconds, or `inf`")
