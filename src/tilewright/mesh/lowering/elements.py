"""Lowers scalar code, and the variables that it or the compute processor defines."""

from __future__ import annotations

from dataclasses import replace

from tilewright.diagnostics import UnsupportedError
from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call
from tilewright.machine.formats import TILE, Format
from tilewright.mesh import program as p
from tilewright.mesh import scalar_ops as s
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.schedule import Step
from tilewright.mesh.tasks import graph as t

MAX_MOVES = 28
"""Each has a window of its own in one tile of staging memory."""


def lower_scalar(context: Context, step: Step, task: t.Scalar) -> None:
    code, walker, storage, cuts = context.code, context.walker, context.storage, context.assignment.cuts
    local = {axis: Expr.of(name) for axis, name in zip(task.span, (s.ROW, s.COLUMN), strict=True) if axis}
    values = {t.origin(axis): value for axis, value in walker.at.values.items()} | walker.at.values
    values |= {axis: walker.at.values[axis] + place for axis, place in local.items()}
    ranges = code.ranges | {str(place): (0, cuts[axis].block - 1) for axis, place in local.items()}

    def placed(part: s.Step | t.Element) -> s.Step:
        if isinstance(part, t.Element):
            tiles = storage.tiles(step.operands[part.task], part.task.result.frame)
            return s.Get(
                part.name, part.dtype, tiles, *(at.substitute(values, ranges) for at in (part.row, part.column))
            )
        if isinstance(part, s.Accumulate):
            return replace(part, body=tuple(map(placed, part.body)))  # type: ignore[arg-type]
        return replace(part, value=part.value.substitute(values, ranges)) if isinstance(part, s.Evaluate) else part

    def length(axis: str | None, limit: int | None = None) -> Expr:
        if axis is None:
            return Expr(1)
        live, left = walker.live_tiles(axis), (limit or cuts[axis].extent) - walker.at.values[axis]
        return call("min", cuts[axis].block if live is None else live * TILE, left, ranges=code.ranges)

    context.open_queue(step, task.role)
    context.reserve(step, task.role)
    steps = [*map(placed, task.steps)]
    if task.value:
        frame = task.result.frame
        steps.append(s.Put(task.value, storage.tiles(step, frame), *(local.get(axis or "", Expr()) for axis in frame)))
    moves = sum(isinstance(part, s.Fetch | s.Deposit) for part in steps)
    if moves > MAX_MOVES:
        message = f"this value needs {moves} accesses that are not of whole tiles, and the limit is {MAX_MOVES}"
        raise UnsupportedError(message, task.location, hint="write unrolled accesses as a loop")
    staging = storage.shared(f"{task.role}_staging", Format.INT32, scratch=True) if moves else None
    wanted = [*walker.exists(task.needs), *(walker.is_first(task.serves) if task.serves is not None else ())]
    rows, columns = length(task.span[0]) * code.hold(wanted), length(task.span[1], task.columns)
    code.add(task.role, p.ScalarCode(rows, columns, tuple(steps), staging, location=task.location))
    if any(isinstance(part, s.Deposit) for part in steps):
        code.add(task.role, p.WriteBarrier(location=task.location))
    context.hand_over(step, task.role)


def lower_define(context: Context, step: Step, task: t.Define) -> None:
    name = context.code.variable(task.name, DType.I32.limits)
    context.walker.at.values[task.name] = Expr.of(name)
    for source in step.operands.values():
        if source.is_queued and source.task.result.queued:
            queue = context.storage.queues[source]
            context.code.add(source.task.result.consumer, p.Peek(name, queue, task.narrowed, location=task.location))
