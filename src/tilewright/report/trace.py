"""A run in the JSON Trace Event Format, which Perfetto reads. A core is a process, and its processors are threads."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.documents import FORMAT
from tilewright.ir.dtypes import Array
from tilewright.report.timeline import BINS, Activity, State, Timeline
from tilewright.target import Result

LAUNCH_SPANS = 100_000
TRACE_SPANS = 300_000
_RUN = 1
"""The process that holds the launches and the counters."""


@dataclass(frozen=True)
class Track:
    """What a trace needs of a timeline."""

    groups: Sequence[str]
    roles: Sequence[str]
    activities: Sequence[Activity]
    spans: Array
    horizon: int
    working: Array
    """By role and bin, the share of the processors that neither stall nor idle."""

    @staticmethod
    def of(timeline: Timeline, most_spans: int) -> Track:
        shares = timeline.shares()[:, [not state.is_stall for state in State]].sum(axis=1)
        working = shares.reshape(len(timeline.groups), -1, BINS).mean(axis=0)
        return Track(timeline.groups, timeline.roles, timeline.activities, *timeline.earliest(most_spans), working)

    @property
    def events(self) -> int:
        return len(self.spans) + self.working.size


def format_trace(machine: str, results: Sequence[Result], tracks: Mapping[int, Track]) -> str:
    events = ",\n".join(json.dumps(event, separators=(",", ":")) for event in _events(machine, results, tracks))
    about = json.dumps({"format": FORMAT, "machine": machine, "time": "simulated"})
    return f'{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":[\n{events}\n]}}\n'


def _events(machine: str, results: Sequence[Result], tracks: Mapping[int, Track]) -> Iterator[dict[str, Any]]:
    yield _name("process", _RUN, _RUN, f"{machine} (simulated)")
    yield _name("thread", _RUN, _RUN, "launches")
    processes: dict[str, int] = {}
    now = 0.0
    for number, result in enumerate(results):
        figures = {"launch": number, "cycles": result.cycles, "bottleneck": result.bottleneck}
        if (track := tracks.get(number)) and result.cycles:
            figures["spans_until_cycle"] = track.horizon
            yield from _track(track, result, now, processes)
        yield _slice(result.kernel, "launch", _RUN, _RUN, now, now + result.seconds * 1e9) | {"args": figures}
        now += result.seconds * 1e9


def _track(track: Track, result: Result, now: float, processes: dict[str, int]) -> Iterator[dict[str, Any]]:
    period, stride = result.seconds * 1e9 / result.cycles, len(track.roles) + 1
    for group in track.groups:
        if group not in processes:
            pid = processes[group] = (len(processes) + 1) * stride
            yield _name("process", pid, pid, group)
            yield from (_name("thread", pid, pid + 1 + place, role) for place, role in enumerate(track.roles))
    for lane, index, start, end in track.spans.tolist():
        activity, (group, role) = track.activities[index], divmod(lane, len(track.roles))
        pid = processes[track.groups[group]]
        event = _slice(activity.name, activity.state, pid, pid + 1 + role, now + start * period, now + end * period)
        yield event | {"args": {"source": str(activity.location)}} if activity.location else event
    for name, shares in zip(track.roles, track.working.tolist(), strict=True):
        for place, share in enumerate([*shares, 0]):
            time = round(now + place * result.seconds * 1e9 / BINS) / 1e3
            yield {"ph": "C", "name": name, "pid": _RUN, "ts": time, "args": {"% at work": round(100 * share, 1)}}


def _slice(name: str, category: str, pid: int, tid: int, start: float, end: float) -> dict[str, Any]:
    """Both ends go to whole nanoseconds, as Perfetto keeps them, so that neighbours never overlap."""
    times = {"ts": round(start) / 1e3, "dur": (round(end) - round(start)) / 1e3}
    return {"ph": "X", "name": name, "cat": category, "pid": pid, "tid": tid, **times}


def _name(kind: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}
