"""How large a kernel's binaries can be, so that a program that would not load is refused without compiling it.

Each statement has code of its own, and calls routines of which a kernel holds one copy. The figures are the larger of
the two chips', read from the symbol tables of binaries that ttnn 0.81.1 built, and rounded up. The tests compare the
sums with every binary that they build.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tilewright.diagnostics import CheckError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.ir.primitives import COMPARISONS, CONVERSIONS
from tilewright.machine.formats import Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as p
from tilewright.mesh import scalar_ops as s
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.metalium.arguments import Arguments, runtime_arguments
from tilewright.mesh.metalium.scalars import held_type
from tilewright.mesh.metalium.scope import Scope, integer_type
from tilewright.mesh.metalium.vector import VENDOR
from tilewright.mesh.program import MeshProgram, Role

_Piece = tuple[object, int]
"""A routine and its bytes, or `None` and the bytes of code that is repeated at every use."""

_ENTRY_BYTES = {Role.READER: 500, Role.COMPUTE: 900, Role.WRITER: 500}
_TABLE_BYTES = 1536
"""The runtime's tables of circular buffers and semaphores at their largest, and the padding between all the parts."""
_LOOP_BYTES = 24
_RUN_BYTES = 400
"""The loops around scalar code, its queue and its result."""
_SHARING_BYTES = 1200
"""The longer barriers and calls of a kernel that shares the networks."""
_OUR_VECTOR_BYTES = 220
_VENDOR_VECTOR_BYTES = 800
_LARGE_VECTOR_BYTES = {("pow", DType.F32): 3400, ("mul", DType.I32): 1400, ("div", DType.I32): 4000}

# Scalar code, for fp32. Doubles take twice as much.
_SOFT_FLOAT_BYTES = {"add": 2300, "mul": 950, "div": 1100, "compare": 500, "series": 1300}
_FUNCTION_BYTES = {
    "trunc": 100, "rem": 600, "sqrt": 600, "exp": 350, "exp2": 350, "log": 500,
    "pow": 850, "sin": 850, "tanh": 250, "atan": 450, "erf": 500,
}  # fmt: skip
_FLOAT_NEEDS = {
    **dict.fromkeys((*COMPARISONS, "min", "max", "minimum", "maximum"), ("compare",)),
    **dict.fromkeys(("floor", "ceil"), ("trunc", "add", "compare")),
    "sub": ("add",),
    "rem": ("rem", "compare"),
    "sqrt": ("sqrt", "compare"),
    "rsqrt": ("sqrt", "compare", "div"),
    **{name: (name, *_SOFT_FLOAT_BYTES) for name in ("exp", "exp2", "log", "sin")},
    "log2": ("log", *_SOFT_FLOAT_BYTES),
    "cos": ("sin", *_SOFT_FLOAT_BYTES),
    "pow": ("pow", "log", "exp2", "trunc", *_SOFT_FLOAT_BYTES),
    "tanh": ("tanh", "exp", *_SOFT_FLOAT_BYTES),
    "atan": ("atan", "sqrt", *_SOFT_FLOAT_BYTES),
    "erf": ("erf", "exp", *_SOFT_FLOAT_BYTES),
}
_CODEC: _Piece = "codec", 1650
"""The `decode` and `encode` of `tw_floats.h`."""


def check_size(program: MeshProgram, machine: Mesh) -> None:
    """Refuse a program whose kernels or arguments may not fit the places that the runtime has for them."""
    sizes, limits = {role: code_bytes(program, role) for role in Role}, machine.limits
    words = [runtime_arguments(program, role) for role in Role]
    total = sum(sizes.values()) + 4 * sum(words) + _TABLE_BYTES
    for what, size, limit in (
        ("bytes of code on the reader", sizes[Role.READER], limits.kernel_bytes),
        ("bytes of code and arguments", total, limits.program_bytes),
        ("run-time arguments", max(words), limits.runtime_arguments),
    ):
        if size > limit:
            message = f"the program may need {size:,} {what}, and a core of {machine.name} has room for {limit:,}"
            raise CheckError(message, program.location, hint="split the kernel in two")


