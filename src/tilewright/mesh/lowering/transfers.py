"""Lowers loads and stores of whole tiles, with the multicasts that share a load among cores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

from tilewright.ir.index import Expr, call, equal
from tilewright.machine.formats import TILE
from tilewright.mesh import program as p
from tilewright.mesh.assignment import Digit, distinguishing_axes, group_size
from tilewright.mesh.balance import burst_pages
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.lowering.strips import limit_edges, pad_to_limit
from tilewright.mesh.plan import RELAY_SLOTS, Delivery, Networks, Processor, Sender, Share
from tilewright.mesh.program import Role
from tilewright.mesh.schedule import Step
from tilewright.mesh.tasks import graph as t
from tilewright.mesh.tile_ops import Buffer, Tiles

_STAGES = {
    Share.NONE: (),
    Share.X: ("x",),
    Share.Y: ("y",),
    Share.XY: ("xy",),
    Share.X_THEN_Y: ("x", "y"),
    Share.Y_THEN_X: ("y", "x"),
}


def lower_store(context: Context, step: Step, task: t.Store) -> None:
    code, where = context.code, task.location
    edges, whole = _edges(context, task, map(task.widened, _guards(context, task)))
    if task.frame[0] is None:
        edges.append(p.Edge(1, 0, Expr(1)))
    region = _region(context, task, tuple(edges))
    tiles = context.storage.tiles(step.operands[task.source], task.frame)
    wanted = code.hold(context.walker.is_first(task.serves))
    with code.when(code.all([whole, wanted])):
        crossings = _crossings(context, task, Role.WRITER, wanted)
        write = p.Write(task.tensor, _page(context, task), region, tiles, crossings, location=where)
        code.add(Role.WRITER, write, p.WriteBarrier(location=where))


def lower_load(context: Context, step: Step, task: t.Load) -> None:
    code, delivery = context.code, context.plan.loads[task.name]
    processor = Processor(task.role or delivery.processor or Processor.READER)
    lap, kept = step.kept_across(delivery.keep)
    slots = math.prod(context.assignment.cuts[axis].trips for axis in lap) if kept else delivery.depth or 1
    queue = context.storage.queue(step, task.name, processor, slots, retained=bool(kept))
    group, where = _Group(context, step, delivery), task.location
    stage = None
    if processor is Processor.RELAY and group.stages:
        stage = context.storage.add(f"{task.name}_relay", queue.format, queue.tiles, where, RELAY_SLOTS)
    role = Role.WRITER if processor is Processor.WRITER or stage else Role.READER
    context.reserve(step, role)
    with code.when(code.hold(context.walker.at.trips[axis] - 1 for axis in kept)):
        _fetch(context, step, task, group, role, stage, kept)
    code.add(role, p.Push(queue, location=where))
    code.add(task.result.consumer, p.Wait(queue, location=where))


def _fetch(
    context: Context, step: Step, task: t.Load, group: _Group, role: Role, stage: Buffer | None, kept: Iterable[str]
) -> None:
    """Fill the reserved slot on all the cores of a group."""
    code, walker, queue, where = context.code, context.walker, context.storage.queues[step], task.location
    tiles = context.storage.tiles(step, task.frame)
    wanted = code.hold([*walker.exists(group.apart.difference(kept)), *walker.is_first(task.serves)])
    with code.when(group.is_sender("xy")):
        if stage:
            code.add(Role.READER, p.Reserve(stage, location=where))
            _read(context, task, replace(tiles, buffer=stage), Role.READER, wanted, group)
            code.add(Role.READER, p.Push(stage, location=where))
        else:
            _read(context, task, tiles, role, wanted, group)
    for number, directions in enumerate(group.stages):
        with code.when(group.is_sender("".join(group.stages[number + 1 :]))):
            _multicast(context, group, directions, queue, role, None if number else stage)


def _read(context: Context, task: t.Load, tiles: Tiles, role: Role, wanted: Expr, group: _Group) -> None:
    """A block that is not wanted is read as an empty region, which tells the checker that its garbage is meant."""
    code, where, cuts = context.code, task.location, context.assignment.cuts
    edges, whole = _edges(context, task, _guards(context, task))
    region = _region(context, task, (*edges, *limit_edges(context, task), *_unless(code.all([whole, wanted]))))
    crossings = _crossings(context, task, role, code.all([wanted, group.is_sender("xy")]))
    burst = burst_pages(len(context.machine.dram.banks), group.count)
    burst *= burst < region.rows * region.columns and not task.tensor.layout.in_l1
    code.add(role, p.Read(task.tensor, _page(context, task), region, tiles, crossings, burst, location=where))
    code.add(role, p.ReadBarrier(location=where))
    edges, whole = _edges(context, task, task.padded)
    edges += _unless(whole)
    # The tiles of a last block that lie beyond the axis, or its limit, are never used, so they need no padding.
    if edges and pad_to_limit(context, task, tiles, edges, role, wanted):
        return
    sizes = [
        [(cuts[axis].last_tiles, context.walker.is_last(axis)), (cuts[axis].tiles, 1 - context.walker.is_last(axis))]
        if axis and cuts[axis].last_tiles < cuts[axis].tiles
        else [(context.assignment.tiles(axis), Expr(1))]
        for axis in task.frame
    ]
    for (rows, these), (columns, those) in itertools.product(*sizes) if edges else ():
        with code.when(code.all([wanted, these, those])):
            code.add(role, p.Pad(p.Region(rows, columns, tuple(edges)), tiles, task.other, location=where))


def _crossings(context: Context, task: t.Transfer, role: Role, acts: Expr) -> tuple[int, ...]:
    """Balances the networks for the cores that move blocks at once: those for which `acts` holds at first."""
    if context.plan.networks is not Networks.BALANCED or task.tensor.layout.in_l1:
        return ()
    active = context.code.at_first(acts, {p.CORE_X: context.banks.x, p.CORE_Y: context.banks.y}) != 0
    return context.banks.crossings(task, active, role is Role.WRITER)


def _region(context: Context, task: t.Transfer, edges: tuple[p.Edge, ...]) -> p.Region:
    return p.Region(context.assignment.tiles(task.frame[0]), context.assignment.tiles(task.frame[1]), edges)


def _unless(condition: Expr) -> list[p.Edge]:
    """An edge that excludes everything where a condition fails."""
    return [] if condition == Expr(1) else [p.Edge(0, 0, condition)]


def _guards(context: Context, task: t.Transfer) -> list[Expr]:
    """The kernel's own, and one for the end of each axis."""
    cuts = context.assignment.cuts
    axes = (axis for axis in cuts if axis in task.needs & task.serves)
    return [*task.guards, *(Expr.of(axis) - cuts[axis].extent for axis in axes)]


