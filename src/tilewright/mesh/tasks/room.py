"""Keeps the reader's code within its memory, which is the smallest of a core's."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.machine.mesh import Mesh
from tilewright.mesh.metalium.size import scalar_bytes
from tilewright.mesh.program import Role
from tilewright.mesh.scalar_ops import Literal
from tilewright.mesh.tasks import graph as t

_CONTROL_BYTES, _LOAD_BYTES, _PADDING_BYTES = 3000, 700, 1000
"""Roughly what the reader needs besides: for its loops and multicasts, and for each load of tiles."""


def relieve_reader(tasks: Sequence[t.Task], machine: Mesh) -> None:
    """Give scalar code to the writer, the longest first, until what is left should fit."""
    loads = [task for task in tasks if isinstance(task, t.Load) and task.role is not Role.WRITER]
    room = machine.limits.kernel_bytes - _CONTROL_BYTES
    room -= sum(_LOAD_BYTES + _PADDING_BYTES * bool(load.padded) for load in loads)
    own = [task for task in tasks if isinstance(task, t.Scalar) and task.role is Role.READER]
    own.sort(key=lambda task: _bytes([task]))
    while own and _bytes(own) > room:
        own.pop().role = Role.WRITER


def _bytes(tasks: Sequence[t.Scalar]) -> int:
    return scalar_bytes(
        [Literal(step.name, step.dtype, 0) if isinstance(step, t.Element) else step for step in task.steps]
        for task in tasks
    )