def code_bytes(program: MeshProgram, role: Role) -> int:
    """An upper estimate of a kernel's code and constants. The compute kernel's covers its three binaries."""
    arguments, scope = Arguments.of(program, role), Scope()
    scope.ranges |= {name: (DType.I32 if dtype.is_float else dtype).limits for name, dtype in arguments.scalars.items()}
    scope.ranges |= dict.fromkeys((p.CORE_X, p.CORE_Y), (0, max(program.cores) - 1))
    pieces = [piece for statement in p.walk(program.code[role]) for piece in _statement(statement, role, scope)]
    # A sharded tensor's accessor has a table of the cores that hold it.
    accessors = sum(400 if tensor.shard else 64 for tensor in arguments.tensors)
    sharing = _SHARING_BYTES * (program.shares_networks and role is not Role.COMPUTE)
    return _ENTRY_BYTES[role] + 48 * len(arguments.scalars) + accessors + sharing + _total(pieces)


def scalar_bytes(runs: Iterable[Sequence[s.Step]]) -> int:
    """The same for some runs of scalar code, before a plan has placed them. Their indices are taken to be wide."""
    pieces: list[_Piece] = []
    for steps in runs:
        types: dict[str, DType] = {}
        pieces += [(None, _RUN_BYTES), *(piece for step in steps for piece in _step(step, types))]
        pieces += (piece for step in steps if isinstance(step, s.Evaluate) for piece in _index(step.value, Scope()))
    return _total(pieces)


def _total(pieces: Sequence[_Piece]) -> int:
    routines = {routine: size for routine, size in pieces if routine is not None}
    return sum(size for routine, size in pieces if routine is None) + sum(routines.values())


def _index(value: Expr, scope: Scope) -> Iterator[_Piece]:
    sums = list(value.sums())
    terms = [term for total in sums for term in total.terms]
    divisions = sum(not isinstance(atom, str) and atom.function in ("div", "rem") for atom, _ in terms)
    size = 4 * sum(total.constant != 0 for total in sums) + 8 * divisions
    size += sum(4 if abs(factor) == 1 else 10 for _, factor in terms)
    is_wide = bool(terms) and scope.is_wide(value)
    yield None, size * (3 if is_wide else 1)
    if divisions and is_wide:
        yield "long division", 200


def _statement(statement: p.Statement, role: Role, scope: Scope) -> Iterator[_Piece]:
    # All three of the compute processor's threads follow the control, but only one needs a tile's place.
    threads = 3 if role is Role.COMPUTE and not isinstance(statement, p.Sweep) else 1
    match statement:
        case p.Sweep():
            yield from _sweep(statement)
        case p.ScalarCode(rows, columns, steps):
            scope.ranges |= {s.ROW: (0, scope.range(rows)[1]), s.COLUMN: (0, scope.range(columns)[1])}
            types: dict[str, DType] = {}
            yield from ((None, 100), *(piece for step in steps for piece in _step(step, types)))
        case p.Lookup(name, _, table):
            scope.ranges[name] = min(table), max(table)
            yield from ((None, 20 * threads), (table, 2 * len(table) * threads))
        case p.Let(name, value):
            scope.ranges[name] = scope.range(value)
        case p.Peek(name):
            scope.ranges[name] = DType.I32.limits
            yield None, 80 * threads
        case p.Loop(counter, count):
            scope.ranges[counter] = 0, max(scope.range(count)[1], 0)
            yield None, (12 + _LOOP_BYTES) * threads
        case p.When():
            yield None, 8 * threads
        case p.Transfer() | p.Pad():
            yield from _block_routines(statement, scope)
        case p.Multicast(source=source) if source:
            yield from ((None, 40), ("relay", 280))
        case p.Multicast() | p.MulticastSemaphore() | p.Send() | p.Signal():
            yield from ((None, 32), (type(statement), 240))
        case p.Fence():
            yield from ((None, 16), (p.Fence, 320))
        case p.Reserve() | p.Push() | p.Wait() | p.Pop():
            yield None, 80 if role is Role.COMPUTE else 52
        case _:
            yield None, 32
    for value in statement.expressions:
        yield from ((routine, size * threads) for routine, size in _index(value, scope))


