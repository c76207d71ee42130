"""TTNN's element-wise operations, restated from its unary and binary_ng program factories and their kernels."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.silicon.cases import FORMATS, Case, nanoseconds, read_rows
from benchmarks.silicon.programs import TURN, X, Y, assemble, matrix
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, ceil_div, less
from tilewright.machine.files import load_mesh
from tilewright.machine.formats import TILE, Fidelity, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as ir
from tilewright.mesh.options import Storage
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.tile_ops import Buffer, Combine, Pack, Setup, Tiles, Unpack, Vector

UNARY = {"EXP": "exp", "RELU": "max", "ERF": "erf"}
BINARY = {"ADD": "add", "SUB": "sub", "MUL": "mul"}


def elementwise(machine: Mesh, op: str, tiles: int, storages: Sequence[Storage]) -> MeshProgram:
    """Given how the two operands and the result are stored.

    Each core takes a run of tiles, one at a time, with a barrier after its reads and another after its write. The
    first cores take one tile more than the rest. Unary operations count the cores by columns, and binary ones by rows.
    """
    (width, height), (each, extra) = machine.grid, divmod(tiles, machine.cores)
    core = X * height + Y if op in UNARY else Y * width + X
    page, one = core * each + call("min", core, extra) + TURN, ir.Region(1, 1)
    tensors = [matrix(name, tiles * TILE, TILE, s.format, s.layout) for name, s in zip("abc", storages, strict=True)]
    a, b, c = (Tiles(Buffer(index, t.name, t.format, 1, slots=2), 1, 1) for index, t in enumerate(tensors))
    if op in UNARY:
        vector = Vector(0, UNARY[op], (0,), DType.F32)
        operands, ops = [a], (Unpack(0, a), Setup(vector), vector)
    else:
        operands, ops = [a, b], (Combine(0, BINARY[op], a, b),)

    def for_operands(statement: type[ir.Statement]) -> list[ir.Statement]:
        return [statement(operand.buffer) for operand in operands]

    reads = [ir.Read(tensor, page, one, operand) for tensor, operand in zip(tensors, operands, strict=False)]
    sweep = ir.Sweep(1, 1, 1, 1, (*ops, Pack(0, c)))
    bodies = (
        (*for_operands(ir.Reserve), *reads, ir.ReadBarrier(), *for_operands(ir.Push)),
        (*for_operands(ir.Wait), ir.Reserve(c.buffer), sweep, ir.Push(c.buffer), *for_operands(ir.Pop)),
        (ir.Wait(c.buffer), ir.Write(tensors[2], page, one, c), ir.WriteBarrier(), ir.Pop(c.buffer)),
    )
    code = ([ir.Loop(str(TURN), Expr(each) + less(core, extra), body)] for body in bodies)
    return assemble(machine.grid, *code, fidelity=Fidelity.HIFI4, wide=storages[0].format is Format.FP32)


def count_tiles(shape: str) -> int:
    *batch, height, width = (1, *map(int, shape.split("x")))
    return math.prod(batch) * ceil_div(height, TILE) * ceil_div(width, TILE)


def exponentials(path: Path) -> Iterator[Case]:
    """In nanoseconds, for every tenth row whose input is in DRAM. The output is taken to be there too.

    Left out: the rows of four dimensions, whose times do not follow their shapes (36 tiles in 1.2 ms, 29,000 in 6 us).
    """
    machine = load_mesh("wormhole")
    for row in [row for row in read_rows(path) if row["mem"] == "DRAM" and row["shape"].count("x") < 3][::10]:
        kind = FORMATS[row["dtype"]]
        program = elementwise(machine, "EXP", count_tiles(row["shape"]), [Storage(kind)] * 3)
        simulate = partial(nanoseconds, program, machine.grid, False)
        yield Case("wormhole", f"exp: {kind}", row["shape"], float(row["kernel_ns_median"]), simulate)
