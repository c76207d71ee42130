"""Local buffers. One is a pointer from a marker, so that its accesses are Triton's own loads, stores and atomics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from triton.language import core

from tilewright.tle.values import Composite, along, index, mark, plain, require, shape_of, sizes


@dataclass(frozen=True)
class Buffer(Composite):
    """A local buffer, or a strided view of one."""

    first: Any
    """The pointer to its first element."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def dtype(self) -> Any:
        return self.first.dtype.element_ty

    def slot(self, stage: Any, _semantic: Any = None) -> Buffer:
        """The view at one index of the first dimension."""
        require(len(self.shape) > 1, "a buffer of one dimension has no slots", "allocate it as [slots, ...]")
        distance = _semantic.mul(index(_semantic, stage, "the slot", self.shape[0]), self.strides[0], False)
        return Buffer(_semantic.add(self.first, distance, False), self.shape[1:], self.strides[1:])

    def view(self, corner: Sequence[Any], shape: tuple[int, ...], steps: tuple[int, ...], semantic: Any) -> Buffer:
        require_slice(self.shape, corner, shape, steps)
        strides = tuple(stride * step for stride, step in zip(self.strides, steps, strict=True))
        return replace(self, first=self.at(corner, semantic), shape=shape, strides=strides)

    def at(self, indices: Sequence[Any], semantic: Any) -> Any:
        """Pointers to the elements that one index, or one tile of indices, for each dimension picks."""
        problem = f"the buffer has {len(self.shape)} dimensions, and there are {len(indices)} indices"
        require(len(indices) == len(self.shape), problem, "give one for each dimension")
        offsets = semantic.to_tensor(0)
        for place, size, stride in zip(indices, self.shape, self.strides, strict=True):
            place = place if isinstance(place, core.tensor) else index(semantic, place, "an index", size)
            require(place.dtype.is_int(), f"an index is of {place.dtype}", "convert it to an integer")
            offsets = semantic.add(offsets, semantic.mul(semantic.cast(place, core.int32), stride, False), False)
        return semantic.add(self.first, offsets, False)

    def whole(self, semantic: Any) -> Any:
        problem = f"a buffer of shape {list(self.shape)} cannot be one tile"
        require(math.prod(self.shape).bit_count() == 1, problem, "take a slot whose sizes are powers of two")
        return self.at([along(semantic, self.shape, dim) for dim in range(len(self.shape))], semantic)

    def read(self, semantic: Any) -> Any:
        return core.load(self.whole(semantic), _semantic=semantic)

    def write(self, value: Any, semantic: Any, mask: Any = None) -> None:
        require_alike(self, shape_of(value), value.dtype, "the tile")
        core.store(self.whole(semantic), value, mask, _semantic=semantic)


def allocate(semantic: Any, shape: Any, dtype: Any, scope: str = "smem", layout: Sequence[int] = ()) -> Buffer:
    shape, dtype = sizes(shape, "a buffer's shape"), plain(dtype)
    is_number = isinstance(dtype, core.dtype) and (dtype.is_floating() or (dtype.is_int() and not dtype.is_int1()))
    require(is_number, f"a buffer cannot hold {dtype}", "use a type of numbers, such as `tl.float32`")
    first = mark(semantic, "alloc", [], core.pointer_type(dtype), shape=shape, scope=scope, layout=layout)
    return Buffer(first, shape, tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape))))


def as_buffer(value: Any) -> Buffer:
    require(isinstance(value, Buffer), "this needs a local buffer", "make one with `tle.gpu.alloc` or `tle.dsa.alloc`")
    return cast(Buffer, value)


def require_alike(buffer: Buffer, shape: Sequence[int], dtype: Any, what: str) -> None:
    problem = f"the buffer is {list(buffer.shape)} of {buffer.dtype}, and {what} is {list(shape)} of {dtype}"
    require(buffer.shape == tuple(shape) and buffer.dtype == dtype, problem, "give both one shape and one type")


def require_slice(whole: Sequence[int], corner: Sequence[Any], shape: Sequence[int], steps: Sequence[int]) -> None:
    problem = f"a slice of {list(whole)} needs {len(whole)} offsets, sizes and strides"
    require(len(whole) == len(corner) == len(shape) == len(steps), problem, "give one of each for each dimension")
    for size, first, count, step in zip(whole, corner, shape, steps, strict=True):
        start = first if isinstance(first, int) else 0
        last = start + (count - 1) * step
        require(start >= 0 and last < size, f"the slice runs from {start} to {last}, of {size}", "keep it inside")


def copy_elements(semantic: Any, source: Any, target: Any, extents: Sequence[Any]) -> None:
    """Copy between a buffer and a tile of pointers or another buffer, up to `extents` along each dimension."""
    is_local = isinstance(source, Buffer) or isinstance(target, Buffer)
    require(is_local, "neither side of the copy is a local buffer", "use `tl.load` and `tl.store`")
    buffer, other = (target, source) if isinstance(target, Buffer) else (source, target)
    pointers = other.whole(semantic) if isinstance(other, Buffer) else other
    is_pointer = isinstance(pointers, core.tensor) and pointers.dtype.is_ptr()
    require(is_pointer, "a copy takes buffers, tiles of pointers and descriptors", "store a tile with `tl.store`")
    require_alike(buffer, shape_of(pointers), pointers.dtype.element_ty, "the other side")
    known = [extent if isinstance(extent, int) else 1 for extent in extents]
    fits = len(known) == len(buffer.shape) and all(0 <= n <= size for n, size in zip(known, buffer.shape, strict=True))
    require(fits, f"a copy of {known} does not fit a buffer of {list(buffer.shape)}", "pass the buffer's shape")
    mask = None
    for dim, extent in enumerate(extents):
        if not (isinstance(extent, int) and extent == buffer.shape[dim]):
            inside = semantic.less_than(along(semantic, buffer.shape, dim), index(semantic, extent, "a copy's size"))
            mask = inside if mask is None else semantic.and_(mask, inside)
    own = buffer.whole(semantic)
    reads, writes = (pointers, own) if buffer is target else (own, pointers)
    core.store(writes, core.load(reads, mask, _semantic=semantic), mask, _semantic=semantic)
