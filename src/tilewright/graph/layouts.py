"""Chooses the order in which a tensor's elements lie, so that the kernels on both sides of it move whole tiles.

A tile spans a buffer's last two dimensions. Each kernel keeps the axes along which its operands are already tiled,
and those that its matrix products need; it lays out its result, its weights and any untouched input to match.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tilewright.graph.terms import Axis, Read, Reduce, Term, index_call, is_dot, volume
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.index import Expr, ceil_div

_PRODUCT_VOTES = 1 << 40


@dataclass(frozen=True)
class Piece:
    """A dimension in memory, which holds `index // step % size` of the tensor's dimension `dim`."""

    dim: int
    step: int
    size: int


@dataclass(eq=False)
class Buffer:
    """A tensor as it lies in the device's memory. Booleans are widened to words, which tiles can hold."""

    name: str
    logical: tuple[int, ...]
    element: DType
    pieces: tuple[Piece, ...]
    contents: Array | None = None
    """Those of a weight."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(piece.size for piece in self.pieces)

    @property
    def dtype(self) -> DType:
        return DType.I32 if self.element is DType.BOOL else self.element

    def bytes_in_tiles(self, tile: int) -> int:
        *outer, rows, columns = (1, 1, *self.shape)
        tiles = int(np.prod(outer)) * ceil_div(rows, tile) * ceil_div(columns, tile)
        return tiles * tile * tile * (2 if self.dtype is DType.BF16 else max(self.dtype.numpy.itemsize, 4))

    def read(self, indices: Sequence[Expr]) -> Read:
        places = []
        for piece in self.pieces:
            place = index_call("div", indices[piece.dim], piece.step)
            is_outermost = piece.step * piece.size == self.logical[piece.dim]
            places.append(place if is_outermost else index_call("rem", place, piece.size))
        return Read(self.dtype, self, tuple(places), 0.0 if self.dtype.is_float else 0)

    def pack(self, array: Array) -> Array:
        natural = self._natural()
        ordered = array.reshape([piece.size for piece in natural]).transpose([*map(natural.index, self.pieces)])
        return np.ascontiguousarray(ordered, self.dtype.numpy)

    def unpack(self, array: Array) -> Array:
        ordered = array.reshape(self.shape).transpose([*map(self.pieces.index, self._natural())])
        return ordered.reshape(self.logical).astype(self.element.numpy, order="C")

    def _natural(self) -> list[Piece]:
        return sorted(self.pieces, key=lambda piece: (piece.dim, -piece.step))


class Orientation:
    """Which of a kernel's axes should run along tiles, and which of any two should be the rows."""

    def __init__(self, term: Term, indices: Sequence[Expr], tile: int) -> None:
        self._tile, self._votes = tile, Counter[Axis]()
        self._shifted: set[Axis] = set()
        self._place = {
            axis: float(place) for place, axis in enumerate(axis for index in indices for axis, _ in _by_step(index))
        }
        for read in (part for part in term.walk() if isinstance(part, Read)):
            for dim, index in enumerate(read.indices):
                unit = self._unit(index)
                self._shifted.update(axis for axis, _ in _by_step(index) if axis != unit)
                if unit and isinstance(read.source, Buffer) and dim >= len(read.indices) - 2:
                    self._votes[unit] += volume(read.free)
        for product in (part for part in term.walk() if is_dot(part)):
            self.orient(cast(Reduce, product))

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

    def orient(self, product: Reduce) -> None:
        """Vote for a product's three axes. The summed one goes between the others, so that nothing is transposed."""
        lhs, rhs = (factor.free for factor in product.factors)
        row, column, inner = self.best(lhs - rhs), self.best(rhs - lhs), self.best(product.axes)
        assert inner
        places = [self._place.get(axis, 0) if axis else -1 for axis in (row, column)]
        self._place.setdefault(inner, sum(places) / 2)
        self._votes.update(dict.fromkeys(filter(None, (row, column, inner)), _PRODUCT_VOTES))

    def ordered(self, axes: Iterable[Axis]) -> list[Axis]:
        """Some axes from the outermost in, as a table over them should have them."""
        ranked = sorted(axes, key=self._merit)
        inner = sorted(ranked[-2:], key=lambda axis: self._place.get(axis, len(self._place)))
        return sorted(ranked[:-2], key=lambda axis: self._place.get(axis, len(self._place))) + inner

    def of_input(self, read: Read) -> tuple[Piece, ...]:
        def merit(dim: int) -> tuple[object, ...]:
            unit = self._unit(read.indices[dim])
            return (*self._merit(unit)[:3], dim) if unit else (False, 0, 0, dim)

        dims = [dim for dim, size in enumerate(read.source.shape) if size > 1]
        inner = sorted(sorted(dims, key=merit)[-2:]) if self._tile > 1 and not read.parts else []
        return tuple(Piece(dim, 1, read.source.shape[dim]) for dim in [*(d for d in dims if d not in inner), *inner])

    def of_result(self, indices: Sequence[Expr]) -> tuple[Piece, ...]:
        """An axis that was split stays so only if its parts are not whole tiles."""
        pieces: dict[Axis, Piece] = {}
        for dim, index in enumerate(indices):
            inner: Axis | None = None
            for axis, step in reversed(_by_step(index)):
                if inner and pieces[inner].size % self._tile == 0:
                    pieces[inner] = Piece(dim, pieces[inner].step, pieces[inner].size * axis.extent)
                else:
                    inner, pieces[axis] = axis, Piece(dim, step, axis.extent)
        order = self.ordered(pieces) if self._tile > 1 else sorted(pieces, key=self._place.__getitem__)
        return tuple(pieces[axis] for axis in order)


def _by_step(index: Expr) -> list[tuple[Axis, int]]:
    return sorted(((atom, step) for atom, step in index.terms if isinstance(atom, Axis)), key=lambda term: -term[1])
