"""Lowers the compute processor's tasks to sweeps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tilewright.ir.index import Expr, equal
from tilewright.mesh import program as p
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.analysis.simplify import identity_of
from tilewright.mesh.analysis.views import ACROSS
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.lowering.strips import depths, moved, strips
from tilewright.mesh.program import Role
from tilewright.mesh.schedule import Step
from tilewright.mesh.setups import place_setups
from tilewright.mesh.subblocks import subblock
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tasks.fusion import transposes
from tilewright.mesh.tile_ops import TileOp, Tiles


class Sweeper:
    """Writes the sweeps of one step."""

    def __init__(self, context: Context, step: Step) -> None:
        assert isinstance(step.task, t.Compute)
        self.context, self.step, self.task = context, step, step.task
        self.frame, self.location = step.task.result.frame, step.task.location

    @property
    def reduction(self) -> t.Reduction:
        assert self.task.reduction
        return self.task.reduction

    @property
    def result(self) -> Tiles:
        return self.context.storage.tiles(self.step, self.frame)

    @property
    def total(self) -> Tiles:
        """Where a piecewise reduction keeps its total so far."""
        slot = self.step.partial
        return self.context.storage.in_slot(slot, t.Block(self.frame, slot.format), self.frame) if slot else self.result

    def sweep(self, body: Iterable[TileOp], target: Tiles, accumulate: Expr | int = 0) -> None:
        steps = (*body, ops.Pack(0, target, Expr.of(accumulate), location=self.location))
        trims = self.task not in self.context.graph.read_by_elements
        with self.context.code.strips():
            for strip in strips(self.context, self.frame, steps, trims):
                self.add(*strip)

    def add(self, steps: tuple[TileOp, ...], rows: int, columns: int) -> None:
        used = 1 + max(max(getattr(op, name, 0) for name in ("register", "scratch")) for op in steps)
        is_scan = any(isinstance(op, ops.Cumsum) for op in steps)
        within = map(math.gcd, (rows, columns), self.context.plan.subblock or (rows, columns))
        height, width = subblock(*within, 1 if is_scan else self.context.register_tiles // used)
        sweep = p.Sweep(rows, columns, height, width, steps, location=self.location)
        self.context.code.add(Role.COMPUTE, place_setups(sweep))

    def placed(self, template: Iterable[TileOp]) -> list[TileOp]:
        return [self._place(op) for op in template]

    def _place(self, op: TileOp) -> TileOp:
        def tiles(operand: t.Operand) -> Tiles:
            return self.context.storage.tiles(self.step.operands[operand.task], self.frame, operand)

        match op:
            case t.Take(register, operand):
                return ops.Unpack(register, tiles(operand), transposes(operand.frame, self.frame), location=op.location)
            case t.Pairwise(register, primitive, lhs, rhs):
                return ops.Combine(register, primitive, tiles(lhs), tiles(rhs), location=op.location)
            case t.Clip(register, guard, value):
                down, across = (
                    guard.coefficient(axis or none) for axis, none in zip(self.frame, ("", ACROSS), strict=True)
                )
                bound = -self.context.walker.value(guard.without(ACROSS))
                return ops.Mask(register, down, across, bound, value, location=op.location)
            case ops.Fill():
                return replace(op, bits=self.context.walker.value(op.bits))
        return op

    def fold(self, source: Tiles, count: int, pitch: int) -> list[TileOp]:
        """Leaves in register 0 the combination of `count` tiles."""
        first, reduction = ops.Unpack(0, source, location=self.location), self.reduction
        rest = ops.Fold(0, reduction.primitive, source, count - 1, pitch, 1, reduction.dtype, location=self.location)
        return [first, rest] if count > 1 else [first]

    def with_total(self) -> list[TileOp]:
        combine = ops.Vector(0, self.reduction.primitive, (0, 1), self.reduction.dtype, location=self.location)
        return [ops.Unpack(1, self.total, location=self.location), combine]

    def _piece(self, depth: int, start: Expr | int = 0) -> list[TileOp]:
        """Reduces so many tiles of the current block of the operands."""
        storage, axis = self.context.storage, self.reduction.axis
        sides = [(self.step.summed[side.task], side) for side in self.reduction.operands]
        if not self.reduction.is_dot:
            pitch = storage.tiles(sides[0][0], (axis, None)).row_pitch
            return self.fold(moved(storage.tiles(sides[0][0], self.frame), Expr.of(start) * pitch), depth, pitch)
        lhs, rhs = storage.tiles(sides[0][0], (self.frame[0], axis)), storage.tiles(sides[1][0], (axis, self.frame[1]))
        lhs, rhs = moved(lhs, Expr.of(start) * lhs.column_pitch), moved(rhs, Expr.of(start) * rhs.row_pitch)
        return [ops.Matmul(0, lhs, rhs, depth, sides[1][1].frame[1] == axis, location=self.location)]

    def run(self) -> None:
        context, task = self.context, self.task
        if self.step.is_piecewise:
            self._run_open() if self.step.is_open else self._run_piece()
            return
        context.open_queue(self.step, Role.COMPUTE)
        context.reserve(self.step, Role.COMPUTE)
        piece = self._piece(context.assignment.tiles(task.reduction.axis)) if task.reduction else []
        self.sweep([*self.placed(task.before), *piece, *self.placed(task.ops)], self.result, int(task.accumulates))
        context.hand_over(self.step, Role.COMPUTE)

    def _run_open(self) -> None:
        """Adds to a total that `begin` has started, a strip at a time as far as the axis goes."""
        assert self.reduction.axis
        for start, depth in depths(self.context, self.reduction.axis):
            if self.reduction.is_dot:
                self.sweep(self._piece(depth, start), self.total, 1)
            else:
                self.sweep([*self._piece(depth, start), *self.with_total()], self.total)

    def _run_piece(self) -> None:
        """One sweep for each kind of trip that differs: the first, the last, and one whose block is cut short."""
        context, code, walker = self.context, self.context.code, self.context.walker
        at, axis, over = walker.at, self.reduction.axis, self.reduction.over
        looped = [a for a in over if a in context.schedule.shape.streamed]
        fresh = code.hold(at.trips[a] - 1 for a in looped)
        starts = code.hold(at.blocks[a] - 1 for a in over) if self.reduction.is_dot else fresh
        cut = context.assignment.cuts[axis] if axis else None
        kinds = [
            starts if self.task.before or not self.reduction.is_dot else Expr(),
            code.all(equal(at.trips[a], at.counts[a] - 1) for a in looped) if self.step.ends_in_loop else Expr(),
            walker.is_last(axis) if axis and cut and cut.last_tiles < cut.tiles else Expr(),
        ]
        for first, last, short in itertools.product((True, False), repeat=3):
            is_possible = not (first and last) and (len(over) > 1 or self.step.merges or not (first and short))
            if (
                kinds[2] != Expr()
                and kinds[1] != Expr()
                and (last > short or (len(looped) == 1 and axis in looped and short > last))
            ):
                is_possible = False
            condition = code.all(
                kind if holds else 1 - kind for kind, holds in zip(kinds, (first, last, short), strict=True)
            )
            if is_possible and condition != Expr():
                with code.when(condition):
                    self._trip(first, last, (cut.last_tiles if short else cut.tiles) if cut else 1, fresh)

    def _trip(self, first: bool, last: bool, depth: int, fresh: Expr) -> None:
        piece, accumulate = self._piece(depth), Expr()
        if not self.reduction.is_dot:
            piece += [] if first else self.with_total()
        elif last:
            piece.insert(0, ops.Unpack(0, self.total, location=self.location))
        else:
            piece = [*self.placed(self.task.before if first else ()), *piece]
            accumulate = Expr(1) if self.task.accumulates and not self.step.partial else 1 - fresh
        if last:
            self.conclude(piece)
        else:
            self.sweep(piece, self.total, accumulate)

    def conclude(self, start: list[TileOp]) -> None:
        """From the reduction's whole total, which `start` leaves in register 0, to the task's result."""
        self.context.reserve(self.step, Role.COMPUTE)
        self.sweep([*start, *self.placed(self.task.ops)], self.result, int(self.task.accumulates))

    def begin(self) -> None:
        self.context.open_queue(self.step, Role.COMPUTE)
        if self.step.partial is None:
            self.context.reserve(self.step, Role.COMPUTE)
        if self.step.is_open and (self.step.partial or not self.task.accumulates):
            code, reduction = self.context.code, self.reduction
            places = (self.context.walker.places[axis] - 1 for axis in self.step.merges)
            has_addend = code.hold(places) if self.task.before else Expr()
            nothing = np.array(identity_of(reduction.primitive, reduction.dtype), reduction.dtype.numpy)
            fill = ops.Fill(0, Expr(int(nothing.view(np.int32))), reduction.dtype, location=self.location)
            for condition, body in ((has_addend, self.placed(self.task.before)), (1 - has_addend, [fill])):
                with code.when(condition):
                    self.sweep(body, self.total)

    def finish(self) -> None:
        self.conclude([ops.Unpack(0, self.total, location=self.location)])
