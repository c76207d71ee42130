"""Chooses the order in which a tensor's elements lie, so that the kernels on both sides of it move whole tiles.

A tile spans a buffer's last two dimensions. Each kernel keeps the axes along which its operands are already tiled,
and those that its matrix products need; it lays out its result, its weights and any untouched input to match.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import cast

from tilewright.graph.buffers import Buffer, Piece
from tilewright.graph.terms import RANGES, Axis, Read, Reduce, Term, is_dot, volume
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr

_PRODUCT_VOTES = 1 << 40
_LONG_ROW = 128
"""In tiles."""
_BANK_FACTORS = 2 * 3 * 7
"""The primes in the usual numbers of banks."""


class Orientation:
    """Which of a kernel's axes should run along tiles, and which of any two should be the rows."""

    def __init__(self, term: Term, indices: Sequence[Expr], tile: int) -> None:
        self._tile, self._votes = tile, Counter[Axis]()
        self._shifted: set[Axis] = set()
        """The axes along which some operand cannot move as tiles."""
        self._strung: set[Axis] = set()
        """Those of them that step along a vector, as its heads do."""
        self._wide = {axis for part in term.walk() if part.dtype is DType.I64 for axis in part.free}
        """The axes of values that no tile can hold."""
        self._place = {
            axis: float(place) for place, axis in enumerate(axis for index in indices for axis, _ in _by_step(index))
        }
        self._summed = [axis for part in term.walk() if isinstance(part, Reduce) for axis in part.axes]
        self._order = {axis: place for place, axis in enumerate(dict.fromkeys([*self._place, *self._summed]))}
        for read in (part for part in term.walk() if isinstance(part, Read)):
            self._follow(read)
        for product in (part for part in term.walk() if is_dot(part)):
            self.orient(cast(Reduce, product))

    def _follow(self, read: Read) -> None:
        buffer = read.source if isinstance(read.source, Buffer) else None
        for dim, index in enumerate(read.indices):
            unit = None if buffer and dim < buffer.outer and self._tile > 1 else self._unit(index)
            others = {axis for axis in index.variables if isinstance(axis, Axis) and axis != unit}
            self._shifted |= others
            if buffer and len(buffer.stored) == 1:
                self._strung |= others
            if buffer and unit and dim >= buffer.outer:
                self._votes[unit] += volume(read.free)

    def _unit(self, index: Expr) -> Axis | None:
        """The axis that steps through an index from a tile's boundary."""
        rest = index.split(self._tile)[1]
        return next((axis for axis, _ in _by_step(index) if rest == Expr.of(axis)), None)

    def _merit(self, axis: Axis) -> tuple[bool, int, int, float, str]:
        return (
            axis not in self._shifted,
            self._votes[axis],
            min(axis.extent, self._tile),
            self._place.get(axis, 0),
            axis,
        )

    def best(self, axes: Iterable[Axis]) -> Axis | None:
        return max(axes, key=self._merit, default=None)

    def summed(self, product: Reduce) -> Axis:
        """The axis that a product sums over within tiles: the last, unless the operands lie otherwise."""
        return max(reversed(product.axes), key=lambda axis: (*self._merit(axis)[:2], axis.extent >= self._tile))

    def orient(self, product: Reduce) -> None:
        """Vote for a product's three axes. The summed one goes between the others, so that nothing is transposed."""
        lhs, rhs = (factor.free for factor in product.factors)
        row, column, inner = self.best(lhs - rhs), self.best(rhs - lhs), self.summed(product)
        places = [self._place.get(axis, 0) if axis else -1 for axis in (row, column)]
        self._place.setdefault(inner, sum(places) / 2)
        self._votes.update(dict.fromkeys(filter(None, (row, column, inner)), _PRODUCT_VOTES))

    def ordered(self, axes: Iterable[Axis]) -> list[Axis]:
        """Some axes from the outermost in, as a table over them should have them."""
        ranked = sorted(axes, key=self._merit)
        if self._tile == 1:
            return sorted(ranked, key=lambda axis: self._order.get(axis, len(self._order)))
        inner = sorted(ranked[-2:], key=lambda axis: self._place.get(axis, len(self._place)))
        return sorted(ranked[:-2], key=lambda axis: self._place.get(axis, len(self._place))) + inner

    def of_input(self, read: Read) -> tuple[Piece, ...]:
        def merit(dim: int) -> tuple[object, ...]:
            unit = self._unit(read.indices[dim])
            return (*self._merit(unit)[:3], dim) if unit else (False, 0, 0, dim)

        shape = read.source.shape
        dims = [dim for dim, size in enumerate(shape) if size > 1]
        inner = sorted(sorted(dims, key=merit)[-2:]) if self._tile > 1 and not read.parts else []
        spans = {dim: read.indices[dim].range(RANGES) for dim in dims}
        overrun = [dim for dim, (low, high) in spans.items() if (low < 0 or high >= shape[dim]) and not read.other]
        pieces = [Piece(dim, 1, shape[dim]) for dim in [*(dim for dim in dims if dim not in inner), *inner]]
        return self.with_margins(pieces, overrun)

    def of_result(self, indices: Sequence[Expr], overrun: Collection[int]) -> tuple[tuple[Piece, ...], bool]:
        """With whether it is flat, as what is made of parts of vectors is.

        An axis that was split stays so only if its parts are not whole tiles.
        """
        pieces: dict[Axis, Piece] = {}
        for dim, index in enumerate(indices):
            inner: Axis | None = None
            for axis, step in reversed(_by_step(index)):
                if inner and self._tile > 1 and pieces[inner].size % self._tile == 0:
                    pieces[inner] = Piece(dim, pieces[inner].step, pieces[inner].size * axis.extent)
                else:
                    inner, pieces[axis] = axis, Piece(dim, step, axis.extent)
        order = self.ordered(pieces)
        own = [axis for axis in pieces if axis not in self._strung]
        if self._tile > 1 and len(own) == 1 < len(order) and pieces[own[0]].size % self._tile == 0:
            return tuple(pieces[axis] for axis in sorted(order, key=own.__contains__)), True
        if self._shifted.intersection(order[-2:]) or self._wide.issuperset(order[-2:]):
            return tuple(pieces[axis] for axis in order), False  # Scalar code would only have more to do.
        single = [dim for dim in overrun if len(indices[dim].terms) == 1]
        plain = [pieces[axis].size == axis.extent for axis in order]
        wanted = self.with_margins([pieces[axis] for axis in order], single)
        return tuple(piece if ok else replace(piece, margin=0) for piece, ok in zip(wanted, plain, strict=True)), False

    def of_patched(self, shape: Sequence[int], dim: int) -> tuple[Piece, ...]:
        """Its slices along `dim` are rows of tiles, as attention wants those of a cache."""
        dims = [each for each, size in enumerate(shape) if size > 1]
        order = sorted(dims, key=lambda each: (each == dims[-1], each == dim and self._tile > 1))
        return self.with_margins([Piece(each, 1, shape[each]) for each in order])

    def of_table(self, axes: Sequence[Axis]) -> tuple[Piece, ...]:
        """Tiles are dealt to the DRAM banks in turn. Long rows get a few unread ones more, or a whole column of
        tiles could lie in one bank."""
        *outer, last = self.with_margins([Piece(dim, 1, axis.extent) for dim, axis in enumerate(axes)])
        pitch = (last.size + last.margin) // self._tile
        if self._tile > 1 and outer and pitch >= _LONG_ROW and axes[-1] not in self._summed:
            spare = next(more for more in range(_BANK_FACTORS) if math.gcd(pitch + more, _BANK_FACTORS) == 1)
            last = replace(last, margin=last.margin + spare * self._tile)
        return *outer, last

    def with_margins(self, pieces: Sequence[Piece], overrun: Collection[int] = ()) -> tuple[Piece, ...]:
        """Whole tiles, and one place of zeros after each outer dimension that a reader overruns."""
        outer = (replace(piece, margin=int(piece.dim in overrun and self._tile > 1)) for piece in pieces[:-2])
        return *outer, *(replace(piece, margin=-piece.size % self._tile) for piece in pieces[-2:])


def _by_step(index: Expr) -> list[tuple[Axis, int]]:
    return sorted(((atom, step) for atom, step in index.terms if isinstance(atom, Axis)), key=lambda term: -term[1])
