"""What a sweep does to the data.

Sections are independent unless one touches a tile that an earlier one packed, so a sweep usually runs as one large
section. A register is an array of rows x columns x 32 x 32 in which any axis may have size one, standing for copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from tilewright.ir.dtypes import Array, DType
from tilewright.machine.formats import TILE
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.program import MeshProgram, Sweep
from tilewright.mesh.sim import precision
from tilewright.mesh.sim.precision import MatrixUnit, Source
from tilewright.mesh.sim.values import vector_unit
from tilewright.mesh.sim.values.l1 import POISON, POISON_BITS, Operand, Rings, Variables, block_of
from tilewright.mesh.tile_ops import Direction, Tiles

_ZERO = np.zeros((1, 1, 1, 1), np.float32)
_GARBAGE = np.full((1, 1, 1, 1), POISON)
_AXIS = {Direction.DOWN: 2, Direction.ACROSS: 3}


@dataclass(slots=True)
class _Section:
    core: int
    variables: Variables
    row: int
    column: int
    rows: int
    columns: int
    sums: Array = field(default_factory=lambda: _ZERO)
    """What `Cumsum` carries down from the section above."""
    registers: dict[int, Array] = field(default_factory=dict)

    def __getitem__(self, register: int) -> Array:
        return self.registers.get(register, _ZERO)

    def whole(self, values: Array) -> Array:
        return np.broadcast_to(values, (self.rows, self.columns, TILE, TILE))

    def first(self, tiles: Tiles) -> int:
        """The place in its slot of the section's first tile."""
        base: int = tiles.base.evaluate(self.variables)
        return base + self.row * tiles.row_pitch + self.column * tiles.column_pitch


