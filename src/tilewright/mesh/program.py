"""The lowered program: the one thing that the checker, the simulator and the emitter read.

Every core of a rectangle runs the same three rolled programs, one per processor. They tell cores apart by the
variables `CORE_X` and `CORE_Y`, and they are the only thing that moves data.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.machine.formats import Fidelity
from tilewright.mesh.scalar_ops import COLUMN, ROW, Step
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer, Setup, TileOp, Tiles

CORE_X, CORE_Y = "core_x", "core_y"


class Role(StrEnum):
    """A core's processors. The reader moves data on the machine's first network, and the writer on its last."""

    READER = "reader"
    COMPUTE = "compute"
    WRITER = "writer"


@dataclass(frozen=True, kw_only=True)
class Statement:
    location: Location | None = None

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        """What this statement evaluates, apart from what only statements inside it do."""
        return tuple(_expressions(getattr(self, field.name) for field in fields(self) if field.name != "body"))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The variables that this statement reads, apart from those that only statements inside it read."""
        return tuple(sorted({name for value in self.expressions for name in value.variables} - {ROW, COLUMN}))


def _expressions(parts: Iterable[object]) -> Iterator[Expr]:
    for part in parts:
        if isinstance(part, Expr):
            yield part
        elif isinstance(part, tuple):
            yield from _expressions(part)
        elif is_dataclass(part) and not isinstance(part, Buffer | DeviceTensor | Location | Setup):
            yield from _expressions(vars(part).values())


# Control, on any processor. A variable is visible from its definition to the end of the enclosing body.


@dataclass(frozen=True)
class Let(Statement):
    name: str
    value: Expr

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        return self.value.evaluate(variables)


@dataclass(frozen=True)
class Lookup(Let):
    """The variable is the table's entry at the value."""

    table: tuple[int, ...]

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        return np.take(self.table, self.value.evaluate(variables), mode="clip")


@dataclass(frozen=True)
class Loop(Statement):
    """Run the body with `counter` at 0, 1, ... while it is below `count`."""

    counter: str
    count: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class When(Statement):
    condition: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class BreakUnless(Statement):
    """Leave the loop whose own body this is in, unless the condition holds."""

    condition: Expr


@dataclass(frozen=True)
class Peek(Statement):
    """Define a variable as the first element of the slot at the front of an int32 queue."""

    name: str
    buffer: Buffer
    narrowed: bool = False
    """Whether it stands for a 64-bit value. The least int32 then means that the value did not fit."""


# Queues, on any processor.


@dataclass(frozen=True)
class Reserve(Statement):
    """Wait for a free slot."""

    buffer: Buffer


@dataclass(frozen=True)
class Push(Statement):
    buffer: Buffer


@dataclass(frozen=True)
class Wait(Statement):
    """Wait for a full slot."""

    buffer: Buffer


@dataclass(frozen=True)
class Pop(Statement):
    buffer: Buffer


# Data movement, on the reader or the writer. A transfer is complete only after the barrier that follows it.


@dataclass(frozen=True)
class Edge:
    """A half-plane of a block: the elements with `row_step * row + column_step * column < bound`."""

    row_step: int
    column_step: int
    bound: Expr


@dataclass(frozen=True)
class Region:
    """The elements of a block of `rows` x `columns` tiles that are inside every edge.

    A tile is *outside* if some one edge excludes all of it, *inside* if every edge includes all of it, and *cut*
    otherwise.
    """

    rows: int
    columns: int
    edges: tuple[Edge, ...] = ()


@dataclass(frozen=True)
class Transfer(Statement):
    """Tile `(r, c)` of the region is page `page + r * tensor.page_grid[1] + c`. Tiles move in row-major order."""

    tensor: DeviceTensor
    page: Expr
    region: Region
    tiles: Tiles
    crossings: tuple[int, ...] = ()
    """For each core, along the rows: a bit for each DRAM bank whose whole pages go by the other processor's network."""


@dataclass(frozen=True)
class Read(Transfer):
    """Read into the reserved slot every tile that is not outside. The others hold garbage."""

    burst: int = 0
    """If set, it waits as at a barrier whenever it has asked for so many more pages."""


@dataclass(frozen=True)
class Write(Transfer):
    """Write the region's elements from the front slot: a tile that is inside as a page, a cut one by rows of faces."""


