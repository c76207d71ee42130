"""What each processor does over a launch, in memory that does not grow with the launch's length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import Array

BINS = 256
_SPAN = np.dtype([("lane", np.int32), ("activity", np.int32), ("start", np.int64), ("end", np.int64)])


class State(StrEnum):
    COMPUTING = "computing"
    SCALAR = "scalar code"
    ISSUING = "moving data"
    CONFIGURING = "configuring"
    OVERHEAD = "bookkeeping"
    TRANSFER = "waiting for a transfer"
    INPUT = "waiting for input"
    ROOM = "waiting for room"
    PEER = "waiting for another core"

    @property
    def is_stall(self) -> bool:
        return self.startswith("waiting")


@dataclass(frozen=True)
class Activity:
    name: str
    state: State
    location: Location | None = None


class Timeline:
    """A *lane* is one processor, and the lanes of a *group* are one core's.

    Totals and bins cover the whole launch. Spans are kept one by one only if they start before `horizon`, which moves
    back whenever there are too many.
    """

    def __init__(
        self, groups: Sequence[str], roles: Sequence[str], activities: Sequence[Activity], cycles: int, most_spans: int
    ) -> None:
        self.groups, self.roles, self.activities = groups, roles, activities
        self.cycles = self.horizon = max(cycles, 1)
        self._most_spans, lanes = most_spans, len(groups) * len(roles)
        self.spans = np.zeros(0, _SPAN)
        self.totals = np.zeros((lanes, len(activities)))
        self._states = np.array([list(State).index(activity.state) for activity in activities], np.int64)
        self._steps = np.zeros((lanes, len(State), BINS + 2))
        self._reached = np.zeros(lanes, np.int64)

    def add(self, lane: Array, activity: Array, start: Array, end: Array) -> None:
        """Each lane's spans must come in order. Where they overlap, as in a pipeline, the earlier keeps the time."""
        order = np.argsort(lane, kind="stable")
        lane, activity = lane[order].astype(np.int64), activity[order]
        start, end = (np.minimum(np.rint(times[order]), self.cycles).astype(np.int64) for times in (start, end))
        base = lane * (self.cycles + 1)  # It makes one running maximum serve all the lanes.
        before = np.maximum.accumulate(np.concatenate([[0], base + end]))[:-1] - base
        start = np.maximum(start, np.maximum(before, self._reached[lane]))
        np.maximum.at(self._reached, lane, end)
        lane, activity, start, end = (column[end > start] for column in (lane, activity, start, end))
        np.add.at(self.totals, (lane, activity), (end - start).astype(float))

        # A span is a step up and a step down, each shared between two bins. Their running sum is the time in each bin.
        state = self._states[activity]
        for times, sign in ((start, 1), (end, -1)):
            fraction, whole = np.modf(times * (BINS / self.cycles))
            place = (lane * len(State) + state) * (BINS + 2) + whole.astype(np.int64)
            np.add.at(self._steps.ravel(), place, sign * (1 - fraction))
            np.add.at(self._steps.ravel(), place + 1, sign * fraction)

        kept = (start < self.horizon) & (state != list(State).index(State.OVERHEAD))
        fresh = np.rec.fromarrays([column[kept] for column in (lane, activity, start, end)], dtype=_SPAN)
        self.spans, self.horizon = _earliest(np.concatenate([self.spans, fresh]), self._most_spans, self.horizon)

    def shares(self) -> Array:
        """By lane, state and bin: the share of the bin's time."""
        return np.cumsum(self._steps, axis=-1)[..., :BINS].clip(0, 1)

    def earliest(self, count: int) -> tuple[Array, int]:
        """At most that many spans, by lane and then by time, and the cycle before which none is missing."""
        spans, horizon = _earliest(self.spans, count, self.horizon)
        return spans[np.lexsort((spans["start"], spans["lane"]))], horizon

    def role_totals(self) -> Array:
        """By role and activity: the cycles on the average core."""
        totals: Array = self.totals.reshape(len(self.groups), len(self.roles), -1).mean(axis=0)
        return totals

    def to_json(self, most_spans: int) -> dict[str, Any]:
        """A span's start is its `gap` after the end of the span before, which may be another lane's."""
        (spans, horizon), shares = self.earliest(most_spans), np.rint(self.shares() * 100).astype(np.int8)
        rows = zip(*np.nonzero(shares.any(axis=-1) & (horizon < self.cycles)), strict=True)
        return {
            "groups": list(self.groups),
            "roles": list(self.roles),
            "cycles": self.cycles,
            "horizon": horizon,
            "lane": spans["lane"].tolist(),
            "activity": spans["activity"].tolist(),
            "gap": (spans["start"] - np.concatenate([[0], spans["end"]])[:-1]).tolist(),
            "length": (spans["end"] - spans["start"]).tolist(),
            "bins": [[int(lane), int(state), shares[lane, state].tolist()] for lane, state in rows],
            "totals": np.rint(self.role_totals()).astype(np.int64).tolist(),
        }


def _earliest(spans: Array, count: int, horizon: int) -> tuple[Array, int]:
    if len(spans) > count:
        horizon = int(np.partition(spans["start"], count)[count])
    return spans[spans["start"] < horizon], horizon
