"""Tensors and memrefs as tiles. A size that is known only at run time becomes a fixed size and a mask."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from tilewright.frontends.mlir.parsing import Name
from tilewright.frontends.refusal import Refusal
from tilewright.ir import dialect as tw
from tilewright.ir.builder import Builder, constant_of
from tilewright.ir.dialect import dtype_of, shape_of
from tilewright.ir.dtypes import DType

MOST_ELEMENTS = 1 << 26
_MOST_CASES = 8
"""How many nested `min` and `max` a size is looked through."""


@dataclass(frozen=True)
class Tile:
    """A tensor. Along each dimension, the first `sizes` elements count, and the rest may hold anything."""

    value: SSAValue
    sizes: tuple[SSAValue, ...]

    @property
    def is_whole(self) -> bool:
        return tuple(map(constant_of, self.sizes)) == shape_of(self.value)


@dataclass(frozen=True)
class View:
    """A memref into one of the kernel's buffers."""

    buffer: SSAValue
    offset: SSAValue
    sizes: tuple[SSAValue, ...]
    strides: tuple[SSAValue, ...]


@dataclass(frozen=True)
class Local:
    """A memref of the program's own, or its leading corner. The translator keeps the tile that `cell` holds."""

    cell: Name
    sizes: tuple[SSAValue, ...]


def whole(build: Builder, value: SSAValue) -> Tile:
    return Tile(value, tuple(build.constant(size, DType.I32) for size in shape_of(value)))


def capacity(sizes: Sequence[SSAValue]) -> tuple[int, ...]:
    """The least shape that holds a tile of these sizes in every program and iteration."""
    bounds = [_upper_bound(_terms(size, 1, Counter()), _MOST_CASES) for size in sizes]
    if math.inf in bounds:
        raise Refusal("a tile whose size has no fixed bound", "take the `min` of the size and a constant")
    if math.prod(bounds) > MOST_ELEMENTS:
        raise Refusal(f"a tile of more than {MOST_ELEMENTS:,} elements", "tile it under an `affine.parallel`")
    return tuple(max(int(bound), 1) for bound in bounds)


def _terms(value: SSAValue, factor: int, into: Counter[SSAValue | None]) -> Counter[SSAValue | None]:
    op = value.owner
    if (number := constant_of(value)) is not None:
        into[None] += factor * int(number)
    elif isinstance(op, tw.ApplyOp) and op.primitive.data in ("add", "sub"):
        _terms(op.inputs[1], factor if op.primitive.data == "add" else -factor, _terms(op.inputs[0], factor, into))
    elif isinstance(op, tw.ApplyOp) and op.primitive.data == "mul" and any(map(constant_of, op.inputs)):
        varying, fixed = op.inputs if constant_of(op.inputs[1]) else op.inputs[::-1]
        _terms(varying, factor * int(constant_of(fixed) or 0), into)
    else:
        into[value] += factor
    return into


def _extremum(value: SSAValue) -> tuple[bool, Sequence[SSAValue]] | None:
    """If a value is the lesser or the greater of two: whether it is the greater, and the two."""
    if not isinstance(op := value.owner, tw.ApplyOp):
        return None
    if op.primitive.data in ("min", "umin", "max", "umax"):
        return op.primitive.data.endswith("max"), op.inputs
    if op.primitive.data == "select" and isinstance(test := op.inputs[0].owner, tw.ApplyOp):
        order = test.primitive.data.removeprefix("u")
        if order in ("lt", "le", "gt", "ge") and set(test.inputs) == set(op.inputs[1:]):
            return (order[0] == "g") == (test.inputs[0] is op.inputs[1]), test.inputs
    return None


def _upper_bound(terms: Counter[SSAValue | None], depth: int) -> float:
    varying = {term: factor for term, factor in terms.items() if term and factor}
    for term, factor in varying.items():
        if depth and (found := _extremum(term)):
            rest = {other: n for other, n in terms.items() if other is not term}
            bounds = [_upper_bound(_terms(side, factor, Counter(rest)), depth - 1) for side in found[1]]
            return max(bounds) if found[0] == (factor > 0) else min(bounds)
    return math.inf if varying else terms[None]


def valid(
    build: Builder, sizes: Sequence[SSAValue], shape: Sequence[int], dims: Sequence[int] | None = None
) -> SSAValue:
    """Which elements of a tile lie within its sizes, along some dimensions or all."""
    mask = build.constant(1, DType.BOOL, shape)
    for dim in range(len(shape)) if dims is None else dims:
        if (constant_of(sizes[dim]) or 0) < shape[dim]:
            inside = build.apply("lt", build.iota([shape[dim]]), build.splat(sizes[dim], [shape[dim]]))
            mask = build.apply("and", mask, build.rearrange(inside, [dim], shape))
    return mask


def where(build: Builder, mask: SSAValue, value: SSAValue, other: SSAValue | float) -> SSAValue:
    return value if constant_of(mask) else build.apply("select", mask, value, other)


def broadcast(build: Builder, value: SSAValue, shape: Sequence[int]) -> SSAValue:
    """Repeat a scalar, or a tile along its dimensions of size 1."""
    own = shape_of(value)
    if own and (
        len(own) != len(shape) or any(size not in (1, wanted) for size, wanted in zip(own, shape, strict=True))
    ):
        raise Refusal(f"a tile of shape {own} in the place of one of {tuple(shape)}", "give both the same sizes")
    return build.rearrange(value, range(len(own)), shape)


def _offsets(build: Builder, view: View, shape: Sequence[int]) -> SSAValue:
    offsets = build.splat(view.offset, shape)
    for dim, (size, stride) in enumerate(zip(shape, view.strides, strict=True)):
        steps = build.apply("mul", build.iota([size]), build.splat(stride, [size]))
        offsets = build.apply("add", offsets, build.rearrange(steps, [dim], shape))
    return offsets


def load(build: Builder, view: View, shape: Sequence[int] | None = None) -> Tile:
    shape = capacity(view.sizes) if shape is None else shape
    zero = build.constant(0, dtype_of(view.buffer), shape)
    op = tw.LoadOp(view.buffer, _offsets(build, view, shape), valid(build, view.sizes, shape), zero)
    return Tile(build.insert(op).result, view.sizes)


def store(build: Builder, view: View, tile: Tile) -> None:
    """Only a tile that `loom.broadcast` left narrow can be smaller than the view."""
    shape = tuple(
        size if size > 1 else capacity([wanted])[0]
        for size, wanted in zip(shape_of(tile.value), view.sizes, strict=True)
    )
    value = broadcast(build, tile.value, shape)
    build.insert(tw.StoreOp(view.buffer, _offsets(build, view, shape), valid(build, view.sizes, shape), value))