def _block_routines(statement: p.Transfer | p.Pad, scope: Scope) -> Iterator[_Piece]:
    """One routine serves the statements that agree in their tensor, their format, and their edges' count and type."""
    format, edges = statement.tiles.buffer.format, statement.region.edges
    tensor = statement.tensor if isinstance(statement, p.Transfer) else None
    by_rows = bool(edges) and not isinstance(statement, p.Read)
    integer = integer_type((0, 0), *(scope.range(edge.bound) for edge in edges))
    yield None, 64 + 24 * len(edges)
    if isinstance(statement, p.Pad) and statement.clears_rows:
        yield ("clear", format, len(edges), integer), 400 + 40 * len(edges)
        return
    size = (0 if tensor is None else 480 if tensor.shard else 350) + (
        350 + 260 * len(edges) if by_rows else 70 * len(edges)
    )
    crossings = statement.crossings if isinstance(statement, p.Transfer) else ()
    burst = getattr(statement, "burst", 0)
    size += 250 * bool(crossings) + 60 * bool(burst)
    yield (type(statement), tensor, format, len(edges), integer, bool(crossings), burst), size
    if crossings:
        yield from ((None, 48), (crossings, 2 * len(crossings)))
    if by_rows:
        yield from _format_routines(format)


def _format_routines(format: Format) -> Iterator[_Piece]:
    yield "lines", 180
    if format.is_block:
        yield from ((format, 1300), _CODEC)


def _sweep(sweep: p.Sweep) -> Iterator[_Piece]:
    yield "startup", 3000
    yield None, 32 + 3 * _LOOP_BYTES * ((sweep.rows > sweep.height) + (sweep.columns > sweep.width))
    for op in (*sweep.prologue, *sweep.ops):
        yield from _setup(op.op, sweep) if isinstance(op, ops.Setup) else _tile_op(op, sweep)


def _setup(op: ops.TileOp, sweep: p.Sweep) -> Iterator[_Piece]:
    match op:
        case ops.Matmul(_, lhs, rhs, _, transpose):
            yield None, 24
            yield (lhs.buffer, rhs.buffer, transpose, sweep.width, sweep.height, lhs.row_pitch), 900
        case ops.Combine(_, primitive):
            yield from ((None, 24), ((ops.Setup, primitive), 2000))
        case ops.Cumsum():
            yield None, 300
        case _:
            yield None, 16


def _tile_op(op: ops.TileOp, sweep: p.Sweep) -> Iterator[_Piece]:
    tiles, call = sweep.height * sweep.width, 16 + _LOOP_BYTES * ((sweep.height > 1) + (sweep.width > 1))
    match op:
        case ops.Unpack(transpose=transpose):
            yield from ((None, 2 * call), ((ops.Unpack, transpose), 2200))
        case ops.Pack():
            yield from ((None, call), (ops.Pack, 1600))
        case ops.Matmul():
            yield from ((None, 750), (ops.Matmul, 800))
        case ops.Combine(_, primitive):
            yield from ((None, 2 * call + 32), ((ops.Combine, primitive), 1000))
        case ops.Fill(register):
            yield from ((None, 16), ((ops.Fill, register, tiles), _OUR_VECTOR_BYTES))
        case ops.Move(register, source):
            yield from ((None, 8), ((ops.Move, register, source, tiles), _OUR_VECTOR_BYTES))
        case ops.Vector(_, primitive, _, dtype) if primitive in VENDOR[dtype]:
            yield None, call
            yield (primitive, dtype), _LARGE_VECTOR_BYTES.get((primitive, dtype), _VENDOR_VECTOR_BYTES)
        case ops.Vector(register, primitive, sources, dtype):
            yield from ((None, 16), ((primitive, dtype, register, sources, tiles), _OUR_VECTOR_BYTES))
        case ops.Fold(register, primitive, source, scratch=scratch, dtype=dtype):
            yield from _tile_op(ops.Unpack(scratch, source), sweep)
            yield from _tile_op(ops.Vector(register, primitive, (register, scratch), dtype), sweep)
            yield None, 60
        case ops.Mask(_, down, across):
            yield from ((None, 64), ((ops.Mask, down, across), 450))
        case ops.Spread(_, direction):
            yield from ((None, call), (direction, 200))
        case ops.Collapse(_, primitive, direction, dtype):
            yield from ((None, call), ((primitive, direction, dtype), 340 if dtype.is_float else 560))
        case ops.Cumsum():
            yield None, 1800