class SweepAction:
    def __init__(self, sweep: Sweep, program: MeshProgram, rings: Rings) -> None:
        self._sweep, self._rings, self._wide = sweep, rings, program.wide_registers
        self._unit = MatrixUnit(program.fidelity, wide=program.wide_registers)
        self._packs = [op for op in sweep.ops if isinstance(op, ops.Pack)]
        self._packed = {op.target.buffer.index for op in self._packs}
        self._steps = [self._step(op) for op in sweep.ops if not isinstance(op, ops.Pack | ops.Setup)]
        uses = [use for op in sweep.ops for use in _uses(op, sweep) if use[0].buffer.index in self._packed]
        self._uses = uses if (sweep.rows, sweep.columns) != (sweep.height, sweep.width) else []
        self._independent: dict[tuple[int, ...], bool] = {}

    def __call__(self, core: int, variables: Variables) -> None:
        sweep = self._sweep
        bases = tuple(tiles.base.evaluate(variables) for tiles, _, _ in self._uses)
        if bases not in self._independent:
            self._independent[bases] = _are_independent(sweep, self._uses, bases)
        height, width = (sweep.rows, sweep.columns) if self._independent[bases] else (sweep.height, sweep.width)
        for column in range(0, sweep.columns, width):
            sums = _ZERO
            for row in range(0, sweep.rows, height):
                section = _Section(core, variables, row, column, height, width, sums)
                for register, step in self._steps:
                    section.registers[register] = step(section)
                for pack in self._packs:
                    self._pack(pack, section)
                sums = section.sums

    def _step(self, op: ops.TileOp) -> tuple[int, Callable[[_Section], Array]]:
        """The register that an operation sets, and the function that gives its contents."""
        match op:
            case ops.Unpack():
                return op.register, partial(self._unpack, op)
            case ops.Fill():
                return op.register, partial(self._fill, op)
            case ops.Spread():
                return op.register, lambda section: section[op.register].take([0], _AXIS[op.direction])
            case ops.Mask():
                return op.register, partial(self._mask, op)
            case ops.Vector():
                return op.register, partial(self._vector, op)
            case ops.Move():
                return op.register, lambda section: section[op.source]
            case ops.Combine():
                return op.register, partial(self._combine, op)
            case ops.Matmul():
                return op.register, partial(self._matmul, op)
            case ops.Fold():
                return op.register, partial(self._fold, op)
            case ops.Collapse():
                return op.register, partial(self._collapse, op)
            case ops.Cumsum():
                return op.register, partial(self._cumsum, op)
        raise AssertionError(f"no meaning for {op}")

    def _settle(self, values: Array, dtype: DType) -> Array:
        """What the vector unit stores in a register."""
        return precision.round_even(values, DType.BF16) if dtype.is_float and not self._wide else values

    def _stored(self, tiles: Tiles, section: _Section, count: int = 1, pitch: int = 0) -> Array:
        """`count` blocks in the front slot, each `pitch` after the one before, starting one `pitch` in."""
        shape = count, section.rows if tiles.row_pitch else 1, section.columns if tiles.column_pitch else 1
        slot = self._rings[tiles.buffer.index].front(section.core)
        return block_of(slot.tiles, section.first(tiles) + pitch, shape, (pitch, tiles.row_pitch, tiles.column_pitch))

    def _unpacked(self, stored: Array, buffer: ops.Buffer) -> Array:
        values = precision.unpack(stored, buffer.format, exact=buffer.exact, wide=self._wide)
        return values.copy() if values is stored and buffer.index in self._packed else values

    def _unpack(self, op: ops.Unpack, section: _Section) -> Array:
        values = self._unpacked(self._stored(op.source, section)[0], op.source.buffer)
        return values.swapaxes(2, 3) if op.transpose else values

    def _fill(self, op: ops.Fill, section: _Section) -> Array:
        bits = np.array(int(op.bits.evaluate(section.variables)) % 2**32, np.uint32, ndmin=4)
        return self._settle(bits.view(np.float32), op.dtype)

    def _mask(self, op: ops.Mask, section: _Section) -> Array:
        down, across, row, column = np.ogrid[: section.rows, : section.columns, :TILE, :TILE]
        rows = op.row_step * ((section.row + down) * TILE + row)
        room = op.bound.evaluate(section.variables) - op.column_step * ((section.column + across) * TILE + column)
        if rows.max() < room.min():
            return section[op.register]
        return np.where(rows < room, section[op.register], self._settle(np.array(op.value, np.float32), DType.F32))

    def _vector(self, op: ops.Vector, section: _Section) -> Array:
        operands = [section[source] for source in op.sources]
        if op.immediate is not None:
            operands.append(np.array(op.immediate, np.float32))
        values = vector_unit.apply(op.primitive, operands, op.dtype)
        return self._settle(values, vector_unit.result_type(op.primitive, op.dtype))

    def _combine(self, op: ops.Combine, section: _Section) -> Array:
        lhs, rhs = self._stored(op.lhs, section)[0], self._stored(op.rhs, section)[0]
        if op.primitive == "mul":
            return self._unit.multiply(lhs, rhs)
        return self._unit.add(lhs, -rhs if op.primitive == "sub" else rhs)

    def _matmul(self, op: ops.Matmul, section: _Section) -> Array:
        rows, columns = section.rows, section.columns
        lhs = self._operand(op.lhs, section, Source.B, (section.row, 0), (rows, op.depth), False)
        rhs = self._operand(op.rhs, section, Source.A, (0, section.column), (op.depth, columns), op.transpose)
        total = _matrix(section.whole(section[op.register])) if op.register in section.registers else None
        left, right = lhs.factors, rhs.factors
        if absorbed := _absorbed(lhs.edge, rhs.edge) or _absorbed(rhs.edge, lhs.edge):
            left, right = [factor[:, :-absorbed] for factor in left], [factor[:-absorbed] for factor in right]
        return self._unit.matmul(left, right, total).reshape(rows, TILE, columns, TILE).swapaxes(1, 2)

    def _operand(
        self,
        tiles: Tiles,
        section: _Section,
        source: Source,
        corner: tuple[int, int],
        shape: tuple[int, int],
        transpose: bool,
    ) -> Operand:
        """It is made once for all the cores that share its slot."""
        slot, pitches = self._rings[tiles.buffer.index].front(section.core), (tiles.row_pitch, tiles.column_pitch)
        first = tiles.base.evaluate(section.variables) + corner[0] * pitches[0] + corner[1] * pitches[1]
        key = source, first, shape, pitches, transpose
        if key not in slot.operands:
            block = block_of(slot.tiles, first, shape, pitches)
            matrix = _matrix(block.swapaxes(2, 3) if transpose else block)
            edge = matrix.T[-TILE:] if source is Source.B else matrix[-TILE:]
            slot.operands[key] = Operand(self._unit.split(matrix, source), edge.view(np.uint32))
        return slot.operands[key]

    def _fold(self, op: ops.Fold, section: _Section) -> Array:
        total = section[op.register]
        if op.count:
            blocks = self._unpacked(self._stored(op.source, section, op.count, op.pitch), op.source.buffer)
            for block in vector_unit.reduce(op.primitive, blocks, 0, op.dtype) if self._wide else blocks:
                total = self._settle(vector_unit.apply(op.primitive, (total, block), op.dtype), op.dtype)
            section.registers[op.scratch] = _GARBAGE
        return total

    def _collapse(self, op: ops.Collapse, section: _Section) -> Array:
        values, axis = section.whole(section[op.register]), _AXIS[op.direction]
        result = np.full(values.shape, POISON)
        reduced = self._settle(vector_unit.reduce(op.primitive, values, axis, op.dtype), op.dtype)
        result.swapaxes(0, axis)[:1] = reduced.swapaxes(0, axis)
        return result

    def _cumsum(self, op: ops.Cumsum, section: _Section) -> Array:
        columns = section.whole(section[op.register]).swapaxes(1, 2).copy()
        columns[:1, :1] += section.sums
        sums = np.cumsum(columns.reshape(-1, section.columns, TILE), axis=0).reshape(columns.shape)
        section.sums = sums[-1:, -1:]
        return self._unit.settle(sums).swapaxes(1, 2)

    def _pack(self, op: ops.Pack, section: _Section) -> None:
        tiles, format, values = op.target, op.target.buffer.format, section[op.register]
        slot, shape = self._rings[tiles.buffer.index].reserved(section.core), (section.rows, section.columns)
        target = block_of(slot, section.first(tiles), shape, (tiles.row_pitch, tiles.column_pitch))
        accumulate = op.accumulate.evaluate(section.variables)
        pieces = [(target, values)]
        if _repeats(tiles.row_pitch, tiles.column_pitch, *shape):
            pieces = [(target[place], section.whole(values)[place]) for place in np.ndindex(shape)]
        for stored, piece in pieces:
            stored[...] = precision.pack_onto(stored, piece, format) if accumulate else precision.pack(piece, format)


