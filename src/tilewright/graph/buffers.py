"""Tensors as they lie in a device's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.graph.terms import RANGES, Axis, Read, Term, holds, index_call, select
from tilewright.ir.dtypes import Array, DType
from tilewright.ir.index import Expr, ceil_div

_LONGEST_ROW = 1 << 16
"""A vector fills one row of each tile, as a product wants it. A longer one is folded, to save room."""


@dataclass(frozen=True)
class Piece:
    """A dimension in memory, which holds `index // step % size` of the tensor's dimension `dim`."""

    dim: int
    step: int
    size: int
    margin: int = 0
    """How many places of zeros follow, so that readers need no mask."""


@dataclass(eq=False)
class Buffer:
    """Booleans are widened to words."""

    logical: tuple[int, ...]
    element: DType
    pieces: tuple[Piece, ...]
    tile: int
    contents: Array | None = None
    """Those of a weight."""
    is_flat: bool = False
    """Whether it lies along one row of tiles, as a vector does, however many dimensions it has."""
    is_gathered: bool = False
    """Whether data picks its rows. Each could then move as tiles only by taking the room of 32."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(piece.size + piece.margin for piece in self.pieces)

    @property
    def dtype(self) -> DType:
        return DType.I32 if self.element is DType.BOOL else self.element

    @property
    def stored(self) -> tuple[int, ...]:
        """The shape whose last two dimensions its tiles span."""
        size = math.prod(self.shape)
        if len(self.shape) == 1 < self.tile and size > _LONGEST_ROW and size % self.tile**2 == 0:
            return size // self.tile, self.tile
        return (size,) if self.is_flat or not self.shape else self.shape

    @property
    def outer(self) -> int:
        """How many of its dimensions lie outside the tiles."""
        return max(len(self.pieces) - (1 if self.is_flat else 2), 0)

    @property
    def tiles(self) -> tuple[int, int]:
        """Its rows and columns of them."""
        *outer, rows, columns = (1, *self.stored)
        return math.prod(outer) * ceil_div(rows, self.tile), ceil_div(columns, self.tile)

    def at(self, indices: Sequence[Expr]) -> Read:
        places = []
        for piece in self.pieces:
            place = index_call("div", indices[piece.dim], piece.step)
            is_outermost = piece.step * piece.size == self.logical[piece.dim]
            places.append(place if is_outermost else index_call("rem", place, piece.size))
        return Read(self.dtype, self, tuple(places), 0.0 if self.dtype.is_float else 0)

    def load(self, indices: Sequence[Expr], other: float = 0) -> Term:
        """An element, or `other` outside the tensor.

        A core is slow to fill a tile that it has not read. So where a whole tile is outside, it reads the
        margin, or else the nearest tile, which it then discards.
        """
        places, guards = list(indices), list[Expr]()
        outer = {piece.dim: piece for piece in self.pieces[: self.outer] if self.tile > 1}
        whole = {piece.dim for piece in self.pieces if piece.size == self.logical[piece.dim]}
        for dim, (index, size) in enumerate(zip(indices, self.logical, strict=True)):
            low, high = index.range(RANGES)
            if low >= 0 and high < size:
                continue
            if dim in whole and dim in outer and outer[dim].margin and not other:
                places[dim] = index_call("rem", _clamped(index, -1, size) + size + 1, size + 1)
            elif dim not in outer and (parts := self._in_runs(dim, index)):
                run, within, length = parts
                places[dim] = _clamped(run, 0, size // length - 1) * length + within
                guards += [-run - 1, run - size // length]
            elif dim in outer or dim not in whole or other:
                places[dim] = _clamped(index, 0, size - 1) if dim in outer else index
                guards += [-index - 1, index - size]
        return select(holds(*guards), self.at(places), other).to(self.element)

    def _in_runs(self, dim: int, index: Expr) -> tuple[Expr, Expr, int] | None:
        """An index as a run of whole tiles, a place in that, and its length, if the dimension is made of such runs."""
        for axis, step in index.terms if self.tile > 1 else ():
            if isinstance(axis, Axis) and step == 1 and axis.extent % self.tile == 0 == self.logical[dim] % axis.extent:
                run, within = index.split(axis.extent)
                return (run, within, axis.extent) if within == axis.index else None
        return None

    def pack(self, array: Array) -> Array:
        natural, packed = self._natural(), np.zeros(self.shape or 1, self.dtype.numpy)
        ordered = array.reshape([piece.size for piece in natural]).transpose([*map(natural.index, self.pieces)])
        packed[self._interior()] = ordered
        return packed.reshape(self.stored)

    def unpack(self, array: Array) -> Array:
        ordered = array.reshape(self.shape)[self._interior()].transpose([*map(self.pieces.index, self._natural())])
        return np.array(ordered.reshape(self.logical), self.element.numpy, order="C")

    def layout(self) -> dict[str, list[int]]:
        """How to pack it: reshape to `split`, transpose to `order`, and add the margins."""
        natural = self._natural()
        return {
            "shape": list(self.logical),
            "split": [piece.size for piece in natural],
            "order": [*map(natural.index, self.pieces)],
            "margins": [piece.margin for piece in self.pieces],
        }

    def _interior(self) -> tuple[slice, ...]:
        return tuple(slice(piece.size) for piece in self.pieces)

    def _natural(self) -> list[Piece]:
        return sorted(self.pieces, key=lambda piece: (piece.dim, -piece.step))


def _clamped(index: Expr, low: int, high: int) -> Expr:
    return index_call("min", index_call("max", index, low), high)
