"""Each statement as a few actions on queues, tiles, pages and semaphores, in tables that compiled code can read."""

from __future__ import annotations

import itertools
from collections import namedtuple
from enum import IntEnum, auto

import numpy as np

from tilewright.ir.index import Expr, call, less
from tilewright.machine.formats import TILE
from tilewright.mesh import program as mp
from tilewright.mesh.check.accesses import Axis, Block, unpacked
from tilewright.mesh.scalar_ops import COLUMN, ROW, Get, Put
from tilewright.mesh.tile_ops import Buffer, Matmul, Pack


class Kind(IntEnum):
    RESERVE = auto()
    PUSH = auto()
    WAIT = auto()
    POP = auto()
    READ = auto()
    WRITE = auto()
    PAD = auto()
    USE = auto()
    PRODUCE = auto()
    ADD = auto()
    BARRIER = auto()
    MULTICAST = auto()
    SEND = auto()
    SET = auto()
    AWAIT = auto()
    SIGNAL = auto()
    FLAG = auto()


INBOUND, OUTBOUND = 0, 1
"""A processor's two streams of unfinished operations. Reads and packs are inbound; all that leaves is outbound."""

_FIELDS = (
    # `subject` is a buffer's index, a semaphore or a stream. `other` is a tensor, a second buffer or a value.
    *("kind", "subject", "other"),
    # A block of tiles, with its lowest and highest tile counted from its base, or a rectangle of cores.
    *("layers", "layer_pitch", "rows", "row_pitch", "columns", "column_pitch", "lowest", "highest"),
    *("first_edge", "last_edge"),
    # Places among the statement's operands.
    *("base", "page", "condition", "x", "y"),
)
ACTION = np.dtype([(name, np.int64) for name in _FIELDS])
_Row = namedtuple("_Row", _FIELDS, defaults=[0] * len(_FIELDS))  # type: ignore[misc]
_ALWAYS = Expr(1)
_PLAIN = {mp.Reserve: Kind.RESERVE, mp.Push: Kind.PUSH, mp.Wait: Kind.WAIT, mp.Pop: Kind.POP}
_STREAMS = {mp.ReadBarrier: INBOUND, mp.Fence: INBOUND, mp.WriteBarrier: OUTBOUND}


