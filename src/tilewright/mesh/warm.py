"""Has numba compile the `clock` or the `checker`. On a first run, other processes do so beside the planner's."""

import gc
import sys

import numpy as np

from tilewright.machine.files import load_mesh
from tilewright.machine.formats import Fidelity, Format
from tilewright.mesh.check import Monitor
from tilewright.mesh.program import MeshProgram, Pop, Push, Reserve, Role, Wait
from tilewright.mesh.sim.engine import execute
from tilewright.mesh.sim.trace import Events
from tilewright.mesh.tile_ops import Buffer


def warm(part: str) -> None:
    """Their types are the same for every program, so one that passes an empty slot along will do."""
    queue, machine = Buffer(0, "queue", Format.BF16, 1), load_mesh("wormhole")
    code = {Role.READER: (Reserve(queue), Push(queue)), Role.COMPUTE: (), Role.WRITER: (Wait(queue), Pop(queue))}
    program = MeshProgram("warm", (1, 1), (), {}, (queue,), 0, code, Fidelity.HIFI2, wide_registers=False)
    if part == "clock":
        execute(program, machine, {})
    else:
        places, times = np.zeros(0, np.int32), np.zeros(0)
        Monitor(program, machine, (), {}).observe(Events(places, places, times, times, places, np.zeros(0, np.int64)))


if __name__ == "__main__":
    gc.disable()
    warm(sys.argv[1])