def _absorbed(garbage: Array, zeros: Array) -> int:
    """How many of a product's last terms are garbage times zero, which on the matrix unit is zero."""
    if zeros[-1, 0] or POISON_BITS not in garbage[-1]:
        return 0
    is_lost_anyway = zeros[0] == POISON_BITS
    vanishes = (garbage == POISON_BITS).any(axis=1) & ((zeros == 0) | is_lost_anyway).all(axis=1)
    return int(np.logical_and.accumulate(vanishes[:0:-1]).sum())


def _matrix(block: Array) -> Array:
    return block.swapaxes(1, 2).reshape(block.shape[0] * TILE, -1)


@cache
def _repeats(row_pitch: int, column_pitch: int, rows: int, columns: int) -> bool:
    """Whether two tiles of a block lie in one place."""
    return len({row * row_pitch + column * column_pitch for row, column in np.ndindex(rows, columns)}) < rows * columns


_Use = tuple[Tiles, Array, bool]
"""A block, the places past its base that each tile of the sweep uses (rows x columns x any), and whether it packs."""


def _uses(op: ops.TileOp, sweep: Sweep) -> Iterator[_Use]:
    rows, columns, _ = np.indices((sweep.rows, sweep.columns, 1))

    def places(tiles: Tiles, row: Array = rows, column: Array = columns) -> Array:
        return np.asarray(row * tiles.row_pitch + column * tiles.column_pitch)

    match op:
        case ops.Pack():
            yield op.target, places(op.target), True
        case ops.Unpack():
            yield op.source, places(op.source), False
        case ops.Fold():
            yield op.source, places(op.source) + np.arange(1, op.count + 1) * op.pitch, False
        case ops.Combine():
            yield from ((tiles, places(tiles), False) for tiles in (op.lhs, op.rhs))
        case ops.Matmul():
            yield op.lhs, places(op.lhs, column=np.arange(op.depth)), False
            yield op.rhs, places(op.rhs, row=np.arange(op.depth)), False


def _are_independent(sweep: Sweep, uses: list[_Use], bases: tuple[int, ...]) -> bool:
    """Whether no section uses a tile that an earlier section packs."""
    rows, columns, _ = np.indices((sweep.rows, sweep.columns, 1))
    order = columns // sweep.width * sweep.rows + rows // sweep.height
    placed = [(tiles.buffer, base + places, packs) for (tiles, places, packs), base in zip(uses, bases, strict=True)]
    first_packed = {buffer.index: np.full(buffer.slots * buffer.tiles, order.max()) for buffer, _, _ in placed}
    for buffer, places, packs in placed:
        if packs:
            np.minimum.at(first_packed[buffer.index], places, order)
    return all((order <= first_packed[buffer.index][places]).all() for buffer, places, _ in placed)
