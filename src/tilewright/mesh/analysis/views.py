"""Finds a way to tilize a memory under which an access reads or writes whole, aligned tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, Range, Ranges, call, ceil_div
from tilewright.ir.launch import Memory
from tilewright.machine.formats import FACE, TILE
from tilewright.mesh.analysis import nest as n

Frame = tuple[str | None, str | None]
"""The axes along a block's rows and along its columns."""
ACROSS = "across"
"""A place along the rows of a tile, in a frame that has no axis there."""


@dataclass(frozen=True)
class Shape:
    """A strided view of a memory, as `DeviceTensor` describes it."""

    start: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Tiling:
    shape: Shape
    frame: Frame
    coordinates: tuple[Expr, ...]
    bounds: tuple[Expr, ...]
    """Guards that keep the first coordinate within the view."""
    column: Expr | None = None
    """For a vector that runs down its tiles, the one column of them that holds it."""


def own_dimensions(memory: Memory) -> tuple[int, list[tuple[int, int]]]:
    """Where the caller's tensor starts, and its strides and sizes from the outermost in."""
    view = memory.views[0]
    dims = sorted(((step, size) for step, size in zip(view.strides, view.shape, strict=True) if step and size > 1))
    nested = all(step * (size - 1) < outer for (step, size), (outer, _) in itertools.pairwise(dims))
    alike = all(
        (other.start, other.shape, other.strides) == (view.start, view.shape, view.strides) for other in memory.views
    )
    if dims and dims[0][0] > 0 and nested and alike:
        return view.start, dims[::-1]
    return 0, [(1, max(memory.size, 1))]


def dense_shape(memory: Memory) -> Shape:
    """A plain reshape of the whole memory: the caller's own shape, if it has no gaps."""
    _, dims = own_dimensions(memory)
    if memory.is_tiled and len(dims) == 1:
        return Shape(0, (1, memory.size), (memory.size, 1))
    if len(dims) > 1 and [step for step, _ in dims] == [*(step * size for step, size in dims[1:]), 1]:
        return Shape(0, tuple(size for _, size in dims), tuple(step for step, _ in dims))
    return Shape(0, (ceil_div(max(memory.size, 1), TILE), TILE), (TILE, 1))


def keeps_tiles(memory: Memory, shape: Shape) -> bool:
    """Whether a view is allowed: where the tiles are fixed, it may only regroup the rows of whole ones."""
    own = dense_shape(memory)
    if not memory.is_tiled or shape == own:
        return True
    is_dense = shape.strides == tuple(math.prod(shape.sizes[dim + 1 :]) for dim in range(len(shape.sizes)))
    is_alike = shape.sizes[-1] == own.sizes[-1] and shape.sizes[-2] % TILE == 0 == own.sizes[-2] % TILE
    return is_dense and is_alike and math.prod(shape.sizes) == memory.size


def is_edge(guard: Expr, vector: Sequence[str]) -> bool:
    return guard.is_affine_in(*vector)


def tilings(access: n.Access, vector: Sequence[str], ranges: Ranges) -> Iterator[Tiling]:
    """The ways to move an access as tiles, with those nearest to the caller's own shape first."""
    offset = access.offset
    axes = sorted((axis for axis in vector if axis in access.free), key=offset.coefficient, reverse=True)
    steps = [offset.coefficient(axis) for axis in axes]
    start, dims = own_dimensions(access.memory)
    if access.indirect or not steps or not offset.is_affine_in(*axes):
        return
    if steps[-1] not in (1, dims[-1][0]):
        if len(axes) == 1 and dims[-1][0] == 1 and steps[0] in dict(dims):
            yield from _columns(access, axes[0], ranges)
        return
    edges = [guard for guard in access.guards if is_edge(guard, axes)]
    is_masked = access.mask or len(edges) < len(access.guards)
    # A load from memory that nothing writes can take whole tiles, and apply its mask afterwards.
    if (is_masked and access.order) or (isinstance(access, n.Store) and access.primitive):
        return
    if len(set(steps)) < len(steps) or access.memory.dtype in (DType.I64, DType.F64):
        return
    guards = (
        edges + [guard for guard in access.assumed if is_edge(guard, axes)] if isinstance(access, n.Load) else edges
    )
    own = {step for step, _ in dims if step > steps[0]}
    used = {step for _, step in offset.without(*axes).terms if step > steps[0]}
    unaligned = {step for step in used if step % (TILE * steps[0])}
    for outer in dict.fromkeys(tuple(sorted(way, reverse=True)) for way in (own, (), own | unaligned, unaligned, used)):
        strides = (*outer, *steps)
        sizes = _sizes(strides, dims)
        coordinates = _coordinates(offset - start, axes, strides, lambda value: _range(value, guards, ranges)[0])
        if coordinates is None:
            continue
        known = [_range(coordinate, guards, ranges) for coordinate in coordinates]
        if any(low < 0 or high >= size for (low, high), size in zip(known[1:], sizes[1:], strict=True)):
            continue
        (low, high), first = known[0], coordinates[0]
        bounds = (-first - 1,) * (low < 0) + (first - sizes[0],) * (high >= sizes[0])
        if len(axes) == 2:
            tiling = Tiling(Shape(start, sizes, strides), (axes[0], axes[1]), coordinates, bounds)
        else:
            shape = Shape(start, (*sizes[:-1], 1, sizes[-1]), (*outer, sizes[-1] * steps[0], steps[0]))
            tiling = Tiling(shape, (None, axes[0]), (*coordinates[:-1], Expr(), coordinates[-1]), bounds)
        if keeps_tiles(access.memory, tiling.shape):
            yield tiling


