"""Chooses the sub-block of a sweep."""

from __future__ import annotations

from functools import cache


@cache
def subblock(rows: int, columns: int, tiles: int) -> tuple[int, int]:
    """The largest of at most `tiles` that divides the block. The squarest of those unpacks least, and wide beats tall."""
    shapes = [(h, w) for h in range(1, tiles + 1) for w in range(1, tiles // h + 1) if rows % h == columns % w == 0]
    return max(shapes, key=lambda shape: (shape[0] * shape[1], -sum(shape), shape[1]), default=(1, 1))
