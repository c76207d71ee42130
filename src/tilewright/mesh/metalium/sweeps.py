"""Print the compute processor's sweeps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.ir.native import NATIVE
from tilewright.machine.formats import TILE
from tilewright.mesh.metalium.printer import Printer, to_float32
from tilewright.mesh.metalium.scope import Scope
from tilewright.mesh.metalium.vector import VENDOR, our_routine
from tilewright.mesh.program import Role, Sweep, walk
from tilewright.mesh.tile_ops import (
    Collapse,
    Combine,
    Cumsum,
    Fill,
    Fold,
    Mask,
    Matmul,
    Move,
    Pack,
    Setup,
    Spread,
    TileOp,
    Tiles,
    Unpack,
    Vector,
)

# The sweep's own counters. A space keeps them apart from the program's variables.
_TOP, _LEFT, _ROW, _COLUMN, _STEP = " top", " left", " r", " c", " step"


@contextmanager
def compute_unit(out: Printer) -> Iterator[None]:
    """Start the unit before the kernel's statements, and leave it as the next kernel expects."""
    sweeps = [statement for statement in walk(out.program.code[Role.COMPUTE]) if isinstance(statement, Sweep)]
    packs = [op for sweep in sweeps for op in sweep.ops if isinstance(op, Pack)]
    if packs:  # Any buffer will do, since each operation is set up for its own.
        buffer = out.buffer(packs[0].target.buffer)
        out.line(f"compute_kernel_hw_startup({buffer}, {buffer});")
        out.line("MATH(llk_math_sfpu_init_once());")
    yield
    if any(pack.accumulate != Expr() for pack in packs):
        out.line("pack_reconfig_l1_acc(0);")


def print_sweep(out: Printer, scope: Scope, sweep: Sweep) -> None:
    with out.block():
        _SweepPrinter(out, scope.inner(), sweep).print()