def _columns(access: n.Access, axis: str, ranges: Ranges) -> Iterator[Tiling]:
    """A column of the caller's tensor, such as one head's gates in `g[B, T, H]`, comes with the tiles around it."""
    if not isinstance(access, n.Load) or access.order or not access.dtype.is_float:
        return
    step, start = access.offset.coefficient(axis), own_dimensions(access.memory)[0]
    place = (access.offset - start).split(step)[1]
    if place.range(ranges)[0] < 0 or place.range(ranges)[1] >= step:
        return
    across = call("div", place, TILE, ranges=ranges) * TILE + Expr.of(ACROSS)
    width = _sizes((step, 1), own_dimensions(access.memory)[1])[1]
    around = access.but(offset=access.offset - place + across, assumed=(*access.assumed, across - width))
    for tiling in tilings(around, (axis, ACROSS), {**ranges, ACROSS: (0, TILE - 1)}):
        coordinates = tuple(coordinate.without(ACROSS) for coordinate in tiling.coordinates)
        column = call("rem", place, TILE, ranges=ranges)
        if place.range(ranges)[1] < width:
            yield replace(tiling, frame=(axis, None), coordinates=coordinates, column=column)


def moves_by_lines(access: n.Access, axis: str, extent: int) -> bool:
    """Whether each 16 elements along an axis lie side by side from a multiple of 16 on, and share a mask."""

    def is_aligned(part: n.Node | Expr | None) -> bool:
        match part:
            case Expr():
                return part.without(axis).split(FACE)[1] == Expr()
            case n.Index(value) | n.Constant(value):
                return is_aligned(Expr.of(value))  # type: ignore[arg-type]
            case n.Apply("add" | "sub" | "cast" | "mul" as primitive, operands):
                return (any if primitive == "mul" else all)(map(is_aligned, operands))
        return part is None

    guards = [guard for guard in (*access.guards, *getattr(access, "assumed", ())) if axis in guard.variables]
    is_even = all(guard.coefficient(axis) == 1 and guard.is_affine_in(axis) and is_aligned(guard) for guard in guards)
    is_plain = access.dtype.numpy.itemsize <= 4 and not getattr(access, "primitive", None)
    if not (is_plain and is_even) or extent % FACE or (access.mask and axis in access.mask.free):
        return False
    return n.step_along(access, axis) == 1 and is_aligned(access.offset) and is_aligned(access.indirect)


def _sizes(strides: Sequence[int], dims: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    sizes = []
    for stride, outer in zip(strides, (None, *strides), strict=False):
        size = ceil_div(1 + sum(step * (size - 1) for step, size in dims if outer is None or step < outer), stride)
        sizes.append(size if outer is None else min(size, outer // stride))
    return tuple(sizes)


def _coordinates(
    offset: Expr, axes: Sequence[str], strides: Sequence[int], least: Callable[[Expr], int]
) -> tuple[Expr, ...] | None:
    """The place in a view, if each vector axis starts on a tile's boundary."""
    rest, coordinates = offset.without(*axes), []
    lanes = [Expr()] * (len(strides) - len(axes)) + [*map(Expr.of, axes)]
    for stride, lane in zip(strides, lanes, strict=True):
        coordinate, rest = rest.split(stride)
        coordinates.append(coordinate + lane)
    # In `x[i, j - 64]` where `j >= 64`, the constant belongs to the column, however many rows it would make.
    for dim in reversed(range(1, len(strides))):
        size, part = divmod(strides[dim - 1], strides[dim])
        if not part and (carry := least(coordinates[dim]) // size) > 0:
            coordinates[dim - 1 : dim + 1] = coordinates[dim - 1] + carry, coordinates[dim] - carry * size
    if rest != Expr() or any(place.without(*axes).split(TILE)[1] != Expr() for place in coordinates[-len(axes) :]):
        return None
    return tuple(coordinates)


def _range(value: Expr, guards: Sequence[Expr], ranges: Ranges) -> Range:
    low, high = value.range(ranges)
    scaled = (guard * abs(value.coefficient(str(atom)) // step) for guard in guards for atom, step in guard.terms[:1])
    for guard in (*guards, *(guard for guard in scaled if guard.terms)):
        # Where `64 * t - 448` is negative, it is -64 at the most.
        gap = (-guard.constant - 1) % (math.gcd(*(step for _, step in guard.terms)) or 1) + 1
        low, high = max(low, (value + guard).range(ranges)[0] + gap), min(high, (value - guard).range(ranges)[1] - gap)
    return low, high