def _step(step: s.Step, types: dict[str, DType]) -> Iterator[_Piece]:
    match step:
        case s.Accumulate():
            types |= dict(zip((*step.names, *step.left, *step.right), step.dtypes * 3, strict=True))
            yield None, 40 * len(step.names)
            for part in step.body:
                yield from _step(part, types)
        case s.Put(value, target):
            yield from _element(types[value], target.buffer.format)
        case s.Deposit(value, tensor):
            yield None, 48  # For the barrier after an atomic.
            yield from (*_element(types[value], tensor.format), ((s.Deposit, tensor, step.by_lines), 600))
        case s.Get(_, dtype, source):
            yield from _element(dtype, source.buffer.format)
        case s.Fetch(_, dtype, tensor):
            yield from (*_element(dtype, tensor.format), ((s.Fetch, tensor, step.by_lines), 600 + 300 * step.by_lines))
        case s.Compute(_, dtype, primitive, operands) if primitive in CONVERSIONS:
            yield from _conversion(types[operands[0]], dtype)
        case s.Compute(_, dtype, primitive, operands):
            yield from (*_primitive(primitive, types[operands[-1]]), *_conversion(DType.F32, dtype, rounding=True))
        case s.Evaluate(_, dtype):
            yield from _conversion(DType.I64, dtype)
        case s.Literal():
            yield None, 8
    if not isinstance(step, s.Accumulate | s.Put | s.Deposit | s.Report):
        types[step.name] = step.dtype


def _element(dtype: DType, format: Format) -> Iterator[_Piece]:
    held = held_type(format)
    yield from ((None, 120), *_format_routines(format), *_conversion(held, dtype), *_conversion(dtype, held))


def _conversion(source: DType, target: DType, rounding: bool = False) -> Iterator[_Piece]:
    def held(dtype: DType) -> DType:
        return DType.F32 if dtype.is_float and dtype is not DType.F64 else dtype

    for dtype in {source, target} - {held(source), held(target)}:
        yield from [(None, 60)] if dtype is DType.BF16 else [(None, 12), (dtype, 300), _CODEC]
    if rounding or source is target:
        return
    yield None, 8
    if target is DType.BOOL and source.is_float:
        yield from _primitive("ne", source)
    elif held(source) is not held(target) and source is not DType.BOOL and (source.is_float or target.is_float):
        yield from (((held(source), held(target)), 250 if target.is_float else 600), _CODEC)


def _primitive(primitive: str, dtype: DType) -> Iterator[_Piece]:
    factor = 2 if dtype.numpy.itemsize == 8 else 1
    if not dtype.is_float:
        is_long = any(word in primitive for word in ("div", "rem", "pow", "mulhi", "sh"))
        yield None, (40 if is_long else 12) * factor**2
        if is_long:
            yield (primitive, dtype), 300
        return
    yield None, (40 if primitive not in _FLOAT_NEEDS else 120) * factor
    for need in _FLOAT_NEEDS.get(primitive, (primitive,)):
        yield (need, factor), (_SOFT_FLOAT_BYTES | _FUNCTION_BYTES).get(need, 0) * factor
        if need in ("rem", "sqrt", "series"):
            yield _CODEC
