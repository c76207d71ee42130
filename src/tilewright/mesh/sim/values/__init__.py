"""The values of a run: moves real data through a lowered program's buffers, as the engine reports its events.

A transfer takes effect at its event. That is right for any program without a race, and races are the checker's to find.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright.ir.dtypes import Array
from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as code
from tilewright.mesh.program import MeshProgram
from tilewright.mesh.sim.trace import Events
from tilewright.mesh.sim.values import transfers
from tilewright.mesh.sim.values.l1 import Action, Ring
from tilewright.mesh.sim.values.pages import Pages
from tilewright.mesh.sim.values.scalar import ScalarAction
from tilewright.mesh.sim.values.sweeps import SweepAction

_thread_pools = cache(ThreadpoolController)


class Values:
    """The chip's data during one run. Give `observe` and `peek` to the engine, and `commit` once it has finished.

    `contents` has each memory's flat array, by name. The events bring the run-time arguments with them.
    """

    def __init__(
        self, program: MeshProgram, machine: Mesh, contents: Mapping[str, Array], scalars: Mapping[str, int | float]
    ) -> None:
        self._program = program
        width, height = program.cores
        self._rings = {buffer.index: Ring(buffer, width * height) for buffer in program.buffers}
        self._pages = {
            tensor: Pages(tensor, contents[tensor.name].view(tensor.memory.dtype.numpy)) for tensor in program.tensors
        }
        with np.errstate(all="ignore"):
            actions = [(self._action(statement), statement.variables) for _, statement in program.statements]
        self._actions = {place: (action, names) for place, (action, names) in enumerate(actions) if action}
        self._has_action = np.array([action is not None for action, _ in actions], np.bool_)

    def observe(self, events: Events) -> None:
        chosen = np.flatnonzero(self._has_action[events.statement])
        places, cores, firsts = (column[chosen].tolist() for column in (events.statement, events.core, events.first))
        # One core's products are small: on a busy computer, BLAS threads that wait for each other are far slower.
        with np.errstate(all="ignore"), _thread_pools().limit(limits=1, user_api="blas"):
            for place, core, first in zip(places, cores, firsts, strict=True):
                action, names = self._actions[place]
                values = events.values[first : first + len(names)].tolist() if names else ()
                action(core, dict(zip(names, values, strict=True)))

    def peek(self, statement: int, core: int) -> int:
        _, peek = self._program.statements[statement]
        assert isinstance(peek, code.Peek)
        return int(self._rings[peek.buffer.index].front(core).tiles.view(np.int32)[0, 0, 0])

    def commit(self, floats: bool = True) -> None:
        """Write to the caller's arrays the elements that the program wrote: without `floats`, only the integers."""
        with np.errstate(all="ignore"):
            for tensor, pages in self._pages.items():
                if tensor.memory.written and (floats or not tensor.memory.dtype.is_float):
                    pages.commit()

    def _action(self, statement: code.Statement) -> Action | None:
        rings, width = self._rings, self._program.cores[0]
        match statement:
            case code.Push():
                return rings[statement.buffer.index].push
            case code.Pop():
                return rings[statement.buffer.index].pop
            case code.Read():
                return transfers.read(statement, rings, self._pages[statement.tensor])
            case code.Write():
                return transfers.write(statement, rings, self._pages[statement.tensor])
            case code.Pad():
                return transfers.pad(statement, rings)
            case code.Multicast():
                return transfers.multicast(statement, rings, width)
            case code.Send():
                return transfers.send(statement, rings, width)
            case code.Sweep():
                return SweepAction(statement, self._program, rings)
            case code.ScalarCode():
                return ScalarAction(statement, rings, self._pages)
        return None
