"""What is learnt by watching one launch, in the same form for every kind of machine."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tilewright.diagnostics import Location
from tilewright.ir.launch import Kernel
from tilewright.report.timeline import State, Timeline

PAGE_SPANS = 16_000
_STAGE_CHARACTERS = 150_000
_LINE_CHARACTERS = 240
_CONTEXT_LINES = 3


@dataclass
class Profile:
    advice: Sequence[str] = ()
    timeline: Timeline | None = None
    sections: dict[str, Any] = field(default_factory=dict)
    """What only this kind of machine has. Any `Location` in it becomes a link to the source."""
    stages: Sequence[tuple[str, str]] = ()

    def to_json(self, kernel: Kernel | None) -> dict[str, Any]:
        data: dict[str, Any] = {"advice": self.advice, "where": kernel and kernel.location, **self.sections}
        if self.timeline:
            data["timeline"] = self.timeline.to_json(PAGE_SPANS)
            data["activities"] = [
                {"name": activity.name, "state": list(State).index(activity.state), "where": activity.location}
                for activity in self.timeline.activities
            ]
        cited: list[Location] = []
        data = dict(_plain(data, cited))
        stages = [*(_kernel_stages(kernel) if kernel else ()), *self.stages]
        return data | {"sources": _excerpts(cited), "stages": [[name, _clipped(text)] for name, text in stages]}


@lru_cache(maxsize=8)
def _kernel_stages(kernel: Kernel) -> Sequence[tuple[str, str]]:
    return kernel.stages()


def _plain(value: Any, cited: list[Location]) -> Any:
    """The value with `[file, line]` for each location, which is also noted."""
    if isinstance(value, Location):
        cited.append(value)
        return [value.file, value.line] if value.line else None
    if isinstance(value, dict):
        return {key: _plain(item, cited) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_plain(item, cited) for item in value]
    return value


def _excerpts(cited: Iterable[Location]) -> list[dict[str, Any]]:
    wanted = defaultdict[str, set[int]](set)
    for location in cited:
        if location.line:
            wanted[location.file].update(range(location.line - _CONTEXT_LINES, location.line + _CONTEXT_LINES + 1))
    excerpts = []
    for file, numbers in wanted.items():
        linecache.checkcache(file)
        lines = [[n, text.rstrip()[:_LINE_CHARACTERS]] for n in sorted(numbers) if (text := linecache.getline(file, n))]
        excerpts.append({"file": file, "lines": lines})
    return excerpts


def _clipped(text: str) -> str:
    cut = len(text) - _STAGE_CHARACTERS
    note = f"\n\n[{cut:,} more characters: --dump-ir and --emit write them all]"
    return text[:_STAGE_CHARACTERS] + note if cut > 0 else text
