"""Which buffers each statement touches, and which of their tiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.ir.index import Expr
from tilewright.mesh import program as mp
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.scalar_ops import Get, Put
from tilewright.mesh.tile_ops import Buffer, Tiles

Axis = tuple[int, int]
"""A count and a pitch."""


@dataclass(frozen=True)
class Block:
    """The tiles of a slot that lie at `base` plus a step along each axis."""

    buffer: Buffer
    base: Expr
    axes: tuple[Axis, ...]

    @staticmethod
    def of(tiles: Tiles, rows: int, columns: int, row: int = 0, column: int = 0) -> Block:
        base = tiles.base + (row * tiles.row_pitch + column * tiles.column_pitch)
        return Block(tiles.buffer, base, ((rows, tiles.row_pitch), (columns, tiles.column_pitch)))

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest tile, counted from the base."""
        spans = [(count - 1) * pitch for count, pitch in self.axes]
        return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)


def unpacked(op: ops.TileOp, rows: int, columns: int, row: int = 0, column: int = 0) -> list[Block]:
    """What an operation reads for the `rows` x `columns` tiles of a sweep from tile `(row, column)` on."""
    match op:
        case ops.Unpack():
            return [Block.of(op.source, rows, columns, row, column)]
        case ops.Combine():
            return [Block.of(tiles, rows, columns, row, column) for tiles in (op.lhs, op.rhs)]
        case ops.Matmul():
            return [Block.of(op.lhs, rows, op.depth, row, 0), Block.of(op.rhs, op.depth, columns, 0, column)]
        case ops.Fold():
            first = Block.of(op.source, rows, columns, row, column)
            return [Block(first.buffer, first.base + op.pitch, (*first.axes, (op.count, op.pitch)))]
    return []


def buffers_of(statement: mp.Statement) -> Iterator[tuple[Buffer, str]]:
    """Each buffer of its own core that a statement uses, with its part: producer, consumer, fence or staging."""
    match statement:
        case mp.Reserve() | mp.Push() | mp.Multicast():
            yield statement.buffer, "producer"
            if isinstance(statement, mp.Multicast) and statement.source:
                yield statement.source, "consumer"
        case mp.Wait() | mp.Pop() | mp.Peek():
            yield statement.buffer, "consumer"
        case mp.Read() | mp.Pad():
            yield statement.tiles.buffer, "producer"
        case mp.Write():
            yield statement.tiles.buffer, "consumer"
        case mp.Send():
            yield statement.source, "consumer"
        case mp.Fence():
            yield statement.buffer, "fence"
        case mp.ScalarCode():
            yield from ((step.source.buffer, "consumer") for step in statement.steps if isinstance(step, Get))
            yield from ((step.target.buffer, "producer") for step in statement.steps if isinstance(step, Put))
            if statement.staging:
                yield statement.staging, "staging"
        case mp.Sweep():
            yield from ((block.buffer, "consumer") for op in statement.ops for block in unpacked(op, 1, 1))
            yield from ((op.target.buffer, "producer") for op in statement.ops if isinstance(op, ops.Pack))
