"""Hand-built programs around NumPy arrays, ready to emit."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

from tests.sim import values_harness
from tilewright.ir.launch import Launch
from tilewright.mesh.metalium import emit
from tilewright.mesh.program import Sweep
from tilewright.mesh.setups import place_setups
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.values import Values


class BareLaunch(Launch):
    """A launch with no IR to ask for its memories."""

    def __init__(self, arguments, memories):
        written = {memory.name for memory in memories if memory.written}
        super().__init__(SimpleNamespace(written=written), (1, 1, 1), arguments)
        vars(self)["memories"] = memories


class Rig(values_harness.Rig):
    def place(self, tensor, layout, shard=None):
        self.tensors[self.tensors.index(tensor)] = placed = replace(tensor, layout=layout, shard=shard)
        return placed

    def case(self, check, *statements, **placement):
        return Case(self, self.program(*statements, **placement), check)


@dataclass
class Case:
    """`check` takes the written tensors by name, whoever computed them, and compares them with NumPy's."""

    rig: Rig
    program: object
    check: object

    @property
    def launch(self):
        memories = tuple(tensor.memory for tensor in self.program.tensors)
        arrays = {m.name: self.rig.contents[m.name].reshape(m.views[0].shape) for m in memories}
        return BareLaunch(arrays | self.rig.scalars, memories)

    def emit(self, machine, folder):
        emit(self.program, machine, folder, self.launch)
        return folder

    def simulate(self, machine):
        contents = {name: flat.copy() for name, flat in self.rig.contents.items()}
        values = Values(self.program, machine, contents, self.rig.scalars)
        assert not execute(self.program, machine, self.rig.scalars, values.observe, values.peek).blocked
        values.commit()
        written = [tensor.memory for tensor in self.program.tensors if tensor.memory.written]
        arrays = {memory.name: contents[memory.name].reshape(memory.views[0].shape) for memory in written}
        return {m.name: arrays[m.name].astype("f4") if m.dtype.is_float else arrays[m.name] for m in written}


def sweep(rows, columns, *ops, section=(1, 1)):
    return place_setups(Sweep(rows, columns, *section, ops))
