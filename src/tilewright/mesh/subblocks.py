"""Chooses the sub-block of a sweep."""

from __future__ import annotations

import math

from numba.extending import register_jitable


@register_jitable  # type: ignore[untyped-decorator]
def subblock(rows: int, columns: int, tiles: int) -> tuple[int, int]:
    """The largest of at most `tiles` that divides the block. The squarest unpacks least, and wide beats tall."""
    best = (1, 1)
    for height in range(1, min(rows, tiles) + 1):
        for width in range(1, min(columns, tiles // height) + 1 if rows % height == 0 else 1):
            if columns % width == 0 and (height * width, -height - width) > (best[0] * best[1], -best[0] - best[1]):
                best = (height, width)
    return best


@register_jitable  # type: ignore[untyped-decorator]
def strip_width(tiles: int) -> int:
    """How many of a block's tiles are taken at a time, where a limit may end it anywhere."""
    most = min(tiles, 4 if tiles <= 16 else 8)
    for width in range(most, most // 2, -1):
        if tiles % width == 0:
            return width
    return most


@register_jitable  # type: ignore[untyped-decorator]
def strip_grain(tiles: int, step: int) -> int:
    """The width of the narrow strips that follow the wide ones, where the limit moves `step` tiles at a time."""
    return math.gcd(math.gcd(tiles, step), strip_width(tiles))