class _SweepPrinter:
    def __init__(self, out: Printer, scope: Scope, sweep: Sweep) -> None:
        self.out, self.scope, self.sweep = out, scope, sweep
        self.size = sweep.height * sweep.width
        self.corner = Expr(), Expr()
        """The row and column of the section's first tile."""
        self.written: set[int] = set()

    def print(self) -> None:
        out, sweep = self.out, self.sweep
        registers = sorted({register for op in sweep.ops for register in _registers(op)})
        for register in registers:
            out.line(f"constexpr tw::Register<{register * self.size}, {self.size}> r{register};")
        for setup in sweep.prologue:
            self._setup(setup.op)
        packing = next((at for at, op in enumerate(sweep.ops) if isinstance(_subject(op), Pack)), len(sweep.ops))
        with self._loop(_LEFT, sweep.columns, sweep.width) as left, self._loop(_TOP, sweep.rows, sweep.height) as top:
            self.corner = top, left
            out.line("tw::acquire();")
            self._reload()
            for op in sweep.ops[:packing]:
                self._op(op)
            out.line("tw::hand_over();")
            for op in sweep.ops[packing:]:
                self._op(op)
            out.line("tw::release();")

    def _reload(self) -> None:
        """Stand in for a packer that cannot accumulate, where a section is only a product."""
        match self.sweep.ops:
            case (Matmul() as product, Pack(register, target, accumulate)) if accumulate != Expr():
                self.out.line("#ifdef TW_WOLFPINE")
                with self.out.block(f"if ({self.scope.condition(accumulate)})"):
                    with self._each_tile() as place:
                        tiles = f"{self._in_buffer(target, place)}, {self._in_register(register, place)}"
                        self.out.line(f"tw::reload({self.out.buffer(target.buffer)}, {tiles});")
                    self._setup(product)
                self.out.line("#endif")

    @contextmanager
    def _loop(self, counter: str, count: int, step: int = 1) -> Iterator[Expr]:
        """A loop, unless it would run once. It stays rolled, since the vendor's calls are large and always inlined."""
        if count == step:
            yield Expr()
            return
        name = self.scope.names[counter] = counter.strip()
        self.scope.ranges[counter] = 0, max(count - step, 0)
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        with self.out.block(f"for (int32_t {name} = tw::start(); {name} < {count}; {advance})"):
            yield Expr.of(counter)

    @contextmanager
    def _each_tile(self) -> Iterator[tuple[Expr, Expr]]:
        with self._loop(_ROW, self.sweep.height) as row, self._loop(_COLUMN, self.sweep.width) as column:
            yield row, column

    def _in_block(self, place: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        return self.corner[0] + place[0], self.corner[1] + place[1]

    def _in_buffer(self, tiles: Tiles, place: tuple[Expr, Expr]) -> str:
        row, column = self._in_block(place)
        return self.scope.spell(tiles.base + row * tiles.row_pitch + column * tiles.column_pitch)

    def _in_register(self, register: int, place: tuple[Expr, Expr]) -> str:
        return f"r{register}[{self.scope.spell(place[0] * self.sweep.width + place[1])}]"

    def _setup(self, op: TileOp) -> None:
        out = self.out
        match op:
            case Unpack(_, source, transpose):
                out.line(f"tw::setup_{'transpose' if transpose else 'copy'}({out.buffer(source.buffer)});")
            case Combine(_, primitive, lhs, rhs):
                out.line(f"tw::setup_{primitive}_pair({out.buffer(lhs.buffer)}, {out.buffer(rhs.buffer)});")
            case Matmul(_, lhs, rhs):
                buffers = f"{out.buffer(lhs.buffer)}, {out.buffer(rhs.buffer)}"
                out.line(f"tw::setup_matmul<{buffers}, {self._matmul_shape(op)}>();")
            case Vector() if op.primitive in VENDOR[op.dtype]:
                out.line(f"setup_{self._vendor_routine(op)}();")
            case Fold():
                self._setup(Unpack(op.scratch, op.source))
                self._setup(_folding(op))
            case Vector() | Collapse():
                out.line("tw::setup_vector();")
            case Cumsum():
                out.include("api/compute/cumsum.h")
                out.line("cumsum_tile_init();")
            case Pack(_, target, accumulate):
                out.line(f"tw::setup_pack({out.buffer(target.buffer)}, {self.scope.condition(accumulate)});")

    def _op(self, op: TileOp) -> None:
        self.out.cite(op.location)
        for register in self._stale(op):
            self._op(Fill(register, Expr(), DType.F32))
        match op:
            case Setup():
                self._setup(op.op)
            case Fill(register, bits):
                value = hex(bits.constant & 0xFFFFFFFF) if bits.is_constant else self.scope.spell(bits)
                self._map("tw::same", register, f"uint32_t({value})")
            case Move(register, source):
                self._map("tw::same", register, f"r{source}")
            case Vector() if op.primitive not in VENDOR[op.dtype]:
                operands = [f"r{source}" for source in op.sources]
                if op.immediate is not None:
                    number = to_float32(op.immediate)
                    operands.append(f"uint32_t({number.view(np.uint32):#010x} /* {number!s} */)")
                routine = self._splice(op.primitive) if op.primitive in NATIVE else our_routine(op.primitive, op.dtype)
                self._map(routine, op.register, *operands)
            case Matmul():
                self._matmul(op)
            case Fold():
                self._fold(op)
            case _:
                with self._each_tile() as place:
                    self.out.line(f"{self._on_tile(op, place)};")
        self.written.update(_registers(op))

    def _stale(self, op: TileOp) -> list[int]:
        """The registers that the hardware needs to be zero for this operation, and that may not be."""
        match op:
            case Combine(register, "mul"):  # The matrix unit's product always accumulates.
                return [register] if register in self.written else []
            case Vector():
                reads = op.sources
            case Move():
                reads = (op.source,)
            case Spread() | Mask() | Fold() | Collapse() | Cumsum():
                reads = (op.register,)
            case _:
                reads = ()
        # The packer only marks rows as zero, and the vector unit's store to half a row takes the mark off all of it.
        return sorted(set(reads) - self.written)

    def _on_tile(self, op: TileOp, place: tuple[Expr, Expr]) -> str:
        """The call that does an operation to one tile."""
        out, tile = self.out, self._in_register(_registers(op)[0], place)
        match op:
            case Unpack(_, source, transpose):
                operand = f"{out.buffer(source.buffer)}, {self._in_buffer(source, place)}"
                return f"tw::{'transpose' if transpose else 'copy'}({operand}, {tile})"
            case Combine(_, primitive, lhs, rhs):
                buffers = f"{out.buffer(lhs.buffer)}, {out.buffer(rhs.buffer)}"
                tiles = f"{self._in_buffer(lhs, place)}, {self._in_buffer(rhs, place)}"
                return f"tw::{primitive}_pair({buffers}, {tiles}, {tile})"
            case Vector(_, _, sources):
                operands = [self._in_register(source, place) for source in sources if len(sources) > 1]
                return f"{self._vendor_routine(op)}({', '.join([*operands, tile])})"
            case Spread(_, direction):
                out.include("tw_vector.h")
                return f"MATH(tw::spread_{direction}({tile}))"
            case Mask(_, down, across, bound, value):
                out.include("tw_vector.h")
                row, column = self._in_block(place)
                room = self.scope.spell(bound - (row * down + column * across) * TILE)
                return f"MATH((tw::mask<{down}, {across}>({tile}, {room}, {to_float32(value).view(np.uint32):#010x})))"
            case Collapse(_, primitive, direction, dtype):
                out.include("tw_vector.h")
                return f"MATH(tw::collapse_{direction}<{our_routine(primitive, dtype)}>({tile}))"
            case Cumsum():
                return f"cumsum_tile({tile}, {self.scope.spell(self.corner[0])} == 0)"
            case Pack(_, target):
                return f"tw::pack({tile}, {out.buffer(target.buffer)}, {self._in_buffer(target, place)})"
        raise AssertionError(f"cannot print {op}")

    def _vendor_routine(self, op: Vector) -> str:
        """The name of a function that holds the kernel's one copy of the routine."""
        name, routine = f"{op.primitive}_{op.dtype}", VENDOR[op.dtype][op.primitive]
        tiles = ["a", "b", "result"] if len(op.sources) > 1 else ["tile"]
        parameters = ", ".join(f"uint32_t {tile}" for tile in tiles)
        self.out.include(routine.header)
        self.out.define(f"TW_SHARED void setup_{name}() {{ {routine.init}; }}")
        self.out.define(f"TW_SHARED void {name}({parameters}) {{ {routine.call.format(', '.join(tiles))}; }}")
        return name

    def _splice(self, name: str) -> str:
        """Put an author's own SFPI in the kernel, and name a routine that calls it."""
        native, operands = NATIVE[name], [f"a{number}" for number in range(NATIVE[name].arity)]
        parameters, floats = (", ".join(map(form.format, operands)) for form in ("tw::Lanes {}", "tw::real({})"))
        routine = f"sfpi_inline tw::Lanes on_bits({parameters}) {{ return tw::bits({native.entry}({floats})); }}"
        self.out.define(f"#ifdef TRISC_MATH\nnamespace {name} {{\n{native.code.strip()}\n{routine}\n}}\n#endif")
        return f"{name}::on_bits"

    def _map(self, routine: str, register: int, *operands: str) -> None:
        self.out.include("tw_vector.h")
        self.out.line(f"MATH(tw::map<{routine}>(r{register}, {', '.join(operands)}));")

    def _matmul_shape(self, op: Matmul) -> str:
        assert self.sweep.width == 1 or op.rhs.column_pitch == 1
        return f"{int(op.transpose)}, {self.sweep.width}, {self.sweep.height}, {op.lhs.row_pitch}"

    def _matmul(self, op: Matmul) -> None:
        (top, left), lhs, rhs = self.corner, op.lhs, op.rhs
        with self._loop(_STEP, op.depth) as step:
            buffers = f"{self.out.buffer(lhs.buffer)}, {self.out.buffer(rhs.buffer)}"
            first = self.scope.spell(lhs.base + top * lhs.row_pitch + step * lhs.column_pitch)
            second = self.scope.spell(rhs.base + step * rhs.row_pitch + left * rhs.column_pitch)
            self.out.line(f"matmul_block({buffers}, {first}, {second}, r{op.register}[0], {self._matmul_shape(op)});")

    def _fold(self, op: Fold) -> None:
        with self._loop(_STEP, op.count) as step:
            source = replace(op.source, base=op.source.base + (step + 1) * op.pitch)
            with self._each_tile() as place:
                self.out.line(f"{self._on_tile(Unpack(op.scratch, source), place)};")
            self.written.add(op.scratch)
            self._op(_folding(op))


def _folding(op: Fold) -> Vector:
    return Vector(op.register, op.primitive, (op.register, op.scratch), op.dtype)


def _subject(op: TileOp) -> TileOp:
    return op.op if isinstance(op, Setup) else op


def _registers(op: TileOp) -> tuple[int, ...]:
    """The registers that an operation names, its result's first."""
    match op:
        case Vector():
            return op.register, *op.sources
        case Move():
            return op.register, op.source
        case Fold():
            return op.register, op.scratch
        case Unpack() | Fill() | Spread() | Mask() | Combine() | Matmul() | Collapse() | Cumsum() | Pack():
            return (op.register,)
    return ()
