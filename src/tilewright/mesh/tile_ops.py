"""What the compute processor of a lowered program does: sweeps of operations through the destination registers.

A sweep covers a block of tiles in sections, one sub-block each, down the first column of sub-blocks and then down
the next. A section holds the destination registers from its first operation to its last `Pack`, and every `Pack`
comes after everything else. A *register* here is a whole sub-block: register `n` is the destination tiles from
`n * height * width` on, in row-major order. Registers start each section at zero, and hold floats or int32 bits;
a condition is the float 1 or 0.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from tilewright.diagnostics import Location
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.machine.formats import Format


@dataclass(frozen=True)
class Buffer:
    """A circular buffer, at the same address in every core's L1.

    A *queue* joins one producer to one consumer, a slot at a time. The producer writes the slot that it has reserved,
    and the consumer reads the slot that it has waited for. A *scratch* buffer is plain memory of one processor.
    """

    index: int
    name: str
    format: Format
    tiles: int
    """In each slot."""
    slots: int = 1
    scratch: bool = False
    exact: bool = False
    """Its fp32 tiles reach the destination registers whole, not cut to TF32. The matrix unit cannot read them."""
    retained: bool = False
    """Its producer may push a slot again as it stands, to reuse what an earlier lap put there."""
    location: Location | None = None

    @property
    def bytes(self) -> int:
        return self.slots * self.tiles * self.format.tile_bytes


@dataclass(frozen=True)
class Tiles:
    """Where a block lies in a slot: its tile `(r, c)` is tile `base + r * row_pitch + c * column_pitch`."""

    buffer: Buffer
    row_pitch: int
    column_pitch: int
    base: Expr = field(default_factory=Expr)


class Direction(StrEnum):
    """A direction within a tile or a block."""

    DOWN = "down"
    ACROSS = "across"


@dataclass(frozen=True, kw_only=True)
class TileOp:
    location: Location | None = None


@dataclass(frozen=True)
class Unpack(TileOp):
    """Tile `(r, c)` of the sweep is tile `(r, c)` of `source`, transposed within itself if `transpose`."""

    register: int
    source: Tiles
    transpose: bool = False


@dataclass(frozen=True)
class Fill(TileOp):
    """Every element is `bits`: an int32, or the bits of an fp32, as `dtype` says."""

    register: int
    bits: Expr
    dtype: DType


@dataclass(frozen=True)
class Spread(TileOp):
    """Copy each tile's first row `DOWN` it, or its first column `ACROSS` it."""

    register: int
    direction: Direction


@dataclass(frozen=True)
class Mask(TileOp):
    """Set to the float `value` each element of the sweep with `row_step * row + column_step * column >= bound`.

    Each step is -1, 0 or 1, since the vector unit has no quick integer product.
    """

    register: int
    row_step: int
    column_step: int
    bound: Expr
    value: float


@dataclass(frozen=True)
class Vector(TileOp):
    """A primitive of `ir.primitives`, on the vector unit. `dtype` is F32 or I32: what the operands hold.

    The condition of a `select` is its first source. `cast` converts from `dtype` to the other of the two. Two more
    primitives, `round_bf16` and `round_fp16`, round a float to the nearest value of that type. A primitive of one
    operand, or one with an `immediate`, works in place: its source is its register.
    """

    register: int
    primitive: str
    sources: tuple[int, ...]
    dtype: DType
    immediate: float | None = None
    """The second operand of a float `add`, `sub`, `mul`, `min` or `max`."""


@dataclass(frozen=True)
class Move(TileOp):
    register: int
    source: int
    dtype: DType


@dataclass(frozen=True)
class Combine(TileOp):
    """`add`, `sub` or `mul` of tile `(r, c)` of two buffers, on the matrix unit, whose operands are TF32 at most."""

    register: int
    primitive: str
    lhs: Tiles
    rhs: Tiles


@dataclass(frozen=True)
class Matmul(TileOp):
    """Add to tile `(r, c)` the products `lhs(r, k) @ rhs(k, c)` for `k` below `depth`.

    With `transpose`, each tile of `rhs` is first transposed within itself. The hardware needs `rhs.column_pitch`
    to be 1 when the sub-block is more than one tile wide.
    """

    register: int
    lhs: Tiles
    rhs: Tiles
    depth: int
    transpose: bool = False


@dataclass(frozen=True)
class Fold(TileOp):
    """Combine into tile `(r, c)` the `count` tiles that follow tile `(r, c)` of `source`, `pitch` apart.

    Each is unpacked into `scratch`, and combined element by element with `add`, `mul`, `min` or `max`.
    """

    register: int
    primitive: str
    source: Tiles
    count: int
    pitch: int
    scratch: int
    dtype: DType


@dataclass(frozen=True)
class Collapse(TileOp):
    """Reduce each tile `DOWN` into its first row, or `ACROSS` into its first column. The rest becomes garbage."""

    register: int
    primitive: str
    direction: Direction
    dtype: DType


@dataclass(frozen=True)
class Cumsum(TileOp):
    """The running float sum down each column of the whole sweep, whose sub-block must be one tile.

    The vector unit holds the sum from one section to the next, so the sweep may give it nothing else to do.
    """

    register: int


@dataclass(frozen=True)
class Pack(TileOp):
    """Write tile `(r, c)` of the sweep to tile `(r, c)` of `target`, or add it to what is there."""

    register: int
    target: Tiles
    accumulate: Expr = field(default_factory=Expr)
    """A condition."""


@dataclass(frozen=True)
class Setup(TileOp):
    """Configure the unpacker, the math unit or the packer for an operation, as every operation needs."""

    op: TileOp
