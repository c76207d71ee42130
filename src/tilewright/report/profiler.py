"""Profiles each distinct program of a run once, and keeps those that matter most within a fixed size."""

from __future__ import annotations

import gzip
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.ir.launch import Kernel, Launch
from tilewright.machine.fabric import Fabric
from tilewright.machine.mesh import Mesh
from tilewright.report.profile import Profile
from tilewright.report.trace import LAUNCH_SPANS, TRACE_SPANS, Track
from tilewright.target import Executable, Result

MOST_BYTES = 5_000_000
"""Of packed profiles. A page holds them in base 64, beside 1.5 MB of code."""


def pack(data: Any) -> bytes:
    return gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)


def _profile(launch: Launch, executable: Any, machine: object) -> Profile:
    """Only the run's own kind of machine is imported."""
    if isinstance(machine, Mesh):
        from tilewright.report.mesh import profile_mesh

        return profile_mesh(executable, launch, LAUNCH_SPANS)
    if isinstance(machine, Fabric):
        from tilewright.report.cgra import profile_cgra

        return profile_cgra(executable, launch, LAUNCH_SPANS)
    return Profile(stages=executable.stages())


class Profiler:
    """A profile is known by the number of the launch at which it was taken."""

    def __init__(self, results: Sequence[Result]) -> None:
        """`results` is the run's own list, which grows."""
        self._results = results
        self._firsts: dict[int, int] = {}
        self._spans = TRACE_SPANS
        self.profile_of: dict[int, int] = {}
        """For each launch, the first that had the same program."""
        self.packed: dict[int, bytes] = {}
        self.tracks: dict[int, Track] = {}

    def watch(self, launch: Launch, executable: Executable, machine: object) -> None:
        """Call it before the launch takes effect, since its time may depend on data that it overwrites."""
        number, key = len(self._results), hash((launch.signature, repr(executable.plan)))
        self._forget(number)
        if key not in self._firsts:
            self._keep(number, _profile(launch, executable, machine), launch.kernel)
            self._firsts[key] = number
        self.profile_of[number] = self._firsts[key]

    def watch_graph(self, path: Path, fabric: Fabric) -> None:
        """Call it once the graph's result is the last."""
        from tilewright.report.cgra import profile_graph

        number = len(self._results) - 1
        self._keep(number, profile_graph(path, fabric, self._results[number]), None)
        self.profile_of[number] = number

    def _forget(self, number: int) -> None:
        """An earlier launch with this number was refused after it was watched, and its program went on."""
        if self.profile_of.pop(number, None) == number:
            self._firsts = {key: first for key, first in self._firsts.items() if first != number}
            self.packed.pop(number, None)
            self.tracks.pop(number, None)

    def _keep(self, number: int, profile: Profile, kernel: Kernel | None) -> None:
        self.packed[number] = pack(profile.to_json(kernel))
        if profile.timeline and self._spans:
            self.tracks[number] = Track.of(profile.timeline, min(self._spans, LAUNCH_SPANS))
            self._spans = max(self._spans - self.tracks[number].events, 0)
        if sum(map(len, self.packed.values())) > MOST_BYTES:
            cycles = Counter[int]()
            for launch, result in enumerate(self._results):
                cycles[self.profile_of.get(launch, launch)] += result.cycles
            cycles[number] = profile.timeline.cycles if profile.timeline else 0
            while sum(map(len, self.packed.values())) > MOST_BYTES:
                del self.packed[min(self.packed, key=cycles.__getitem__)]
