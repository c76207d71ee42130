"""Lowers a barrier among the cores of a cluster."""

from __future__ import annotations

from tilewright.ir.index import Expr, call, equal
from tilewright.mesh import program as p
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.program import Role
from tilewright.mesh.tasks import graph as t


def lower_meet(context: Context, task: t.Meet) -> None:
    """The writers meet, since they make every access that has an order. The first counts the others in."""
    code, where, (width, height) = context.code, task.location, task.rectangle
    arrived, released = (context.storage.semaphore(use) for use in ("arrived", "released"))
    x, y = Expr.of(p.CORE_X), Expr.of(p.CORE_Y)
    right, below = call("rem", x, width, ranges=code.ranges), call("rem", y, height, ranges=code.ranges)
    cores, leads = p.Cores(x - right, y - below, width, height), equal(right + below, 0, code.ranges)
    with code.loop("meeting", context.walker.value(task.count)):
        with code.when(leads):
            code.add(
                Role.WRITER,
                p.WaitSemaphore(arrived, width * height - 1, location=where),
                p.SetSemaphore(arrived, 0, location=where),
                p.SetSemaphore(released, 1, location=where),
                p.MulticastSemaphore(released, cores, location=where),
                p.WriteBarrier(location=where),
            )
        with code.when(1 - leads):
            code.add(
                Role.WRITER,
                p.SetSemaphore(released, 0, location=where),
                p.Signal(arrived, cores.x, cores.y, location=where),
                p.WaitSemaphore(released, 1, location=where),
            )
