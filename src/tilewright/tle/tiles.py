"""TLE-Lite's calls on tiles: asynchronous loads, sub-tiles and prefix sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from triton.language import core

from tilewright.tle.values import along, builtin, index, mark, plain, require, shape_of, sizes


@builtin
def load(pointer: Any, *args: Any, is_async: Any = False, _semantic: Any = None, **named: Any) -> Any:
    value = tl.load(pointer, *args, _semantic=_semantic, **named)
    return staged(_semantic, value) if plain(is_async) else value


def staged(semantic: Any, value: Any) -> Any:
    """Ask that a loaded tile arrive through local memory."""
    mark(semantic, "async", [value], value.type)
    return value


def gather(semantic: Any, value: Any, places: Any, shape: Sequence[int], dim: int) -> Any:
    return semantic.gather(value, semantic.broadcast_impl_shape(places, list(shape)), dim)


def _cut(semantic: Any, value: Any, place: Any, tile: tuple[int, ...]) -> tuple[Any, list[Any]]:
    """The value with each dimension split into a tile's number and the place in it, and the chosen tile's numbers."""
    shape = shape_of(value)
    fits = len(shape) == len(tile) and all(size % part == 0 for size, part in zip(shape, tile, strict=True))
    require(fits, f"tiles of {list(tile)} do not divide {list(shape)}", "give a size that divides each dimension")
    counts = [size // part for size, part in zip(shape, tile, strict=True)]
    if isinstance(place := plain(place), tuple):
        require(len(place) == len(tile), f"the index needs {len(tile)} numbers", "or give one, counting along rows")
        numbers = [index(semantic, each, "a tile's index", count) for each, count in zip(place, counts, strict=True)]
    else:
        flat = index(semantic, place, "the tile's index", math.prod(counts))
        numbers = [semantic.mod(semantic.floordiv(flat, math.prod(counts[d + 1 :])), n) for d, n in enumerate(counts)]
    return semantic.reshape(value, [size for pair in zip(counts, tile, strict=True) for size in pair], False), numbers


@builtin
def extract_tile(x: Any, index: Any, tile_shape: Any, _semantic: Any = None) -> Any:
    tile = sizes(tile_shape, "the tile's shape")
    value, numbers = _cut(_semantic, x, index, tile)
    for dim, number in enumerate(numbers):
        shape = [1 if other == 2 * dim else size for other, size in enumerate(shape_of(value))]
        value = gather(_semantic, value, number, shape, 2 * dim)
    return _semantic.reshape(value, list(tile), False)


@builtin
def insert_tile(x: Any, tile: Any, index: Any, _semantic: Any = None) -> Any:
    require(x.dtype == tile.dtype, f"a tile of {tile.dtype} cannot go into one of {x.dtype}", "convert it with `.to`")
    value, numbers = _cut(_semantic, x, index, shape_of(tile))
    chosen = _semantic.to_tensor(True)
    for dim, number in enumerate(numbers):
        chosen = _semantic.and_(chosen, _semantic.equal(along(_semantic, shape_of(value), 2 * dim), number))
    spread = _semantic.reshape(tile, [size for part in shape_of(tile) for size in (1, part)], False)
    return _semantic.reshape(_semantic.where(chosen, spread, value), list(shape_of(x)), False)


@builtin
def cumsum(
    input: Any, axis: Any = 0, reverse: Any = False, dtype: Any = None, _semantic: Any = None, _generator: Any = None
) -> Any:
    """The exclusive prefix sums and the total. Narrow types are summed in 32 bits."""
    kind = input.dtype
    wide = kind if kind.primitive_bitwidth >= 32 else core.int32 if kind.is_int() else core.float32
    arguments = [_semantic.cast(input, plain(dtype) or wide), core.constexpr(axis), core.constexpr(reverse)]
    return _generator.call_JitFunction(_prefixes, arguments, {})


@triton.jit
def _extend(total, before_last, more, more_before_last):  # type: ignore[no-untyped-def]
    return total + more, total + more_before_last


@triton.jit
def _prefixes(x, axis, reverse):  # type: ignore[no-untyped-def]
    # Subtracting each element from its inclusive sum would lose the small floats ahead of a large one.
    _, exclusive = tl.associative_scan((x, tl.zeros_like(x)), axis, _extend, reverse)
    return exclusive, tl.sum(x, axis, dtype=x.dtype)
