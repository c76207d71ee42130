"""Lowering: from a task graph and a complete plan to the program of a core's three processors."""

from __future__ import annotations

from tilewright.machine.mesh import Mesh
from tilewright.mesh import program as p
from tilewright.mesh.assignment import Assignment
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.lowering.elements import lower_define, lower_scalar
from tilewright.mesh.lowering.fences import insert_fences
from tilewright.mesh.lowering.meetings import lower_meet
from tilewright.mesh.lowering.merging import lower_merge
from tilewright.mesh.lowering.rescaling import lower_rescale
from tilewright.mesh.lowering.sweeps import Sweeper
from tilewright.mesh.lowering.transfers import lower_load, lower_store
from tilewright.mesh.plan import Plan
from tilewright.mesh.program import MeshProgram, Role
from tilewright.mesh.schedule import Begin, Finish, Merge, Rescale, Schedule, Scope, Step
from tilewright.mesh.tasks import graph as t

_OTHER_BUFFERS = 10
"""Scratch memory, staging, the fence and the boxes of merges."""


def lower(graph: t.TaskGraph, plan: Plan, machine: Mesh) -> MeshProgram:
    """Results take turns in their queues only if there would be too many otherwise, since that limits prefetching."""
    assignment = Assignment(graph, plan)
    schedule = Schedule(graph, assignment.shape)
    queues = sum(step.is_queued for step in schedule.steps)
    context = Context(assignment, schedule, machine, pooled=queues + _OTHER_BUFFERS > machine.limits.buffers)
    _lower_scope(context, context.schedule.root)
    code, storage = context.code.finish(), context.storage
    code[Role.COMPUTE] = insert_fences(code[Role.COMPUTE], storage)
    for role in (Role.READER, Role.WRITER):
        if any(isinstance(statement, p.Signal) for statement in p.walk(code[role])):
            code[role] += (p.WriteBarrier(location=graph.location),)
    return MeshProgram(
        name=graph.name,
        cores=assignment.cores,
        tensors=graph.tensors,
        scalars=graph.scalars,
        buffers=tuple(storage.buffers),
        semaphores=len(storage.semaphores),
        code=code,
        fidelity=graph.fidelity,
        wide_registers=graph.wide_registers,
        location=graph.location,
    )


def _lower_scope(context: Context, scope: Scope) -> None:
    for item in scope.items:
        match item:
            case Scope():
                with context.walker.enter(item):
                    _lower_scope(context, item)
            case Begin(step):
                Sweeper(context, step).begin()
            case Merge(steps):
                lower_merge(context, steps)
            case Rescale():
                lower_rescale(context, item)
            case Finish(step, concludes):
                if concludes:
                    Sweeper(context, step).finish()
                context.hand_over(step, Role.COMPUTE)
            case Step():
                _lower_step(context, item)
        for step in scope.releases[item]:
            if step.is_queued:
                pop = p.Pop(context.storage.queues[step], location=step.task.location)
                context.code.add(step.task.result.consumer, pop)
                context.storage.release(step)


def _lower_step(context: Context, step: Step) -> None:
    match task := step.task:
        case t.Load():
            lower_load(context, step, task)
        case t.Store():
            lower_store(context, step, task)
        case t.Compute():
            Sweeper(context, step).run()
        case t.Scalar():
            lower_scalar(context, step, task)
        case t.Define():
            lower_define(context, step, task)
        case t.Meet():
            lower_meet(context, task)
        case t.Test():
            for role in Role:
                context.code.add(role, p.BreakUnless(context.walker.value(task.condition), location=task.location))
