"""The parts from which experiments that no kernel could express are built by hand."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, equal
from tilewright.ir.launch import Memory, View
from tilewright.machine.formats import Fidelity, Format
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as ir
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.sim.compute_time import scalar_cost
from tilewright.mesh.tensors import DeviceTensor, Layout
from tilewright.mesh.tile_ops import Buffer, Tiles

X, Y = Expr.of(ir.CORE_X), Expr.of(ir.CORE_Y)
TURN = Expr.of("turn")


class Page(NamedTuple):
    """Stands in for a tile format, of which the clock needs only the size."""

    tile_bytes: int


def matrix(name, rows, columns, format=Format.BF16, layout=Layout.DRAM, shard=None, written=False):
    """A dense tensor of so many elements."""
    dtype = {Format.FP32: DType.F32, Format.INT32: DType.I32}.get(format, DType.BF16)
    memory = Memory(name, dtype, rows * columns, (View(name, 0, (rows, columns), (columns, 1)),), written)
    return DeviceTensor(memory, 0, (rows, columns), (columns, 1), format, layout, shard)


def assemble(cores, reader=(), compute=(), writer=(), *, scalars=None, fidelity=Fidelity.HIFI2, wide=False):
    """A program with the buffers, tensors and semaphores that its code names."""
    code = {Role.READER: tuple(reader), Role.COMPUTE: tuple(compute), Role.WRITER: tuple(writer)}
    statements = [statement for body in code.values() for statement in ir.walk(body)]
    parts = [value for s in statements for part in (s, *getattr(s, "ops", ())) for value in vars(part).values()]
    parts = [part.buffer if isinstance(part, Tiles) else part for part in parts]
    buffers = sorted({part for part in parts if isinstance(part, Buffer)}, key=lambda buffer: buffer.index)
    tensors = sorted({part for part in parts if isinstance(part, DeviceTensor)}, key=lambda tensor: tensor.name)
    semaphores = max((getattr(statement, "semaphore", -1) + 1 for statement in statements), default=0)
    return MeshProgram(
        "by_hand", cores, tuple(tensors), scalars or {}, tuple(buffers), semaphores, code, fidelity, wide
    )


def transfer(reads: bool, size: int, layout: Layout, page: Expr) -> ir.Transfer:
    """Page `n` of an interleaved tensor is on core or bank `n`."""
    tiles = Tiles(Buffer(0, "data", Page(size), 1), 1, 1)
    return (ir.Read if reads else ir.Write)(matrix("data", 32, 32, Page(size), layout), page, ir.Region(1, 1), tiles)


def batch(count: int, statement: ir.Statement) -> tuple[ir.Statement, ir.Statement]:
    """A loop over `TURN`, and the barrier after it."""
    barrier = ir.ReadBarrier() if isinstance(statement, ir.Read) else ir.WriteBarrier()
    return ir.Loop(str(TURN), Expr(count), (statement,)), barrier


def delay(machine: Mesh, cycles: float, times: Expr | int = 1) -> ir.ScalarCode:
    return ir.ScalarCode(Expr() + times, Expr(round(cycles / scalar_cost((), machine).element_cycles)), (), None)


def on_core(core: int, width: int, body: Sequence[ir.Statement]) -> ir.When:
    return ir.When(equal(Y * width + X, core), tuple(body))


def on_network(cores: tuple[int, int], network: int, body: Sequence[ir.Statement]) -> MeshProgram:
    return assemble(cores, **{"writer" if network else "reader": body})