def _edges(context: Context, task: t.Transfer, guards: Iterable[Expr]) -> tuple[list[p.Edge], Expr]:
    """The guards that may cut the block, as edges, and a condition for those that take it or leave it whole."""
    edges, scalar = [], []
    for guard in dict.fromkeys(guards):
        steps = [guard.coefficient(axis) if axis else 0 for axis in task.frame]
        first = context.walker.value(guard)
        rise = sum(
            max(step, 0) * (context.assignment.tiles(a) * TILE - 1) for step, a in zip(steps, task.frame, strict=True)
        )
        if not any(steps):
            scalar.append(first)
        elif first.range(context.code.ranges)[1] + rise >= 0:
            edges.append(p.Edge(steps[0], steps[1], -first))
    return edges, context.code.hold(scalar)


def _page(context: Context, task: t.Transfer) -> Expr:
    *leading, row, column = map(context.walker.value, task.coordinates)
    return task.tensor.page_row((*leading, row.split(TILE)[0])) * task.tensor.page_grid[1] + column.split(TILE)[0]


class _Group:
    """The cores that get a block from one read, and which of them reads it."""

    def __init__(self, context: Context, step: Step, delivery: Delivery) -> None:
        code, plan, walker = context.code, context.plan, context.walker
        stages, needs = _STAGES[delivery.share or Share.NONE], distinguishing_axes(context.graph, step)
        factors = {"x": plan.x or (), "y": plan.y or ()}
        self._code = code
        self.size = {way: group_size(factors[way], needs) if way in "".join(stages) else 1 for way in "xy"}
        self.count = math.prod(context.assignment.cores) // math.prod(self.size.values())
        """How many such groups there are."""
        self.stages = [stage for stage in stages if math.prod(self.size[way] for way in stage) > 1]
        shared = {
            axis for axis, cut in walker.cuts.items() for way in "xy" if _is_within(getattr(cut, way), self.size[way])
        }
        self.apart = set(walker.cuts) - shared
        """The axes along which the whole group is at one place."""
        self.core = {"x": Expr.of(p.CORE_X), "y": Expr.of(p.CORE_Y)}
        self.place = {way: call("rem", self.core[way], self.size[way], ranges=code.ranges) for way in "xy"}
        turn = Expr()
        if delivery.sender is Sender.LAST:
            turn = Expr(math.prod(self.size.values()) - 1)
        elif delivery.sender is Sender.DIAGONAL and 1 in self.size.values():
            turn = self.core["y" if self.size["y"] == 1 else "x"]
        across = call("rem", turn, self.size["x"], ranges=code.ranges)
        down = call("rem", call("div", turn, self.size["x"], ranges=code.ranges), self.size["y"], ranges=code.ranges)
        self.sender = {"x": code.let("sender_x", across), "y": code.let("sender_y", down)}

    def is_sender(self, directions: str) -> Expr:
        return self._code.all(equal(self.place[way], self.sender[way], self._code.ranges) for way in directions)


def _is_within(digit: Digit, size: int) -> bool:
    return digit.size > 1 and digit.weight < size


def _multicast(
    context: Context, group: _Group, directions: str, queue: Buffer, role: Role, source: Buffer | None
) -> None:
    """Each receiver says that it has room. The sender waits for them all, sends, and says that it has."""
    code, where = context.code, queue.location
    ready, sent = (context.storage.semaphore((use, queue, directions)) for use in ("ready", "sent"))
    corner = [group.core[way] - (group.place[way] if way in directions else 0) for way in "xy"]
    sender = [start + (group.sender[way] if way in directions else 0) for start, way in zip(corner, "xy", strict=True)]
    width, height = (group.size[way] if way in directions else 1 for way in "xy")
    cores = p.Cores(corner[0], corner[1], width, height)
    with code.when(group.is_sender(directions)):
        code.add(
            role,
            *([p.Wait(source, location=where)] if source else ()),
            p.WaitSemaphore(ready, width * height - 1, location=where),
            p.SetSemaphore(ready, 0, location=where),
            p.Multicast(queue, cores, source, location=where),
            p.SetSemaphore(sent, 1, location=where),
            p.MulticastSemaphore(sent, cores, location=where),
            p.WriteBarrier(location=where),
            *([p.Pop(source, location=where)] if source else ()),
        )
    with code.when(1 - group.is_sender(directions)):
        code.add(
            role,
            p.SetSemaphore(sent, 0, location=where),
            p.Signal(ready, sender[0], sender[1], location=where),
            p.WaitSemaphore(sent, 1, location=where),
        )
