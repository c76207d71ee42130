"""Has numba compile the simulator and the checker. On a first run, another process does so beside the planner's."""

from tilewright.machine.files import load_mesh
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh.check import Monitor
from tilewright.mesh.program import MeshProgram, Pop, Push, Reserve, Role, Wait
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.tile_ops import Buffer


def warm() -> None:
    """Their types are the same for every program, so one that passes an empty slot along will do."""
    queue, machine = Buffer(0, "queue", Format.BF16, 1), load_mesh("wormhole")
    code = {Role.READER: (Reserve(queue), Push(queue)), Role.COMPUTE: (), Role.WRITER: (Wait(queue), Pop(queue))}
    program = MeshProgram("warm", (1, 1), (), {}, (queue,), 0, code, Fidelity.HIFI2, wide_registers=False)
    execute(program, machine, {}, Monitor(program, machine, (), {}).observe)


if __name__ == "__main__":
    warm()
