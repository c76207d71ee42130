"""What the compiler may do beyond running the loops as they are written. Each can be left out, to see what it gains."""

from __future__ import annotations

from enum import StrEnum


class Feature(StrEnum):
    TILING = "tiling"
    """In several dimensions at once. Without it, staging still cuts the outermost loops into strips that fit."""
    INTERCHANGE = "interchange"
    FUSION = "fusion"
    DISTRIBUTION = "distribution"
    UNROLLING = "unrolling"
    FLOW = "flow"
    """Ping-pong buffers, commands that wait only for those they depend on, and no repeated transfers."""


Features = frozenset[Feature]
EVERY_FEATURE = frozenset(Feature)
