"""The parts from which experiments that no kernel could express are built by hand."""

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.ir.launch import Memory, View
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh import program as ir
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.tensors import DeviceTensor, Layout
from tilewright.mesh.tile_ops import Buffer, Tiles

X, Y = Expr.of(ir.CORE_X), Expr.of(ir.CORE_Y)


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