class Script:
    """The actions of a program. Those of statement `n` are `actions[first[n] : first[n + 1]]`."""

    def __init__(self, program: mp.MeshProgram) -> None:
        self._program = program
        self._rows: list[tuple[int, ...]] = []
        self._edges: list[tuple[int, int, int]] = []
        self.operands: list[dict[Expr, int]] = []
        """For each statement, the expressions that its actions need, with their places."""
        first = [0]
        for _, statement in program.statements:
            self.operands.append({})
            self._translate(statement)
            first.append(len(self._rows))
        self.first = np.array(first, np.int64)
        self.actions = np.array(self._rows, np.int64).reshape(-1).view(ACTION)
        self.edges = np.array(self._edges, np.int64).reshape(-1, 3)
        """The row step, column step and bound's place of each edge."""

    def _add(self, kind: Kind, subject: int, **fields: int | Expr) -> None:
        places = {name: self._place(value) for name, value in fields.items() if isinstance(value, Expr)}
        self._rows.append(_Row(kind, subject, **fields | places))  # type: ignore[call-arg]

    def _place(self, value: Expr) -> int:
        return self.operands[-1].setdefault(value, len(self.operands[-1]))

    def _translate(self, statement: mp.Statement) -> None:
        match statement:
            case mp.Reserve() | mp.Push() | mp.Wait() | mp.Pop():
                self._add(_PLAIN[type(statement)], statement.buffer.index)
            case mp.ReadBarrier() | mp.WriteBarrier() | mp.Fence():
                self._add(Kind.BARRIER, _STREAMS[type(statement)])
            case mp.Peek():
                self._block(Kind.USE, Block(statement.buffer, Expr(), ()))
            case mp.Transfer():
                kind = Kind.READ if isinstance(statement, mp.Read) else Kind.WRITE
                self._region(kind, statement, other=self._program.tensors.index(statement.tensor), page=statement.page)
            case mp.Pad():
                self._region(Kind.PAD, statement)
            case mp.Multicast():
                source = statement.source or statement.buffer
                self._rectangle(Kind.MULTICAST, statement.buffer.index, statement.cores, source.index)
            case mp.MulticastSemaphore():
                self._rectangle(Kind.FLAG, statement.semaphore, statement.cores)
            case mp.Send(source=source, target=target, x=x, y=y):
                self._add(Kind.SEND, source.index, other=target.index, base=statement.tile, x=x, y=y, rows=1, columns=1)
            case mp.SetSemaphore():
                self._add(Kind.SET, statement.semaphore, other=statement.value)
            case mp.WaitSemaphore():
                self._add(Kind.AWAIT, statement.semaphore, other=statement.value)
            case mp.Signal():
                self._add(Kind.SIGNAL, statement.semaphore, x=statement.x, y=statement.y, rows=1, columns=1)
            case mp.ScalarCode():
                self._scalar_code(statement)
            case mp.Sweep():
                self._sweep(statement)

    def _rectangle(self, kind: Kind, subject: int, cores: mp.Cores, other: int = 0) -> None:
        self._add(kind, subject, other=other, x=cores.x, y=cores.y, rows=cores.height, columns=cores.width)

    def _region(self, kind: Kind, statement: mp.Transfer | mp.Pad, **fields: int | Expr) -> None:
        region, first = statement.region, len(self._edges)
        self._edges += [(edge.row_step, edge.column_step, self._place(edge.bound)) for edge in region.edges]
        block = Block.of(statement.tiles, region.rows, region.columns)
        self._tiles(kind, block, block.axes, first_edge=first, last_edge=len(self._edges), **fields)

    def _block(self, kind: Kind, block: Block, condition: Expr = _ALWAYS) -> None:
        """An action on tiles whose order does not matter, as lines of neighbours that are as long as can be."""
        if any(count < 1 for count, _ in block.axes):
            return
        axes = [(1, 1)]
        for count, pitch in sorted((axis for axis in block.axes if axis[0] > 1 and axis[1]), key=lambda axis: axis[1]):
            if pitch == axes[0][0] * axes[0][1]:
                axes[0] = axes[0][0] * count, axes[0][1]
            else:
                axes.insert(0, (count, pitch))
        if len(axes) > 3:
            (count, pitch), *axes = axes
            for step in range(count):
                self._block(kind, Block(block.buffer, block.base + step * pitch, tuple(axes)), condition)
        else:
            self._tiles(kind, block, tuple(axes), condition=condition)

    def _tiles(self, kind: Kind, block: Block, axes: tuple[Axis, ...], **fields: int | Expr) -> None:
        shape = (*itertools.chain(*[(1, 1)] * (3 - len(axes)), *axes), *block.reach)
        self._add(kind, block.buffer.index, base=block.base, **dict(zip(_FIELDS[3:11], shape, strict=True)), **fields)

    def _scalar_code(self, code: mp.ScalarCode) -> None:
        """Follow the four corner elements, which bound the others wherever the indices are affine."""
        runs = less(0, call("min", code.rows, code.columns))
        corners = [{ROW: r, COLUMN: c} for r in (Expr(), code.rows - 1) for c in (Expr(), code.columns - 1)]
        for step in code.steps:
            if not isinstance(step, Get | Put):
                continue
            tiles = step.source if isinstance(step, Get) else step.target
            row, column = (call("div", index, TILE) for index in (step.row, step.column))
            tile = tiles.base + row * tiles.row_pitch + column * tiles.column_pitch
            for base in dict.fromkeys(tile.substitute(corner) for corner in corners):
                self._block(Kind.USE if isinstance(step, Get) else Kind.PRODUCE, Block(tiles.buffer, base, ()), runs)
            if isinstance(step, Put):
                # What a Put leaves out is garbage, like the tiles outside a region.
                self._block(Kind.PRODUCE, _whole(tiles.buffer))

    def _sweep(self, sweep: mp.Sweep) -> None:
        height, width = (sweep.height, sweep.width) if _may_feed_itself(sweep) else (sweep.rows, sweep.columns)
        for column, row in itertools.product(range(0, sweep.columns, width), range(0, sweep.rows, height)):
            for op in sweep.ops:
                for block in unpacked(op, height, width, row, column):
                    self._block(Kind.USE, block)
                if isinstance(op, Pack):
                    block = Block.of(op.target, height, width, row, column)
                    if op.accumulate != Expr():
                        self._block(Kind.ADD, block, op.accumulate)
                    self._block(Kind.PRODUCE, block)


def _whole(buffer: Buffer) -> Block:
    return Block(buffer, Expr(), ((buffer.tiles, 1),))


def _may_feed_itself(sweep: mp.Sweep) -> bool:
    """Whether one section might unpack a scratch tile that an earlier section packs."""
    rows, columns = sweep.rows, sweep.columns
    targets = [Block.of(op.target, rows, columns) for op in sweep.ops if isinstance(op, Pack)]
    for op, target in itertools.product(sweep.ops, (target for target in targets if target.buffer.scratch)):
        for source in unpacked(op, rows, columns):
            shift, (low, high) = source.base - target.base, target.reach
            apart = shift.is_constant and not low - source.reach[1] <= shift.constant <= high - source.reach[0]
            in_place = source == target and not isinstance(op, Matmul) and _is_one_to_one(target)
            if source.buffer == target.buffer and not apart and not in_place:
                return True
    return False


def _is_one_to_one(block: Block) -> bool:
    reach = 0
    for pitch, count in sorted((abs(pitch), count) for count, pitch in block.axes if count > 1):
        if pitch <= reach:
            return False
        reach += (count - 1) * pitch
    return True
