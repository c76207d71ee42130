"""A quick way to build small lowered programs around NumPy arrays, and to run them for their values."""

import numpy as np

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr
from tilewright.ir.launch import Memory, Tensor, View
from tilewright.machine.files import load_mesh
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh import program as code
from tilewright.mesh.program import MeshProgram, Region, Role
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.values import Values
from tilewright.mesh.tensors import DeviceTensor
from tilewright.mesh.tile_ops import Buffer, Tiles

BF16 = DType.BF16.numpy
MACHINE = load_mesh("wormhole")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tiles_of(matrix):
    return matrix.reshape(len(matrix) // 32, 32, -1, 32).swapaxes(1, 2)


def untile(tiles):
    return np.block([list(row) for row in tiles])


def whole(tensor):
    return Region(*tensor.page_grid)


class Rig:
    """The reader produces, the writer consumes, and `run` gives the statements that go between."""

    def __init__(self, cores=(1, 1), wide=True, exact=True, **scalars):
        self.cores, self.wide, self.exact, self.scalars = cores, wide, exact, scalars
        self.tensors, self.buffers, self.contents = [], [], {}
        self.reader, self.writer, self.before, self.after = [], [], [], []

    def tensor(self, array, written=False, format=None, start=0, shape=None, strides=None, argument=None):
        """A view of a contiguous array. `argument` is the part of it that the kernel was given, if not all."""
        name, dtype = f"t{len(self.tensors)}", DType.of(array.dtype)
        dense = Tensor(array.shape, dtype)
        argument = argument or dense
        memory = Memory(name, dtype, array.size, (View(name, 0, argument.shape, argument.strides),), written)
        format = format or (Format.BF16 if dtype is DType.BF16 else Format.FP32 if dtype.is_float else Format.INT32)
        self.contents[name] = array.reshape(-1)
        self.tensors.append(DeviceTensor(memory, start, shape or dense.shape, strides or dense.strides, format))
        return self.tensors[-1]

    def buffer(self, format, tiles, **flags):
        self.buffers.append(Buffer(len(self.buffers), f"b{len(self.buffers)}", format, tiles, **flags))
        return self.buffers[-1]

    def block(self, tensor):
        return Tiles(self.buffer(tensor.format, tensor.pages, exact=self.exact), tensor.page_grid[1], 1)

    def produce(self, block, *statements):
        self.reader += [code.Reserve(block.buffer), *statements, code.Push(block.buffer)]

    def consume(self, block, *statements):
        self.writer += [code.Wait(block.buffer), *statements, code.WriteBarrier(), code.Pop(block.buffer)]

    def feed(self, array):
        """A block that holds the array while the statements given to `run` do."""
        tensor = self.tensor(array)
        block = self.block(tensor)
        self.produce(block, code.Read(tensor, Expr(), whole(tensor), block), code.ReadBarrier())
        self.before.append(code.Wait(block.buffer))
        self.after.append(code.Pop(block.buffer))
        return block

    def drain(self, array):
        """A block that those statements fill, and that then goes to the array."""
        tensor = self.tensor(array, written=True)
        block = self.block(tensor)
        self.before.append(code.Reserve(block.buffer))
        self.after.append(code.Push(block.buffer))
        self.consume(block, code.Write(tensor, Expr(), whole(tensor), block))
        return block

    def program(self, *statements, role=Role.COMPUTE, laps=1):
        bodies = {Role.READER: self.reader, Role.COMPUTE: [], Role.WRITER: self.writer}
        bodies[role] = [*bodies[role], *self.before, *statements, *self.after]
        rolled = {role: (code.Loop("lap", Expr(laps), tuple(body)),) if body else () for role, body in bodies.items()}
        scalars = {name: (name, DType.F32 if isinstance(v, float) else DType.I32) for name, v in self.scalars.items()}
        tensors, buffers = tuple(self.tensors), tuple(self.buffers)
        return MeshProgram("test", self.cores, tensors, scalars, buffers, 1, rolled, Fidelity.HIFI3, self.wide)

    def run(self, *statements, floats=True, **placement):
        program = self.program(*statements, **placement)
        values = Values(program, MACHINE, self.contents, self.scalars)
        assert not execute(program, MACHINE, self.scalars, values.observe, values.peek).blocked
        values.commit(floats)
