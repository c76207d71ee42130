"""Decides which processor runs each piece of scalar code, and drops the pieces that no processor needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set

from tilewright.machine.mesh import Mesh
from tilewright.mesh.metalium.size import scalar_bytes
from tilewright.mesh.program import Role
from tilewright.mesh.scalar_ops import Literal
from tilewright.mesh.tasks import graph as t

_CONTROL_BYTES, _LOAD_BYTES, _PADDING_BYTES = 3000, 700, 1000
"""Roughly what the reader needs besides: for its loops and multicasts, and for each load of tiles."""


def share_out(tasks: Sequence[t.Task], steering: Set[str], machine: Mesh) -> tuple[t.Task, ...]:
    """The reader has the least room for code, so the writer takes the longest pieces until the rest should fit.

    Every processor needs the `steering` variables. Any other is made only for those that use it.
    """
    loads = [task for task in tasks if isinstance(task, t.Load) and task.role is not Role.WRITER]
    room = machine.limits.kernel_bytes - _CONTROL_BYTES
    room -= sum(_LOAD_BYTES + _PADDING_BYTES * bool(load.padded) for load in loads)
    own = [task for task in tasks if isinstance(task, t.Scalar) and task.role is Role.READER]
    own.sort(key=lambda task: _bytes([task]))
    while True:
        idle = _idle(tasks, steering)
        if not (own := [task for task in own if task not in idle]) or _bytes(own) <= room:
            break
        own.pop().role = Role.WRITER
    for define in (task for task in tasks if isinstance(task, t.Define)):
        define.inputs = tuple(maker for maker in define.inputs if maker not in idle)
    return tuple(task for task in tasks if task not in idle)


def _idle(tasks: Sequence[t.Task], steering: Set[str]) -> set[t.Task]:
    """The tasks that give a variable to a processor which has no use for it."""
    readers: dict[t.Task, set[Role]] = defaultdict(set)
    idle: set[t.Task] = set()
    for task in reversed(tasks):
        if isinstance(task, t.Define) and task.name not in steering:
            makers = (maker for maker in task.inputs if maker.block)
            idle.update(maker for maker in makers if maker.result.consumer not in readers[task])
        for used in () if task in idle else task.inputs:
            readers[used].update(_roles(task))
    return idle


def _roles(task: t.Task) -> tuple[Role, ...]:
    """The processors that may evaluate a task's index expressions."""
    match task:
        case t.Scalar(role=role) | t.Load(role=Role() as role):
            return (role,)
        case t.Load():
            return Role.READER, Role.WRITER
        case t.Store():
            return (Role.WRITER,)
        case t.Compute():
            return (Role.COMPUTE,)
    return tuple(Role)


def _bytes(tasks: Sequence[t.Scalar]) -> int:
    return scalar_bytes(
        [Literal(step.name, step.dtype, 0) if isinstance(step, t.Element) else step for step in task.steps]
        for task in tasks
    )
