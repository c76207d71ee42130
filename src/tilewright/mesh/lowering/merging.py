"""Merges the partial results of cores that share a reduction, up a tree and, if all need the result, back down."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from tilewright.ir.dtypes import DType
from tilewright.ir.index import Expr, call, ceil_div, equal, less
from tilewright.mesh import program as p
from tilewright.mesh import tile_ops as ops
from tilewright.mesh.lowering.context import Context
from tilewright.mesh.lowering.strips import moved
from tilewright.mesh.lowering.sweeps import Sweeper
from tilewright.mesh.program import Role
from tilewright.mesh.schedule import Step
from tilewright.mesh.tasks import graph as t

_MOST_UNROLLED = 8


def strides(cores: int, fan_in: int) -> Iterator[int]:
    """How far apart the cores are that meet at each level of the tree."""
    stride = 1
    while stride < cores:
        yield stride
        stride *= fan_in


def lower_merge(context: Context, steps: Sequence[Step]) -> None:
    tree = _Tree(context, steps)
    levels = [(axis, stride) for axis in tree.axes for stride in strides(tree.cuts[axis].cores, tree.fan_in)]
    for axis, stride in levels:
        tree.gather(axis, stride)
    for axis, stride in reversed(levels) if context.graph.is_needed_everywhere(tree.sweepers[0].task) else ():
        tree.scatter(axis, stride)


class _Tree:
    """At each level, a parent meets the next `fan_in - 1` cores at that level's stride. The writers do the talking.

    A message holds the totals of all the steps, one after another.
    """

    def __init__(self, context: Context, steps: Sequence[Step]) -> None:
        self.context, self.code, self.cuts = context, context.code, context.assignment.cuts
        self.sweepers = [Sweeper(context, step) for step in steps]
        self.where, self.axes = steps[0].task.location, steps[0].merges
        self.fan_in = min(context.plan.fan_in or 2, max(self.cuts[axis].cores for axis in self.axes))
        storage, total = context.storage, self.sweepers[0].total.buffer
        *self.starts, self.area = accumulate((context.assignment.area(s.frame) for s in self.sweepers), initial=0)
        self.outbox = storage.add("outbox", total.format, self.area, self.where)
        self.inbox = storage.add("inbox", total.format, self.area * (self.fan_in - 1), self.where, exact=total.exact)

    def _parts(self, box: ops.Buffer) -> Iterator[tuple[Sweeper, ops.Tiles]]:
        """Each step, with its place in the first message of a box."""
        for sweeper, start in zip(self.sweepers, self.starts, strict=True):
            frame = sweeper.frame
            yield sweeper, self.context.storage.laid_out(box, t.Block(frame, box.format), frame, frame, start)

    def _roles(self, axis: str, stride: int) -> tuple[Expr, list[tuple[int, Expr]]]:
        """Whether this core is a child, and for each possible number of children whether it is a parent of so many."""
        code, places, cores, span = self.code, self.context.walker.places, self.cuts[axis].cores, stride * self.fan_in
        place = places[axis]
        present = code.all(
            [equal(call("rem", place, stride), 0), *(equal(places[a], 0) for a in self.axes[: self.axes.index(axis)])]
        )
        leads = equal(call("rem", place, span, ranges=code.ranges), 0)
        last, left = (cores - 1) // span * span, ceil_div((cores - 1) % span + 1, stride) - 1
        parents = [(self.fan_in - 1, less(place, last + (left == self.fan_in - 1), code.ranges))]
        parents += [(left, equal(place, last))] if 0 < left < self.fan_in - 1 else []
        return code.all([present, 1 - leads]), [(count, code.all([present, leads, holds])) for count, holds in parents]

    def _offer(self) -> None:
        """Hand the total to the writer."""
        self.code.add(Role.COMPUTE, p.Reserve(self.outbox, location=self.where))
        for sweeper, outgoing in self._parts(self.outbox):
            sweeper.sweep([ops.Unpack(0, sweeper.total, location=self.where)], outgoing)
        self.code.add(Role.COMPUTE, p.Push(self.outbox, location=self.where))
        self.code.add(Role.WRITER, p.Wait(self.outbox, location=self.where))

    def _send(self, room: int, sent: int, peers: list[tuple[Expr, Expr]], tile: Expr) -> None:
        where = self.where
        self._offer()
        self.code.add(
            Role.WRITER, p.WaitSemaphore(room, len(peers), location=where), p.SetSemaphore(room, 0, location=where)
        )
        self.code.add(Role.WRITER, *(p.Send(self.outbox, self.inbox, tile, x, y, location=where) for x, y in peers))
        self.code.add(
            Role.WRITER, p.WriteBarrier(location=where), *(p.Signal(sent, x, y, location=where) for x, y in peers)
        )
        self.code.add(Role.WRITER, p.Pop(self.outbox, location=where))

    def _receive(self, room: int, sent: int, peers: list[tuple[Expr, Expr]], adds: bool) -> None:
        where = self.where
        self.code.add(
            Role.WRITER,
            p.Reserve(self.inbox, location=where),
            *(p.Signal(room, x, y, location=where) for x, y in peers),
        )
        self.code.add(
            Role.WRITER, p.WaitSemaphore(sent, len(peers), location=where), p.SetSemaphore(sent, 0, location=where)
        )
        self.code.add(Role.WRITER, p.Push(self.inbox, location=where))
        self.code.add(Role.COMPUTE, p.Wait(self.inbox, location=where))
        for sweeper, incoming in self._parts(self.inbox):
            if adds:
                self._combine(sweeper, incoming, len(peers))
            else:
                sweeper.sweep([ops.Unpack(0, incoming, location=where)], sweeper.total)
        self.code.add(Role.COMPUTE, p.Pop(self.inbox, location=where))

    def _combine(self, sweeper: Sweeper, incoming: ops.Tiles, count: int) -> None:
        body, where = [*sweeper.fold(incoming, count, self.area), *sweeper.with_total()], self.where
        if self.context.graph.adds_in_pairs(sweeper.reduction) and count < _MOST_UNROLLED:
            parts = [sweeper.total, *(moved(incoming, Expr(number * self.area)) for number in range(count))]
            body = [ops.Combine(0, "add", parts[0], parts[1], location=where)]
            for first, *second in (parts[place : place + 2] for place in range(2, len(parts), 2)):
                pair = ops.Combine(1, "add", first, *second, location=where) if second else None
                body += [
                    pair or ops.Unpack(1, first, location=where),
                    ops.Vector(0, "add", (0, 1), DType.F32, location=where),
                ]
        sweeper.sweep(body, sweeper.total)

    def _family(self, axis: str, stride: int) -> tuple[tuple[Expr, Expr], Expr, list[tuple[Expr, Expr]]]:
        """This core's parent, its own number among that parent's children, and its children."""
        walker = self.context.walker
        place = walker.places[axis]
        offset = call("rem", place, stride * self.fan_in, ranges=self.code.ranges)
        children = [walker.peer(axis, place + stride * number) for number in range(1, self.fan_in)]
        return walker.peer(axis, place - offset), call("div", offset, stride) - 1, children

    def gather(self, axis: str, stride: int) -> None:
        (is_child, parents), (parent, number, children) = self._roles(axis, stride), self._family(axis, stride)
        room, sent = (self.context.storage.semaphore((use, axis)) for use in ("room above", "sent up"))
        for count, condition in parents:
            with self.code.when(condition):
                self._receive(room, sent, children[:count], adds=True)
        with self.code.when(is_child):
            self._send(room, sent, [parent], number * self.area)

    def scatter(self, axis: str, stride: int) -> None:
        (is_child, parents), (parent, _, children) = self._roles(axis, stride), self._family(axis, stride)
        # Children of every level call for room at once, so each level counts its own.
        room, sent = (
            self.context.storage.semaphore(key) for key in (("room below", axis, stride), ("sent down", axis))
        )
        with self.code.when(is_child):
            self._receive(room, sent, [parent], adds=False)
        for count, condition in parents:
            with self.code.when(condition):
                self._send(room, sent, children[:count], Expr())