@dataclass(frozen=True)
class Pad(Statement):
    """Set the elements of a block in the reserved slot that are not in the region."""

    region: Region
    tiles: Tiles
    value: float

    @property
    def clears_rows(self) -> bool:
        """Whether it only zeroes the block from some row on. The network then copies zeros there, and it waits."""
        is_level = all(edge.row_step in (0, 1) and not edge.column_step for edge in self.region.edges)
        return is_level and str(float(self.value)) == "0.0" and not self.tiles.buffer.format.is_block


@dataclass(frozen=True)
class ReadBarrier(Statement):
    """Wait until this processor's reads have arrived."""


@dataclass(frozen=True)
class WriteBarrier(Statement):
    """Wait until this processor's writes, multicasts and signals have been acknowledged."""


@dataclass(frozen=True)
class Cores:
    """A rectangle of cores, by its lowest corner. It includes the sender, which does not send to itself."""

    x: Expr
    y: Expr
    width: int
    height: int


@dataclass(frozen=True)
class Multicast(Statement):
    """Copy the reserved slot to the same address on the other cores.

    With a `source`, copy that queue's front slot there instead, and to this core's own reserved slot too.
    """

    buffer: Buffer
    cores: Cores
    source: Buffer | None = None


@dataclass(frozen=True)
class Send(Statement):
    """Copy the front slot of `source` into another core's `target`, from tile `tile` of that whole buffer on.

    Those tiles must lie in the slot that the other core has reserved. It may push that slot once it has had a signal
    that follows this processor's next write barrier.
    """

    source: Buffer
    target: Buffer
    tile: Expr
    x: Expr
    y: Expr


@dataclass(frozen=True)
class SetSemaphore(Statement):
    semaphore: int
    value: int


@dataclass(frozen=True)
class WaitSemaphore(Statement):
    """Wait until this core's semaphore equals the value."""

    semaphore: int
    value: int


@dataclass(frozen=True)
class Signal(Statement):
    """Add one to another core's semaphore."""

    semaphore: int
    x: Expr
    y: Expr


@dataclass(frozen=True)
class MulticastSemaphore(Statement):
    """Copy this core's semaphore to the other cores. It arrives after this processor's earlier multicasts to them."""

    semaphore: int
    cores: Cores


@dataclass(frozen=True)
class ScalarCode(Statement):
    """Run the steps for each of `rows` x `columns` elements, in row-major order."""

    rows: Expr
    columns: Expr
    steps: tuple[Step, ...]
    staging: Buffer | None
    """Scratch memory through which each `Fetch` and `Deposit` passes its bytes, if there is one."""


# Computation, on the compute processor.


@dataclass(frozen=True)
class Sweep(Statement):
    """Run `ops` over `rows` x `columns` tiles, in sections of `height` x `width`, which divide them."""

    rows: int
    columns: int
    height: int
    width: int
    ops: tuple[TileOp, ...]
    prologue: tuple[Setup, ...] = ()
    """Configuration that holds for all the sections."""


@dataclass(frozen=True)
class Fence(Statement):
    """Let the unpacker wait until all that was packed is in L1, by passing a token through an otherwise unused queue.

    One must come between packing a scratch tile and unpacking it.
    """

    buffer: Buffer


@dataclass(frozen=True)
class MeshProgram:
    name: str
    cores: tuple[int, int]
    """The width and height of the rectangle, whose corner is core (0, 0)."""
    tensors: tuple[DeviceTensor, ...]
    scalars: Mapping[str, tuple[str, DType]]
    """The variables that are run-time arguments, each with its parameter. An F32 variable holds the float's bits."""
    buffers: tuple[Buffer, ...]
    semaphores: int
    """How many there are. Each starts at 0."""
    code: Mapping[Role, tuple[Statement, ...]]
    fidelity: Fidelity
    wide_registers: bool
    """Whether the destination registers hold 32 bits an element. If not, they hold bf16."""
    location: Location | None = None

    @cached_property
    def statements(self) -> tuple[tuple[Role, Statement], ...]:
        """Every statement, parents before their bodies. A trace refers to a statement by its place here."""
        return tuple((role, statement) for role in Role for statement in walk(self.code[role]))

    @cached_property
    def shares_networks(self) -> bool:
        """If so, the two processors count their transfers together, and a barrier of one waits for those of both."""
        return any(isinstance(statement, Transfer) and statement.crossings for _, statement in self.statements)


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Loop | When):
            yield from walk(statement.body)
