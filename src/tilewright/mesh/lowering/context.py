"""What the parts of the lowering share."""

from __future__ import annotations

from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as p
from tilewright.mesh.assignment import Assignment
from tilewright.mesh.lowering.banks import Banks
from tilewright.mesh.lowering.code import Code
from tilewright.mesh.lowering.position import Walker
from tilewright.mesh.lowering.storage import Storage
from tilewright.mesh.program import Role
from tilewright.mesh.schedule import Schedule, Step
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tasks.units import Units


class Context:
    def __init__(self, assignment: Assignment, schedule: Schedule, machine: Mesh, *, pooled: bool) -> None:
        self.assignment, self.schedule, self.machine = assignment, schedule, machine
        self.graph, self.plan = assignment.graph, assignment.plan
        self.register_tiles = Units(machine, self.graph.wide_registers).register_tiles
        self.code = Code(assignment.cores)
        self.banks = Banks(assignment, machine)
        self.walker = Walker(assignment, self.code, self.banks.parts)
        self.storage = Storage(assignment, schedule, pooled)

    def reserve(self, step: Step, role: Role) -> None:
        """Make room for a result, if it goes through a queue."""
        if step.is_queued:
            self.code.add(role, p.Reserve(self.storage.queues[step], location=step.task.location))

    def hand_over(self, step: Step, role: Role) -> None:
        if step.is_queued:
            queue, where = self.storage.queues[step], step.task.location
            self.code.add(role, p.Push(queue, location=where))
            self.code.add(step.task.result.consumer, p.Wait(queue, location=where))

    def open_queue(self, step: Step, producer: Role) -> None:
        """Create the queue of anything but a load."""
        task = step.task
        if not step.is_queued:
            return
        user = next(user for user in self.graph.tasks if task in user.inputs) if task.result.queued else None
        if isinstance(user, t.Define):
            name = f"{producer}_to_{task.result.consumer}"
            self.storage.queues[step] = self.storage.shared(name, task.result.format, 2)
        elif isinstance(user, t.Store):
            self.storage.queue(step, f"{user.name}_out", producer, self.plan.stores[user.name])
        else:
            self.storage.queue(step, "elements", producer, self.graph.slots(task))
