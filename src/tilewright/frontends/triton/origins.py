"""Leads from a line of generated Triton back to the line that the user wrote."""

from __future__ import annotations

import linecache
import os
import re

from tilewright.diagnostics import Location

GENERATED_FROM: dict[str, str] = {}
"""For each file that Helion generated, the user's file."""

_REMARK = re.compile(r"\s*# src\[(.+):(\d+)\]:")


def original_line(file: str, line: int, column: int = 0) -> Location:
    """Helion quotes each statement in remarks, a line to each, ahead of the code that it became."""
    if (origin := GENERATED_FROM.get(file)) is None:
        return Location(file, line, column)
    lines, found = linecache.getlines(file), None
    for text in reversed(lines[:line]):
        if remark := _REMARK.match(text):
            found = remark
        elif found:
            break
    found = found or next(filter(None, map(_REMARK.match, lines[line:])), None)
    if found is None or found[1] != os.path.basename(origin):
        return Location(file, line, column)
    return Location(origin, int(found[2]))
