"""TLE-Struct for scratchpad machines. Every address space is a core's one local memory."""

from __future__ import annotations

from enum import Enum
from typing import Any

from triton.language import core

from tilewright.tle.buffers import Buffer, allocate, as_buffer, copy_elements, require_alike, require_slice
from tilewright.tle.tiles import gather
from tilewright.tle.values import along, builtin, index, plain, require, shape_of, sizes

pipeline = parallel = core.range


class ascend(Enum):
    UB = "UB"
    L1 = "L1"
    L0A = "L0A"
    L0B = "L0B"
    L0C = "L0C"


def _require_space(space: Any) -> None:
    space = plain(space)
    require(space is None or isinstance(space, ascend), f"`{space}` is not an address space", "leave it out")


@builtin
def alloc(shape: Any, dtype: Any, mem_addr_space: Any = None, _semantic: Any = None) -> Buffer:
    _require_space(mem_addr_space)
    return allocate(_semantic, shape, dtype)


@builtin
def copy(src: Any, dst: Any, shape: Any, inter_no_alias: Any = False, _semantic: Any = None) -> None:
    """The sizes may be run-time values, for a block at a tensor's edge."""
    copy_elements(_semantic, src, dst, plain(shape))


@builtin
def to_tensor(memref: Any, writable: Any = True, _semantic: Any = None) -> Any:
    return as_buffer(memref).read(_semantic)


@builtin
def to_buffer(tensor: Any, space: Any = None, bind_buffer: Any = None, _semantic: Any = None) -> Buffer:
    _require_space(space)
    buffer = as_buffer(plain(bind_buffer) or allocate(_semantic, shape_of(tensor), tensor.dtype))
    buffer.write(tensor, _semantic)
    return buffer


def _slice(offsets: Any, shape: Any, strides: Any) -> tuple[tuple[Any, ...], tuple[int, ...], tuple[int, ...]]:
    counts = sizes(shape, "a slice's sizes")
    return plain(offsets), counts, sizes(plain(strides) or (1,) * len(counts), "a slice's strides")


@builtin
def subview(src: Any, offsets: Any, sizes: Any, strides: Any = None, _semantic: Any = None) -> Buffer:
    return as_buffer(src).view(*_slice(offsets, sizes, strides), _semantic)


@builtin
def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any = None, _semantic: Any = None) -> Any:
    corner, counts, steps = _slice(offsets, sizes, strides)
    require_slice(shape_of(ful), corner, counts, steps)
    for dim, (first, step) in enumerate(zip(corner, steps, strict=True)):
        if (shape := (*counts[: dim + 1], *shape_of(ful)[dim + 1 :])) != shape_of(ful):
            places = _semantic.mul(along(_semantic, shape, dim), step, False)
            ful = gather(_semantic, ful, _semantic.add(places, index(_semantic, first, "an offset"), False), shape, dim)
    return ful


@builtin
def insert_slice(ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any = None, _semantic: Any = None) -> Any:
    (corner, counts, steps), whole = _slice(offsets, sizes, strides), shape_of(ful)
    require_slice(whole, corner, counts, steps)
    problem = f"the slice is {list(counts)} of {ful.dtype}, and the tile is {list(shape_of(sub))} of {sub.dtype}"
    require(shape_of(sub) == counts and sub.dtype == ful.dtype, problem, "give both one shape and one type")
    inside = _semantic.to_tensor(True)
    for dim, (first, count, step) in enumerate(zip(corner, counts, steps, strict=True)):
        if count != whole[dim]:
            distance = _semantic.sub(along(_semantic, whole, dim), index(_semantic, first, "an offset"), False)
            places = _semantic.and_(_semantic.floordiv(distance, step), count - 1)
            inside = _semantic.and_(inside, _semantic.equal(_semantic.mul(places, step, False), distance))
            sub = gather(_semantic, sub, places, (*whole[: dim + 1], *counts[dim + 1 :]), dim)
    return _semantic.where(inside, sub, ful)


def _elementwise(function: Any) -> Any:
    @builtin
    def apply(input: Any, other: Any, result: Any, _semantic: Any = None) -> None:
        for operand in (input, other):
            require_alike(as_buffer(result), as_buffer(operand).shape, operand.dtype, "an operand")
        value = function(input.read(_semantic), other.read(_semantic), _semantic=_semantic)
        result.write(_semantic.cast(value, result.dtype), _semantic)

    return apply


add, sub, mul, div, max, min = map(
    _elementwise, (core.add, core.sub, core.mul, core.tensor.__truediv__, core.maximum, core.minimum)
)
