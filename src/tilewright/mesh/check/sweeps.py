"""The rules of the compute processor: destination registers, what each unit can do, and how it is configured."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import DType
from tilewright.ir.primitives import PRIMITIVES
from tilewright.machine.formats import Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.check.accesses import unpacked
from tilewright.mesh.program import MeshProgram, Sweep
from tilewright.mesh.tile_ops import TileOp, Tiles

_OPERANDS, _VECTOR, _PACKER = "unpacker", "vector unit", "packer"


def check_sweep(sweep: Sweep, program: MeshProgram, machine: Mesh) -> None:
    work = [op for op in sweep.ops if not isinstance(op, ops.Setup)]
    _check_shape(sweep, work, machine.matrix.register_tiles // (2 if program.wide_registers else 1))
    packing = False
    for op in work:
        if packing and not isinstance(op, ops.Pack):
            raise _fault(sweep, op, "comes after a Pack, which has handed the registers to the packer")
        packing = isinstance(op, ops.Pack)
        if _holds_integers(op) and not program.wide_registers:
            raise _fault(sweep, op, "works on int32, which needs 32-bit destination registers")
        for problem in _problems(op, sweep, machine):
            raise _fault(sweep, op, problem)
    _check_setups(sweep)


def _fault(sweep: Sweep, op: TileOp, text: str) -> CheckError:
    return CheckError(f"this {type(op).__name__} {text}", op.location or sweep.location)


def _check_shape(sweep: Sweep, work: list[TileOp], room: int) -> None:
    rows, columns, height, width = sweep.rows, sweep.columns, sweep.height, sweep.width
    if min(rows, columns, height, width) < 1 or rows % height or columns % width:
        raise CheckError(f"a sub-block of {height}x{width} tiles does not divide {rows}x{columns}", sweep.location)
    registers = [register for op in work for register in _registers(op)]
    needed = (max(registers, default=0) + 1) * height * width
    if min(registers, default=0) < 0:
        raise CheckError("this Sweep uses a negative register", sweep.location)
    if needed > room:
        message = f"a sub-block of {height}x{width} needs {needed} destination tiles, and a section has {room}"
        raise CheckError(message, sweep.location, hint="use a smaller sub-block")


def _registers(op: TileOp) -> Iterator[int]:
    yield vars(op)["register"]
    match op:
        case ops.Vector():
            yield from op.sources
        case ops.Move():
            yield op.source
        case ops.Fold():
            yield op.scratch


def _holds_integers(op: TileOp) -> bool:
    buffers = [op.target.buffer] if isinstance(op, ops.Pack) else [block.buffer for block in unpacked(op, 1, 1)]
    casts = isinstance(op, ops.Vector) and op.primitive == "cast"
    return casts or vars(op).get("dtype") == DType.I32 or any(buffer.format == Format.INT32 for buffer in buffers)


def _problems(op: TileOp, sweep: Sweep, machine: Mesh) -> Iterator[str]:
    if isinstance(op, ops.Mask) and max(abs(op.row_step), abs(op.column_step)) > 1:
        yield "has a step other than -1, 0 or 1"
    if vars(op).get("dtype", DType.F32) not in (DType.F32, DType.I32):
        yield "works on a type that the registers cannot hold"
    if isinstance(op, ops.Matmul | ops.Combine):
        for buffer in (op.lhs.buffer, op.rhs.buffer):
            if buffer.exact or buffer.format == Format.INT32:
                yield f"gives the matrix unit `{buffer.name}`, which is {'exact' if buffer.exact else 'int32'}"
    match op:
        case ops.Matmul() if op.depth < 1:
            yield "has no depth"
        case ops.Matmul() if sweep.width > 1 and op.rhs.column_pitch != 1:
            yield f"needs the tiles of each row of `{op.rhs.buffer.name}` side by side, or a sub-block one tile wide"
        case ops.Combine() if op.primitive not in ("add", "sub", "mul"):
            yield f"asks the matrix unit for `{op.primitive}`"
        case ops.Fold() | ops.Collapse() if op.primitive not in ("add", "mul", "min", "max"):
            yield f"cannot reduce with `{op.primitive}`"
        case ops.Fold() if op.scratch == op.register:
            yield "unpacks into the register that holds its result"
        case ops.Cumsum() if sweep.height * sweep.width > 1:
            yield "needs a sub-block of one tile"
        case ops.Cumsum() if sum(_VECTOR in _needs(other) for other in sweep.ops) > 1:
            yield "shares its sweep with other work for the vector unit, which holds the running sum"
        case ops.Vector():
            yield from _vector_problems(op)
    if isinstance(op, ops.Vector | ops.Fold):
        unit = machine.vector
        if op.primitive not in (unit.float_cycles if op.dtype == DType.F32 else unit.integer_cycles):
            yield f"needs `{op.primitive}` on {op.dtype}, which the vector unit of {machine.name} lacks"


def _vector_problems(op: ops.Vector) -> Iterator[str]:
    arity = PRIMITIVES[op.primitive].arity if op.primitive in PRIMITIVES else 1
    if op.immediate is not None and (op.dtype != DType.F32 or op.primitive not in ("add", "sub", "mul", "min", "max")):
        yield f"gives an immediate to `{op.primitive}` on {op.dtype}, which takes none"
    if len(op.sources) + (op.immediate is not None) != arity:
        yield f"does not give `{op.primitive}` the {arity} operands that it takes"
    if len(op.sources) == 1 and op.sources[0] != op.register:
        yield f"must work in place, but reads register {op.sources[0]} and writes register {op.register}"


def _check_setups(sweep: Sweep) -> None:
    """Follow the units' configurations through the first section and then a later one. All start unknown."""
    units: dict[str, tuple[Hashable, ...]] = {}
    sections = 1 if (sweep.height, sweep.width) == (sweep.rows, sweep.columns) else 2
    for step, op in enumerate((*sweep.prologue, *sweep.ops * sections)):
        if isinstance(op, ops.Setup):
            wanted = _needs(op.op)
            # A matmul and the vector unit keep their instructions in the same replay buffer.
            if isinstance(op.op, ops.Matmul):
                units.pop(_VECTOR, None)
            elif _VECTOR in wanted and ops.Matmul in units.get(_OPERANDS, ()):
                del units[_OPERANDS]
            units |= wanted
            continue
        for unit, configuration in _needs(op).items():
            if units.get(unit) != configuration:
                when = " after the first section" if step >= len(sweep.prologue) + len(sweep.ops) else ""
                raise _fault(sweep, op, f"runs{when} without the {unit} set up for it")


def _needs(op: TileOp) -> dict[str, tuple[Hashable, ...]]:
    """The configuration that each unit must hold for an operation."""
    match op:
        case ops.Unpack():
            return {_OPERANDS: (ops.Unpack, _kind(op.source), op.transpose)}
        case ops.Combine():
            return {_OPERANDS: (ops.Combine, op.primitive, _kind(op.lhs), _kind(op.rhs))}
        case ops.Matmul():
            return {_OPERANDS: (ops.Matmul, _kind(op.lhs), _kind(op.rhs), op.lhs.row_pitch, op.transpose)}
        case ops.Vector():
            return {_VECTOR: (ops.Vector, op.primitive, op.dtype)}
        case ops.Fold():
            return {_OPERANDS: (ops.Unpack, _kind(op.source), False), _VECTOR: (ops.Vector, op.primitive, op.dtype)}
        case ops.Collapse():
            return {_VECTOR: (ops.Collapse, op.primitive, op.dtype, op.direction)}
        case ops.Cumsum():
            return {_VECTOR: (ops.Cumsum,)}
        case ops.Pack():
            return {_PACKER: (_kind(op.target), op.accumulate)}
    return {}


def _kind(tiles: Tiles) -> tuple[Format, bool]:
    return tiles.buffer.format, tiles.buffer.exact
